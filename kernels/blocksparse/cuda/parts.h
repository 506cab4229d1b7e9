// The end of a product whose f32 sums were left in scratch, whole or split into parts.
//
// `parts` holds one array like the result behind another. They are added in that order, so the bits
// do not depend on which was done first. `overlap` is as in LaunchShape.
#pragma once

#include "kernels/blocksparse/cuda/epilogue.h"

namespace sparsed::cuda {

// Applies the epilogue to the sums.
absl::Status FinishParts(const DeviceArray& parts, const Epilogue& epilogue, bool overlap,
                         Stream& stream);

// Rounds the sums to the type of `result`, which holds whole blocks.
absl::Status AddParts(const DeviceArray& parts, const DeviceArray& result, bool overlap,
                      Stream& stream);

// Rounds those of a dense matrix of whole sums that fall on the blocks of `to`. The padding is set
// to zero.
absl::Status KeepBlocks(const DeviceArray& sums, const Bsr& to, Stream& stream);

}  // namespace sparsed::cuda
