// The persistent, warp-specialised kernel that both products share.
//
// One warp draws tiles from a counter, so a block that gets long tiles gets fewer. Three warps,
// round-robin, fill a ring of slots with the tiles' steps: each reads its step's indices while the
// other two copy. Two warpgroups empty the ring into their sums and finish each tile, by which time
// the next one's first steps have landed. No sum depends on which block draws its tile.
//
// Where the Job says so, two blocks form a cluster and draw their tiles as a pair. Those tiles have
// a factor in common, of which each block loads half for both, so a slot is free once both are
// done.
//
// The kernel starts while the one before it still runs, and until that has ended it reads only the
// plan's tables. A small product is over in a few microseconds, so what comes before the first copy
// counts: it leaves divisions to the host where it can.
//
// Each thread makes a Product from the Job and, if it sums, from its half of the tile. It has:
//   Job, the type of that
//   kWidth, that of a tile
//   kSkipsWgmmas, whether a step may leave some out
//   kMixesLayouts, whether one factor may be transposed without the other
//   Tile Describe(unsigned ticket)
//   void Prefetch(int ticket), which both warpgroups call for the block's first tile
//   Filled Fill(const Tile&, int step, const Slot&), which a whole warp calls
//   void Finish(const Tile&, Sums&, std::byte* staging), which a whole warpgroup calls
#pragma once

#include "kernels/blocksparse/cuda/hopper/ring.cuh"

namespace sparsed::cuda::hopper {

inline constexpr int kThreads = (1 + kHalves) * kWarpgroupThreads;
inline constexpr int kLoaders = kWarpsPerGroup - 1;

// The first tile is in `shared` already.
template <typename Product>
__device__ void DrawTiles(const Product& product, const Work& work, unsigned* counter,
                          SharedMemory<Product::kWidth>& shared) {
  const unsigned teams = work.TeamOf(gridDim.x);
  unsigned ticket = work.TeamOf(blockIdx.x);
  for (uint32_t phase = 0;; ++phase) {
    if (phase > 0) shared.next = ticket < work.tickets ? product.Describe(ticket) : Tile{};
    shared.next_drawn.Arrive();
    if (ticket >= work.tickets) return;
    // Spinning would cost power, which the tensor cores are short of.
    while (!shared.next_taken.HasEnded(phase)) __nanosleep(kNapNanoseconds);
    if (work.tickets == teams) {  // There is nothing to draw.
      ticket += teams;
      continue;
    }
    if (work.paired && Rank() == 1) {
      shared.ticket_sent.ArriveExpecting(sizeof(ticket));
      shared.ticket_wanted.ArriveIn(0);
      shared.ticket_sent.WaitFor(phase);
      ticket = shared.ticket;
      continue;
    }
    WaitForEarlierKernels();
    // There is one draw for each ticket, so the last takes the counter back to zero.
    ticket = teams + atomicInc(counter, work.tickets - 1);
    if (work.paired) {
      shared.ticket_wanted.WaitFor(phase);
      shared.ticket_sent.SendTo(1, &shared.ticket, ticket);
    }
  }
}

template <typename Product>
__device__ void FillSlots(const Product& product, const Work& work, int loader,
                          SharedMemory<Product::kWidth>& shared) {
  constexpr int kSlots = SlotsFor(Product::kWidth);
  static_assert(kLoaders <= kSlots, "a loader must not get two rounds ahead of a slot's barrier");
  const WgmmaWriter writer(work);
  uint32_t position = loader;  // Among all of this block's steps.
  int step = loader;
  for (uint32_t phase = 0;; ++phase) {
    shared.next_drawn.WaitFor(phase);
    const Tile tile = shared.next;
    shared.next_taken.Arrive();
    // The end is passed on as a tile of one empty step.
    const int steps = max(tile.steps, 1);
    for (; step < steps; step += kLoaders, position += kLoaders) {
      const int slot = position % kSlots;
      const Slot place{SharedAddress(shared.slots[slot]), shared.full[slot], shared.empty[slot],
                       position / kSlots};
      Filled filled{};
      if (tile.steps > 0) {
        filled = product.Fill(tile, step, place);
      } else {
        place.WaitUntilFree();
      }
      const bool last = step + 1 == steps;
      writer.Write(filled.mask, last, place, shared.wgmmas[slot]);
      if (last && Lane() == 0) shared.tiles[slot] = tile;
      __syncwarp();  // Every lane has registered its copies before the phase may end.
      if (Lane() < WgmmaWriter::kLanes)
        shared.full[slot].ArriveExpecting(Lane() == 0 ? filled.bytes : 0);
    }
    if (tile.steps == 0) return;
    step -= steps;
  }
}

// Starts the wgmmas, if there are at most kCount, and waits for those of the step before. Each
// count has a path with no branch from its fence to its commit: otherwise ptxas waits for every
// wgmma on its own.
template <typename Product, DType kType, bool kLeftTransposed, bool kRightTransposed,
          int kCount = kWgmmasPerStep>
__device__ __forceinline__ void StartStep(const Work& work, const Wgmmas& wgmmas,
                                          Sums<Product::kWidth>& sums) {
  if constexpr (kCount == 0) {
    WaitForMultiplies<0>();
  } else if (wgmmas.count < kCount) {
    constexpr int kFewer = Product::kSkipsWgmmas ? kCount - 1 : 0;
    StartStep<Product, kType, kLeftTransposed, kRightTransposed, kFewer>(work, wgmmas, sums);
  } else {
    const uint32_t left = work.left.descriptors[0] >> 32;
    const uint32_t right = work.right.descriptors[0] >> 32;
    BeginMultiplies();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      MultiplyAdd<kType, kLeftTransposed, kRightTransposed>(
          DescriptorOf(wgmmas.lefts[i], left), DescriptorOf(wgmmas.rights[i], right), sums);
    }
    CommitMultiplies();
    WaitForMultiplies<1>();
  }
}

