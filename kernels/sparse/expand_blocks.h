// Turns CSR whose entries are dense blocks into CSR of single entries.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

struct ExpandedBlocks {
  RawPattern pattern;
  // For each of its entries, its place among the blocks' values. Of the type IndexTypeFor(entries).
  DeviceArray sources;
};

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// `blocks` is CSR that has passed Assemble's checks, and its blocks have `height` rows and `width`
// columns. Each row of the result lists its blocks in their order.
absl::StatusOr<ExpandedBlocks> ExpandBlocks(const RawPattern& blocks, int64_t height, int64_t width,
                                            Stream& stream);

// Replaces each element of `order` with that element of `sources`.
absl::Status Compose(const DeviceArray& sources, const DeviceArray& order, Stream& stream);

)
// clang-format on

}  // namespace sparsed
