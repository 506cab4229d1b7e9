#include "kernels/solvers/cg/cg.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/dense.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cg/cuda/on_chip.h"
#include "kernels/solvers/cg/cuda/partition.h"
#include "kernels/solvers/cg/passes.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"

namespace sparsed {
namespace {

// Works through the right-hand sides a group at a time.
class CgSolver final : public Solver {
 public:
  CgSolver(CgSystem system, const SolverOptions& options)
      : system_(std::move(system)), options_(options) {}

  absl::Status Start(DeviceArray b, DeviceArray guess, int64_t columns, Stream& stream);

  absl::Status Advance(Stream& stream, int max_iterations) override;
  bool done() const override { return summary_.finished == group_.columns.stride; }
  SolverProgress progress() const override;
  const SolverSummary& summary() const override { return summary_; }
  const SolverOutputs& outputs() const override { return group_.outputs; }
  const char* name() const override;

 private:
  absl::Status ChoosePreconditioning(Stream& stream);
  absl::Status BeginGroup(Stream& stream);
  absl::Status Check(Stream& stream) const;
  absl::Status Iterate(int max_iterations, Stream& stream);
  // How many iterations to queue, if the group's columns have had up to `so_far`.
  int64_t StretchAfter(int64_t so_far, Backend backend) const;
  absl::Status EndGroup(Stream& stream);

  CgSystem system_;
  const SolverOptions options_;
  CgGroup group_;
  std::vector<CgState> states_;  // The group's, as last read. Empty between groups.
  SolverSummary summary_;
};

absl::Status CgSolver::Start(DeviceArray b, DeviceArray guess, int64_t columns, Stream& stream) {
  group_ = {system_.a->rows(), {.stride = columns, .width = 0}, std::move(b), std::move(guess)};
  SPARSED_RETURN_IF_ERROR(ChoosePreconditioning(stream));
  return group_.outputs.Allocate(group_.b, columns, options_.keep_history, stream);
}

absl::Status CgSolver::ChoosePreconditioning(Stream& stream) {
  if (const auto* blocks = dynamic_cast<const BlockJacobi*>(system_.preconditioner.get())) {
    group_.block_size = blocks->block_size();
    group_.inverses = blocks->inverses();
    group_.inverses_failed = blocks->failed_row() >= 0;
  } else {
    group_.preconditioner = system_.preconditioner.get();
  }
  group_.negative = system_.negative;
  group_.communicator = system_.communicator.get();
  group_.centers = system_.weights.RowsSumToZero(group_.b.dtype());
  group_.weighs = !system_.weights.uniform;
  if (!group_.weighs && group_.preconditioner != nullptr)
    group_.uniform_weight = system_.weights.first;
  if (group_.weighs && group_.block_size != 1) group_.weights = system_.weights.weights;
  if (group_.preconditioner != nullptr || group_.communicator != nullptr) system_.on_chip = {};
  // The kernel on chip does not center A p, which f32 cannot do without.
  if (group_.centers && group_.b.dtype() == DType::kF32) system_.on_chip = {};
  if (!system_.on_chip.fits()) system_.values = {};

  // The products read f32 values as they are. What the other passes read is small, and is widened.
  for (DeviceArray* array : {&system_.values, &group_.inverses, &group_.weights}) {
    if (array->empty()) continue;
    SPARSED_ASSIGN_OR_RETURN(*array, Cast(*array, group_.b.dtype(), stream));
  }
  return absl::OkStatus();
}

absl::Status CgSolver::Advance(Stream& stream, int max_iterations) {
  if (done()) return absl::OkStatus();
  if (states_.empty()) SPARSED_RETURN_IF_ERROR(BeginGroup(stream));
  const bool due = std::ranges::count(states_, CgPhase::kCheck, &CgState::phase) > 0;
  if (due) SPARSED_RETURN_IF_ERROR(Check(stream));
  // On chip, work that turns out to be needless costs less than waiting to find that out.
  const bool eager = system_.on_chip.fits();
  if (eager || !due) SPARSED_RETURN_IF_ERROR(Iterate(max_iterations, stream));
  if (eager) SPARSED_RETURN_IF_ERROR(Check(stream));

  const auto count = std::ssize(states_);
  SPARSED_RETURN_IF_ERROR(
      stream.CopyToHost(states_.data(), group_.states.data(), count * sizeof(CgState)));
  const bool ended = std::ranges::count(states_, CgPhase::kDone, &CgState::phase) == count;
  return ended ? EndGroup(stream) : absl::OkStatus();
}

absl::Status CgSolver::BeginGroup(Stream& stream) {
  ColumnRange& columns = group_.columns;
  columns.first = summary_.finished;
  const auto width = static_cast<int>(
      std::min<int64_t>(system_.on_chip.fits() ? system_.on_chip.teams : kGroupColumns,
                        columns.stride - columns.first));
  if (std::exchange(columns.width, width) != width) {
    for (DeviceArray* vector :
         {&group_.r, &group_.p, &group_.q, &group_.best, &group_.true_residual}) {
      *vector = {};
      const DType dtype = vector == &group_.true_residual ? DType::kF64 : group_.outputs.x.dtype();
      SPARSED_ASSIGN_OR_RETURN(*vector, stream.Allocate(dtype, group_.rows * width));
    }
    SPARSED_ASSIGN_OR_RETURN(group_.states, stream.AllocateScratch(width * sizeof(CgState)));
    SPARSED_RETURN_IF_ERROR(stream.Zero(group_.states.data(), group_.states.bytes()));
  }
  states_.resize(width);
  return SPARSED_DISPATCH(stream, StartCg(group_, options_, stream));
}

absl::Status CgSolver::Check(Stream& stream) const {
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CenterCg(group_, stream)));
  SPARSED_RETURN_IF_ERROR(system_.a->Residual(group_.b, group_.outputs.x, group_.columns,
                                              group_.true_residual, stream));
  return SPARSED_DISPATCH(stream, CheckCg(group_, stream));
}

