#include "server/ops/shapes.h"

#include <algorithm>

namespace sparsed {

bool Widen(Shape& shape, const Shape& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  auto extent = shape.end() - std::ssize(other);
  for (const int64_t wanted : other) {
    if (wanted != 1 && *extent != 1 && !MayEqual(*extent, wanted)) return false;
    if (*extent == 1 || (*extent == kUnknown && wanted != 1)) *extent = wanted;
    ++extent;
  }
  return true;
}

absl::StatusOr<Axes> Axes::One(const Argument& x, int axis) {
  const int64_t rank = std::ssize(x.shape);
  if (axis < -rank || axis >= rank) {
    return Mismatch("{} is {}, and has no axis {}", x.label(), Describe(x), axis);
  }
  const int64_t first = (axis + rank) % rank;
  return Axes{first, first + 1};
}

Shape Axes::Replace(const Shape& shape, const Shape& extents) const {
  Shape result(shape.begin(), shape.begin() + first);
  result.insert(result.end(), extents.begin(), extents.end());
  result.insert(result.end(), shape.begin() + last, shape.end());
  return result;
}

AxisSplit Axes::Split(const Shape& shape) const {
  return {CountOf({shape.begin(), shape.begin() + first}), CountOf(Of(shape)),
          CountOf({shape.begin() + last, shape.end()})};
}

absl::StatusOr<Kernel> SparseKernel(const ValueType& result, double likely_entries,
                                    std::function<absl::Status(StepContext&)> run) {
  if (std::ranges::max(result.shape) > kMaxDimension) {
    return Mismatch("the result would be {}, but a sparse matrix has at most {} rows and columns",
                    FormatShape(result.shape), kMaxDimension);
  }
  Kernel kernel{{result}, std::move(run), /*recordable=*/false};
  const int64_t places = CountOf(result.shape);
  kernel.memory.likely_size =
      places == kUnknown ? likely_entries : std::min(likely_entries, 1.0 * places);
  return kernel;
}

}  // namespace sparsed
