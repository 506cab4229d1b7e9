// The extents of dense arrays and the layouts of sparse ones.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sparsed {

// Row-major extents: none for a scalar, one for a vector, two for a matrix, more for a batch.
using Shape = std::vector<int64_t>;

inline constexpr int kMaxRank = 8;

// The most rows or columns of a sparse matrix.
inline constexpr int64_t kMaxDimension = INT32_MAX;

// The most elements of any array. Sizes in bytes, and sums of a few of them, then fit in int64_t.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// Refuses more than kMaxRank extents, a negative one, and more than kMaxElements elements.
absl::StatusOr<int64_t> CheckedElementCount(const Shape& shape);

// For a shape that has passed CheckedElementCount.
int64_t ElementCount(const Shape& shape);

// "scalar", "120" or "120x8".
std::string FormatShape(const Shape& shape);

enum class SparseFormat { kCsr, kCsc, kCoo };

// "csr", "csc" or "coo".
std::string_view SparseFormatName(SparseFormat format);

}  // namespace sparsed
