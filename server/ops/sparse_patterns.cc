// add, multiply and select, which make a new pattern, and count_entries, which draws one.
#include "kernels/ops/dense.h"
#include "kernels/ops/sparse.h"
#include "server/ops/pruning.h"
#include "server/ops/shapes.h"

namespace sparsed {
namespace {

// `make` returns a matrix with the type and shape of `like`, and up to `max_entries` entries.
template <typename Make>
absl::StatusOr<Kernel> NewPattern(const Argument& like, double max_entries, Make make) {
  return SparseKernel(ValueType::Sparse(like.dtype, like.shape, kUnknown), max_entries,
                      [make](StepContext& step) { return step.Return(make(step)); });
}

absl::StatusOr<Kernel> CheckAdd(const v1::Add& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.Sparse(op.b(), "B"));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(a, b));
  SPARSED_RETURN_IF_ERROR(CheckSameShape(a, b));
  return NewPattern(
      a, 1.0 * a.entries + b.entries, [&op, a = a.slot, b = b.slot](StepContext& step) {
        return Add(op.has_alpha() ? op.alpha() : 1, step[a].matrix()->csr(),
                   op.has_beta() ? op.beta() : 1, step[b].matrix()->csr(), step.stream);
      });
}

absl::StatusOr<Kernel> MultiplyByDense(const Argument& a, const Argument& b) {
  Shape shape = a.shape;
  if (!Widen(shape, b.shape) || !MayEqual(shape, a.shape)) {
    return Mismatch("{} has the shape {}, which does not broadcast to that of {}, {}", b.label(),
                    FormatShape(b.shape), a.label(), FormatShape(a.shape));
  }
  const auto run = [a = a.slot, b = b.slot](StepContext& step) -> absl::Status {
    const Matrix& matrix = *step[a].matrix();
    const MapOperand factors = Broadcast(step[b].values(), step[b].shape());
    SPARSED_ASSIGN_OR_RETURN(
        DeviceArray values, ScaleEntries(matrix.csr(), factors.array, factors.strides[kMaxRank - 2],
                                         factors.strides[kMaxRank - 1], step.stream));
    step.outputs[0] = Value(std::make_shared<Matrix>(matrix.pattern(), std::move(values)));
    return absl::OkStatus();
  };
  return Kernel{{a}, run, /*recordable=*/false};
}

absl::StatusOr<Kernel> CheckMultiply(const v1::Multiply& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.DenseOrCsr(op.b(), "B"));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(a, b));
  if (b.kind == Kind::kDense) return MultiplyByDense(a, b);
  SPARSED_RETURN_IF_ERROR(CheckSameShape(a, b));
  const auto make = [a = a.slot, b = b.slot](StepContext& step) {
    return MultiplyEntries(step[a].matrix()->csr(), step[b].matrix()->csr(), step.stream);
  };
  SPARSED_ASSIGN_OR_RETURN(Kernel kernel, NewPattern(a, std::min(a.entries, b.entries), make));
  kernel.memory.scratch_bytes = 1.0 * a.bytes() + b.bytes();  // Their union.
  return kernel;
}

absl::StatusOr<Kernel> CheckSelect(const v1::Select& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  Selection selection;
  switch (op.part()) {
    case v1::PART_UNSPECIFIED: break;
    case v1::PART_LOWER: selection.highest = 0; break;
    case v1::PART_UPPER: selection.lowest = 0; break;
    case v1::PART_STRICTLY_LOWER: selection.highest = -1; break;
    case v1::PART_STRICTLY_UPPER: selection.lowest = 1; break;
    case v1::PART_OFF_DIAGONAL: selection.diagonal = false; break;
    default: return Invalid("there is no part {}", static_cast<int>(op.part()));
  }
  SPARSED_ASSIGN_OR_RETURN(const Pruning pruning, PruningOf(op));
  selection.threshold = pruning.larger_than.value_or(-1);
  const auto make = [&op, a = a.slot, selection,
                     pruning](StepContext& step) -> absl::StatusOr<Csr> {
    const Csr given = step[a].matrix()->csr();
    if (op.part() == v1::PART_UNSPECIFIED) return Prune(given, pruning, step.stream);
    SPARSED_ASSIGN_OR_RETURN(const Csr part, Select(given, selection, step.stream));
    return Prune(part, {.top_k = pruning.top_k}, step.stream);
  };
  return NewPattern(a, LikelyKept(a.entries, a.shape[0], pruning), make);
}

absl::StatusOr<Kernel> CheckCountEntries(const v1::CountEntries& op, const Operands& operands) {
  constexpr int64_t kMaxCells = 1 << 14;
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.AnySparse(op.a(), "A"));
  const Shape grid = {op.rows(), op.columns()};
  if (std::ranges::min(grid) < 1 || std::ranges::max(grid) > kMaxCells) {
    return Invalid("rows and columns are from 1 to {}, not {} and {}", kMaxCells, grid[0], grid[1]);
  }
  const auto run = [a = a.slot, grid](StepContext& step) {
    return step.Return(
        grid, CountEntries(step[a].matrix()->pattern()->bsr(), grid[0], grid[1], step.stream));
  };
  return Kernel{{ValueType::Dense(DType::kF64, grid)}, run};
}

const Registration<v1::CountEntries> kCountEntries({"counts"}, CheckCountEntries);
const Registration<v1::Add> kAdd({"result"}, CheckAdd);
const Registration<v1::Multiply> kMultiply({"result"}, CheckMultiply);
const Registration<v1::Select> kSelect({"result"}, CheckSelect);

}  // namespace
}  // namespace sparsed
