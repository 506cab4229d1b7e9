// Checks that an object keeps the promises of kernels/core/host_object.h.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Refuses a negative count of rows or columns, and one above kMaxDimension.
absl::Status CheckDimensions(int64_t rows, int64_t columns);

// Types and lengths agree, offsets rise from zero to the count of entries, indices are in range.
absl::Status Check(const HostSparse& matrix);

// The shape is allowed and matches the count of values.
absl::Status Check(const HostDense& array);

// `indices` with an integer type, which an array that was left empty lacks.
HostArray TypedIndices(const HostArray& indices);

// Element `i` of an i32 or i64 array.
inline int64_t IndexAt(const HostArray& indices, int64_t i) {
  return VisitIndex(indices.dtype(), [&]<typename T>(T) -> int64_t { return indices.As<T>()[i]; });
}

}  // namespace sparsed::formats
