#include "kernels/solvers/restarted/restarted.h"

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/dense.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "kernels/solvers/restarted/kernels.h"

namespace sparsed {
namespace {

// Works through the right-hand sides a group at a time.
class RestartedSolver final : public Solver {
 public:
  RestartedSolver(std::unique_ptr<CycleMethod> method, const RestartedMethod& settings,
                  LinearSystem system, const SolverOptions& options)
      : method_(std::move(method)),
        settings_(settings),
        system_(std::move(system)),
        options_(options) {}

  absl::Status Start(DeviceArray b, DeviceArray guess, int64_t columns, Stream& stream);

  absl::Status Advance(Stream& stream, int max_iterations) override;
  bool done() const override { return summary_.finished == group_.columns.stride; }
  SolverProgress progress() const override;
  const SolverSummary& summary() const override { return summary_; }
  const SolverOutputs& outputs() const override { return group_.outputs; }
  const char* name() const override { return method_->name(); }

 private:
  int64_t CountIn(CyclePhase phase) const {
    return std::ranges::count(states_, phase, &CycleState::phase);
  }
  absl::Status BeginGroup(Stream& stream);
  absl::Status Iterate(int max_iterations, Stream& stream);
  absl::Status Check(Stream& stream);
  absl::Status ReadStates(Stream& stream);
  absl::Status EndGroup(Stream& stream);

  const std::unique_ptr<CycleMethod> method_;
  const RestartedMethod settings_;
  const LinearSystem system_;
  const SolverOptions options_;
  CycleGroup group_;
  std::vector<CycleState> states_;  // The group's, as last read. Empty between groups.
  int64_t steps_ = 0;               // Queued in this cycle.
  SolverSummary summary_;
};

absl::Status RestartedSolver::Start(DeviceArray b, DeviceArray guess, int64_t columns,
                                    Stream& stream) {
  group_ = {.rows = system_.a->rows(),
            .columns = {.stride = columns, .width = 0},
            .b = std::move(b),
            .guess = std::move(guess),
            .a = system_.a.get(),
            .preconditioner = system_.preconditioner.get(),
            .uniform_weight = system_.weights.first,
            .communicator = system_.communicator.get(),
            .state_bytes = method_->state_bytes()};
  const DType dtype = group_.b.dtype();
  const auto* blocks = dynamic_cast<const BlockJacobi*>(group_.preconditioner);
  if (blocks != nullptr && blocks->block_size() == 1) {
    group_.preconditioner = nullptr;
    SPARSED_ASSIGN_OR_RETURN(group_.inverse_diagonal, Cast(blocks->inverses(), dtype, stream));
  }
  if (!system_.weights.uniform) {
    SPARSED_ASSIGN_OR_RETURN(group_.weights, Cast(system_.weights.weights, dtype, stream));
  }
  return group_.outputs.Allocate(group_.b, columns, options_.keep_history, stream);
}

absl::Status RestartedSolver::Advance(Stream& stream, int max_iterations) {
  if (done()) return absl::OkStatus();
  if (states_.empty()) {
    SPARSED_RETURN_IF_ERROR(BeginGroup(stream));
    SPARSED_RETURN_IF_ERROR(Check(stream));
  } else {
    SPARSED_RETURN_IF_ERROR(Iterate(max_iterations, stream));
    if (CountIn(CyclePhase::kIterate) > 0) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(method_->Correct(group_, stream));
    SPARSED_RETURN_IF_ERROR(Check(stream));
  }
  return CountIn(CyclePhase::kIterate) == 0 ? EndGroup(stream) : absl::OkStatus();
}

absl::Status RestartedSolver::BeginGroup(Stream& stream) {
  ColumnRange& columns = group_.columns;
  columns.first = summary_.finished;
  const auto width =
      static_cast<int>(std::min<int64_t>(kGroupColumns, columns.stride - columns.first));
  if (std::exchange(columns.width, width) != width) {
    group_.best = group_.true_residual = {};
    SPARSED_RETURN_IF_ERROR(method_->Allocate(group_, stream));
    SPARSED_ASSIGN_OR_RETURN(group_.best, group_.NewVector(stream));
    SPARSED_ASSIGN_OR_RETURN(group_.true_residual,
                             stream.Allocate(DType::kF64, group_.rows * width));
    SPARSED_ASSIGN_OR_RETURN(group_.states, stream.AllocateScratch(width * group_.state_bytes));
    SPARSED_RETURN_IF_ERROR(stream.Zero(group_.states.data(), group_.states.bytes()));
  }
  states_.resize(width);
  CycleState first;
  first.singularity = settings_.singularity;
  first.salvages = settings_.salvages;
  first.preconditioned = group_.is_preconditioned();
  first.max_iterations = options_.max_iterations;
  first.root_epsilon = std::sqrt(group_.b.dtype() == DType::kF32 ? FLT_EPSILON : DBL_EPSILON);
  return SPARSED_DISPATCH(stream, StartCycles(group_, options_, first, stream));
}

absl::Status RestartedSolver::Iterate(int max_iterations, Stream& stream) {
  const int64_t so_far = std::ranges::max(states_, {}, &CycleState::iterations).iterations;
  const int per_iteration = method_->steps_per_iteration();
  const int64_t bytes =
      system_.Traffic(method_->traffic() * SizeOf(group_.b.dtype()) * group_.columns.width);
  int64_t iterations = std::min<int64_t>(
      IterationsToQueue(per_iteration * bytes, steps_ / per_iteration, stream.device().backend()),
      std::max(max_iterations, 1));
  if (options_.keep_history) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t room, group_.outputs.GrowHistory(so_far, stream));
    iterations = std::min(iterations, room);
  }
  const bool costly = group_.preconditioner != nullptr && group_.preconditioner->is_costly();
  const int64_t last =
      std::min(steps_ + (costly ? 1 : iterations * per_iteration), method_->max_steps());
  for (; steps_ < last; ++steps_) SPARSED_RETURN_IF_ERROR(method_->Step(group_, steps_, stream));
  return ReadStates(stream);
}