// Adds up the steps from `position` to the end of their tile, which it returns.
template <typename Product, DType kType, bool kLeftTransposed, bool kRightTransposed>
__device__ __forceinline__ Tile SumTile(const Work& work, int half, uint32_t& position,
                                        SharedMemory<Product::kWidth>& shared,
                                        Sums<Product::kWidth>& sums) {
  constexpr int kSlots = SlotsFor(Product::kWidth);
  // Every lane has read the slot's wgmmas, so every lane arrives. One speaks for them in a pair's
  // other block, which overwrites only factors.
  const auto release = [&](uint32_t done) {
    Barrier& empty = shared.empty[done % kSlots];
    empty.Arrive();
    if (work.paired && Lane() == 0) empty.ArriveIn(1 - Rank());
  };
  const uint32_t first = position;
  Wgmmas wgmmas;
  Pin(sums);
  do {
    const int slot = position % kSlots;
    shared.full[slot].WaitFor(position / kSlots);
    wgmmas = shared.wgmmas[slot][half];
    if (work.has_plain_copies) FenceForAsyncUnits();
    StartStep<Product, kType, kLeftTransposed, kRightTransposed>(work, wgmmas, sums);
    if (position != first) release(position - 1);
    ++position;
  } while (!wgmmas.last);
  const Tile tile = shared.tiles[(position - 1) % kSlots];
  WaitForMultiplies<0>();
  Pin(sums);
  release(position - 1);
  return tile;
}

// The type and the layouts are part of the instruction. Only this short loop is compiled for each.
template <typename Product, DType kType>
__device__ __forceinline__ Tile SumTileAs(const Work& work, int half, uint32_t& position,
                                          SharedMemory<Product::kWidth>& shared,
                                          Sums<Product::kWidth>& sums) {
  if (Product::kMixesLayouts && work.left.transposed != work.right.transposed) {
    return work.left.transposed
               ? SumTile<Product, kType, true, false>(work, half, position, shared, sums)
               : SumTile<Product, kType, false, true>(work, half, position, shared, sums);
  }
  return work.left.transposed
             ? SumTile<Product, kType, true, true>(work, half, position, shared, sums)
             : SumTile<Product, kType, false, false>(work, half, position, shared, sums);
}

