#include "kernels/batched/cuda/cholesky/cholesky.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

absl::StatusOr<CholeskyFailures> CountFailures(const DeviceArray& info, Stream& stream) {
  // Both start from zero: the number of failures, and the first one's distance from the end.
  unsigned long long totals[2];
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.AllocateScratch(sizeof(totals)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), sizeof(totals)));
  auto* device_totals = memory.data<unsigned long long>();
  const int32_t* statuses = info.data<int32_t>();
  const int64_t count = info.size();
  const int64_t whole_warps = CeilDiv(count, kWarpSize) * kWarpSize;
  SPARSED_RETURN_IF_ERROR(ForEach(whole_warps, stream, [=] __device__(int64_t i) {
    const unsigned failed = __ballot_sync(kFullWarp, i < count && statuses[i] != 0);
    if (i % kWarpSize != __ffs(failed) - 1) return;  // The first failed lane reports for its warp.
    atomicAdd(&device_totals[0], __popc(failed));
    atomicMax(&device_totals[1], count - i);
  }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(totals, memory.data(), sizeof(totals)));
  if (totals[0] == 0) return CholeskyFailures{};
  return CholeskyFailures{static_cast<int64_t>(totals[0]), count - static_cast<int64_t>(totals[1])};
}

}  // namespace sparsed::cuda
