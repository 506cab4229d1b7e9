// Sparse matrix-vector multiplication.
#pragma once

#include <memory>

#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"

namespace sparsed {

// Our own kernel for the stream's device. Waits for the stream, so any stream may use the plan.
absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options = {});

// cuSPARSE, for comparison; its bits may change from run to run. Fails with FAILED_PRECONDITION on
// the CPU backend.
absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanVendorSpmv(const CsrPattern& pattern, Stream& stream);

}  // namespace sparsed
