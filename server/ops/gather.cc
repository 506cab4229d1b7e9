// gather and scatter.
#include <algorithm>

#include "kernels/ops/sparse.h"
#include "kernels/ops/take.h"
#include "server/ops/shapes.h"

namespace sparsed {
namespace {

// Python's slice.indices.
Indices Resolve(const v1::Range& range, int64_t extent) {
  // A longer step takes one index at most, as these do.
  const int64_t step = range.step() == 0 ? 1 : std::clamp(range.step(), -extent - 1, extent + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + extent;
  const auto bound = [&](int64_t given) {
    return std::clamp(given < 0 ? given + extent : given, low, high);
  };
  const int64_t start = range.has_start() ? bound(range.start()) : step > 0 ? low : high;
  const int64_t stop = range.has_stop() ? bound(range.stop()) : step > 0 ? high : low;
  const int64_t span = std::max<int64_t>(step > 0 ? stop - start : start - stop, 0);
  return Indices::Range(start, CeilDiv(span, std::abs(step)), step);
}

std::string_view UnitOf(int64_t axis, const Shape& shape) {
  return axis == 0 ? "rows" : shape.size() == 2 ? "columns" : "places along that axis";
}

absl::StatusOr<Argument> IndicesOrMask(const v1::Operand& operand, const char* role,
                                       const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(Argument indices, operands.Dense(operand, role));
  if (!IsFloatingPoint(indices.dtype)) return indices;
  return Mismatch("{} must be i32, i64 or bool, but is {}", indices.label(),
                  DTypeName(indices.dtype));
}

// What a Gather takes of x: `taken` replaces the extents of `axes`.
struct Choice {
  IndexedAxis AxisIn(const Shape& shape) const {
    const int64_t extent = columns == kNoSlot ? axes.Split(shape).length : shape[axes.first];
    return {extent, op->wrap_negative(), "indices", UnitOf(axes.first, shape)};
  }
  absl::StatusOr<Indices> Read(const StepContext& step) const {
    const IndexedAxis axis = AxisIn(step[x].shape());
    if (indices == kNoSlot) return Resolve(op->range(), axis.extent);
    return CheckIndices(step[indices].values(), axis, step.stream);
  }
  absl::StatusOr<Indices> ReadColumns(const StepContext& step) const {
    const Shape& shape = step[x].shape();
    return CheckIndices(step[columns].values(),
                        {shape[axes.first + 1], op->wrap_negative(), "column_indices",
                         UnitOf(axes.first + 1, shape)},
                        step.stream);
  }

  const v1::Gather* op;
  Slot x;
  Axes axes;
  Shape taken;
  Slot indices = kNoSlot;
  Slot columns = kNoSlot;
};

absl::StatusOr<Choice> ChoiceOf(const v1::Gather& op, const Argument& x, const Operands& operands) {
  if (x.shape.empty()) return Mismatch("{} is a scalar, and has no rows to gather", x.label());
  SPARSED_ASSIGN_OR_RETURN(const Axes axis, Axes::One(x, op.axis()));
  Choice choice{&op, x.slot, axis, {kUnknown}};
  if (op.has_range()) {
    if (op.has_indices() || op.has_column_indices()) {
      return Invalid("give either range or indices, not both");
    }
    if (const int64_t extent = x.shape[axis.first]; extent != kUnknown) {
      choice.taken = {Resolve(op.range(), extent).count};
    }
    return choice;
  }
  SPARSED_ASSIGN_OR_RETURN(const Argument indices,
                           IndicesOrMask(op.indices(), "indices", operands));
  choice.indices = indices.slot;
  if (op.has_column_indices()) {
    SPARSED_ASSIGN_OR_RETURN(const Argument columns,
                             operands.Dense(op.column_indices(), "column_indices"));
    if (!IsInteger(indices.dtype) || !IsInteger(columns.dtype)) {
      return Mismatch("indices and column_indices must be i32 or i64, but are {} and {}",
                      DTypeName(indices.dtype), DTypeName(columns.dtype));
    }
    SPARSED_RETURN_IF_ERROR(CheckSameShape(columns, indices));
    SPARSED_RETURN_IF_ERROR(Axes::One(x, static_cast<int>(choice.axes.last++)).status());
    choice.columns = columns.slot;
  }
  if (indices.dtype != DType::kBool) {
    choice.taken = indices.shape;
    return choice;
  }
  choice.axes.last = std::min(axis.first + std::ssize(indices.shape), std::ssize(x.shape));
  if (!indices.shape.empty() && MayEqual(indices.shape, choice.axes.Of(x.shape))) return choice;
  return Mismatch("{} is a mask of the shape {}, but {} has the shape {}{}", indices.label(),
                  FormatShape(indices.shape), x.label(), FormatShape(x.shape),
                  axis.first == 0 ? "" : fmt::format(", and the axis is {}", axis.first));
}

absl::StatusOr<Kernel> GatherSparse(const Argument& x, const Choice& choice) {
  if (choice.taken.size() != 1 || choice.axes.last != choice.axes.first + 1) {
    return Mismatch("{} is sparse, so indices must be a vector", x.label());
  }
  const auto run = [choice](StepContext& step) -> absl::Status {
    const Csr a = step[choice.x].matrix()->csr();
    const IndexedAxis axis = choice.AxisIn(step[choice.x].shape());
    const bool columns = choice.axes.first == 1;
    if (choice.indices != kNoSlot) {
      return step.Return(Take(a, columns, step[choice.indices].values(), axis, step.stream));
    }
    const Indices range = Resolve(choice.op->range(), axis.extent);
    return step.Return((columns ? TakeColumns : TakeRows)(a, range, step.stream));
  };
  // A mask is taken to be all true.
  const int64_t extent = std::max<int64_t>(x.shape[choice.axes.first], 1);
  const double share = choice.taken[0] == kUnknown ? 1 : 1.0 * choice.taken[0] / extent;
  const Shape shape = choice.axes.Replace(x.shape, choice.taken);
  SPARSED_ASSIGN_OR_RETURN(Kernel kernel, SparseKernel(ValueType::Sparse(x.dtype, shape, kUnknown),
                                                       share * x.entries, run));
  // The result before its rows are sorted.
  if (choice.axes.first == 1) kernel.memory.scratch_bytes = share * x.bytes();
  return kernel;
}

absl::StatusOr<Kernel> CheckGather(const v1::Gather& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.DenseOrCsr(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Choice choice, ChoiceOf(op, x, operands));
  const bool paired = choice.columns != kNoSlot;
  if (x.kind == Kind::kSparse && !paired) return GatherSparse(x, choice);
  const auto run = [choice, paired](StepContext& step) -> absl::Status {
    const Value& from = step[choice.x];
    SPARSED_ASSIGN_OR_RETURN(const Indices indices, choice.Read(step));
    SPARSED_ASSIGN_OR_RETURN(const Indices columns, paired ? choice.ReadColumns(step) : Indices());
    const Shape taken = choice.taken.size() == 1 ? Shape{indices.count} : choice.taken;
    return step.Return(choice.axes.Replace(from.shape(), taken),
                       from.matrix() != nullptr
                           ? TakeElements(from.matrix()->csr(), indices, columns, step.stream)
                           : Gather(from.values(), choice.axes.Split(from.shape()), indices,
                                    paired ? &columns : nullptr, step.stream));
  };
  const ValueType result = ValueType::Dense(x.dtype, choice.axes.Replace(x.shape, choice.taken));
  SPARSED_RETURN_IF_ERROR(CheckResultShape(result.shape));
  // It reads no more of x than it writes.
  Kernel kernel{{result}, run, /*recordable=*/op.has_range(), /*cost=*/2 * result.bytes()};
  // A mask takes at most all of x. The scratch lists its true places.
  if (!result.known()) {
    kernel.memory = {.likely_size = CountOf(x.shape),
                     .scratch_bytes = 4.0 * choice.axes.Split(x.shape).length};
  }
  return kernel;
}

absl::StatusOr<Kernel> CheckScatter(const v1::Scatter& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument values, operands.Dense(op.values(), "values"));
  SPARSED_ASSIGN_OR_RETURN(const Argument indices,
                           IndicesOrMask(op.indices(), "indices", operands));
  SPARSED_RETURN_IF_ERROR(CheckedElementCount({op.size()}).status());
  const bool is_mask = indices.dtype == DType::kBool;
  if (is_mask && !MayEqual(indices.shape, {op.size()})) {
    return Mismatch("{} is a mask of the shape {}, but size is {}", indices.label(),
                    FormatShape(indices.shape), op.size());
  }
  const Axes listed{0, std::min(std::ssize(indices.shape), std::ssize(values.shape))};
  if (!MayEqual(listed.Of(values.shape), is_mask ? Shape{kUnknown} : indices.shape)) {
    return Mismatch("{} has the shape {}, which does not begin with that of {}, {}", values.label(),
                    FormatShape(values.shape), indices.label(), FormatShape(indices.shape));
  }
  const Shape shape = listed.Replace(values.shape, {op.size()});
  const auto run = [&op, values, indices = indices.slot, split = listed.Split(values.shape),
                    shape](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(
        const Indices places,
        CheckIndices(step[indices].values(), {op.size(), op.wrap_negative()}, step.stream));
    if (places.count != split.length) {
      return Mismatch("{} has {} rows but the mask has {} true elements", values.label(),
                      split.length, places.count);
    }
    return step.Return(shape,
                       Scatter(step[values.slot].values(), split.inner, places, step.stream));
  };
  Kernel kernel{{ValueType::Dense(values.dtype, shape)}, run, /*recordable=*/false};
  kernel.memory.scratch_bytes = 32.0 * CountOf(indices.shape) + 8.0 * op.size();
  return kernel;
}

const Registration<v1::Gather> kGather({"result"}, CheckGather);
const Registration<v1::Scatter> kScatter({"result"}, CheckScatter);

}  // namespace
}  // namespace sparsed
