// add and select, which make a new pattern, and count_entries, which draws one.
#include "kernels/ops/sparse.h"
#include "server/plan/operation.h"

namespace sparsed {
namespace {

// `make` returns a matrix with the type and shape of `like`, and up to `max_entries` entries.
template <typename Make>
Kernel NewPattern(const Argument& like, double max_entries, Make make) {
  const auto run = [make](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Csr csr, make(step));
    step.outputs[0] = Value(std::make_shared<Matrix>(csr));
    return absl::OkStatus();
  };
  Kernel kernel{{ValueType::Sparse(like.dtype, like.shape, kUnknown)}, run, /*recordable=*/false};
  kernel.memory.likely_size = std::min(max_entries, 1.0 * like.shape[0] * like.shape[1]);
  return kernel;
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
  if (op.has_larger_than()) selection.threshold = op.larger_than();
  return NewPattern(a, a.entries, [a = a.slot, selection](StepContext& step) {
    return Select(step[a].matrix()->csr(), selection, step.stream);
  });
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
const Registration<v1::Select> kSelect({"result"}, CheckSelect);

}  // namespace
}  // namespace sparsed
