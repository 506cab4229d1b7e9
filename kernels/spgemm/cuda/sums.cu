// The numeric phase: the values of a product on a known pattern. A warp merges 32 very short rows,
// sums a tile of short rows, or sums one window of a longer row.
#include "kernels/spgemm/cuda/accumulate.cuh"
#include "kernels/spgemm/cuda/merge.cuh"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// Blocks on a multiprocessor. A masked kernel needs more registers, so fewer of its blocks fit.
template <typename Operands>
constexpr int kBlocks = Operands::kMasked ? 32 / kWarpsPerBlock
                                          : ValuesTuning::kWarpsPerMultiprocessor / kWarpsPerBlock;

// Counts, in `counters->tasks`, the sampled groups whose rows are a stencil's: short, and each
// meeting the rows of B next to those that the row before it meets.
__global__ void __launch_bounds__(kThreads) SampleKernel(Rows a, Rows c, Counters* counters) {
  const int64_t row = WarpInGrid() * (a.count / MergeTuning::kSamples) + Lane();
  const LaneRow a_row(a, row, true);
  const int32_t last = a_row.length > 0 ? a.indices[a_row.begin + a_row.length - 1] : 0;
  const int near =
      __popc(__ballot_sync(kFullWarp, abs(last - __shfl_up_sync(kFullWarp, last, 1)) == 1));
  const bool stencil = AreSummedByMerging(a_row.length, LaneRow(c, row, true).length) && near >= 24;
  if (stencil && Lane() == 0) FetchAdd(&counters->tasks, 1);
}

template <typename Operands>
__global__ void __launch_bounds__(kMergeThreads)
    SumMergedKernel(const __grid_constant__ Operands operands, Stage<typename Operands::T> stage,
                    Counters* counters) {
  using T = typename Operands::T;
  using Offset = typename Operands::Offset;
  const LaneItem row(operands.a.count, kWarpSize);
  const LaneRow a(operands.a, row);
  const LaneRow c(operands.c, row);
  if (!AreSummedByMerging(a.length, c.length)) {
    if (Lane() == 0 && !counters->any_unmerged) counters->any_unmerged = true;
    return;
  }
  stage.Store(operands.c_values, c, [&](T* to) {
    WithMerge(operands.a.indices, a, operands.b, [&]<int kWays>(RowMerge<kWays, Offset> merge) {
      T factors[kWays];
#pragma unroll
      for (int way = 0; way < kWays; ++way) {
        if (way < a.length) factors[way] = __ldg(operands.a_values + a.begin + way);
      }
      merge.ForEachColumn([&](int32_t, const bool* meets, const Offset* entries) {
        T terms[kWays];
#pragma unroll
        for (int way = 0; way < kWays; ++way) {
          if (meets[way]) terms[way] = __ldg(operands.b_values + entries[way]);
        }
        T sum = 0;
#pragma unroll
        for (int way = 0; way < kWays; ++way) {
          if (meets[way]) sum += Times(factors[way], terms[way]);
        }
        *to++ = sum;
      });
    });
  });
}

template <typename Operands>
__global__ void __launch_bounds__(kThreads, kBlocks<Operands>)
    SumTilesKernel(const __grid_constant__ Operands operands, int rows_per_warp, bool merged,
                   int mean_b_length, Counters* counters, LongRow* long_rows) {
  using Tiled = Accumulator<Operands, ValuesTuning::kTileEntries, /*kManyRows=*/true>;
  const LaneItem row(operands.a.count, rows_per_warp);
  const LaneRow a(operands.a, row);
  const LaneRow c(operands.c, row);
  if (merged && AreSummedByMerging(a.length, c.length)) return;
  const bool is_long = a.length > kLongRow;
  if (is_long && c.length > 0) {
    long_rows[FetchAdd(&counters->long_rows, 1)] = {row.index, a.begin, a.begin + a.length, c.begin,
                                                    c.begin + c.length};
  }
  const int windows = is_long ? 0 : ValuesTuning::Windows(a.length, c.length, mean_b_length);
  AddOverLanes(&counters->tasks, windows);

  const bool light = row.present && !is_long && windows == 0;
  const bool follows = a.FollowsLaneBelow() & c.FollowsLaneBelow();
  ForEachTile(light, follows, c.length, {ValuesTuning::kTileEntries}, [&](Tile tile) {
    const TileEntries sums(tile, c);
    if (sums.count == 0) return;
    const TileEntries entries(tile, a);
    const int extent = tile.HasLane() ? sums.start | c.length << 16 : 0;
    const auto meet = [&](int entry) -> typename Tiled::Meeting {
      auto run = operands.b.Row(__ldg(operands.a.indices + entries.first + entry));
      const int lane = entries.LaneOf(entry);
      const int first = FromLane(extent, lane) & 0xffff;
      const int length = FromLane(extent, lane) >> 16;
      const int rank = entry - FromLane(entries.start, lane);
      if (length == 0) run.length = 0;
      return {Place::Of(first, first + length - 1, rank), run};
    };
    Tiled(operands, sums.first, sums.count)
        .Sum(entries.first, entries.count, __reduce_max_sync(kFullWarp, extent >> 16), meet);
  });
}