template <typename Product>
__device__ __forceinline__ void SumTiles(const Product& product, const Work& work,
                                         SharedMemory<Product::kWidth>& shared) {
  const int half = product.half;
  product.Prefetch(work.TeamOf(blockIdx.x));
  WaitForEarlierKernels();
  uint32_t position = 0;
  while (true) {
    Sums<Product::kWidth> sums = {};
    const Tile tile = work.dtype == DType::kF16
                          ? SumTileAs<Product, DType::kF16>(work, half, position, shared, sums)
                          : SumTileAs<Product, DType::kBF16>(work, half, position, shared, sums);
    if (Uniform(tile.steps) == 0) break;
    product.Finish(tile, sums, shared.staging[half]);
  }
  WaitForStores<0>();
}

// Empty in code for any other card.
template <typename Product>
__global__ void __launch_bounds__(kThreads, 1)
    TileKernel(const __grid_constant__ typename Product::Job job, unsigned* counter) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte tile_memory[];
  constexpr int kSummingWarps = kHalves * kWarpsPerGroup;
  // Otherwise the address is read from a special register again in every step.
  auto& shared = *static_cast<SharedMemory<Product::kWidth>*>(
      __cvta_shared_to_generic(Uniform(SharedAddress(tile_memory))));
  LetNextKernelStart();
  if (threadIdx.x == kWarpSize) shared.next = Product{job, 0}.Describe(job.work.TeamOf(blockIdx.x));
  if (threadIdx.x == 0) {
    for (Barrier& barrier : shared.full) barrier.Init(WgmmaWriter::kLanes);
    for (Barrier& barrier : shared.empty)
      barrier.Init((kWarpSize + job.work.paired) * kSummingWarps);
    shared.next_drawn.Init(1);
    shared.next_taken.Init(kLoaders * kWarpSize);
    shared.ticket_wanted.Init(1);
    shared.ticket_sent.Init(1);
    FenceForAsyncUnits();
  }
  job.work.paired ? SyncCluster() : __syncthreads();

  const int warp = Uniform(threadIdx.x / kWarpSize);
  if (warp >= kWarpsPerGroup) {
    TakeRegisters<kSummingRegisters>();
    SumTiles(Product{job, warp / kWarpsPerGroup - 1}, job.work, shared);
  } else {
    GiveUpRegisters<kLoadingRegisters>();
    const Product product{job, /*half=*/0};
    if (warp < kLoaders) {
      FillSlots(product, job.work, warp, shared);
    } else if (Lane() == 0) {
      DrawTiles(product, job.work, counter, shared);
    }
  }
  if (job.work.paired) SyncCluster();  // Neither block leaves while the other may signal it.
#endif
}

// Comes once before the kernel's first launch on a card.
template <typename Product>
absl::Status ReserveSharedMemory() {
  return Check(
      cudaFuncSetAttribute(TileKernel<Product>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           sizeof(SharedMemory<Product::kWidth>)),
      "cudaFuncSetAttribute");
}

template <typename Product>
absl::Status LaunchTiles(const typename Product::Job& job, int multiprocessors, Stream& stream) {
  const unsigned team = job.work.team();
  cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {team, 1, 1};
  const cudaLaunchConfig_t config{
      .gridDim = std::min(job.work.tickets, multiprocessors / team) * team,
      .blockDim = kThreads,
      .dynamicSmemBytes = sizeof(SharedMemory<Product::kWidth>),
      .stream = Native(stream),
      .attrs = attributes,
      .numAttrs = job.work.paired ? 2u : 1u};
  return Check(
      cudaLaunchKernelEx(&config, TileKernel<Product>, job, &AsCuda(stream).workspace()->ticket),
      "TileKernel");
}

}  // namespace sparsed::cuda::hopper
