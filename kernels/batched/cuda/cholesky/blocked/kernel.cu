#include <limits>

#include "kernels/batched/cuda/cholesky/blocked/eliminate.cuh"
#include "kernels/batched/cuda/cholesky/blocked/substitute.cuh"
#include "kernels/batched/cuda/cholesky/blocked/transfer.cuh"
#include "kernels/batched/cuda/cholesky/pivots.cuh"

namespace sparsed::cuda {
namespace {

// Writes the matrix's info and log-determinant if `reports`, and tells every thread whether it
// failed.
template <typename T>
__device__ bool Report(const BlockedBatch<T>& batch, const Workplace<T>& place, int64_t index,
                       bool reports) {
  constexpr int kSpan = kMaxBlockedOrder / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int info = Judge<T, kWarpSize, kSpan>(place, batch.order, lane);
  if (reports && threadIdx.x == 0) batch.info[index] = info;
  if (reports && place.warp() == 0 && batch.log_determinant != nullptr) {
    const T logarithm = LogDeterminant<T, kWarpSize, kSpan>(place, batch.order, lane);
    if (lane == 0) {
      batch.log_determinant[index] = info == 0 ? logarithm : std::numeric_limits<T>::quiet_NaN();
    }
  }
  return info != 0;
}

// A thread block loads a matrix's triangle into shared memory, eliminates it there and stores the
// result: each byte of the operands is read at most once and written once. Blocks that do not fit
// stay in L2. Each entry's arithmetic depends on nothing but the order, so a matrix has the same
// bits anywhere in any batch, whichever warp takes a block and wherever that lies.
template <typename T, bool kSpills>
__global__ void __launch_bounds__(kBlockedWarps* kWarpSize, 1)
    BlockedCholeskyKernel(BlockedBatch<T> batch) {
  const Workplace<T> place(batch, kSpills);
  const bool invert = batch.job == CholeskyJob::kInverse;
  const int slice = blockIdx.y;
  for (int64_t index = blockIdx.x; index < batch.count; index += gridDim.x) {
    LoadBlocks(place, Pinned(batch.a + index * batch.size), batch.order, batch.upper, batch.packed);
    __syncthreads();
    if (batch.factored) AdoptPivots(place);
    // Thread blocks run in step, so global memory would otherwise be idle while they all eliminate.
    const auto prefetch = [&](int i) {
      if (index + batch.wave >= batch.count) return;
      PrefetchRows(batch.a + (index + batch.wave) * batch.size, i, batch.order, batch.upper,
                   batch.packed);
    };
    invert || !batch.factored ? Eliminate(place, invert, batch.factored, batch.shares, prefetch)
                              : __syncthreads();
    const bool failed = Report(batch, place, index, slice == 0);

    if (batch.job == CholeskyJob::kSolve) {
      const int64_t column = slice * batch.slice_width;
      const int64_t at = index * batch.order * batch.width + column;
      SubstituteBlocked(place, batch.order, batch.b + at, batch.result + at, batch.width,
                        min(batch.slice_width, batch.width - column), failed);
    } else {
      // The other triangle is an inverse's mirror image, and zero in a factor. A scale of NaN wipes
      // out a matrix that failed.
#pragma unroll 1
      for (int other = 0; other < (batch.packed ? 1 : 2); ++other) {
        const T scale = failed ? std::numeric_limits<T>::quiet_NaN() : (invert ? -1 : 1 - other);
        StoreBlocks(place, scale, Pinned(batch.result + index * batch.size), batch.order,
                    batch.upper != (other == 1), batch.packed, other == 0);
      }
    }
    __syncthreads();  // The next matrix overwrites this one.
  }
}

}  // namespace

template <typename T>
absl::Status LaunchBlockedKernel(const BlockedBatch<T>& batch, const BlockedGrid& grid,
                                 Stream& stream) {
  const auto kernel =
      batch.spilled_blocks > 0 ? BlockedCholeskyKernel<T, true> : BlockedCholeskyKernel<T, false>;
  return LaunchWithTiles(kernel, batch, dim3(grid.matrices, batch.slices), grid.threads,
                         grid.shared_bytes, stream, grid.max_shared_bytes);
}

template absl::Status LaunchBlockedKernel(const BlockedBatch<float>&, const BlockedGrid&, Stream&);
template absl::Status LaunchBlockedKernel(const BlockedBatch<double>&, const BlockedGrid&, Stream&);

}  // namespace sparsed::cuda
