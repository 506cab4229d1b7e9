#include "kernels/spmv/cuda/plan.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/primitives/cuda/partial_dots.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/spmv/cuda/analysis.h"
#include "kernels/spmv/cuda/multiply.h"
#include "kernels/spmv/cuda/tuning.h"

namespace sparsed::cuda {
namespace spmv {
namespace {

absl::StatusOr<DeviceProperties> PropertiesOf(Stream& stream, bool portable) {
  Native(stream);  // Makes its GPU the current one.
  int device = 0;
  DeviceProperties card;
  SPARSED_CUDA_TRY(cudaGetDevice(&device));
  SPARSED_CUDA_TRY(
      cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  SPARSED_CUDA_TRY(
      cudaDeviceGetAttribute(&card.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  SPARSED_ASSIGN_OR_RETURN(card.hopper, HasHopperCode());
  card.hopper &= !portable;
  return card;
}

absl::StatusOr<Layout> Analyse(const CsrPattern& pattern, const SpmvPlanOptions& options,
                               Stream& stream) {
  Layout layout{pattern};
  if (pattern.rows == 0) return layout;
  SPARSED_ASSIGN_OR_RETURN(layout.card, PropertiesOf(stream, options.portable));
  SPARSED_ASSIGN_OR_RETURN(layout.tiling,
                           CutIntoTiles(pattern, StretchCount(pattern, layout.card), stream));
  SPARSED_ASSIGN_OR_RETURN(layout.stats, ChooseForms(pattern, layout.tiling, options.form, stream));
  if (options.form ? options.form == SpmvForm::kRanked : MayRank(layout)) {
    SPARSED_ASSIGN_OR_RETURN(layout.ranking,
                             RankColumns(pattern, options.form ? 0 : kMinHotShare, stream));
  }
  if (!layout.ranking.indices.empty()) {
    SPARSED_ASSIGN_OR_RETURN(layout.stats,
                             ChooseForms(pattern, layout.tiling, SpmvForm::kCsr, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(layout.code, WriteCode(pattern, layout.tiling, layout.stats, stream));
  return layout;
}

absl::Status CheckAligned(const SpmvOperands& operands) {
  for (const DeviceArray* array : {&operands.values, &operands.x, &operands.result}) {
    if (reinterpret_cast<uintptr_t>(array->data()) % kChunk != 0) {
      return Invalid("an array of a sparse product must start at a multiple of {} bytes", kChunk);
    }
  }
  return absl::OkStatus();
}

class TilePlan final : public SpmvPlan {
 public:
  explicit TilePlan(Layout layout) : layout_(std::move(layout)) {}

  absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const override {
    if (operands.result.empty()) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(CheckAligned(operands));
    if (operands.width > 1) return MultiplyColumns(layout_, operands, stream);
    return ranked() ? MultiplyRanked(layout_, operands, stream)
                    : MultiplyVector(layout_, operands, stream);
  }

  absl::Status MultiplyTogether(std::span<const SpmvOperands> products,
                                Stream& stream) const override {
    // With a scattered matrix, several vectors would evict each other from L2. That costs more than
    // reading A again for each.
    const bool apart = layout_.pattern.rows == 0 || ranked() || IsScattered(layout_);
    for (const SpmvOperands& product : products) {
      SPARSED_RETURN_IF_ERROR(apart ? Multiply(product, stream) : CheckAligned(product));
    }
    for (size_t first = 0; !apart && first < products.size(); first += kMaxVectors) {
      const size_t count = std::min<size_t>(kMaxVectors, products.size() - first);
      SPARSED_RETURN_IF_ERROR(MultiplyVectors(layout_, products.subspan(first, count), stream));
    }
    return absl::OkStatus();
  }

  bool benefits_from_coalescing() const override {
    return !ranked() && BenefitsFromCoalescing(layout_);
  }

  absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray& values, const DeviceArray& x,
                                             const DeviceArray& result,
                                             Stream& stream) const override {
    const SpmvOperands operands{values, x, result, result};
    if (result.empty() || ranked() || layout_.tiling.split_count > 0) {
      SPARSED_RETURN_IF_ERROR(Multiply(operands, stream));
      return PartialDots(x, result, stream);
    }
    SPARSED_RETURN_IF_ERROR(CheckAligned(operands));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray dots, stream.Allocate(DType::kF64, layout_.tiling.count));
    SPARSED_RETURN_IF_ERROR(MultiplyVectorAndDot(layout_, operands, dots, stream));
    return dots;
  }

  int64_t bytes() const override {
    return own_bytes() + layout_.tiling.split_rows.bytes() + layout_.ranking.indices.bytes();
  }

  const char* name() const override { return ranked() ? "ranked-tiles" : "csr-tiles"; }

  SpmvLayout layout() const override {
    const TileStats& stats = layout_.stats;
    struct Share {
      int64_t entries;
      const char* form;
    };
    Share shares[] = {{stats.in_runs(), "runs"},
                      {stats.in(Form::kOffsets), "offsets16"},
                      {stats.in(Form::kPages), "pages16"},
                      {stats.in(Form::kCsr), ranked() ? "ranked" : "csr"}};
    std::ranges::sort(shares, std::greater(), &Share::entries);
    std::vector<std::string> parts;
    for (const auto& [entries, form] : shares) {
      const double percent = 100.0 * entries / std::max<int64_t>(layout_.pattern.entries(), 1);
      if (percent > 0.5) parts.push_back(fmt::format("{:.0f}% {}", percent, form));
    }
    return {parts.empty() ? "csr" : fmt::format("{}", fmt::join(parts, ", ")),
            own_bytes() + stats.in(Form::kCsr)*SizeOf(DType::kI32)};
  }

 private:
  bool ranked() const { return !layout_.ranking.indices.empty(); }

  // What a product reads of the plan, but for 32-bit columns.
  int64_t own_bytes() const {
    return layout_.tiling.tiles.bytes() + layout_.code.bytes() + layout_.ranking.columns.bytes();
  }

  const Layout layout_;
};

}  // namespace
}  // namespace spmv

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(spmv::Layout layout, spmv::Analyse(pattern, options, stream));
  return std::make_unique<spmv::TilePlan>(std::move(layout));
}

}  // namespace sparsed::cuda
