// The block-sparse products on Hopper, in f16 and bf16.
#pragma once

#include <array>

#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/blocksparse/cuda/hopper/panels.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda::hopper {

// Whether the program holds these kernels in a form that the stream's card runs.
absl::StatusOr<bool> CanRun(Stream& stream);

// One pattern's products. It has blocks, and no extent of a product is above kLongestExtent.
class Products {
 public:
  // `transposed` is the transpose of the pattern's blocks. Waits for the stream.
  static absl::StatusOr<Products> Analyse(const BsrPattern& pattern, const Assembly& transposed,
                                          Stream& stream);

  // `x` is the operands', aligned.
  absl::Status Bsmm(const BsmmOperands& operands, const AlignedMatrix& x, Stream& stream) const;
  // Smaller blocks share a warpgroup with their neighbours, with zeros in the gaps. mma::Repair
  // must then follow Bsmm.
  bool FillsGaps() const { return pattern_.block_size < kHalfRows; }

  // Leaves the padding to the caller.
  absl::Status Sddmm(const SddmmOperands& operands, Stream& stream) const;

  const Panels& PanelsOf(const BsmmOperands& operands) const {
    return (operands.transpose ? transposed_ : forward_)[static_cast<int>(operands.features)];
  }

  int64_t bytes() const { return bytes_; }

 private:
  using ForEachAxis = std::array<Panels, 2>;  // They share their arrays where they can.

  absl::StatusOr<ForEachAxis> Find(const Assembly& blocks, PanelUse use, Stream& stream);

  BsrPattern pattern_;
  ForEachAxis forward_;
  ForEachAxis transposed_;
  ForEachAxis gradient_;
  int multiprocessors_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace sparsed::cuda::hopper
