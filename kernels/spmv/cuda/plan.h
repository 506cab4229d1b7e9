#pragma once

#include <memory>

#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda {

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options);

}  // namespace sparsed::cuda
