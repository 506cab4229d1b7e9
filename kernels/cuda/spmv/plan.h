#pragma once

#include <memory>

#include "kernels/core/csr.h"
#include "kernels/core/spmv_plan.h"

namespace sparsed::cuda {

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options);

}  // namespace sparsed::cuda
