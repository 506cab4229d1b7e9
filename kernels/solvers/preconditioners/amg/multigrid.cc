#include "kernels/solvers/preconditioners/amg/multigrid.h"

#include <span>

#include "kernels/core/status.h"

namespace sparsed {
namespace amg {
namespace {

// Hands out the f32 vectors of one cycle from a single allocation.
class Arena {
 public:
  static int64_t Padded(int64_t size) { return CeilDiv(size, 32) * 32; }

  explicit Arena(DeviceArray memory) : memory_(std::move(memory)) {}
  DeviceArray Take(int64_t size) {
    return memory_.View(std::exchange(used_, used_ + Padded(size)), size);
  }

 private:
  DeviceArray memory_;
  int64_t used_ = 0;
};

// One V-cycle on the first of `levels`, from x = 0. With two steps of smoothing it reads A four
// times, and P and R once each.
//   x  = p(A) b            pre-smooth
//   r  = R (b - A x)       restrict the residual
//   x += P Cycle(r)
//   x += p(A) (b - A x)    post-smooth with the same polynomial, which keeps the cycle symmetric
absl::StatusOr<DeviceArray> Cycle(std::span<const Level> levels, const DeviceArray& b, int width,
                                  Arena& arena, Stream& stream) {
  const Level& level = levels.front();
  DeviceArray x = arena.Take(b.size());
  DeviceArray spare = arena.Take(b.size());
  if (level.weights.empty()) {
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, ApplyInverse(level.inverse, b, x, width, stream)));
    return x;
  }
  const SpmvPlan& a = *level.plan;
  const auto smooth = [&](std::span<const double> weights) {
    for (const double weight : weights) {
      SPARSED_RETURN_IF_ERROR(
          a.Multiply({level.values, x, b, spare, -weight, weight, width, 1}, stream));
      std::swap(x, spare);
    }
    return absl::OkStatus();
  };

  const std::span<const double> w = level.weights;
  // From zero, the first two steps are one product.
  SPARSED_RETURN_IF_ERROR(
      a.Multiply({level.values, b, b, x, -w[0] * w[1], w[0] + w[1], width}, stream));
  SPARSED_RETURN_IF_ERROR(smooth(w.subspan(2)));
  if (const Coarsening* coarsening = level.coarsening.get()) {
    const CoarseMap& map = coarsening->map;
    DeviceArray r = arena.Take(coarsening->prolongator.columns * width);
    SPARSED_RETURN_IF_ERROR(a.Multiply({level.values, x, b, spare, -1, 1, width}, stream));
    SPARSED_RETURN_IF_ERROR(coarsening->restrictor_plan->Multiply(
        {level.transfer.restrictor, spare, r, r, 1, 0, width}, stream));
    SPARSED_RETURN_IF_ERROR(map.halo.Accumulate(r, stream));
    SPARSED_ASSIGN_OR_RETURN(r, map.Contract(r, width, stream));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray error, Cycle(levels.subspan(1), r, width, arena, stream));
    SPARSED_ASSIGN_OR_RETURN(error, map.Extend(error, width, stream));
    SPARSED_RETURN_IF_ERROR(coarsening->prolongator_plan->Multiply(
        {level.transfer.prolongator, error, x, x, 1, 1, width}, stream));
  }
  SPARSED_RETURN_IF_ERROR(smooth(w));
  return x;
}

}  // namespace

int64_t Coarsening::bytes() const {
  return aggregates.of_node.bytes() + prolongator.bytes() + restrictor.pattern.bytes() +
         restrictor.map.bytes() + coarse.bytes() + map.bytes() + prolongator_plan->bytes() +
         restrictor_plan->bytes() + coarse_plan->bytes();
}

}  // namespace amg

int64_t Multigrid::bytes() const {
  int64_t bytes = scales_.bytes() + shared_bytes();
  for (const amg::Level& level : levels_) {
    bytes += level.values.bytes() + level.transfer.prolongator.bytes() +
             level.transfer.restrictor.bytes() + level.inverse.bytes();
  }
  return bytes;
}

int64_t Multigrid::shared_bytes() const {
  int64_t bytes = 0;
  for (const amg::Level& level : levels_) {
    if (level.coarsening != nullptr) bytes += level.coarsening->bytes();
  }
  return bytes;
}

double Multigrid::complexity() const {
  int64_t entries = 0;
  for (const amg::Level& level : levels_) entries += level.all_entries;
  return entries == 0 ? 1 : static_cast<double>(entries) / levels_[0].all_entries;
}

absl::StatusOr<DeviceArray> Multigrid::Apply(const DeviceArray& x, const DeviceArray& result,
                                             int width, Stream& stream) const {
  int64_t size = amg::Arena::Padded(x.size());
  for (const amg::Level& level : levels_) {
    const int64_t coarse = level.coarsening == nullptr ? 0 : level.coarsening->prolongator.columns;
    size += 2 * amg::Arena::Padded(level.rows * width) + amg::Arena::Padded(coarse * width);
  }
  SPARSED_ASSIGN_OR_RETURN(DeviceArray memory, stream.Allocate(DType::kF32, size));
  amg::Arena arena(std::move(memory));
  const DeviceArray b = arena.Take(x.size());
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, ScaleIn(scales_, x, b, width, stream)));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray z, amg::Cycle(levels_, b, width, arena, stream));
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray dots, SPARSED_DISPATCH(stream, ScaleOut(scales_, b, z, result, width, stream)));
  return width == 1 ? dots : DeviceArray();
}

}  // namespace sparsed
