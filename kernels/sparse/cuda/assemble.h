// The steps of kernels/ops/assemble.h on the GPU. kernels/sparse/cpu/assemble.h has their
// contracts.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::cuda {

absl::StatusOr<int64_t> FindFall(const DeviceArray& offsets, Stream& stream);
absl::StatusOr<int64_t> FindOutside(const DeviceArray& indices, int64_t extent, Stream& stream);
absl::StatusOr<DeviceArray> CastIndices(const DeviceArray& indices, DType dtype, Stream& stream);
absl::StatusOr<bool> RowsRiseStrictly(const CsrPattern& pattern, Stream& stream);
absl::StatusOr<Assembly> SortEntries(const RawPattern& raw, Stream& stream);
absl::Status MapValues(const EntryMap& map, const DeviceArray& raw_values,
                       const DeviceArray& values, Stream& stream);

}  // namespace sparsed::cuda
