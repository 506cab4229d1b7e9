// dot, norm, sum, reduce and top_k.
#include <algorithm>

#include "kernels/ops/dense.h"
#include "kernels/ops/sparse.h"
#include "kernels/ops/take.h"
#include "kernels/ops/topk.h"
#include "proto/cpp/arrays.h"
#include "server/ops/shapes.h"

namespace sparsed {
namespace {

Kernel ToScalar(Reduction reduction, const Argument& x, const Argument& y) {
  const auto run = [reduction, x = x.slot, y = y.slot](StepContext& step) {
    return step.Return({}, Reduce(reduction, step[x].values(), step[y].values(), step.stream));
  };
  return InPlace({{ValueType::Dense(x.dtype, {})}, run});
}

absl::Status CheckFloatingPoint(const Argument& x) {
  if (IsFloatingPoint(x.dtype)) return absl::OkStatus();
  return Mismatch("{} is {}: cast it first", x.label(), DTypeName(x.dtype));
}

absl::StatusOr<Kernel> CheckDot(const v1::Dot& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Argument y, operands.Dense(op.y(), "y"));
  SPARSED_RETURN_IF_ERROR(CheckFloatingPoint(x));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(x, y));
  SPARSED_RETURN_IF_ERROR(CheckSameShape(x, y));
  return ToScalar(Reduction::kDot, x, y);
}

absl::StatusOr<Kernel> CheckNorm(const v1::Norm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_RETURN_IF_ERROR(CheckFloatingPoint(x));
  switch (op.kind()) {
    case v1::NORM_KIND_UNSPECIFIED:
    case v1::NORM_KIND_L2: return ToScalar(Reduction::kEuclidean, x, x);
    case v1::NORM_KIND_L1: return ToScalar(Reduction::kMagnitudes, x, x);
    case v1::NORM_KIND_MAX: return ToScalar(Reduction::kLargest, x, x);
    default: return Invalid("there is no norm {}", static_cast<int>(op.kind()));
  }
}

absl::StatusOr<DType> SumDType(const v1::Sum& op, const Argument& x) {
  const DType own = x.dtype == DType::kBool ? DType::kI64 : x.dtype;
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(op.dtype(), own));
  if (dtype == own || (IsInteger(own) && IsInteger(dtype))) return dtype;
  return Mismatch("{} is {}, and its sum cannot be {}: cast it first", x.label(),
                  DTypeName(x.dtype), DTypeName(dtype));
}

// An operand with the axes that a Sum or a Reduce takes away.
struct Reduced {
  template <typename Message>
  static absl::StatusOr<Reduced> Of(const Message& op, const Operands& operands) {
    SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.DenseOrCsr(op.x(), "x"));
    SPARSED_ASSIGN_OR_RETURN(
        const Axes axes, op.has_axis() ? Axes::One(x, op.axis()) : Axes{0, std::ssize(x.shape)});
    return Reduced{x, axes, axes.Split(x.shape), axes.Replace(x.shape, {})};
  }

  bool is_sparse() const { return x.kind == Kind::kSparse; }
  bool by_columns() const { return is_sparse() && axes.last == 1; }

  // The sparse matrix whose rows are reduced.
  absl::StatusOr<Csr> Rows(StepContext& step) const {
    if (!by_columns()) return step[x.slot].matrix()->csr();
    SPARSED_ASSIGN_OR_RETURN(const auto transpose,
                             step[x.slot].matrix()->Transpose(step.stream, step.claims));
    return transpose->csr();
  }

  absl::StatusOr<DeviceArray> Mean(double divisor, StepContext& step) const {
    const DeviceArray& values = step[x.slot].values();
    if (!is_sparse()) return MeanAlong(values, split, divisor, step.stream);
    if (shape.empty()) return MeanAlong(values, {.length = values.size()}, divisor, step.stream);
    SPARSED_ASSIGN_OR_RETURN(const Csr rows, Rows(step));
    return SumRows(rows, divisor, step.stream);
  }

  absl::StatusOr<Picked> Extremes(bool smallest, StepContext& step) const {
    Stream& stream = step.stream;
    if (!is_sparse()) return ExtremesAlong(step[x.slot].values(), split, smallest, stream);
    SPARSED_ASSIGN_OR_RETURN(const Csr rows, Rows(step));
    SPARSED_ASSIGN_OR_RETURN(Picked each, ExtremesOfRows(rows, smallest, stream));
    if (!shape.empty()) return each;
    const AxisSplit all{.length = x.shape[0]};
    SPARSED_ASSIGN_OR_RETURN(Picked best, ExtremesAlong(each.values, all, smallest, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray column,
                             Gather(each.indices, all, {1, best.indices}, nullptr, stream));
    const MapOperand place[] = {
        {.number = static_cast<double>(x.shape[1])}, {best.indices}, {.number = 1}, {column}};
    SPARSED_ASSIGN_OR_RETURN(best.indices, Map(Function::kAxpby, place, DType::kI64, {}, stream));
    return best;
  }

  Kernel KernelOf(DType dtype, std::function<absl::Status(StepContext&)> run) const {
    Kernel kernel{{ValueType::Dense(dtype, shape)}, std::move(run)};
    if (by_columns()) kernel.memory.transposes = {x.slot};
    return kernel;
  }

  Argument x;
  Axes axes;
  AxisSplit split;
  Shape shape;  // Of the result.
};