int64_t CgSolver::StretchAfter(int64_t so_far, Backend backend) const {
  if (system_.on_chip.fits()) return CeilDiv(1'000'000, system_.on_chip.iteration_ns);
  return IterationsToQueue(system_.Traffic(12 * SizeOf(group_.b.dtype()) * group_.columns.width),
                           so_far, backend);
}

absl::Status CgSolver::Iterate(int max_iterations, Stream& stream) {
  int64_t so_far = 0;
  int64_t left = 1;
  for (const CgState& state : states_) {
    if (state.phase == CgPhase::kDone) continue;
    so_far = std::max<int64_t>(so_far, state.iterations);
    left = std::max<int64_t>(left, options_.max_iterations - state.iterations);
  }
  if (options_.keep_history) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t room, group_.outputs.GrowHistory(so_far, stream));
    left = std::min(left, room);
  }
  const auto count = static_cast<int>(std::min<int64_t>(
      {StretchAfter(so_far, stream.device().backend()), left, std::max(max_iterations, 1)}));
#ifdef SPARSED_WITH_CUDA
  if (system_.on_chip.fits()) {
    return cuda::IterateOnChip(system_.on_chip, system_.values, group_, count, stream);
  }
#endif
  for (int i = 0; i < count; ++i) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray terms,
                             system_.a->Apply(group_.p, group_.q, group_.columns.width, stream));
    SPARSED_ASSIGN_OR_RETURN(const bool goes_on,
                             SPARSED_DISPATCH(stream, IterateCg(group_, terms, stream)));
    if (!goes_on) break;
  }
  return absl::OkStatus();
}

absl::Status CgSolver::EndGroup(Stream& stream) {
  for (const CgState& state : std::exchange(states_, {})) {
    ColumnOutcome outcome = state.OutcomeOf(state.status, state.iterations, state.cycles > 0);
    if (state.loads_null_space()) outcome.b_mean = state.b_mean;
    summary_.Add(outcome);
  }
  if (!done() || !options_.keep_history) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(group_.outputs.ResizeHistory(summary_.iterations + 1, stream));
  return stream.Synchronize();
}

SolverProgress CgSolver::progress() const {
  if (states_.empty()) return {summary_.finished};
  const CgState& slowest = *std::ranges::max_element(states_, {}, [](const CgState& state) {
    return state.phase == CgPhase::kDone ? -1 : state.carried_misfit() / state.tolerance();
  });
  return {summary_.finished + std::ranges::count(states_, CgPhase::kDone, &CgState::phase),
          slowest.iterations, slowest.carried_misfit(), slowest.tolerance()};
}

const char* CgSolver::name() const {
  if (!system_.on_chip.fits()) return "cg-fused";
  return system_.on_chip.subdomains == 1 ? "cg-one-block" : "cg-on-chip";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Solver>> StartConjugateGradient(CgSystem system, DeviceArray b,
                                                               DeviceArray guess, int64_t columns,
                                                               const SolverOptions& options,
                                                               Stream& stream) {
  const bool as_b = system.values.empty() || b.dtype() == DType::kF64;
  const DType dtype = as_b ? b.dtype() : system.values.dtype();
  SPARSED_RETURN_IF_ERROR(CheckOptions(options));
  SPARSED_RETURN_IF_ERROR(CheckVectors(b, guess, dtype, system.a->rows(), columns));
  auto solver = std::make_unique<CgSolver>(std::move(system), options);
  SPARSED_RETURN_IF_ERROR(solver->Start(std::move(b), std::move(guess), columns, stream));
  return solver;
}

absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, [[maybe_unused]] DType dtype,
                                      int block_size, [[maybe_unused]] Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(pattern));
  if (block_size < 0 || block_size > BlockJacobi::kMaxBlockSize) {
    return Invalid("a preconditioner cannot have blocks of {}", block_size);
  }
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    return cuda::PlanOnChip(pattern, dtype, block_size, stream);
  }
#endif
  return OnChipPlan();
}

}  // namespace sparsed
