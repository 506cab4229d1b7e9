// Turns entries from outside into CSR that every kernel can trust, and transposes it.
#pragma once

#include <string_view>

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// Checks every offset and index, sorts the entries by row and column, and merges duplicates. The
// INVALID_ARGUMENT for a bad pattern names the first element at fault. Sorted CSR with narrow
// indices is taken over without a copy. The map is the identity if and only if no entry moved. May
// wait for the stream.
absl::StatusOr<Assembly> Assemble(const RawPattern& raw, Stream& stream);

// The pattern of the transpose, and the map from this pattern's values to its values.
absl::StatusOr<Assembly> Transpose(const CsrPattern& pattern, Stream& stream);

// The stored values for `raw_values`, which are f32 or f64, one for each raw entry.
absl::StatusOr<DeviceArray> MapValues(const EntryMap& map, const DeviceArray& raw_values,
                                      Stream& stream);

// The checks of Assemble that need only the arrays' types and lengths, for a caller that wants to
// refuse a matrix before it has the arrays.
struct RawLengths {
  int64_t offsets = 0;
  int64_t row_indices = 0;
  int64_t column_indices = 0;
  int64_t values = 0;
};
absl::Status CheckLengths(SparseFormat format, int64_t rows, int64_t columns,
                          const RawLengths& lengths);

// Its checks of the elements, for a caller that has the arrays in parts. Both wait.
absl::Status CheckOffsets(const DeviceArray& offsets, int64_t entries, Stream& stream);
// Also makes them i32. `axis` is "row" or "column", and `first` their place in the whole array.
absl::Status CheckAndNarrow(DeviceArray& indices, std::string_view axis, int64_t extent,
                            int64_t first, Stream& stream);

}  // namespace sparsed
