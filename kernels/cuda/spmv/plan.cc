#include "kernels/cuda/spmv/plan.h"

#include <utility>

#include "kernels/core/status.h"
#include "kernels/cuda/spmv/multiply.h"

namespace sparsed::cuda {
namespace {

class TilePlan final : public SpmvPlan {
 public:
  TilePlan(CsrPattern pattern, Tiling tiling)
      : pattern_(std::move(pattern)), tiling_(std::move(tiling)) {}

  absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const override {
    if (operands.result.empty()) return absl::OkStatus();
    return MultiplyTiles(pattern_, tiling_, operands, stream);
  }

  int64_t bytes() const override { return tiling_.bytes(); }
  const char* name() const override { return "csr-tiles"; }

 private:
  const CsrPattern pattern_;
  const Tiling tiling_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Tiling tiling, CutIntoTiles(pattern, stream));
  return std::make_unique<TilePlan>(pattern, std::move(tiling));
}

}  // namespace sparsed::cuda
