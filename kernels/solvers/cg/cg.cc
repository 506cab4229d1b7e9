#include "kernels/solvers/cg/cg.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"
#include "kernels/ops/dense.h"
#include "kernels/runtime/check_array.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cg/cuda/on_chip.h"
#include "kernels/solvers/cg/passes.h"

namespace sparsed {
namespace {

// Right-hand sides that share each pass over the matrix. More would gain little, and all of them
// cost a product until the last has stopped.
constexpr int kStreamedColumns = 8;

// NaN if either is.
double Larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }

absl::Status CheckOptions(const CgOptions& options) {
  for (const double tolerance : {options.relative_tolerance, options.absolute_tolerance}) {
    if (!std::isfinite(tolerance) || tolerance < 0)
      return Invalid("a tolerance cannot be {}", tolerance);
  }
  if (options.max_iterations > 0) return absl::OkStatus();
  return Invalid("the iteration limit cannot be {}", options.max_iterations);
}

}  // namespace

absl::StatusOr<CgSolver> CgSolver::Start(CgSystem system, DeviceArray b, DeviceArray guess,
                                         int64_t columns, const CgOptions& options,
                                         Stream& stream) {
  const int64_t rows = system.a->rows();
  const DType dtype =
      system.values.empty() || b.dtype() == DType::kF64 ? b.dtype() : system.values.dtype();
  if (!IsReal(dtype)) return Invalid("b is {}, not f32 or f64", DTypeName(dtype));
  SPARSED_RETURN_IF_ERROR(CheckOptions(options));
  SPARSED_ASSIGN_OR_RETURN(const int64_t size, CheckedElementCount({rows, columns}));
  SPARSED_RETURN_IF_ERROR(CheckArray("b", b, dtype, size));
  if (!guess.empty()) SPARSED_RETURN_IF_ERROR(CheckArray("the guess", guess, dtype, size));

  // The products read f32 values as they are. What the other passes read is small, and is widened.
  if (!system.on_chip.fits()) system.values = {};
  for (DeviceArray* array :
       {&system.values, &system.preconditioner.inverses, &system.preconditioner.weights}) {
    if (array->empty()) continue;
    SPARSED_ASSIGN_OR_RETURN(*array, Cast(*array, dtype, stream));
  }

  CgSolver solver(std::move(system), options);
  solver.group_ = {rows,
                   {.stride = columns, .width = 0},
                   std::move(b),
                   std::move(guess),
                   solver.system_.preconditioner};
  CgOutputs& outputs = solver.group_.outputs;
  SPARSED_ASSIGN_OR_RETURN(outputs.x, stream.Allocate(dtype, size));
  SPARSED_ASSIGN_OR_RETURN(outputs.status, stream.Allocate(DType::kI32, columns));
  SPARSED_ASSIGN_OR_RETURN(outputs.iterations, stream.Allocate(DType::kI32, columns));
  SPARSED_ASSIGN_OR_RETURN(outputs.residual, stream.Allocate(DType::kF64, columns));
  if (options.keep_history) SPARSED_RETURN_IF_ERROR(solver.ResizeHistory(1, stream));
  return solver;
}

