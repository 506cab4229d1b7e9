// The values of short rows. A warp merges 32 very short ones, or sums a tile of rows at a time.
#include "kernels/spgemm/cuda/accumulate.cuh"
#include "kernels/spgemm/cuda/merge.cuh"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

template <typename Operands>
__global__ void __launch_bounds__(kLargeBlockThreads)
    SumMergedKernel(const __grid_constant__ Operands operands, Stage<typename Operands::T> stage) {
  using T = typename Operands::T;
  using Offset = typename Operands::Offset;
  const LaneItem row(operands.a.rows, kWarpSize);
  const LaneRow a(operands.a, row);
  const LaneRow c(operands.c, row);
  if (!AreSummedByMerging(a.length, c.length)) return;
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

// The held entries are whole rows, and a product bisects its own.
class TileLayout {
 public:
  // Packed into one word, so that one load from shared memory fetches it with its run.
  struct Place {
    __device__ static Place Of(int first, int length) {
      return {first * kSlotBytes | (first + length - 1) * kSlotBytes << 20};
    }

    __device__ Slots slots() const { return {bits & 0xfff, bits >> 20}; }
    // How many of the 32 entries of A that are expanded together come before this one in its row.
    __device__ int rank() const { return bits >> 12 & 0xff; }
    __device__ Place WithRank(int rank) const { return {bits | rank << 12}; }

    int bits;
  };
  static_assert(ValuesTuning::kTileEntries * kSlotBytes <= 1 << 11);

  __device__ explicit TileLayout(int longest_row) : first_step_(FirstStep(longest_row)) {}

  __device__ Slots Row(Place place) const { return place.slots(); }
  __device__ Slots Candidates(Place place, int32_t) const { return place.slots(); }
  __device__ int first_step() const { return first_step_; }

  // The runs of one row must be added in separate rounds, in order, while runs of different rows
  // may share a round. Both counts rise from run to run within a row, so their minimum does too.
  template <typename Product>
  __device__ int2 Rounds(const Product& product, bool adds) const {
    const Place place = product.tag.place;
    const int round = adds ? min(product.run(), place.rank()) : -1;
    return {round, __reduce_max_sync(kFullWarp, round)};
  }

 private:
  const int first_step_;
};

template <typename Operands>
__global__ void __launch_bounds__(kThreads, 32 / kWarpsPerBlock)
    SumTilesKernel(const __grid_constant__ Operands operands, int rows_per_warp, bool merged,
                   int mean_b_length) {
  using Sums = Accumulator<Operands, TileLayout>;
  using Place = TileLayout::Place;
  struct Memory {
    alignas(16) typename Operands::T sums[ValuesTuning::kTileEntries];
    int32_t columns[ValuesTuning::kTileEntries];
    typename Sums::Sources sources;
    Place places[kWarpSize];
  };
  Memory& memory = WarpMemory<Memory>();
  const LaneItem row(operands.a.rows, rows_per_warp);
  const LaneRow a(operands.a, row);
  const LaneRow c(operands.c, row);
  if (merged && AreSummedByMerging(a.length, c.length)) return;
  const bool light = row.present && ValuesTuning::FitsTile(a.length, c.length, mean_b_length);
  if (light && a.length > 0) {
    Prefetch(operands.a.indices + a.begin);
    Prefetch(operands.a_values + a.begin);
  }

  for (TilePacker packer(light, c.length); !packer.done();) {
    const Tile tile = packer.Take(ValuesTuning::kTileEntries);
    const TileEntries held(tile, c);
    const TileEntries entries(tile, a);
    if (held.count == 0) continue;
    Sums sums(operands, held.first, held.count, memory.sums, memory.columns, memory.sources);
    Stretches<Place> rows(entries.start, entries.length, entries.count,
                          Place::Of(held.start, held.length), memory.places);
    const auto meet = [&](Run<typename Operands::Offset> run, Place& place) {
      unsigned ends;
      place = rows.Next(ends);
      if (Operands::kMasked && place.slots().last < place.slots().first) run.length = 0;
      place = place.WithRank(Lane() + __clz(ends & LanesBelow()) - kWarpSize);
      Sums::WaitForColumns();
      return run;
    };
    sums.Sum(entries.first, entries.count, TileLayout(__reduce_max_sync(kFullWarp, held.length)),
             meet);
    sums.Store(operands.c_values + held.first);
  }
}

}  // namespace

absl::Status SumMerged(const NumericJob& job, Stream& stream) {
  return VisitReal(job.c.values.dtype(), [&]<typename T>(T) {
    using Operands = SumOperands<T, int32_t, Target::kProduct>;
    const Stage<T> stage(job.c.pattern, kWarpSize);
    return Launch(SumMergedKernel<Operands>, stage.WarpsFor(CeilDiv(job.c.pattern.rows, kWarpSize)),
                  stream, Operands(job), stage);
  });
}

absl::Status SumTiles(const NumericJob& job, bool merged, Stream& stream) {
  const CsrPattern& c = job.c.pattern;
  const int rows_per_warp =
      merged ? kWarpSize
             : RowsPerWarp(c.rows, ValuesTuning::kTileEntriesPerWarp / (c.entries() / c.rows + 1));
  return WithOperands(job, [&]<typename Operands>(const Operands& operands) {
    return Launch(SumTilesKernel<Operands>, {CeilDiv(c.rows, rows_per_warp)}, stream, operands,
                  rows_per_warp, merged, job.mean_b_length());
  });
}

}  // namespace sparsed::cuda::spgemm
