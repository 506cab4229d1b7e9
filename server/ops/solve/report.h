// Puts the outcome of a solve into its step's outputs, and into words.
#pragma once

#include "kernels/solvers/restarted/state.h"
#include "server/ops/solve/request.h"

namespace sparsed {

// An attempt that has run to its end.
struct FinishedSolve {
  SolverOutputs outputs;
  SolverSummary summary;
  v1::SolveOutcome about;  // The method, the preconditioner and their sizes.
  const char* algorithm;
};

// What a failure's message needs to know beside the solver's own summary.
struct SolveFindings {
  int64_t empty_row = -1;         // The first of A, or -1.
  bool spared_multigrid = false;  // Whether `auto` left it untried, for the iteration limit's sake.
  Singularity singularity = Singularity::kUnknown;
};

// Whether a later attempt's result should replace an earlier one's.
bool IsBetter(const SolverSummary& later, const FinishedSolve& earlier);

// "cg with jacobi broke down".
std::string WhyItStopped(std::string_view attempt, const SolverSummary& summary);

v1::SolveProgress ToMessage(const SolverProgress& progress, int64_t columns);

// Sets the step's outputs and result.
void Report(const FinishedSolve& solve, const SolveRequest& request, const SolveFindings& findings,
            StepContext& step);

}  // namespace sparsed
