// ReduceRows of kernels/primitives/rows.h on the GPU.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

inline constexpr int kRowThreads = 256;
// The terms that a lane has under way.
inline constexpr int kRowLoads = 4;

template <typename Total, typename Combine>
__device__ Total CombineLanes(Total total, int lanes, Combine combine) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    unsigned words[sizeof(Total) / 4];
    memcpy(words, &total, sizeof(Total));
    for (unsigned& word : words) word = __shfl_down_sync(kFullWarp, word, distance);
    Total other;
    memcpy(&other, words, sizeof(Total));
    total = combine(total, other);
  }
  return total;  // Of the group, in its first lane.
}

// Each row has 2^lane_bits lanes. A row that would keep its neighbours waiting gets the whole warp.
template <typename Total, typename Rows, typename Takes, typename Term, typename Combine,
          typename Finish>
__global__ void __launch_bounds__(kRowThreads)
    ReduceRowsKernel(Rows a, int lane_bits, Takes takes, Term term, Combine combine,
                     Finish finish) {
  const auto reduce = [&](int64_t row, int64_t begin, int length, int lane, int lanes) {
    Total total{};
    for (int64_t at = lane; at < length; at += kRowLoads * lanes) {
      Total terms[kRowLoads] = {};
#pragma unroll
      for (int i = 0; i < kRowLoads; ++i) {
        if (at + i * lanes < length) terms[i] = term(row, begin + at + i * lanes);
      }
#pragma unroll
      for (int i = 0; i < kRowLoads; ++i) total = combine(total, terms[i]);
    }
    return CombineLanes(total, lanes, combine);
  };
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t row = (int64_t{blockIdx.x} * kRowThreads + threadIdx.x) >> lane_bits;
  const bool taken = row < a.rows && takes(row);
  if (!__any_sync(kFullWarp, taken)) return;
  const int64_t begin = taken ? a.Offset(row) : 0;
  const int length = taken ? static_cast<int>(a.Offset(row + 1) - begin) : 0;
  const bool leads = taken && (lane & (lanes - 1)) == 0;
  const bool is_long = lanes < kWarpSize && length > kWarpSize * lanes;

  const Total total = reduce(row, begin, is_long ? 0 : length, lane & (lanes - 1), lanes);
  if (leads && !is_long) finish(row, total);
  for (unsigned left = __ballot_sync(kFullWarp, leads && is_long); left != 0; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const int64_t long_row = __shfl_sync(kFullWarp, row, owner);
    const Total whole = reduce(long_row, __shfl_sync(kFullWarp, begin, owner),
                               __shfl_sync(kFullWarp, length, owner), lane, kWarpSize);
    if (lane == 0) finish(long_row, whole);
  }
}

template <typename Total, typename Rows, typename Takes, typename Term, typename Combine,
          typename Finish>
absl::Status ReduceRows(const Rows& a, Stream& stream, Takes takes, Term term, Combine combine,
                        Finish finish) {
  static_assert(sizeof(Total) % 4 == 0);
  if (a.rows == 0) return absl::OkStatus();
  // Few rows cannot fill the card, and their time is that of the longest chain of loads.
  const int64_t per_lane = a.rows < (1 << 15) ? kRowLoads : 2 * kRowLoads;
  int lane_bits = 0;
  while (lane_bits < 5 && (a.rows * per_lane << lane_bits) < a.entries()) ++lane_bits;
  const auto blocks = static_cast<unsigned>(CeilDiv(a.rows << lane_bits, kRowThreads));
  ReduceRowsKernel<Total>
      <<<blocks, kRowThreads, 0, Native(stream)>>>(a, lane_bits, takes, term, combine, finish);
  return Check(cudaGetLastError(), "ReduceRowsKernel");
}

}  // namespace sparsed::cuda
