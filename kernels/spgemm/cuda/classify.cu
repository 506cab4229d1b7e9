// The first kernel of the numeric phase: which of the others each row needs.
#include "kernels/spgemm/cuda/merge.cuh"
#include "kernels/spgemm/cuda/numeric.h"

namespace sparsed::cuda::spgemm {
namespace {

// Few enough blocks that their additions to the totals take no time.
constexpr int kMaxClassifyWarps = 1024 * kWarpsPerLargeBlock;

// Whether the 32 rows from `first` are a stencil's: short, and each meeting the rows of B next to
// those that the row before it meets.
__device__ bool IsStencil(const PatternView& a, const PatternView& c, int64_t first) {
  const int64_t row = first + Lane();
  const int32_t last = a.Length(row) > 0 ? a.indices[a.Offset(row + 1) - 1] : 0;
  const int near =
      __popc(__ballot_sync(kFullWarp, abs(last - __shfl_up_sync(kFullWarp, last, 1)) == 1));
  return AreSummedByMerging(a.Length(row), c.Length(row)) && near >= 24;
}

__global__ void __launch_bounds__(kLargeBlockThreads)
    ClassifyKernel(PatternView a, PatternView c, int mean_b_length, Classes* classes) {
  constexpr int kDepth = 4;
  const int64_t warp = WarpInGrid();
  const int64_t stride = int64_t{gridDim.x} * kLargeBlockThreads;
  Classes mine{};
  for (int64_t first = warp * kWarpSize; first < a.rows; first += kDepth * stride) {
    int a_lengths[kDepth];
    int c_lengths[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int64_t row = min(first + i * stride + Lane(), a.rows - 1);
      a_lengths[i] = a.Length(row);
      c_lengths[i] = c.Length(row);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int64_t row = first + i * stride + Lane();
      const int a_length = a_lengths[i];
      const int c_length = c_lengths[i];
      if (row >= a.rows) continue;
      mine.unmergeable_rows += !IsSummedByMerging(a_length, c_length);
      if (c_length == 0) continue;
      if (ValuesTuning::FitsTile(a_length, c_length, mean_b_length)) {
        ++mine.tiled_rows;
      } else if (a_length <= ValuesTuning::kLargeRow) {
        mine.windows += ValuesTuning::Windows(a_length, c_length, mean_b_length);
      } else {
        reinterpret_cast<LargeRow*>(classes + 1)[FetchAdd(&classes->large_rows, 1)] = {
            a.Offset(row), c.Offset(row), a_length, c_length};
      }
    }
  }
  if (warp < MergeTuning::kSamples && a.rows >= MergeTuning::kSamples * kWarpSize) {
    mine.stencil_samples = IsStencil(a, c, warp * (a.rows / MergeTuning::kSamples)) && Lane() == 0;
  }
  AddOverBlock({{&classes->tiled_rows, mine.tiled_rows},
                {&classes->unmergeable_rows, mine.unmergeable_rows},
                {&classes->stencil_samples, mine.stencil_samples},
                {&classes->windows, mine.windows}});
}

}  // namespace

absl::Status Classify(const NumericJob& job, Classes* classes, Stream& stream) {
  const int64_t warps =
      std::min<int64_t>(CeilDiv(job.a.pattern.rows, kWarpSize), kMaxClassifyWarps);
  return Launch(ClassifyKernel, {warps, kWarpsPerLargeBlock}, stream, PatternView(job.a.pattern),
                PatternView(job.c.pattern), job.mean_b_length(), classes);
}

}  // namespace sparsed::cuda::spgemm
