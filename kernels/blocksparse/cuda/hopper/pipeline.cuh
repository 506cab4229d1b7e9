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
// Each thread makes a Product from the Job and, if it sums, from its half of the tile. It has:
//   Tile Describe(int ticket)
//   Filled Fill(const Tile&, int step, const Slot&), which a whole warp calls
//   void Finish(const Tile&, Sums&, uint32_t staging), which a whole warpgroup calls
#pragma once

#include "kernels/blocksparse/cuda/hopper/jobs.h"
#include "kernels/blocksparse/cuda/hopper/transfer.cuh"
#include "kernels/blocksparse/cuda/hopper/wgmma.cuh"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda::hopper {

inline constexpr int kWarpsPerGroup = kWarpgroupThreads / kWarpSize;
inline constexpr int kThreads = (1 + kHalves) * kWarpgroupThreads;
inline constexpr int kLoaders = kWarpsPerGroup - 1;
static_assert(kLoaders <= kSlots, "a loader must not get two rounds ahead of a slot's barrier");

// A slot holds the left factor of each half, and then the right factor.
inline constexpr int kLeftBytes = kHalfRows * kStepDepth * kValueBytes;
inline constexpr int kRightBytes = kTileColumns * kStepDepth * kValueBytes;
inline constexpr int kRightOffset = kHalves * kLeftBytes;
inline constexpr int kSlotBytes = kRightOffset + kRightBytes;

// Each half has room for two boxes of its result.
inline constexpr int kResultBoxBytes = kHalfRows * kLongestLine * kValueBytes;
inline constexpr int kStagingBytes = 2 * kResultBoxBytes;

struct alignas(16) Tile {
  int panel;
  int first_step;  // In the StepTable.
  int width;       // BsmmProduct: the first sample. SddmmProduct: steps in the StepTable.
  int steps;       // Zero when there are no more tiles.
};

struct Slot {
  // Call it just before the first copy, so that loads issued earlier overlap the wait.
  __device__ void WaitUntilFree() const { emptied.WaitFor(round - 1); }

  uint32_t address;
  Barrier& landed;
  Barrier& emptied;
  uint32_t round;
};

struct Filled {
  int bytes;      // Brought by TMA.
  unsigned mask;  // The wgmmas that are not skipped, as in StepTable::masks.
};
inline constexpr unsigned kLastStep = 1 << (kHalves * kWgmmasPerStep);
inline constexpr unsigned kWholeHalf = (1 << kWgmmasPerStep) - 1;
inline constexpr unsigned kEveryWgmma = kLastStep - 1;

struct SharedMemory {
  // The widest swizzle repeats every 1,024 bytes.
  alignas(1024) std::byte slots[kSlots][kSlotBytes];
  std::byte staging[kHalves][kStagingBytes];
  Tile tiles[kSlots];      // Written with a tile's last step.
  unsigned flags[kSlots];  // Filled::mask and kLastStep.
  Barrier full[kSlots];
  Barrier empty[kSlots];
  Tile next;
  Barrier next_drawn;
  Barrier next_taken;
  // The second block of a pair asks the first for each ticket.
  uint32_t ticket;
  Barrier ticket_wanted;
  Barrier ticket_sent;
};

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }

// Tells the compiler that all lanes hold the same number.
__device__ inline int Uniform(int number) { return __shfl_sync(kFullWarp, number, 0); }

template <typename Product>
__device__ void DrawTiles(const Product& product, const Work& work, unsigned* counter,
                          SharedMemory& shared) {
  unsigned ticket = blockIdx.x / work.team();
  for (uint32_t phase = 0;; ++phase) {
    shared.next = ticket < work.tickets ? product.Describe(ticket) : Tile{};
    shared.next_drawn.Arrive();
    if (ticket >= work.tickets) return;
    // Spinning would cost power, which the tensor cores are short of.
    while (!shared.next_taken.HasEnded(phase)) __nanosleep(kNapNanoseconds);
    if (work.paired && Rank() == 1) {
      shared.ticket_sent.ArriveExpecting(sizeof(ticket));
      shared.ticket_wanted.ArriveIn(0);
      shared.ticket_sent.WaitFor(phase);
      ticket = shared.ticket;
      continue;
    }
    // There is one draw for each ticket, so the last takes the counter back to zero.
    ticket = gridDim.x / work.team() + atomicInc(counter, work.tickets - 1);
    if (work.paired) {
      shared.ticket_wanted.WaitFor(phase);
      shared.ticket_sent.SendTo(1, &shared.ticket, ticket);
    }
  }
}

template <typename Product>
__device__ void FillSlots(const Product& product, int loader, SharedMemory& shared) {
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
      __syncwarp();  // Every lane has registered its copies before lane 0 may end the phase.
      if (Lane() == 0) {
        const bool last = step + 1 == steps;
        if (last) shared.tiles[slot] = tile;
        shared.flags[slot] = filled.mask | (last ? kLastStep : 0);
        shared.full[slot].ArriveExpecting(filled.bytes);
      }
    }
    if (tile.steps == 0) return;
    step -= steps;
  }
}

// Starts the wgmmas in `mask`, if there are at most kCount, and waits for those of the step before.
// `left` and `right` are addresses in chunks. Each count has a path with no branch from its fence
// to its commit: otherwise ptxas waits for every wgmma on its own.
template <DType kType, bool kLeftTransposed, bool kRightTransposed, int kCount = kWgmmasPerStep>
__device__ __forceinline__ void StartStep(const Work& work, unsigned mask, uint32_t left,
                                          uint32_t right, Sums& sums) {
  if constexpr (kCount == 0) {
    WaitForMultiplies<0>();
  } else if (__popc(mask) < kCount) {
    StartStep<kType, kLeftTransposed, kRightTransposed, kCount - 1>(work, mask, left, right, sums);
  } else {
    uint64_t lefts[kCount];
    uint64_t rights[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i, mask &= mask - 1) {
      const int which = kCount == kWgmmasPerStep ? i : __ffs(mask) - 1;
      lefts[i] = Shifted(work.left.descriptors[which], left);
      rights[i] = Shifted(work.right.descriptors[which], right);
    }
    BeginMultiplies();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      MultiplyAdd<kType, kLeftTransposed, kRightTransposed>(lefts[i], rights[i], sums);
    }
    CommitMultiplies();
    WaitForMultiplies<1>();
  }
}