absl::Status RestartedSolver::Check(Stream& stream) {
  steps_ = 0;
  SPARSED_RETURN_IF_ERROR(system_.a->Residual(group_.b, group_.outputs.x, group_.columns,
                                              group_.true_residual, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CheckCycles(group_, stream)));
  return ReadStates(stream);
}

absl::Status RestartedSolver::ReadStates(Stream& stream) {
  std::vector<std::byte> bytes(group_.states.bytes());
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(bytes.data(), group_.states.data(), std::ssize(bytes)));
  for (int64_t column = 0; column < std::ssize(states_); ++column) {
    std::memcpy(&states_[column], &bytes[column * group_.state_bytes], sizeof(CycleState));
  }
  return absl::OkStatus();
}

absl::Status RestartedSolver::EndGroup(Stream& stream) {
  for (const CycleState& state : std::exchange(states_, {})) {
    summary_.Add(state.OutcomeOf(state.status, state.iterations, state.cycles > 0));
  }
  if (!done() || !options_.keep_history) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(group_.outputs.ResizeHistory(summary_.iterations + 1, stream));
  return stream.Synchronize();
}

SolverProgress RestartedSolver::progress() const {
  if (states_.empty()) return {summary_.finished};
  const CycleState slowest = std::ranges::max(states_, {}, [](const CycleState& state) {
    return state.phase == CyclePhase::kDone ? -1 : state.carried_misfit() / state.tolerance();
  });
  return {summary_.finished + CountIn(CyclePhase::kDone), slowest.iterations,
          slowest.carried_misfit(), slowest.tolerance()};
}

std::unique_ptr<CycleMethod> NewMethod(const RestartedMethod& method, DType dtype,
                                       [[maybe_unused]] Stream& stream) {
  switch (method.kind) {
    case RestartedMethod::kBicgstab: return SPARSED_DISPATCH(stream, NewBicgstab(dtype));
    case RestartedMethod::kMinres: return SPARSED_DISPATCH(stream, NewMinres(dtype));
    default: return SPARSED_DISPATCH(stream, NewGmres(dtype, method.restart));
  }
}

}  // namespace

absl::StatusOr<DeviceArray> CycleGroup::NewVector(Stream& stream, int64_t count) const {
  const int64_t size = (count - 1) * vector_stride() + rows * columns.width;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray vector, stream.Allocate(b.dtype(), size));
  if (columns.width > 1) SPARSED_RETURN_IF_ERROR(stream.Zero(vector.data(), vector.bytes()));
  return vector;
}

absl::StatusOr<std::unique_ptr<Solver>> StartRestarted(const RestartedMethod& method,
                                                       LinearSystem system, DeviceArray b,
                                                       DeviceArray guess, int64_t columns,
                                                       const SolverOptions& options,
                                                       Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckOptions(options));
  SPARSED_RETURN_IF_ERROR(CheckVectors(b, guess, b.dtype(), system.a->rows(), columns));
  if (method.restart < 1 || method.restart > RestartedMethod::kMaxRestart) {
    return Invalid("restart is from 1 to {}, not {}", RestartedMethod::kMaxRestart, method.restart);
  }
  auto solver = std::make_unique<RestartedSolver>(NewMethod(method, b.dtype(), stream), method,
                                                  std::move(system), options);
  SPARSED_RETURN_IF_ERROR(solver->Start(std::move(b), std::move(guess), columns, stream));
  return solver;
}

}  // namespace sparsed
