#include "server/ops/solve/factor.h"

#include <thread>

#include "kernels/runtime/shortage.h"

namespace sparsed {
namespace {

using direct::Checkpoint;
using direct::HostMatrix;

// Room that others hold is waited for while any of them builds, and this much longer for their
// solves. So the load on the server does not change which method gives x.
constexpr auto kWaitForSolves = std::chrono::seconds(5);

// Its type is its key in an AnalysisCache.
template <typename T>
struct HostAnalysisOf : HostAnalysis {};

}  // namespace

template <typename T>
absl::StatusOr<bool> FactorSource::Poll(std::shared_ptr<const T>& result,
                                        const AnalysisCache& cache, uint64_t key, int64_t bytes,
                                        const Stage<T>& stage, StepContext& step) {
  if (result != nullptr) return true;
  const Csr a = step[request_.a.slot].matrix()->csr();
  const auto prepare = [&]() -> absl::StatusOr<HostAnalysis::Build> {
    SPARSED_ASSIGN_OR_RETURN(const HostMatrix copy, HostMatrix::Of(a, step.stream));
    return [stage, copy](Checkpoint checkpoint) -> absl::StatusOr<HostAnalysis::Built> {
      SPARSED_ASSIGN_OR_RETURN(const auto value, stage(copy, checkpoint));
      return HostAnalysis::Built{value, value->bytes()};
    };
  };
  SPARSED_ASSIGN_OR_RETURN(const auto place, cache.Get<HostAnalysisOf<T>>(0, step.claims, [] {
    return std::make_shared<HostAnalysisOf<T>>();
  }));
  const char* what = std::is_same_v<T, direct::LuFactor> ? "the factor" : "the factor's ordering";
  const absl::StatusOr<HostAnalysis::Value> value =
      place->Poll({what, key, direct::ScratchBytes(a.pattern), bytes, prepare}, job_);
  if (ShortfallOf(value.status())) {
    const auto now = std::chrono::steady_clock::now();
    if (!gives_up_at_ || HostAnalysis::any_building()) gives_up_at_ = now + kWaitForSolves;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (now < *gives_up_at_) return false;
  }
  gives_up_at_.reset();
  if (absl::IsResourceExhausted(value.status())) {
    return ErrorWithReason(v1::ERROR_REASON_OUT_OF_MEMORY, std::string(value.status().message()));
  }
  SPARSED_RETURN_IF_ERROR(value.status());
  result = std::static_pointer_cast<const T>(*value);
  return result != nullptr;
}

absl::StatusOr<bool> FactorSource::Plan(StepContext& step) {
  const Matrix& a = *step[request_.a.slot].matrix();
  const auto match = [](const HostMatrix& copy, Checkpoint checkpoint) {
    return Shared(direct::Match(copy, checkpoint));
  };
  SPARSED_ASSIGN_OR_RETURN(const bool matched,
                           Poll<direct::Matching>(matching_, a.analyses(), 0, 0, match, step));
  if (!matched || matching_->singular) return matched;
  const auto order = [matching = matching_](const HostMatrix& copy, Checkpoint) {
    return Shared(direct::Order(copy, *matching));
  };
  return Poll<direct::Ordering>(ordering_, a.pattern()->analyses(), matching_->fingerprint, 0,
                                order, step);
}

absl::StatusOr<bool> FactorSource::Factor(StepContext& step) {
  const auto factor = [matching = matching_, ordering = ordering_](const HostMatrix& copy,
                                                                   Checkpoint checkpoint) {
    return direct::LuFactor::Of(copy, matching, ordering, checkpoint);
  };
  return Poll<direct::LuFactor>(factor_, step[request_.a.slot].matrix()->analyses(), 0,
                                ordering_->factor_bytes(), factor, step);
}

}  // namespace sparsed