// Adds up the steps from `position` to the end of their tile, which it returns.
template <DType kType, bool kLeftTransposed, bool kRightTransposed>
__device__ __forceinline__ Tile SumTile(const Work& work, int half, uint32_t& position,
                                        SharedMemory& shared, Sums& sums) {
  const auto release = [&](uint32_t done) {
    if (Lane() < work.team()) shared.empty[done % kSlots].ArriveIn(Lane());
  };
  // In a cluster, an address also has the block's rank in its high bits.
  const uint32_t start = SharedAddress(shared.slots) % kDescriptorRange;
  const uint32_t left_start = (start + half * kLeftBytes) / kChunkBytes;
  const uint32_t right_start = (start + kRightOffset) / kChunkBytes;
  const uint32_t first = position;
  unsigned flags;
  Pin(sums);
  do {
    const int slot = position % kSlots;
    shared.full[slot].WaitFor(position / kSlots);
    flags = Uniform(shared.flags[slot]);
    if (work.has_plain_copies) FenceForAsyncUnits();
    const uint32_t offset = slot * (kSlotBytes / kChunkBytes);
    StartStep<kType, kLeftTransposed, kRightTransposed>(
        work, flags >> (half * kWgmmasPerStep) & kWholeHalf, left_start + offset,
        right_start + offset, sums);
    if (position != first) release(position - 1);
    ++position;
  } while (!(flags & kLastStep));
  const Tile tile = shared.tiles[(position - 1) % kSlots];
  WaitForMultiplies<0>();
  Pin(sums);
  __syncwarp();  // Every lane has read the tile.
  release(position - 1);
  return tile;
}

// The type and the layouts are part of the instruction. Only this short loop is compiled for each.
template <DType kType>
__device__ __forceinline__ Tile SumTileAs(const Work& work, int half, uint32_t& position,
                                          SharedMemory& shared, Sums& sums) {
  if (work.left.transposed) {
    return work.right.transposed ? SumTile<kType, true, true>(work, half, position, shared, sums)
                                 : SumTile<kType, true, false>(work, half, position, shared, sums);
  }
  return work.right.transposed ? SumTile<kType, false, true>(work, half, position, shared, sums)
                               : SumTile<kType, false, false>(work, half, position, shared, sums);
}

template <typename Product>
__device__ __forceinline__ void SumTiles(const Product& product, const Work& work,
                                         SharedMemory& shared) {
  const int half = product.half;
  uint32_t position = 0;
  while (true) {
    Sums sums = {};
    const Tile tile = work.dtype == DType::kF16
                          ? SumTileAs<DType::kF16>(work, half, position, shared, sums)
                          : SumTileAs<DType::kBF16>(work, half, position, shared, sums);
    if (Uniform(tile.steps) == 0) break;
    product.Finish(tile, sums, SharedAddress(shared.staging[half]));
  }
  WaitForStores<0>();
}

// Empty in code for any other card.
template <typename Product, typename Job>
__global__ void __launch_bounds__(kThreads, 1)
    TileKernel(const __grid_constant__ Job job, unsigned* counter) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ SharedMemory memory[];
  SharedMemory& shared = memory[0];
  if (threadIdx.x == 0) {
    for (Barrier& barrier : shared.full) barrier.Init(1);
    for (Barrier& barrier : shared.empty) barrier.Init(job.work.team() * kHalves * kWarpsPerGroup);
    shared.next_drawn.Init(1);
    shared.next_taken.Init(kLoaders * kWarpSize);
    shared.ticket_wanted.Init(1);
    shared.ticket_sent.Init(1);
    FenceForAsyncUnits();
  }
  SyncCluster();

  const int warp = Uniform(threadIdx.x / kWarpSize);
  if (warp >= kWarpsPerGroup) {
    TakeRegisters<kSummingRegisters>();
    SumTiles(Product(job, warp / kWarpsPerGroup - 1), job.work, shared);
  } else {
    GiveUpRegisters<kLoadingRegisters>();
    const Product product(job, /*half=*/0);
    if (warp < kLoaders) {
      FillSlots(product, warp, shared);
    } else if (Lane() == 0) {
      DrawTiles(product, job.work, counter, shared);
    }
  }
  if (job.work.paired) SyncCluster();  // Neither block leaves while the other may signal it.
#endif
}

template <typename Product, typename Job>
absl::Status LaunchTiles(const Job& job, int multiprocessors, Stream& stream) {
  const auto kernel = TileKernel<Product, Job>;
  cudaStream_t native = Native(stream);
  SPARSED_CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        sizeof(SharedMemory)));
  const unsigned team = job.work.team();
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {team, 1, 1};
  const cudaLaunchConfig_t config{
      .gridDim = std::min(job.work.tickets, multiprocessors / team) * team,
      .blockDim = kThreads,
      .dynamicSmemBytes = sizeof(SharedMemory),
      .stream = native,
      .attrs = &cluster,
      .numAttrs = 1};
  return Check(cudaLaunchKernelEx(&config, kernel, job, &AsCuda(stream).workspace()->ticket),
               "TileKernel");
}

}  // namespace sparsed::cuda::hopper
