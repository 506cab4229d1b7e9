// solve: checks the step's operands and options.
#include "kernels/solvers/preconditioners/amg/tuning.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "kernels/solvers/restarted/restarted.h"
#include "server/ops/group_step.h"
#include "server/ops/solve/attempts.h"
#include "server/ops/solve/sharded.h"

namespace sparsed {
namespace {

constexpr int kDefaultBlockSize = 8;

absl::Status ReadPreconditioner(const v1::Solve& op, SolveRequest& request) {
  if (!v1::Preconditioner_IsValid(op.preconditioner())) {
    return Invalid("there is no preconditioner {}", static_cast<int>(op.preconditioner()));
  }
  if (op.preconditioner() != v1::PRECONDITIONER_UNSPECIFIED) {
    request.preconditioner = op.preconditioner();
  }
  if (op.preconditioner() != v1::PRECONDITIONER_BLOCK_JACOBI) {
    if (op.block_size() != 0) return Invalid("block_size needs PRECONDITIONER_BLOCK_JACOBI");
    return absl::OkStatus();
  }
  if (op.block_size() < 0 || op.block_size() > BlockJacobi::kMaxBlockSize) {
    return Invalid("block_size is from 1 to {}, not {}", BlockJacobi::kMaxBlockSize,
                   op.block_size());
  }
  request.block_size = op.block_size() == 0 ? kDefaultBlockSize : static_cast<int>(op.block_size());
  return absl::OkStatus();
}

absl::Status ReadApproximateInverse(const v1::Solve& op, const Operands& operands,
                                    SolveRequest& request) {
  const bool named = request.preconditioner == v1::PRECONDITIONER_MATRIX;
  if (!named && !op.has_approximate_inverse()) return absl::OkStatus();
  if (!named && request.preconditioner != v1::PRECONDITIONER_AUTO) {
    return Invalid("give either approximate_inverse or another preconditioner, not both");
  }
  request.preconditioner = v1::PRECONDITIONER_MATRIX;
  SPARSED_ASSIGN_OR_RETURN(request.approximate_inverse,
                           operands.Sparse(op.approximate_inverse(), "the approximate inverse"));
  SPARSED_RETURN_IF_ERROR(CheckVectorDType(request.b, request.approximate_inverse));
  return CheckSameShape(request.approximate_inverse, request.a);
}

absl::Status ReadMethod(const v1::Solve& op, SolveRequest& request) {
  if (!v1::SolveMethod_IsValid(op.method())) {
    return Invalid("there is no method {}", static_cast<int>(op.method()));
  }
  if (op.method() != v1::SOLVE_METHOD_UNSPECIFIED) request.method = op.method();
  if (op.restart() != 0 && request.method != v1::SOLVE_METHOD_GMRES) {
    return Invalid("restart needs the method gmres");
  }
  if (op.restart() < 0 || op.restart() > RestartedMethod::kMaxRestart) {
    return Invalid("restart is from 1 to {}, not {}", RestartedMethod::kMaxRestart, op.restart());
  }
  request.restart =
      op.restart() == 0 ? RestartedMethod::kDefaultRestart : static_cast<int>(op.restart());
  const bool has_preconditioner = (request.preconditioner != v1::PRECONDITIONER_AUTO &&
                                   request.preconditioner != v1::PRECONDITIONER_NONE) ||
                                  op.has_coordinates() || op.has_near_nullspace() || op.has_reuse();
  if (request.method == v1::SOLVE_METHOD_DIRECT && has_preconditioner) {
    return Invalid("the method direct takes no preconditioner, and no operand for one");
  }
  return absl::OkStatus();
}

// Of b's type, for each right-hand side in progress. `auto` is taken to need no fallback.
int ScratchVectors(const SolveRequest& request) {
  switch (request.method) {
    case v1::SOLVE_METHOD_GMRES: return 2 * request.restart + 2;
    case v1::SOLVE_METHOD_MINRES: return 9;
    case v1::SOLVE_METHOD_DIRECT:
    case v1::SOLVE_METHOD_BICGSTAB: return 8;
    default: return 4;
  }
}

absl::Status CheckCoordinates(const Argument& points, const Argument& a) {
  const Shape& shape = points.shape;
  if (!IsReal(points.dtype) || shape.size() != 2 || !(MayEqual(shape[1], 2) || shape[1] == 3)) {
    return Mismatch("{} must be f32 or f64, with a row for each node and 2 or 3 columns, but is {}",
                    points.label(), Describe(points));
  }
  if (MayEqual(CountOf(shape), a.shape[0])) return absl::OkStatus();
  return Mismatch(
      "{} has {} nodes with {} displacements each, but {} has {} rows. Leave out the nodes that it "
      "lacks. Unless the unknowns are displacements, give no coordinates",
      points.label(), shape[0], shape[1], a.label(), a.shape[0]);
}

absl::Status CheckNearNullspace(const Argument& vectors, const Argument& a) {
  const Shape& shape = vectors.shape;
  if (!IsReal(vectors.dtype) || shape.empty() || shape.size() > 2 ||
      (shape.size() == 2 && (shape[1] == 0 || shape[1] > amg::kMaxCandidates))) {
    return Mismatch("{} must be f32 or f64, and a vector or 1 to {} columns, but is {}",
                    vectors.label(), amg::kMaxCandidates, Describe(vectors));
  }
  if (MayEqual(shape[0], a.shape[0])) return absl::OkStatus();
  return Mismatch("{} has {} rows but {} has {}", vectors.label(), shape[0], a.label(), a.shape[0]);
}

absl::Status ReadMultigridOperands(const v1::Solve& op, const Operands& operands,
                                   SolveRequest& request) {
  if (!op.has_coordinates() && !op.has_near_nullspace() && !op.has_reuse()) return absl::OkStatus();
  if (request.preconditioner != v1::PRECONDITIONER_AUTO &&
      request.preconditioner != v1::PRECONDITIONER_AMG) {
    return Invalid("coordinates, near_nullspace and reuse need the preconditioner auto or amg");
  }
  if (op.has_coordinates() && op.has_near_nullspace()) {
    return Invalid("give either coordinates or near_nullspace, not both");
  }
  if (op.has_coordinates()) {
    SPARSED_ASSIGN_OR_RETURN(request.coordinates, operands.Dense(op.coordinates(), "coordinates"));
    SPARSED_RETURN_IF_ERROR(CheckCoordinates(request.coordinates, request.a));
  }
  if (op.has_near_nullspace()) {
    SPARSED_ASSIGN_OR_RETURN(request.near_nullspace,
                             operands.Dense(op.near_nullspace(), "near_nullspace"));
    SPARSED_RETURN_IF_ERROR(CheckNearNullspace(request.near_nullspace, request.a));
  }
  if (!op.has_reuse()) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(request.reuse,
                           operands.ShardedOr(&Operands::Sparse, op.reuse(), "reuse"));
  if (request.reuse.sharded != request.a.sharded) {
    return Mismatch("{} is {} but {} is {}. Solve without it", request.reuse.label(),
                    Describe(request.reuse), request.a.label(), Describe(request.a));
  }
  return CheckSameShape(request.reuse, request.a);
}

absl::StatusOr<SolverOptions> OptionsOf(const v1::Solve& op, const Argument& b) {
  if (op.max_iterations() < 0 || op.max_iterations() > INT32_MAX) {
    return Invalid("max_iterations is from 0 to {}, not {}", INT32_MAX, op.max_iterations());
  }
  const double usual = b.dtype == DType::kF64 ? 1e-8 : 1e-5;
  const int64_t limit = op.max_iterations() > 0
                            ? op.max_iterations()
                            : std::clamp<int64_t>(10 * b.shape[0], 1000, INT32_MAX);
  return SolverOptions{
      .relative_tolerance = op.has_relative_tolerance() ? op.relative_tolerance() : usual,
      .absolute_tolerance = op.absolute_tolerance(),
      .max_iterations = static_cast<int32_t>(limit),
      .may_settle = !op.has_relative_tolerance() && op.absolute_tolerance() == 0};
}

absl::Status CheckSuitsShards(const SolveRequest& request) {
  const char* unsuited = request.method == v1::SOLVE_METHOD_DIRECT     ? "the method direct"
                         : request.vendor                              ? "cuSPARSE"
                         : request.approximate_inverse.slot != kNoSlot ? "approximate_inverse"
                                                                       : nullptr;
  if (unsuited == nullptr) return absl::OkStatus();
  return Mismatch("{} is sharded, which {} cannot take", request.a.label(), unsuited);
}

absl::StatusOr<Kernel> Check(const v1::Solve& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.ShardedOr(&Operands::Sparse, op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.Dense(op.b(), "b"));
  if (!MayEqual(a.shape[0], a.shape[1])) {
    return Mismatch("{} must be square, but is {}", a.label(), Describe(a));
  }
  SPARSED_RETURN_IF_ERROR(CheckVectorDType(b, a));
  if (b.shape.empty() || b.shape.size() > 2 || b.shape.back() > kMaxDimension) {
    return Mismatch("{} must be a vector or a matrix of at most {} columns, but is {}", b.label(),
                    kMaxDimension, Describe(b));
  }
  if (!MayEqual(b.shape[0], a.shape[0])) {
    return Mismatch("{} has {} rows but {} has {}", b.label(), b.shape[0], a.label(), a.shape[0]);
  }
  SolveRequest request{{}, a, b};
  if (op.has_initial_guess()) {
    SPARSED_ASSIGN_OR_RETURN(request.guess,
                             operands.Dense(op.initial_guess(), "the initial guess"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(request.guess, b));
    SPARSED_RETURN_IF_ERROR(CheckSameShape(request.guess, b));
  }
  request.limits_iterations = op.max_iterations() > 0;
  SPARSED_ASSIGN_OR_RETURN(request.options, OptionsOf(op, b));
  SPARSED_RETURN_IF_ERROR(CheckOptions(request.options));
  request.options.keep_history = operands.IsUsed(kHistory);
  SPARSED_RETURN_IF_ERROR(ReadPreconditioner(op, request));
  SPARSED_RETURN_IF_ERROR(ReadApproximateInverse(op, operands, request));
  SPARSED_RETURN_IF_ERROR(ReadMethod(op, request));
  SPARSED_RETURN_IF_ERROR(ReadMultigridOperands(op, operands, request));
  SPARSED_ASSIGN_OR_RETURN(request.vendor, WantsVendor(op.algorithm()));
  if (request.vendor) SPARSED_RETURN_IF_ERROR(CheckSameDType(b, a));

  const Shape each = request.ForEachColumn();
  // It waits for its stream, so the clock measures it and no graph can hold it.
  Kernel kernel{{ValueType::Dense(b.dtype, b.shape), ValueType::Dense(DType::kI32, each),
                 ValueType::Dense(DType::kI32, each), ValueType::Dense(DType::kF64, each),
                 ValueType::Dense(DType::kF64, request.ForEachColumn({kUnknown}))},
                std::bind_front(RunSolve, request),
                /*recordable=*/false};
  kernel.iterates = true;
  if (a.sharded) {
    SPARSED_RETURN_IF_ERROR(CheckSuitsShards(request));
    kernel = GroupKernel(kernel.outputs, std::bind_front(RunShardedSolve, request));
    kernel.memory.likely_size = CountOf(b.shape);
    return kernel;
  }
  // The history, at an iteration for each row. The scratch is the method's vectors, one of
  // f64, and the preconditioner with what it is inverted from.
  const double elements = CountOf(b.shape);
  kernel.memory.likely_size = elements;
  kernel.memory.scratch_bytes =
      1.0 * ScratchVectors(request) * b.bytes() + 8 * elements +
      2.0 * b.shape[0] * SizeOf(b.dtype) * std::max(request.block_size, 1);
  // `auto` does without a hierarchy that does not fit.
  if (request.preconditioner == v1::PRECONDITIONER_AMG)
    kernel.memory.scratch_bytes += 3.0 * a.bytes();
  return kernel;
}

const Registration<v1::Solve> kSolve({"x", "status", "iterations", "residual", "history"}, Check,
                                     {"coordinates", "near_nullspace", "reuse",
                                      "approximate_inverse"});

}  // namespace
}  // namespace sparsed
