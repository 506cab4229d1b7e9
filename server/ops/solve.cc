#include <cmath>

#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/linear_system.h"
#include "server/plan/operation.h"

namespace sparsed {
namespace {

enum Output { kX, kStatus, kIterations, kResidual, kHistory };

constexpr int kDefaultBlockSize = 8;

// What the step asks for, with its defaults filled in.
struct Request {
  Argument a;
  Argument b;
  Slot guess = kNoSlot;
  CgOptions options;
  int block_size = 0;
  bool vendor = false;

  int64_t columns() const { return b.shape.size() == 2 ? b.shape[1] : 1; }
  // `front`, and then the number of right-hand sides unless b is a vector.
  Shape ForEachColumn(Shape front = {}) const {
    front.insert(front.end(), b.shape.begin() + 1, b.shape.end());
    return front;
  }
};

absl::StatusOr<int> BlockSizeOf(const v1::Solve& op) {
  if (!v1::Preconditioner_IsValid(op.preconditioner())) {
    return Invalid("there is no preconditioner {}", static_cast<int>(op.preconditioner()));
  }
  if (op.preconditioner() != v1::PRECONDITIONER_BLOCK_JACOBI) {
    if (op.block_size() != 0) return Invalid("block_size needs PRECONDITIONER_BLOCK_JACOBI");
    return op.preconditioner() == v1::PRECONDITIONER_NONE ? 0 : 1;
  }
  if (op.block_size() < 0 || op.block_size() > Preconditioner::kLargestBlock) {
    return Invalid("block_size is from 1 to {}, not {}", Preconditioner::kLargestBlock,
                   op.block_size());
  }
  return op.block_size() == 0 ? kDefaultBlockSize : static_cast<int>(op.block_size());
}

absl::StatusOr<CgOptions> OptionsOf(const v1::Solve& op, const Argument& b) {
  for (const auto& [name, tolerance] : {std::pair{"relative", op.relative_tolerance()},
                                        std::pair{"absolute", op.absolute_tolerance()}}) {
    if (std::isfinite(tolerance) && tolerance >= 0) continue;
    return Invalid("{}_tolerance must be finite and not negative, but is {}", name, tolerance);
  }
  if (op.max_iterations() < 0 || op.max_iterations() > INT32_MAX) {
    return Invalid("max_iterations is from 0 to {}, not {}", INT32_MAX, op.max_iterations());
  }
  const double usual = b.dtype == DType::kF64 ? 1e-8 : 1e-5;
  const int64_t limit = op.max_iterations() > 0
                            ? op.max_iterations()
                            : std::clamp<int64_t>(10 * b.shape[0], 1000, INT32_MAX);
  return CgOptions{
      .relative_tolerance = op.has_relative_tolerance() ? op.relative_tolerance() : usual,
      .absolute_tolerance = op.absolute_tolerance(),
      .max_iterations = static_cast<int32_t>(limit),
      .may_settle = !op.has_relative_tolerance() && op.absolute_tolerance() == 0};
}

absl::Status NotSymmetric(const Argument& a, const Asymmetry& pair) {
  const auto text = [&](double value) {
    return a.dtype == DType::kF32 ? fmt::to_string(static_cast<float>(value))
                                  : fmt::to_string(value);
  };
  return Error(v1::ERROR_REASON_NOT_SYMMETRIC,
               "{} is not symmetric, as conjugate gradient needs: entry ({}, {}) is {} but entry "
               "({}, {}) is {}, counting from 0",
               a.label(), pair.row, pair.column, text(pair.value), pair.column, pair.row,
               text(pair.mirrored));
}

// What a matrix needs before its first solve. Each may take a while, so a slice may end after it.
enum Stage { kSymmetry, kProducts, kPreconditioner, kOnChip, kReady };

absl::Status Prepare(Stage stage, const Request& request, StepContext& step, CgSystem& system) {
  const Matrix& matrix = *step[request.a.slot].matrix();
  const Pattern& pattern = *matrix.pattern();
  if (stage == kSymmetry) {
    SPARSED_ASSIGN_OR_RETURN(const auto asymmetry, matrix.FindAsymmetry(step.stream, step.claims));
    if (asymmetry) return NotSymmetric(request.a, *asymmetry);
  } else if (stage == kProducts) {
    SPARSED_ASSIGN_OR_RETURN(auto plan, pattern.Plan(request.vendor, step.stream, step.claims));
    system.a = OperatorOf(matrix.csr(), std::move(plan));
    system.values = matrix.values();
  } else if (stage == kPreconditioner) {
    SPARSED_ASSIGN_OR_RETURN(
        system.preconditioner,
        matrix.InvertDiagonalBlocks(request.block_size, step.stream, step.claims));
  } else if (!request.vendor) {
    SPARSED_ASSIGN_OR_RETURN(const auto on_chip, pattern.OnChip(request.b.dtype, request.block_size,
                                                                step.stream, step.claims));
    system.on_chip = *on_chip;
  }
  return absl::OkStatus();
}

// A solve under way. The step's `resume` holds it.
class Solving : public std::enable_shared_from_this<Solving> {
 public:
  Solving(Request request, CgSolver solver)
      : request_(std::move(request)), solver_(std::move(solver)) {}

