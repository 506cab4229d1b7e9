// coo, block_diag and concatenate, which build a matrix or an array from parts.
#include "kernels/ops/assemble.h"

#include <algorithm>

#include "kernels/ops/sparse.h"
#include "kernels/ops/take.h"
#include "server/ops/shapes.h"

namespace sparsed {
namespace {

absl::StatusOr<Argument> RealArray(const v1::Operand& operand, const char* role,
                                   const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(Argument array, operands.Dense(operand, role));
  if (IsReal(array.dtype)) return array;
  return Mismatch("{} is {}, but a sparse matrix holds f32 or f64: cast it first", array.label(),
                  DTypeName(array.dtype));
}

absl::StatusOr<Slot> IndicesFor(const Argument& values, const v1::Operand& operand,
                                const char* role, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument indices, operands.Dense(operand, role));
  if (!IsInteger(indices.dtype)) {
    return Mismatch("{} must be i32 or i64, but is {}", indices.label(), DTypeName(indices.dtype));
  }
  SPARSED_RETURN_IF_ERROR(CheckSameShape(indices, values));
  return indices.slot;
}

absl::StatusOr<Kernel> CheckCoo(const v1::Coo& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument values, RealArray(op.values(), "values", operands));
  SPARSED_ASSIGN_OR_RETURN(const Slot rows,
                           IndicesFor(values, op.row_indices(), "row_indices", operands));
  SPARSED_ASSIGN_OR_RETURN(const Slot columns,
                           IndicesFor(values, op.column_indices(), "column_indices", operands));
  SPARSED_RETURN_IF_ERROR(CheckLengths(SparseFormat::kCoo, op.rows(), op.columns(), {}));
  const auto run = [&op, values = values.slot, rows, columns](StepContext& step) -> absl::Status {
    const DeviceArray& given = step[values].values();
    SPARSED_ASSIGN_OR_RETURN(const Assembly assembly,
                             Assemble({SparseFormat::kCoo, op.rows(), op.columns(), DeviceArray(),
                                       step[rows].values(), step[columns].values()},
                                      step.stream));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray stored, MapValues(assembly.map, given, step.stream));
    UploadOrder order;
    if (!assembly.map.identity()) order = {true, op.keep_mapping(), given.size()};
    const auto pattern = std::make_shared<Pattern>(assembly.pattern, order,
                                                   op.keep_mapping() ? assembly.map : EntryMap());
    step.outputs[0] = Value(std::make_shared<Matrix>(pattern, std::move(stored)));
    return absl::OkStatus();
  };
  const double triplets = CountOf(values.shape);
  const ValueType type = ValueType::Sparse(values.dtype, {op.rows(), op.columns()}, kUnknown);
  SPARSED_ASSIGN_OR_RETURN(Kernel kernel, SparseKernel(type, triplets, run));
  kernel.memory.scratch_bytes = 24 * triplets;  // The sort's.
  return kernel;
}

absl::StatusOr<Kernel> CheckBlockDiag(const v1::BlockDiag& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument blocks, RealArray(op.blocks(), "blocks", operands));
  Shape batch = blocks.shape;
  if (batch.size() < 2) batch.insert(batch.end(), {1, 1});
  const int64_t count = CountOf({batch.begin(), batch.end() - 2});
  const int64_t rows = batch.end()[-2];
  const int64_t columns = batch.end()[-1];
  const auto run = [=, blocks = blocks.slot](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern pattern,
                             BlockDiagonalPattern(count, rows, columns, step.stream));
    return step.Return(Csr{pattern, step[blocks].values()});
  };
  const Shape shape = {CountOf({count, rows}), CountOf({count, columns})};
  return SparseKernel(ValueType::Sparse(blocks.dtype, shape, CountOf(batch)), 0, run);
}

int64_t AddExtents(int64_t a, int64_t b) {
  return a == kUnknown || b == kUnknown ? kUnknown : a + b;
}

// The parts end to end along `axes`. Their other extents agree.
absl::StatusOr<ValueType> JoinedType(const std::vector<Argument>& parts, const Axes& axes) {
  ValueType whole{parts[0].kind, parts[0].dtype, parts[0].shape, parts[0].entries};
  for (size_t i = 1; i < parts.size(); ++i) {
    const Argument& part = parts[i];
    if (part.kind != whole.kind || part.dtype != whole.dtype ||
        part.shape.size() != whole.shape.size() ||
        !MayEqual(axes.Replace(part.shape, {}), axes.Replace(whole.shape, {}))) {
      return Mismatch("operands[{}] is {}, which does not fit operands[0], {}", i, Describe(part),
                      Describe(parts[0]));
    }
    for (int64_t axis = 0; axis < std::ssize(whole.shape); ++axis) {
      int64_t& extent = whole.shape[axis];
      extent = axis >= axes.first && axis < axes.last ? AddExtents(extent, part.shape[axis])
                                                      : std::max(extent, part.shape[axis]);
    }
    whole.entries = AddExtents(whole.entries, part.entries);
  }
  return whole;
}

absl::StatusOr<Kernel> CheckConcatenate(const v1::Concatenate& op, const Operands& operands) {
  if (op.operands().empty()) return Invalid("there are no operands to join");
  std::vector<Argument> parts;
  for (const v1::Operand& operand : op.operands()) {
    SPARSED_ASSIGN_OR_RETURN(parts.emplace_back(),
                             op.diagonal() ? operands.Sparse(operand, "an operand")
                                           : operands.DenseOrCsr(operand, "an operand"));
  }
  if (op.diagonal() && op.axis() != 0) return Invalid("give either axis or diagonal, not both");
  SPARSED_ASSIGN_OR_RETURN(const Axes axes,
                           op.diagonal() ? Axes{0, 2} : Axes::One(parts[0], op.axis()));
  SPARSED_ASSIGN_OR_RETURN(const ValueType whole, JoinedType(parts, axes));
  if (whole.kind == Kind::kDense) {
    const auto run = [parts, axes, shape = whole.shape](StepContext& step) {
      std::vector<DeviceArray> arrays;
      arrays.reserve(parts.size());
      for (const Argument& part : parts) arrays.push_back(step[part.slot].values());
      return step.Return(shape, Concatenate(arrays, axes.Split(shape).outer, step.stream));
    };
    return Kernel{{whole}, run};
  }
  return SparseKernel(whole, 0, [parts, axes, shape = whole.shape](StepContext& step) {
    std::vector<PlacedBlock> blocks;
    Shape corner = {0, 0};
    for (const Argument& part : parts) {
      blocks.push_back({step[part.slot].matrix()->csr(), corner[0], corner[1]});
      for (int64_t axis = axes.first; axis < axes.last; ++axis) corner[axis] += part.shape[axis];
    }
    return step.Return(JoinBlocks(blocks, shape[0], shape[1], step.stream));
  });
}

const Registration<v1::Coo> kCoo({"result"}, CheckCoo);
const Registration<v1::BlockDiag> kBlockDiag({"result"}, CheckBlockDiag);
const Registration<v1::Concatenate> kConcatenate({"result"}, CheckConcatenate);

}  // namespace
}  // namespace sparsed
