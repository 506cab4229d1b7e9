// What every method of solving provides. A solve runs a short stretch at a time, so that its caller
// can share the device, report progress and cancel.
#pragma once

#include <cstdint>

#include "kernels/runtime/device.h"

namespace sparsed {

// With the numbers and meanings of sparsed.v1.SolveStatus.
enum class SolveStatus : int32_t {
  kRunning,
  kConverged,
  kIterationLimit,
  kStagnated,
  kNotPositiveDefinite,
  kNotFinite,
  kSingular,
  kBreakdown,
};

// Right-hand sides that share each pass over the matrix. More would gain little, and all of them
// cost a product until the last has stopped.
inline constexpr int kGroupColumns = 8;

struct SolverOptions {
  double relative_tolerance = 0;
  double absolute_tolerance = 0;
  int32_t max_iterations = 1;  // With zero, the guess is only checked.
  bool keep_history = false;
  // Whether an x that cannot reach the tolerance has converged if a solve for its error moves it by
  // less.
  bool may_settle = false;
};

struct SolverOutputs {
  absl::Status Allocate(const DeviceArray& b, int64_t columns, bool keep_history, Stream& stream);
  absl::Status ResizeHistory(int64_t rows, Stream& stream);
  // Doubles the history if `so_far` iterations have filled it. Returns how many more it can hold.
  absl::StatusOr<int64_t> GrowHistory(int64_t so_far, Stream& stream);

  DeviceArray x;  // Like b.
  // For each right-hand side: a SolveStatus and a count in i32, and ||b - A x|| in f64.
  DeviceArray status;
  DeviceArray iterations;
  DeviceArray residual;
  // If it is kept, an f64 row of carried residuals for the start and for each iteration. A column
  // has NaN past its end.
  DeviceArray history;
};

// How one right-hand side has ended.
struct ColumnOutcome {
  SolveStatus status = SolveStatus::kRunning;
  int64_t iterations = 0;
  double b_norm = 0;
  double residual = 0;           // ||b - A x||
  double target = 0;             // The residual that was asked for.
  double weighted_residual = 0;  // ||W (b - A x)|| / ||W b||, for the RowWeights W.
  bool began = false;            // Whether the guess passed its first check as finite and usable.
  bool loads_empty_row = false;  // Whether b exceeds the target on the rows of A that are empty.
  double b_mean = 0;  // Zero unless it alone exceeds the target, and the rows of A sum to zero.
};

// Of the right-hand sides that have stopped.
struct SolverSummary {
  void Add(const ColumnOutcome& column);

  int64_t finished = 0;
  int64_t iterations = 0;  // The most, as the next two are the largest.
  double residual = 0;
  double relative_residual = 0;
  int64_t failures = 0;
  // Of the failures: those at the iteration limit, and those in which the iteration broke down for
  // no fault of b. Another method or preconditioner might cure either.
  int64_t ran_out = 0;
  int64_t broke_down = 0;
  int64_t first_failure = 0;
  ColumnOutcome failed;  // The first failure.
};

struct SolverProgress {
  int64_t stopped = 0;  // Right-hand sides. The summary may not have them yet.
  // Of the running one that is furthest from its tolerance, or zeros if none has begun.
  int64_t iterations = 0;
  double relative_residual = 0;
  double tolerance = 0;
};

// How the solve is cut into calls of Advance, and on which streams they run, changes no bit.
class Solver {
 public:
  virtual ~Solver() = default;

  // Works for about a millisecond, and at least one iteration or check, and waits for the stream.
  // After a failure the solver can only be dropped.
  virtual absl::Status Advance(Stream& stream, int max_iterations) = 0;
  absl::Status Advance(Stream& stream) { return Advance(stream, INT32_MAX); }

  virtual bool done() const = 0;
  virtual SolverProgress progress() const = 0;
  virtual const SolverSummary& summary() const = 0;
  // Once it is done. The history then has summary().iterations + 1 rows.
  virtual const SolverOutputs& outputs() const = 0;
  // A short name for the algorithm, for people.
  virtual const char* name() const = 0;
};

absl::Status CheckOptions(const SolverOptions& options);
// `guess` may be empty.
absl::Status CheckVectors(const DeviceArray& b, const DeviceArray& guess, DType dtype, int64_t rows,
                          int64_t columns);

// How many iterations that each move `bytes` to queue before the next wait, after `so_far`.
int64_t IterationsToQueue(int64_t bytes, int64_t so_far, Backend backend);

}  // namespace sparsed
