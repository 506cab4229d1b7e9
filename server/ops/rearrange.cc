// reshape and transpose.
#include <algorithm>

#include "kernels/ops/bsr.h"
#include "kernels/ops/dense.h"
#include "server/plan/operation.h"

namespace sparsed {
namespace {

absl::StatusOr<Kernel> CheckReshape(const v1::Reshape& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  Shape shape(op.shape().begin(), op.shape().end());
  const auto free = std::ranges::find(shape, -1);
  if (free != shape.end()) *free = 1;
  SPARSED_ASSIGN_OR_RETURN(const int64_t fixed, CheckedElementCount(shape));
  const int64_t count = CountOf(x.shape);
  if (free != shape.end()) {
    *free = count == kUnknown ? kUnknown : count / std::max<int64_t>(fixed, 1);
  }
  if (!MayEqual(CountOf(shape), count)) {
    return Mismatch("{} has {} elements, which do not make the shape {}", x.label(), count,
                    FormatShape({op.shape().begin(), op.shape().end()}));
  }
  const auto run = [x = x.slot, shape](StepContext& step) {
    return step.Return(shape, step[x].values());
  };
  return Kernel{{ValueType::Dense(x.dtype, shape)}, run, true, /*cost=*/1};
}

absl::StatusOr<Kernel> CheckTranspose(const v1::Transpose& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.DenseOrSparse(op.a(), "A"));
  if (a.shape.size() < 2) return Mismatch("{} must be a matrix, but is {}", a.label(), Describe(a));
  Shape shape = a.shape;
  std::swap(shape.end()[-1], shape.end()[-2]);
  if (a.kind == Kind::kDense) {
    const auto run = [a = a.slot, shape](StepContext& step) {
      return step.Return(shape, Transpose(step[a].values(), step[a].shape(), step.stream));
    };
    return Kernel{{ValueType::Dense(a.dtype, shape)}, run};
  }
  if (a.kind == Kind::kBlockSparse) {
    const auto run = [a = a.slot](StepContext& step) -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(const Bsr blocks, Transpose(step[a].matrix()->bsr(), step.stream));
      step.outputs[0] = Value(std::make_shared<Matrix>(blocks));
      return absl::OkStatus();
    };
    return Kernel{{ValueType::BlockSparse(a.dtype, shape, a.block_size, a.entries)},
                  run,
                  /*recordable=*/false};
  }
  const auto run = [a = a.slot](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const auto matrix,
                             step[a].matrix()->Transpose(step.stream, step.claims));
    // A new Matrix on the same arrays, or else each transpose of a transpose would own the next.
    step.outputs[0] = Value(std::make_shared<Matrix>(matrix->csr()));
    return absl::OkStatus();
  };
  Kernel kernel{{ValueType::Sparse(a.dtype, shape, a.entries)}, run, /*recordable=*/false};
  kernel.memory.transposes = {a.slot};
  return kernel;
}

const Registration<v1::Reshape> kReshape({"result"}, CheckReshape);
const Registration<v1::Transpose> kTranspose({"result"}, CheckTranspose);

}  // namespace
}  // namespace sparsed
