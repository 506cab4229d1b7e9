#include "kernels/solvers/solver.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/dense.h"
#include "kernels/runtime/check_array.h"

namespace sparsed {
namespace {

// NaN if either is.
double Larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }

}  // namespace

absl::Status SolverOutputs::Allocate(const DeviceArray& b, int64_t columns, bool keep_history,
                                     Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(x, stream.Allocate(b.dtype(), b.size()));
  SPARSED_ASSIGN_OR_RETURN(status, stream.Allocate(DType::kI32, columns));
  SPARSED_ASSIGN_OR_RETURN(iterations, stream.Allocate(DType::kI32, columns));
  SPARSED_ASSIGN_OR_RETURN(residual, stream.Allocate(DType::kF64, columns));
  return keep_history ? ResizeHistory(1, stream) : absl::OkStatus();
}

absl::Status SolverOutputs::ResizeHistory(int64_t rows, Stream& stream) {
  const MapOperand nan{.number = NAN};
  SPARSED_ASSIGN_OR_RETURN(DeviceArray resized, Map(Function::kCopy, {&nan, 1}, DType::kF64,
                                                    {rows, status.size()}, stream));
  SPARSED_RETURN_IF_ERROR(
      stream.Copy(resized.data(), history.data(), std::min(history.bytes(), resized.bytes())));
  const FreeOn free_on(stream);
  history = std::move(resized);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> SolverOutputs::GrowHistory(int64_t so_far, Stream& stream) {
  const auto room = [&] { return history.size() / status.size() - so_far - 1; };
  if (room() <= 0) SPARSED_RETURN_IF_ERROR(ResizeHistory(2 * so_far + 4, stream));
  return room();
}

void SolverSummary::Add(const ColumnOutcome& column) {
  iterations = std::max(iterations, column.iterations);
  residual = Larger(residual, column.residual);
  relative_residual =
      Larger(relative_residual, column.residual == 0 ? 0 : column.residual / column.b_norm);
  if (column.status != SolveStatus::kConverged && failures++ == 0) {
    first_failure = finished;
    failed = column;
  }
  ran_out += column.status == SolveStatus::kIterationLimit;
  const bool is_outcome = column.status == SolveStatus::kConverged ||
                          column.status == SolveStatus::kIterationLimit ||
                          column.status == SolveStatus::kStagnated;
  broke_down += !is_outcome && column.began && column.b_mean == 0 && !column.loads_empty_row;
  ++finished;
}

absl::Status CheckOptions(const SolverOptions& options) {
  for (const auto& [name, tolerance] : {std::pair{"relative", options.relative_tolerance},
                                        std::pair{"absolute", options.absolute_tolerance}}) {
    if (std::isfinite(tolerance) && tolerance >= 0) continue;
    return Invalid("{}_tolerance must be finite and not negative, but is {}", name, tolerance);
  }
  if (options.max_iterations >= 0) return absl::OkStatus();
  return Invalid("the iteration limit cannot be {}", options.max_iterations);
}

absl::Status CheckVectors(const DeviceArray& b, const DeviceArray& guess, DType dtype, int64_t rows,
                          int64_t columns) {
  if (!IsReal(dtype)) return Invalid("b is {}, not f32 or f64", DTypeName(dtype));
  SPARSED_ASSIGN_OR_RETURN(const int64_t size, CheckedElementCount({rows, columns}));
  SPARSED_RETURN_IF_ERROR(CheckArray("b", b, dtype, size));
  return guess.empty() ? absl::OkStatus() : CheckArray("the guess", guess, dtype, size);
}

int64_t IterationsToQueue(int64_t bytes, int64_t so_far, Backend backend) {
  const int64_t bytes_per_ms = backend == Backend::kCuda ? int64_t{3} << 30 : 8 << 20;
  // A product is computed even after its columns have stopped, so a short solve is not overshot
  // far.
  return std::min(CeilDiv(bytes_per_ms, bytes + bytes_per_ms / 100), 4 + so_far / 4);
}

}  // namespace sparsed
