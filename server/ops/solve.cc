// solve: checks the step, gathers the matrix's analyses, and hands a Solver to the driver.
#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "server/ops/solve_driver.h"

namespace sparsed {
namespace {

constexpr int kDefaultBlockSize = 8;

// What the step asks for, with its defaults filled in.
struct Request {
  SolveSubject subject;
  Slot guess = kNoSlot;
  SolverOptions options;
  int block_size = 0;  // Zero for no preconditioner.
  bool vendor = false;
};

absl::StatusOr<int> BlockSizeOf(const v1::Solve& op) {
  if (!v1::Preconditioner_IsValid(op.preconditioner())) {
    return Invalid("there is no preconditioner {}", static_cast<int>(op.preconditioner()));
  }
  if (op.preconditioner() != v1::PRECONDITIONER_BLOCK_JACOBI) {
    if (op.block_size() != 0) return Invalid("block_size needs PRECONDITIONER_BLOCK_JACOBI");
    return op.preconditioner() == v1::PRECONDITIONER_NONE ? 0 : 1;
  }
  if (op.block_size() < 0 || op.block_size() > BlockJacobi::kMaxBlockSize) {
    return Invalid("block_size is from 1 to {}, not {}", BlockJacobi::kMaxBlockSize,
                   op.block_size());
  }
  return op.block_size() == 0 ? kDefaultBlockSize : static_cast<int>(op.block_size());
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

// Each of the next four gets one part of the system from the matrix's cache, or builds it.

absl::Status CheckSymmetry(const Request& request, StepContext& step, CgSystem&) {
  struct Symmetry {
    static int64_t bytes() { return 0; }
    std::optional<Asymmetry> first_difference;
  };
  const Matrix& a = *step[request.subject.a.slot].matrix();
  const auto find = [&]() -> absl::StatusOr<Symmetry> {
    SPARSED_ASSIGN_OR_RETURN(const auto difference, FindAsymmetry(a.csr(), step.stream));
    return Symmetry{difference};
  };
  SPARSED_ASSIGN_OR_RETURN(
      const auto found, a.analyses().Get<Symmetry>(0, step.claims, [&] { return Shared(find()); }));
  const std::optional<Asymmetry>& difference = found->first_difference;
  return difference ? NotSymmetric(request.subject.a, *difference) : absl::OkStatus();
}

absl::Status AddMatrix(const Request& request, StepContext& step, CgSystem& system) {
  const Matrix& a = *step[request.subject.a.slot].matrix();
  SPARSED_ASSIGN_OR_RETURN(auto plan, a.pattern()->Plan(request.vendor, step.stream, step.claims));
  system.a = OperatorOf(a.csr(), std::move(plan));
  system.values = a.values();
  return absl::OkStatus();
}

absl::Status AddPreconditioner(const Request& request, StepContext& step, CgSystem& system) {
  const Matrix& a = *step[request.subject.a.slot].matrix();
  const auto weigh = [&] { return Shared(WeighRows(a.csr(), step.stream)); };
  SPARSED_ASSIGN_OR_RETURN(const auto weights, a.analyses().Get<RowWeights>(0, step.claims, weigh));
  system.weights = *weights;
  const int size = request.block_size;
  if (size == 0) return absl::OkStatus();
  const auto invert = [&] {
    return Shared(BlockJacobi::Invert(a.csr(), *weights, size, step.stream));
  };
  // Jacobi's inverses are the weights, which the cache counts already.
  SPARSED_ASSIGN_OR_RETURN(
      system.preconditioner,
      size == 1 ? invert() : a.analyses().Get<BlockJacobi>(size, step.claims, invert));
  return absl::OkStatus();
}

absl::Status AddOnChipPlan(const Request& request, StepContext& step, CgSystem& system) {
  if (request.vendor) return absl::OkStatus();
  const Pattern& pattern = *step[request.subject.a.slot].matrix()->pattern();
  const DType dtype = request.subject.b.dtype;
  const auto plan = [&] {
    return Shared(PlanOnChip(pattern.csr(), dtype, request.block_size, step.stream));
  };
  const int64_t variant = 2 * request.block_size + (dtype == DType::kF64);
  SPARSED_ASSIGN_OR_RETURN(const auto on_chip,
                           pattern.analyses().Get<OnChipPlan>(variant, step.claims, plan));
  system.on_chip = *on_chip;
  return absl::OkStatus();
}

absl::Status StartSolver(const Request& request, CgSystem system, StepContext& step) {
  SolveSubject subject = request.subject;
  subject.empty_row = system.weights.empty_row;
  if (request.vendor) subject.algorithm = "cg-cusparse";
  const auto* blocks = dynamic_cast<const BlockJacobi*>(system.preconditioner.get());
  if (blocks != nullptr && blocks->failed_row() >= 0) {
    subject.preconditioner_failure = fmt::format(
        "{} is not positive definite, as its diagonal {} row {} shows", subject.a.label(),
        blocks->block_size() == 1 ? "entry in" : "block from", blocks->failed_row());
  }
  SPARSED_ASSIGN_OR_RETURN(
      const std::shared_ptr<Solver> solver,
      StartConjugateGradient(std::move(system), step[subject.b.slot].values(),
                             subject.has_guess ? step[request.guess].values() : DeviceArray(),
                             subject.columns(), request.options, step.stream));
  return DriveSolver(solver, subject, step);
}

// Building a part may take a while, so a slice may end after each.
absl::Status SetUp(const Request& request, size_t stage, CgSystem system, StepContext& step) {
  constexpr std::array kStages = {CheckSymmetry, AddMatrix, AddPreconditioner, AddOnChipPlan};
  if (stage == kStages.size()) return StartSolver(request, std::move(system), step);
  SPARSED_RETURN_IF_ERROR(kStages[stage](request, step, system));
  step.resume = std::bind_front(SetUp, request, stage + 1, std::move(system));
  return absl::OkStatus();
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
  Request request{{a, b, op.has_initial_guess()}};
  if (op.has_initial_guess()) {
    SPARSED_ASSIGN_OR_RETURN(const Argument guess,
                             operands.Dense(op.initial_guess(), "the initial guess"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(guess, b));
    SPARSED_RETURN_IF_ERROR(CheckSameShape(guess, b));
    request.guess = guess.slot;
  }
  SPARSED_ASSIGN_OR_RETURN(request.options, OptionsOf(op, b));
  SPARSED_RETURN_IF_ERROR(CheckOptions(request.options));
  request.options.keep_history = operands.IsUsed(kHistory);
  SPARSED_ASSIGN_OR_RETURN(request.block_size, BlockSizeOf(op));
  SPARSED_ASSIGN_OR_RETURN(request.vendor, WantsVendor(op.algorithm()));
  if (request.vendor) SPARSED_RETURN_IF_ERROR(CheckSameDType(b, a));

  const Shape each = request.subject.ForEachColumn();
  // It waits for its stream, so the clock measures it and no graph can hold it.
  Kernel kernel{{ValueType::Dense(b.dtype, b.shape), ValueType::Dense(DType::kI32, each),
                 ValueType::Dense(DType::kI32, each), ValueType::Dense(DType::kF64, each),
                 ValueType::Dense(DType::kF64, request.subject.ForEachColumn({kUnknown}))},
                std::bind_front(SetUp, request, size_t{0}, CgSystem()),
                /*recordable=*/false};
  kernel.iterates = true;
  // The history, at an iteration for each row. The scratch is three vectors of b's type, one of
  // f64, and the preconditioner with what it is inverted from.
  const double elements = CountOf(b.shape);
  kernel.memory.likely_size = elements;
  kernel.memory.scratch_bytes =
      3.0 * b.bytes() + 8 * elements + 2.0 * b.shape[0] * SizeOf(b.dtype) * request.block_size;
  return kernel;
}

const Registration<v1::Solve> kSolve({"x", "status", "iterations", "residual", "history"}, Check);

}  // namespace
}  // namespace sparsed
