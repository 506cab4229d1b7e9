// The steps of kernels/ops/assemble.h, on either backend.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// The first i with offsets[i] > offsets[i + 1], or offsets.size() - 1.
absl::StatusOr<int64_t> FindFall(const DeviceArray& offsets, Stream& stream);

// The first position whose index is not in [0, extent), or indices.size().
absl::StatusOr<int64_t> FindOutside(const DeviceArray& indices, int64_t extent, Stream& stream);

// Every index fits `dtype`.
absl::StatusOr<DeviceArray> CastIndices(const DeviceArray& indices, DType dtype, Stream& stream);

// The pattern's offsets are sound.
absl::StatusOr<bool> RowsRiseStrictly(const CsrPattern& pattern, Stream& stream);

// `raw` is checked and has entries, i32 indices and offsets of the type IndexTypeFor(entries).
absl::StatusOr<Assembly> SortEntries(const RawPattern& raw, Stream& stream);

// `map` is not the identity.
absl::Status MapValues(const EntryMap& map, const DeviceArray& raw_values,
                       const DeviceArray& values, Stream& stream);

)
// clang-format on

}  // namespace sparsed
