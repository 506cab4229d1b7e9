#include "kernels/ops/spmv.h"

#include "kernels/runtime/dispatch.h"
#include "kernels/spmv/cpu/spmv.h"
#include "kernels/spmv/cuda/plan.h"
#include "kernels/spmv/vendor/spmv.h"

namespace sparsed {

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options) {
  return SPARSED_DISPATCH(stream, PlanSpmv(pattern, stream, options));
}

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanVendorSpmv([[maybe_unused]] const CsrPattern& pattern,
                                                         [[maybe_unused]] Stream& stream) {
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) return vendor::PlanSpmv(pattern, stream);
#endif
  return absl::FailedPreconditionError("cuSPARSE needs the CUDA backend");
}

}  // namespace sparsed
