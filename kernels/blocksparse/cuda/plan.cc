#include "kernels/blocksparse/cuda/plan.h"

#include <algorithm>
#include <optional>

#include "kernels/blocksparse/cuda/hopper/products.h"
#include "kernels/blocksparse/cuda/masked_gemm.h"
#include "kernels/blocksparse/cuda/mma/products.h"
#include "kernels/blocksparse/cuda/mma/tuning.h"
#include "kernels/blocksparse/cuda/tuning.h"
#include "kernels/blocksparse/kernels.h"
#include "kernels/core/status.h"
#include "kernels/runtime/vendor/cublas.h"

namespace sparsed::cuda {
namespace {

enum class Route { kWgmma, kMma, kCublas };

struct Routing {
  Route route;
  Tiling tiling;  // For kWgmma.
};

class GpuPlan final : public BlockSparsePlan {
 public:
  GpuPlan(const BsrPattern& pattern, Assembly transposed, BlockSparsePath path,
          std::optional<hopper::Products> hopper)
      : BlockSparsePlan(pattern),
        transposed_(std::move(transposed)),
        path_(path),
        hopper_(std::move(hopper)) {}

  const char* BsmmAlgorithm(const BsmmOperands& operands) const override {
    const Route route = RouteOf(operands).route;
    if (route == Route::kCublas) return "dense-cublas";
    if (route == Route::kWgmma) return hopper_->FillsGaps() ? "dense-panels-wgmma" : "wgmma";
    return operands.samples <= mma::kFewSamples ? "few-samples" : PortableName(operands);
  }

  const char* SddmmAlgorithm(const SddmmOperands& operands) const override {
    const Route route = RouteOf(operands).route;
    if (route == Route::kCublas) return "dense-cublas";
    return route == Route::kWgmma ? "wgmma" : PortableName(operands);
  }

  int64_t bytes() const override {
    return transposed_.pattern.bytes() + transposed_.map.bytes() + (hopper_ ? hopper_->bytes() : 0);
  }

 private:
  template <typename Operands>
  static bool UsesTensorCores(const Operands& operands) {
    return operands.x.dtype() != DType::kF32 || operands.allow_tf32;
  }

  template <typename Operands>
  static const char* PortableName(const Operands& operands) {
    return UsesTensorCores(operands) ? "mma" : "fma";
  }

  // The route, if any, that beats the Hopper kernels' time. For W * X, cuBLAS never gains what it
  // costs to write W out dense and the sums in f32.
  std::optional<Route> Rival(const BsmmOperands& operands, double microseconds) const {
    const int64_t samples = operands.samples;
    if (samples > mma::kFewSamples) return std::nullopt;
    // The Hopper kernels would need aligned copies of the activations.
    const bool aligned = operands.features == FeatureAxis::kRows
                             ? samples % 8 == 0
                             : pattern().rows % 8 == 0 && pattern().columns % 8 == 0;
    if (aligned && microseconds < FewSamplesMicroseconds(pattern(), samples)) return std::nullopt;
    return Route::kMma;
  }
  std::optional<Route> Rival(const SddmmOperands& operands, double microseconds) const {
    // cuBLAS has that speed only on aligned operands, and where we let it split its sums.
    const bool suits = operands.samples % kCublasSplitDepth == 0 && pattern().rows % 8 == 0 &&
                       pattern().columns % 8 == 0 &&
                       pattern().rows * pattern().columns <= kMaxDenseValues;
    const bool dense = suits &&
                       DenseGradientMicroseconds(pattern(), operands.samples) < microseconds &&
                       HasCublas();
    return dense ? std::optional(Route::kCublas) : std::nullopt;
  }

  static bool HasCublas() { return vendor::CublasLibrary().status().ok(); }

  template <typename Operands>
  Routing RouteOf(const Operands& operands) const {
    if (pattern().block_count() == 0) return {Route::kMma};
    if (path_ == BlockSparsePath::kDense) return {Route::kCublas};
    const bool free = path_ == BlockSparsePath::kAuto;
    if (hopper_ && operands.x.dtype() != DType::kF32 &&
        operands.samples <= hopper::kLongestExtent) {
      const auto [tiling, microseconds] = hopper_->Choose(operands);
      return {free ? Rival(operands, microseconds).value_or(Route::kWgmma) : Route::kWgmma, tiling};
    }
    const bool dense =
        free && IsDenseFaster(pattern(), operands.samples, UsesTensorCores(operands));
    return {dense && HasCublas() ? Route::kCublas : Route::kMma};
  }

  absl::Status RunBsmm(const BsmmOperands& operands, Stream& stream) const override {
    const auto [route, tiling] = RouteOf(operands);
    const Assembly blocks = operands.transpose ? transposed_ : Assembly{pattern().blocks};
    const int size = pattern().block_size;
    if (route == Route::kMma) return mma::Bsmm(blocks, size, operands, stream);
    SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix x,
                             AlignInput(operands.x, operands.samples, operands.features, stream));
    SPARSED_RETURN_IF_ERROR(route == Route::kCublas ? MaskedBsmm(pattern(), operands, stream)
                                                    : hopper_->Bsmm(operands, x, tiling, stream));
    if (route == Route::kWgmma && !hopper_->NeedsRepair(operands, tiling)) return absl::OkStatus();
    return mma::Repair(blocks, size, operands, x, /*overlap=*/route == Route::kWgmma, stream);
  }

  absl::Status RunSddmm(const SddmmOperands& operands, Stream& stream) const override {
    const auto [route, tiling] = RouteOf(operands);
    if (route == Route::kCublas) return MaskedSddmm(pattern(), operands, stream);
    SPARSED_RETURN_IF_ERROR(route == Route::kWgmma ? hopper_->Sddmm(operands, tiling, stream)
                                                   : mma::Sddmm(pattern(), operands, stream));
    // The zeros outside one operand may have met NaN or infinity in the other.
    return ZeroPadding(pattern(), operands.result, stream);
  }

  const Assembly transposed_;
  const BlockSparsePath path_;
  const std::optional<hopper::Products> hopper_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanBlockSparse(const BsrPattern& pattern,
                                                                 const Assembly& transposed,
                                                                 BlockSparsePath path,
                                                                 Stream& stream) {
  std::optional<hopper::Products> analysis;
  if (path == BlockSparsePath::kAuto || path == BlockSparsePath::kHopper) {
    SPARSED_ASSIGN_OR_RETURN(const bool has_wgmma, hopper::Prepare(stream));
    if (!has_wgmma && path == BlockSparsePath::kHopper) {
      return absl::FailedPreconditionError("wgmma needs an sm_90 card and a build for sm_90a");
    }
    if (has_wgmma && pattern.block_count() > 0 &&
        std::max(pattern.rows, pattern.columns) <= hopper::kLongestExtent) {
      SPARSED_ASSIGN_OR_RETURN(analysis, hopper::Products::Analyse(pattern, transposed, stream));
    }
  }
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return std::make_unique<GpuPlan>(pattern, transposed, path, std::move(analysis));
}

}  // namespace sparsed::cuda
