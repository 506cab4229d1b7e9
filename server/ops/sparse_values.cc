// values, with_values, diagonal and to_dense: between a sparse matrix and dense arrays of its
// values.
#include "kernels/ops/assemble.h"
#include "kernels/ops/bsr.h"
#include "kernels/ops/sparse.h"
#include "server/ops/sharded.h"

namespace sparsed {
namespace {

absl::StatusOr<Kernel> CheckValues(const v1::Values& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.AnySparse(op.a(), "A"));
  const auto run = [a = a.slot](StepContext& step) {
    return step.Return({step[a].values().size()}, step[a].values());
  };
  return Kernel{{ValueType::Dense(a.dtype, {a.entries})}, run, /*recordable=*/false, /*cost=*/1};
}

// Whether the values must go through the upload's map.
absl::StatusOr<bool> NeedsMap(v1::ValueOrder order, const Argument& a) {
  if (!v1::ValueOrder_IsValid(order)) {
    return Invalid("there is no order {}", static_cast<int>(order));
  }
  if (order == v1::VALUE_ORDER_STORED || a.entries == kUnknown || !a.order.reordered) return false;
  if (order == v1::VALUE_ORDER_UNSPECIFIED) {
    return Invalid(
        "the upload of {} reordered its entries, so order must say which is meant: "
        "VALUE_ORDER_STORED or VALUE_ORDER_AS_UPLOADED",
        a.label());
  }
  if (a.order.mapped) return true;
  return Invalid("the upload of {} reordered its entries, and did not set keep_mapping", a.label());
}

// The values of another matrix, which must have the same pattern.
absl::StatusOr<Kernel> CheckWithValuesOf(const Argument& a, const Argument& other) {
  if (other.block_size != a.block_size || !MayEqual(other.shape, a.shape)) {
    return Mismatch("{} is {} but {} is {}", other.label(), Describe(other), a.label(),
                    Describe(a));
  }
  if (a.sharded) return ShardedWithValues(a, other, /*mapped=*/false);
  const auto run = [a, other](StepContext& step) -> absl::Status {
    const std::shared_ptr<const Pattern>& pattern = step[a.slot].matrix()->pattern();
    const Matrix& given = *step[other.slot].matrix();
    SPARSED_ASSIGN_OR_RETURN(const int64_t row,
                             FindDifferentRow(pattern->csr(), given.pattern()->csr(), step.stream));
    if (row < pattern->csr().rows) {
      return Mismatch(
          "{} has another pattern than {}, first in {}row {} counting from 0: put it as a "
          "new matrix",
          other.label(), a.label(), a.block_size > 0 ? "block " : "", row);
    }
    step.outputs[0] = Value(std::make_shared<Matrix>(pattern, given.values()));
    return absl::OkStatus();
  };
  ValueType type = a;
  type.dtype = other.dtype;
  return Kernel{{type}, run, /*recordable=*/false};
}

absl::StatusOr<Kernel> CheckWithValues(const v1::WithValues& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.ShardedOr(&Operands::AnySparse, op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument values,
                           a.sharded
                               ? operands.ShardedOr(&Operands::DenseOrSparse, op.values(), "values")
                               : operands.DenseOrSparse(op.values(), "values"));
  if (values.kind != Kind::kDense) return CheckWithValuesOf(a, values);
  if (values.shape.size() != 1 || !a.CanHold(values.dtype)) {
    return Mismatch("{} must be a vector of {}, but is {}", values.label(),
                    a.kind == Kind::kSparse ? "f32 or f64" : "f16, bf16 or f32", Describe(values));
  }
  SPARSED_ASSIGN_OR_RETURN(const bool mapped, NeedsMap(op.order(), a));
  if (const int64_t wanted = mapped ? a.order.entries : a.entries;
      !MayEqual(values.shape[0], wanted)) {
    return Mismatch("{} has {} elements but {} has {} entries as {}", values.label(),
                    values.shape[0], a.label(), wanted, mapped ? "uploaded" : "stored");
  }
  if (a.sharded) return ShardedWithValues(a, values, mapped);
  const auto run = [a = a.slot, values = values.slot, mapped](StepContext& step) -> absl::Status {
    const std::shared_ptr<const Pattern>& pattern = step[a].matrix()->pattern();
    const EntryMap map = mapped ? pattern->upload_map() : EntryMap();
    const DeviceArray& given = step[values].values();
    SPARSED_ASSIGN_OR_RETURN(DeviceArray stored,
                             pattern->block_size() == 0
                                 ? MapValues(map, given, step.stream)
                                 : MapBlockValues(pattern->bsr(), map, given, step.stream));
    step.outputs[0] = Value(std::make_shared<Matrix>(pattern, std::move(stored)));
    return absl::OkStatus();
  };
  ValueType type = a;
  type.dtype = values.dtype;
  return Kernel{{type}, run, /*recordable=*/false};
}

absl::StatusOr<Kernel> CheckDiagonal(const v1::Diagonal& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  if (op.block_size() < 0 || op.block_size() > kMaxDimension) {
    return Invalid("block_size is from 0 to {}, not {}", kMaxDimension, op.block_size());
  }
  const int64_t size = std::max<int64_t>(op.block_size(), 1);
  const int64_t order = std::min(a.shape[0], a.shape[1]);
  const int64_t blocks = order == kUnknown ? kUnknown : CeilDiv(order, size);
  const Shape shape = op.block_size() == 0 ? Shape{blocks} : Shape{blocks, size, size};
  const auto run = [a = a.slot, size, shape](StepContext& step) {
    return step.Return(shape, DiagonalBlocks(step[a].matrix()->csr(), size, step.stream));
  };
  return Kernel{{ValueType::Dense(a.dtype, shape)}, run};
}

absl::StatusOr<Kernel> CheckToDense(const v1::ToDense& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.AnySparse(op.a(), "A"));
  const auto run = [a = a.slot](StepContext& step) {
    return step.Return(step[a].shape(), ToDense(step[a].matrix()->bsr(), step.stream));
  };
  return Kernel{{ValueType::Dense(a.dtype, a.shape)}, run};
}

const Registration<v1::ToDense> kToDense({"result"}, CheckToDense);
const Registration<v1::Values> kValues({"result"}, CheckValues);
const Registration<v1::WithValues> kWithValues({"result"}, CheckWithValues, {"a", "values"});
const Registration<v1::Diagonal> kDiagonal({"result"}, CheckDiagonal);

}  // namespace
}  // namespace sparsed
