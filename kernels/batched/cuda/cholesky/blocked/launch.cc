#include "kernels/batched/cuda/cholesky/blocked/launch.h"

#include <algorithm>

#include "kernels/batched/cuda/card.h"
#include "kernels/core/status.h"

namespace sparsed::cuda {
namespace {

template <typename T>
BlockedBatch<T> Describe(const CholeskyOperands& operands) {
  return {
      .a = operands.a.data<T>(),
      .b = operands.b.data<T>(),
      .result = operands.result.data<T>(),
      .info = operands.info.data<int32_t>(),
      .log_determinant = operands.log_determinant.data<T>(),
      .count = operands.count,
      .size = operands.layout.size(),
      .width = operands.job == CholeskyJob::kSolve ? operands.width : 0,
      .order = static_cast<int>(operands.layout.order),
      .side = static_cast<int>(CeilDiv(operands.layout.order, kBlockOrder)),
      .job = operands.job,
      .factored = operands.factored,
      .upper = operands.layout.triangle == Triangle::kUpper,
      .packed = operands.layout.packed,
  };
}

// How many of `count` matrices, which take `bytes` each, share a multiprocessor.
int ResidentMatrices(const Card& card, int64_t count, int order, int bytes) {
  int resident = 1;
  while (resident < MaxResidentMatrices(order) && resident * card.multiprocessors < count &&
         card.SharedBytesFor(2 * resident) >= LeastResidentPart(order) * bytes) {
    resident *= 2;
  }
  return resident;
}

template <typename T>
absl::Status Launch(const CholeskyOperands& operands, Stream& stream) {
  constexpr int kBlockBytes = kBlockValues * sizeof(T);
  SPARSED_ASSIGN_OR_RETURN(const Card card, CardOf(stream));
  BlockedBatch<T> batch = Describe<T>(operands);

  const int blocks = BlocksInTriangle(batch.side) + BlocksBesideMatrix(batch.side);
  const int resident = ResidentMatrices(card, batch.count, batch.order, blocks * kBlockBytes);
  batch.wave = resident * card.multiprocessors;
  batch.shares = UpdateSharesFor(sizeof(T), resident);
  batch.spilled_blocks = std::max(0, blocks - card.SharedBytesFor(resident) / kBlockBytes);

  // Right-hand sides are sliced only to occupy a card that the matrices alone would not fill.
  const int64_t panels = std::max<int64_t>(1, CeilDiv(batch.width, kBlockOrder));
  const int64_t panels_per_slice = CeilDiv(panels, std::max<int64_t>(1, batch.wave / batch.count));
  batch.slice_width = panels_per_slice * kBlockOrder;
  batch.slices = static_cast<int>(CeilDiv(panels, panels_per_slice));

  // A grid that spills is one wave, which keeps the scratch small enough to stay in L2.
  constexpr int kMaxThreadBlocks = 1 << 30;
  BlockedGrid grid{
      .matrices = static_cast<int>(
          std::min<int64_t>(batch.count, batch.spilled_blocks > 0 ? batch.wave : kMaxThreadBlocks)),
      .threads = kBlockedWarps / resident * 32,
      .shared_bytes = (blocks - batch.spilled_blocks) * kBlockBytes,
      .max_shared_bytes = card.SharedBytesFor(1),
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray spill,
                           stream.AllocateScratch(int64_t{grid.matrices} * batch.slices *
                                                  batch.spilled_blocks * kBlockBytes));
  batch.spill = spill.data<T>();
  return LaunchBlockedKernel(batch, grid, stream);
}

}  // namespace

absl::Status LaunchBlocked(const CholeskyOperands& operands, Stream& stream) {
  return VisitReal(operands.a.dtype(), [&]<typename T>(T) { return Launch<T>(operands, stream); });
}

}  // namespace sparsed::cuda
