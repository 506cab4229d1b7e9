#include "kernels/core/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/core/text.h"

namespace sparsed {

absl::StatusOr<int64_t> CheckedElementCount(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("a dense array has at most {} dimensions, not {}", kMaxRank, shape.size());
  }
  // Zero extents are left out of the bound, so that no product of some extents can overflow.
  int64_t bound = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return Invalid("the shape {} has a negative extent", FormatShape(shape));
    if (extent > kMaxElements / bound) {
      return Invalid("the shape {} has too many elements", FormatShape(shape));
    }
    bound *= std::max<int64_t>(extent, 1);
  }
  return ElementCount(shape);
}

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string FormatShape(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

std::string_view SparseFormatName(SparseFormat format) {
  switch (format) {
    case SparseFormat::kCsr: return "csr";
    case SparseFormat::kCsc: return "csc";
    case SparseFormat::kCoo: return "coo";
  }
  return "";
}

}  // namespace sparsed