template <typename Operands>
__global__ void __launch_bounds__(kThreads)
    SumWindowsKernel(const __grid_constant__ Operands operands, int mean_b_length,
                     const Task* tasks, int64_t count) {
  using Window = Accumulator<Operands, ValuesTuning::kWindowEntries, /*kManyRows=*/false>;
  if (WarpInGrid() >= count) return;
  const Task task = tasks[WarpInGrid()];
  const LaneRow a(operands.a, task.item, true);
  const LaneRow c(operands.c, task.item, true);
  const int windows = ValuesTuning::Windows(a.length, c.length, mean_b_length);
  const int extra = c.length % windows;
  const int64_t first = c.begin + task.number * (c.length / windows) + min(task.number, extra);
  const int length = c.length / windows + (task.number < extra);
  const int32_t low = operands.c.indices[first];
  const int32_t high = operands.c.indices[first + length - 1] + 1;

  const auto meet = [&](int entry) -> typename Window::Meeting {
    const auto run = operands.b.Row(__ldg(operands.a.indices + a.begin + entry));
    return {{}, windows > 1 ? operands.b.Within(run, low, high) : run};
  };
  Window(operands, first, length).Sum(a.begin, a.length, length, meet);
}

int MeanLength(const CsrPattern& b) { return static_cast<int>(b.entries() / b.rows); }

// The masked kernels serve any target, so they alone are compiled for a B with 64-bit offsets.
template <typename Use>
absl::Status WithOperands(const NumericJob& job, Use use) {
  return VisitReal(job.c_values.dtype(), [&]<typename T>(T) {
    if (job.b.pattern.offsets.dtype() == DType::kI64) {
      return use(SumOperands<T, int64_t, Target::kMask>(job));
    }
    if (job.target == Target::kMask) return use(SumOperands<T, int32_t, Target::kMask>(job));
    return use(SumOperands<T, int32_t, Target::kProduct>(job));
  });
}

}  // namespace

absl::StatusOr<bool> SuitsMerging(const NumericJob& job, Stream& stream) {
  const int64_t rows = job.a.count;
  if (job.target != Target::kProduct || job.resume ||
      job.b.pattern.offsets.dtype() != DType::kI32 || rows < MergeTuning::kSamples * kWarpSize ||
      job.a.entries > MergeTuning::kWays * rows || job.c.entries > MergeTuning::kEntries * rows) {
    return false;
  }
  static_assert(MergeTuning::kSamples % kWarpsPerBlock == 0);
  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters, DeviceCounters::Create(0, stream));
  SPARSED_RETURN_IF_ERROR(
      Launch(SampleKernel, {MergeTuning::kSamples}, stream, job.a, job.c, counters.counters()));
  SPARSED_ASSIGN_OR_RETURN(const Counters found, counters.Read(stream));
  return 10 * found.tasks >= 9 * MergeTuning::kSamples;
}

absl::Status SumMerged(const NumericJob& job, const DeviceCounters& counters, Stream& stream) {
  return VisitReal(job.c_values.dtype(), [&]<typename T>(T) {
    using Operands = SumOperands<T, int32_t, Target::kProduct>;
    const Stage<T> stage(job.c, kWarpSize);
    return Launch(SumMergedKernel<Operands>, stage.WarpsFor(CeilDiv(job.c.count, kWarpSize)),
                  stream, Operands(job), stage, counters.counters());
  });
}

absl::Status SumTiles(const NumericJob& job, bool merged, const DeviceCounters& counters,
                      Stream& stream) {
  const Rows& c = job.c;
  const int rows_per_warp =
      merged ? kWarpSize
             : RowsPerWarp(c.count, ValuesTuning::kTileEntriesPerWarp / (c.entries / c.count + 1));
  return WithOperands(job, [&]<typename Operands>(const Operands& operands) {
    return Launch(SumTilesKernel<Operands>, {CeilDiv(c.count, rows_per_warp)}, stream, operands,
                  rows_per_warp, merged, MeanLength(job.b.pattern), counters.counters(),
                  counters.long_rows());
  });
}

absl::Status SumWindows(const NumericJob& job, int64_t count, Stream& stream) {
  const int mean_b_length = MeanLength(job.b.pattern);
  const auto windows_of = [a = job.a, c = job.c, mean_b_length] __device__(int64_t row) {
    const int64_t a_length = a.ends[row] - a.begins[row];
    if (a_length > kLongRow) return 0;
    return ValuesTuning::Windows(a_length, c.ends[row] - c.begins[row], mean_b_length);
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray tasks,
                           ListTasks(job.a.count, count, stream, windows_of));
  return WithOperands(job, [&]<typename Operands>(const Operands& operands) {
    SPARSED_CUDA_TRY(cudaFuncSetAttribute(SumWindowsKernel<Operands>,
                                          cudaFuncAttributePreferredSharedMemoryCarveout,
                                          ValuesTuning::kWindowSharedPercent));
    return Launch(SumWindowsKernel<Operands>, {count}, stream, operands, mean_b_length,
                  tasks.data<Task>(), count);
  });
}

}  // namespace sparsed::cuda::spgemm