  absl::Status Advance(StepContext& step) {
    SPARSED_RETURN_IF_ERROR(solver_.Advance(step.stream));
    if (!solver_.done()) {
      step.resume = std::bind_front(&Solving::Advance, shared_from_this());
      step.progress = Progress();
      return absl::OkStatus();
    }
    const CgOutputs& outputs = solver_.outputs();
    step.outputs[kX] = Value(request_.b.shape, outputs.x);
    step.outputs[kStatus] = Value(request_.ForEachColumn(), outputs.status);
    step.outputs[kIterations] = Value(request_.ForEachColumn(), outputs.iterations);
    step.outputs[kResidual] = Value(request_.ForEachColumn(), outputs.residual);
    step.outputs[kHistory] =
        Value(request_.ForEachColumn({solver_.summary().iterations + 1}), outputs.history);
    step.algorithm = request_.vendor ? "cg-cusparse" : solver_.name();
    step.result = Result();
    return absl::OkStatus();
  }

 private:
  v1::SolveProgress Progress() const {
    v1::SolveProgress progress;
    progress.set_finished(solver_.stopped());
    progress.set_right_hand_sides(request_.columns());
    if (const CgState* slowest = solver_.slowest()) {
      progress.set_iterations(slowest->iterations);
      progress.set_relative_residual(slowest->carried_misfit());
      progress.set_target(slowest->tolerance());
    }
    return progress;
  }

  v1::StepResult Result() const {
    const CgSummary& summary = solver_.summary();
    v1::StepResult result;
    v1::SolveOutcome& outcome = *result.mutable_solve();
    outcome.set_status(summary.failures == 0 ? v1::SOLVE_STATUS_CONVERGED
                                             : static_cast<v1::SolveStatus>(summary.failed.status));
    outcome.set_iterations(summary.iterations);
    outcome.set_residual(summary.residual);
    outcome.set_relative_residual(summary.relative_residual);
    outcome.set_failures(summary.failures);
    outcome.set_first_failure(summary.first_failure);
    if (summary.failures == 0) return result;
    const std::string why = Explain(summary.failed);
    result.set_failure(request_.columns() == 1
                           ? "did not converge: " + why
                           : fmt::format("{} of {} right-hand sides did not converge; the first is "
                                         "column {}: {}",
                                         summary.failures, request_.columns(),
                                         summary.first_failure, why));
    return result;
  }