absl::Status CgSolver::Advance(Stream& stream, int most_iterations) {
  if (done()) return absl::OkStatus();
  if (states_.empty()) SPARSED_RETURN_IF_ERROR(BeginGroup(stream));
  const bool due = std::ranges::count(states_, CgPhase::kCheck, &CgState::phase) > 0;
  if (due) SPARSED_RETURN_IF_ERROR(Check(stream));
  // On chip, work that turns out to be needless costs less than waiting to find that out.
  const bool eager = system_.on_chip.fits();
  if (eager || !due) SPARSED_RETURN_IF_ERROR(Iterate(most_iterations, stream));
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
      std::min<int64_t>(system_.on_chip.fits() ? system_.on_chip.teams : kStreamedColumns,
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
  SPARSED_RETURN_IF_ERROR(system_.a->Residual(group_.b, group_.outputs.x, group_.columns,
                                              group_.true_residual, stream));
  return SPARSED_DISPATCH(stream, CheckCg(group_, stream));
}

int64_t CgSolver::StretchAfter(int64_t so_far, Backend backend) const {
  if (system_.on_chip.fits()) return CeilDiv(1'000'000, system_.on_chip.iteration_ns);
  const int64_t bytes_per_ms = backend == Backend::kCuda ? int64_t{3} << 30 : 8 << 20;
  const int64_t bytes = system_.a->bytes() + system_.preconditioner.bytes() +
                        12 * group_.r.bytes() + bytes_per_ms / 100;
  // A product is computed even after its columns have stopped, so a short solve is not overshot
  // far.
  return std::min(CeilDiv(bytes_per_ms, bytes), 4 + so_far / 4);
}

absl::Status CgSolver::Iterate(int most_iterations, Stream& stream) {
  int64_t so_far = 0;
  int64_t left = 1;
  for (const CgState& state : states_) {
    if (state.phase == CgPhase::kDone) continue;
    so_far = std::max<int64_t>(so_far, state.iterations);
    left = std::max<int64_t>(left, options_.max_iterations - state.iterations);
  }
  if (options_.keep_history) {
    // It doubles when it is full, and the stretch ends there: most solves are shorter than one.
    const auto rows = [&] { return group_.outputs.history.size() / group_.columns.stride; };
    if (rows() <= so_far + 1) SPARSED_RETURN_IF_ERROR(ResizeHistory(2 * so_far + 4, stream));
    left = std::min(left, rows() - so_far - 1);
  }
  const auto count = static_cast<int>(std::min<int64_t>(
      {StretchAfter(so_far, stream.device().backend()), left, std::max(most_iterations, 1)}));
#ifdef SPARSED_WITH_CUDA
  if (system_.on_chip.fits()) {
    return cuda::IterateOnChip(system_.on_chip, system_.values, group_, count, stream);
  }
#endif
  for (int i = 0; i < count; ++i) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray terms,
                             system_.a->Apply(group_.p, group_.q, group_.columns.width, stream));
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, IterateCg(group_, terms, stream)));
  }
  return absl::OkStatus();
}

absl::Status CgSolver::ResizeHistory(int64_t rows, Stream& stream) {
  const MapOperand nan{.number = NAN};
  DeviceArray& history = group_.outputs.history;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray resized, Map(Function::kCopy, {&nan, 1}, DType::kF64,
                                                    {rows, group_.columns.stride}, stream));
  SPARSED_RETURN_IF_ERROR(
      stream.Copy(resized.data(), history.data(), std::min(history.bytes(), resized.bytes())));
  const FreeOn free_on(stream);
  history = std::move(resized);
  return absl::OkStatus();
}

absl::Status CgSolver::EndGroup(Stream& stream) {
  for (const CgState& state : std::exchange(states_, {})) {
    summary_.iterations = std::max<int64_t>(summary_.iterations, state.iterations);
    summary_.residual = Larger(summary_.residual, state.residual);
    summary_.relative_residual =
        Larger(summary_.relative_residual, state.residual == 0 ? 0 : state.residual / state.b_norm);
    if (state.status != CgStatus::kConverged && summary_.failures++ == 0) {
      summary_.first_failure = summary_.finished;
      summary_.failed = state;
    }
    ++summary_.finished;
  }
  if (!done() || !options_.keep_history) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(ResizeHistory(summary_.iterations + 1, stream));
  return stream.Synchronize();
}

int64_t CgSolver::stopped() const {
  return summary_.finished + std::ranges::count(states_, CgPhase::kDone, &CgState::phase);
}

const CgState* CgSolver::slowest() const {
  const auto distance = [](const CgState& state) {
    return state.phase == CgPhase::kDone ? -1 : state.carried_misfit() / state.tolerance();
  };
  return states_.empty() ? nullptr : &*std::ranges::max_element(states_, {}, distance);
}

const char* CgSolver::name() const {
  if (!system_.on_chip.fits()) return "cg-fused";
  return system_.on_chip.subdomains == 1 ? "cg-one-block" : "cg-on-chip";
}

}  // namespace sparsed