absl::StatusOr<Kernel> CheckSum(const v1::Sum& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Reduced sum, Reduced::Of(op, operands));
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, SumDType(op, sum.x));
  Kernel kernel = sum.KernelOf(dtype, [sum, dtype](StepContext& step) {
    return step.Return(sum.shape, sum.is_sparse() ? sum.Mean(1, step)
                                                  : SumAlong(step[sum.x.slot].values(), sum.split,
                                                             dtype, step.stream));
  });
  kernel.recordable = !SumMayOverflow(sum.x.dtype, sum.split.length, dtype);
  return InPlace(std::move(kernel));
}

absl::StatusOr<Kernel> CheckReduce(const v1::Reduce& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Reduced reduced, Reduced::Of(op, operands));
  const Argument& x = reduced.x;
  const v1::ReduceKind kind = op.kind();
  if (kind == v1::REDUCE_KIND_UNSPECIFIED || !v1::ReduceKind_IsValid(kind)) {
    return Invalid("kind is not set, or is one that this server does not know");
  }
  if (kind == v1::REDUCE_KIND_MEAN) {
    SPARSED_RETURN_IF_ERROR(CheckFloatingPoint(x));
    return reduced.KernelOf(x.dtype, [reduced](StepContext& step) {
      const auto count = static_cast<double>(reduced.split.length);
      return step.Return(reduced.shape, reduced.Mean(count, step));
    });
  }
  if (reduced.split.length == 0) {
    return Mismatch("{} is {}, so there is no element to choose", x.label(), Describe(x));
  }
  const bool smallest = kind == v1::REDUCE_KIND_MIN || kind == v1::REDUCE_KIND_ARGMIN;
  const bool place = kind == v1::REDUCE_KIND_ARGMAX || kind == v1::REDUCE_KIND_ARGMIN;
  return reduced.KernelOf(place ? DType::kI64 : x.dtype, [=](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Picked found, reduced.Extremes(smallest, step));
    return step.Return(reduced.shape, place ? found.indices : found.values);
  });
}

absl::StatusOr<Kernel> CheckTopK(const v1::TopK& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.DenseOrCsr(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Axes last, Axes::One(x, -1));
  const AxisSplit split = last.Split(x.shape);
  if (op.k() < 0) return Invalid("k is zero or more, not {}", op.k());
  if (split.length > kMaxDimension) {
    return Mismatch("{} has rows of {} elements, and at most {} are ranked", x.label(),
                    split.length, kMaxDimension);
  }
  const int64_t k = split.length == kUnknown ? kUnknown : std::min(op.k(), split.length);
  const Shape shape = last.Replace(x.shape, {k});
  const auto run = [=, x = x.slot, smallest = op.smallest()](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(
        const Picked best,
        step[x].matrix() != nullptr
            ? TopK(step[x].matrix()->csr(), k, smallest, step.stream)
            : TopK(step[x].values(), split.outer, split.length, k, smallest, step.stream));
    step.outputs[1] = Value(shape, best.indices);
    return step.Return(shape, best.values);
  };
  Kernel kernel{{ValueType::Dense(x.dtype, shape), ValueType::Dense(DType::kI64, shape)}, run};
  kernel.memory.scratch_bytes =
      TopKScratchBytes(x.kind == Kind::kDense ? CountOf(x.shape) : x.entries, split.outer, k);
  return kernel;
}

const Registration<v1::Reduce> kReduce({"result"}, CheckReduce);
const Registration<v1::TopK> kTopK({"values", "indices"}, CheckTopK);
const Registration<v1::Dot> kDot({"result"}, CheckDot);
const Registration<v1::Norm> kNorm({"result"}, CheckNorm);
const Registration<v1::Sum> kSum({"result"}, CheckSum);

}  // namespace
}  // namespace sparsed