  std::string Explain(const CgState& state) const {
    const std::string a = request_.a.label();
    if (state.status == CgStatus::kNotFinite) {
      if (!std::isfinite(state.b_norm))
        return request_.b.label() + " is not finite, or its norm overflows";
      if (state.cycles == 0) {
        return a + (request_.guess == kNoSlot ? "" : " or the initial guess") + " is not finite";
      }
      return fmt::format("the numbers overflowed after {} iterations", state.iterations);
    }
    const Preconditioner& diagonal = solver_.preconditioner();
    if (diagonal.failed_row >= 0) {
      return fmt::format("{} is not positive definite, as its diagonal {} row {} shows", a,
                         request_.block_size == 1 ? "entry in" : "block from", diagonal.failed_row);
    }
    if (state.loads_empty_row) {
      return fmt::format(
          "{} must be zero in the rows of {} that are empty, of which {} is the first",
          request_.b.label(), a, diagonal.empty_row);
    }
    const bool hidden = state.residual <= state.target;
    const std::string shortfall = fmt::format(
        "with a relative residual of {:.3g}{} where {:.3g} was asked for",
        hidden ? state.weighted / state.b_weighted : state.residual / state.b_norm,
        hidden ? " once each row is divided by its diagonal entry," : "", state.tolerance());
    if (state.status == CgStatus::kNotPositiveDefinite) {
      return fmt::format(
          "{} is not positive definite, as iteration {} shows. If it is singular, {} is not in its "
          "range. x is the best iterate, {}",
          a, int64_t{state.iterations} + 1, request_.b.label(), shortfall);
    }
    if (state.status == CgStatus::kIterationLimit) {
      return fmt::format("it reached the limit of {} iterations {}", state.iterations, shortfall);
    }
    return fmt::format("it stagnated at the precision of {} after {} iterations, {}",
                       DTypeName(request_.b.dtype), state.iterations, shortfall);
  }

  const Request request_;
  CgSolver solver_;
};

absl::Status Run(const Request& request, Stage stage, CgSystem system, StepContext& step) {
  if (stage != kReady) {
    SPARSED_RETURN_IF_ERROR(Prepare(stage, request, step, system));
    step.resume = std::bind_front(Run, request, static_cast<Stage>(stage + 1), std::move(system));
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(
      CgSolver solver,
      CgSolver::Start(std::move(system), step[request.b.slot].values(),
                      request.guess == kNoSlot ? DeviceArray() : step[request.guess].values(),
                      request.columns(), request.options, step.stream));
  return std::make_shared<Solving>(request, std::move(solver))->Advance(step);
}

absl::StatusOr<Kernel> Check(const v1::Solve& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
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
  Request request{a, b};
  if (op.has_initial_guess()) {
    SPARSED_ASSIGN_OR_RETURN(const Argument guess,
                             operands.Dense(op.initial_guess(), "the initial guess"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(guess, b));
    SPARSED_RETURN_IF_ERROR(CheckSameShape(guess, b));
    request.guess = guess.slot;
  }
  SPARSED_ASSIGN_OR_RETURN(request.options, OptionsOf(op, b));
  request.options.keep_history = operands.IsUsed(kHistory);
  SPARSED_ASSIGN_OR_RETURN(request.block_size, BlockSizeOf(op));
  SPARSED_ASSIGN_OR_RETURN(request.vendor, WantsVendor(op.algorithm()));
  if (request.vendor) SPARSED_RETURN_IF_ERROR(CheckSameDType(b, a));

  const Shape each = request.ForEachColumn();
  // It waits for its stream, so the clock measures it and no graph can hold it.
  Kernel kernel{{ValueType::Dense(b.dtype, b.shape), ValueType::Dense(DType::kI32, each),
                 ValueType::Dense(DType::kI32, each), ValueType::Dense(DType::kF64, each),
                 ValueType::Dense(DType::kF64, request.ForEachColumn({kUnknown}))},
                std::bind_front(Run, request, kSymmetry, CgSystem()),
                /*recordable=*/false};
  kernel.iterates = true;
  return kernel;
}

const Registration<v1::Solve> kSolve({"x", "status", "iterations", "residual", "history"}, Check);

}  // namespace
}  // namespace sparsed
