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
  SPARSED_ASSIGN_OR_RETURN(card.hopper, HasHopperCode());
  card.hopper &= !portable;
  return card;
}

// Empty unless it is forced, or pays.
absl::StatusOr<Clustering> ChooseClustering(const Layout& layout, const SpmvPlanOptions& options,
                                            Stream& stream) {
  const CsrPattern& pattern = layout.pattern;
  if (options.form == SpmvForm::kClustered) {
    return ClusterRows(pattern, CellRows(layout), UINT32_MAX, stream);
  }
  if (options.form || !options.thorough || !MayCluster(layout)) return Clustering();
  SPARSED_ASSIGN_OR_RETURN(const double cycles, ShareOfCycles(pattern, stream));
  if (cycles < kMinShareOfCycles) return Clustering();
  return ClusterRows(pattern, CellRows(layout), MostListedColumns(layout), stream);
}

absl::StatusOr<Layout> Analyse(const CsrPattern& pattern, const SpmvPlanOptions& options,
                               Stream& stream) {
  Layout layout{pattern};
  if (pattern.rows == 0) return layout;
  SPARSED_ASSIGN_OR_RETURN(layout.card, PropertiesOf(stream, options.portable));
  SPARSED_ASSIGN_OR_RETURN(layout.tiling,
                           CutIntoTiles(pattern, StretchCount(pattern, layout.card), stream));
  SPARSED_ASSIGN_OR_RETURN(layout.stats, ChooseForms(pattern, layout.tiling, options, stream));
  SPARSED_ASSIGN_OR_RETURN(layout.code,
                           WriteCode(pattern, layout.tiling, layout.stats, options, stream));
  SPARSED_ASSIGN_OR_RETURN(layout.clustering, ChooseClustering(layout, options, stream));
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

class LayoutPlan final : public SpmvPlan {
 public:
  explicit LayoutPlan(Layout layout) : layout_(std::move(layout)) {}

  absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const override {
    if (operands.result.empty()) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(CheckAligned(operands));
    if (operands.width > 1) return MultiplyColumns(layout_, operands, stream);
    return clustered() ? MultiplyClustered(layout_, operands, {}, stream)
                       : MultiplyVector(layout_, operands, stream);
  }

  absl::Status MultiplyTogether(std::span<const SpmvOperands> products,
                                Stream& stream) const override {
    // With a scattered matrix, several vectors would evict each other from L2. That costs more than
    // reading A again for each.
    const bool apart = layout_.pattern.rows == 0 || clustered() || IsScattered(layout_);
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
    return !clustered() && BenefitsFromCoalescing(layout_);
  }

  absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray& values, const DeviceArray& x,
                                             const DeviceArray& result,
                                             Stream& stream) const override {
    const SpmvOperands operands{values, x, result, result};
    if (result.empty() || layout_.tiling.split_count > 0) {
      SPARSED_RETURN_IF_ERROR(Multiply(operands, stream));
      return PartialDots(x, result, stream);
    }
    SPARSED_RETURN_IF_ERROR(CheckAligned(operands));
    const int64_t blocks = clustered() ? layout_.clustering.count : layout_.tiling.count;
    SPARSED_ASSIGN_OR_RETURN(DeviceArray dots, stream.Allocate(DType::kF64, blocks));
    const auto multiply = clustered() ? MultiplyClustered : MultiplyVectorAndDot;
    SPARSED_RETURN_IF_ERROR(multiply(layout_, operands, dots, stream));
    return dots;
  }

  int64_t bytes() const override {
    return tile_bytes() + layout_.tiling.split_rows.bytes() + layout_.clustering.bytes();
  }

  const char* name() const override { return clustered() ? "clustered-rows" : "csr-tiles"; }

  SpmvLayout layout() const override {
    if (clustered()) return {"100% clustered", layout_.clustering.bytes()};
    const TileStats& stats = layout_.stats;
    struct Share {
      int64_t entries;
      const char* form;
    };
    Share shares[] = {{stats.in_runs(), "runs"},
                      {stats.in(Form::kOffsets), "offsets16"},
                      {stats.in(Form::kCsr), "csr"}};
    std::ranges::sort(shares, std::greater(), &Share::entries);
    std::vector<std::string> parts;
    for (const auto& [entries, form] : shares) {
      const double percent = 100.0 * entries / std::max<int64_t>(layout_.pattern.entries(), 1);
      if (percent > 0.5) parts.push_back(fmt::format("{:.0f}% {}", percent, form));
    }
    return {parts.empty() ? "csr" : fmt::format("{}", fmt::join(parts, ", ")),
            tile_bytes() + stats.in(Form::kCsr)*SizeOf(DType::kI32)};
  }

 private:
  bool clustered() const { return layout_.clustering.count > 0; }

  // What a product by tiles reads of the plan, but for 32-bit columns.
  int64_t tile_bytes() const { return layout_.tiling.tiles.bytes() + layout_.code.bytes(); }

  const Layout layout_;
};

}  // namespace
}  // namespace spmv

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream& stream,
                                                   const SpmvPlanOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(spmv::Layout layout, spmv::Analyse(pattern, options, stream));
  return std::make_unique<spmv::LayoutPlan>(std::move(layout));
}

}  // namespace sparsed::cuda
