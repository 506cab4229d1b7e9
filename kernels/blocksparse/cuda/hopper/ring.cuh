// The ring of slots in shared memory, through which a thread block's loading warps hand each step
// to its summing warps.
#pragma once

#include "kernels/blocksparse/cuda/hopper/jobs.h"
#include "kernels/blocksparse/cuda/hopper/transfer.cuh"
#include "kernels/blocksparse/cuda/hopper/wgmma.cuh"
#include "kernels/runtime/cuda/overlap.cuh"

namespace sparsed::cuda::hopper {

inline constexpr int kWarpsPerGroup = kWarpgroupThreads / kWarpSize;

// A slot holds the left factor of each half, and then the right factor.
inline constexpr int kLeftBytes = kHalfRows * kStepDepth * kValueBytes;
inline constexpr int kRightOffset = kHalves * kLeftBytes;
template <int kWidth>
inline constexpr int kRightBytes = kWidth * kStepDepth * kValueBytes;

// Each half has room for two boxes of its result.
inline constexpr int kResultBoxBytes = kHalfRows * kLongestLine * kValueBytes;
inline constexpr int kStagingBytes = 2 * kResultBoxBytes;

// One part of a tile's sums.
struct alignas(8) Tile {
  StepRange range;  // In the StepTable.
  int first_sample;
  int part;
  int steps;  // Zero when there are no more tiles.
};

// The steps of one part, out of a sum's `steps`. With more parts than steps, the last have none.
struct Part {
  __device__ Part(unsigned steps, unsigned part, unsigned splits) : count(steps) {
    if (splits == 1) return;
    first = steps / splits * part + min(part, steps % splits);
    count = steps / splits + (part < steps % splits);
  }

  int first = 0;
  int count;
};

struct Slot {
  // Call it just before the first copy, so that loads issued earlier overlap the wait. In the first
  // round the slot is free, but the operands may still be on their way.
  __device__ void WaitUntilFree() const {
    round == 0 ? WaitForEarlierKernels() : emptied.WaitFor(round - 1);
  }

  uint32_t address;
  Barrier& landed;
  Barrier& emptied;
  uint32_t round;
};

struct Filled {
  int bytes;      // Brought by TMA.
  unsigned mask;  // The wgmmas that are not skipped, as in StepTable::masks.
};
inline constexpr unsigned kWholeHalf = (1 << kWgmmasPerStep) - 1;
inline constexpr unsigned kEveryWgmma = (1 << kHalves * kWgmmasPerStep) - 1;

// One half's wgmmas in a step. A narrow step takes the tensor cores less time than the summing
// warps would take to work these out, so its loader does.
struct alignas(16) Wgmmas {
  // The low halves of the first `count` wgmmas' descriptors.
  uint32_t lefts[kWgmmasPerStep];
  uint32_t rights[kWgmmasPerStep];
  int count;
  int last;  // Whether the step ends its tile.
};

template <int kWidth>
struct SharedMemory {
  static constexpr int kSlots = SlotsFor(kWidth);
  static constexpr int kSlotBytes = kRightOffset + kRightBytes<kWidth>;

  // The widest swizzle repeats every 1,024 bytes.
  alignas(1024) std::byte slots[kSlots][kSlotBytes];
  std::byte staging[kHalves][kStagingBytes];
  Wgmmas wgmmas[kSlots][kHalves];
  Tile tiles[kSlots];  // Written with a tile's last step.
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

// The first of a summing thread's two rows.
__device__ inline int RowInHalf() {
  return threadIdx.x / kWarpSize % kWarpsPerGroup * 16 + Lane() / 4;
}

// Tells the compiler that all lanes hold the same number.
__device__ inline int Uniform(int number) { return __shfl_sync(kFullWarp, number, 0); }

// A lane for each wgmma of a step.
class WgmmaWriter {
 public:
  // Each arrives at the slot's barrier itself: racecheck does not follow one lane's arrival for
  // all.
  static constexpr int kLanes = kHalves * kWgmmasPerStep;

  __device__ explicit WgmmaWriter(const Work& work)
      : half_(Lane() / kWgmmasPerStep),
        which_(Lane() % kWgmmasPerStep),
        left_(static_cast<uint32_t>(work.left.descriptors[which_]) +
              half_ * kLeftBytes / kChunkBytes),
        right_(static_cast<uint32_t>(work.right.descriptors[which_]) + kRightOffset / kChunkBytes) {
  }

  __device__ void Write(unsigned mask, bool last, const Slot& slot,
                        Wgmmas (&wgmmas)[kHalves]) const {
    if (Lane() >= kLanes) return;
    Wgmmas& to = wgmmas[half_];
    const unsigned own = mask >> half_ * kWgmmasPerStep & kWholeHalf;
    // In a cluster, an address also has the block's rank in its high bits.
    const uint32_t start = slot.address % kDescriptorRange / kChunkBytes;
    if (own >> which_ & 1) {
      const int place = __popc(own & ((1 << which_) - 1));
      to.lefts[place] = left_ + start;
      to.rights[place] = right_ + start;
    }
    if (which_ == 0) {
      to.count = __popc(own);
      to.last = last;
    }
  }

 private:
  const int half_;
  const int which_;
  const uint32_t left_;
  const uint32_t right_;
};

}  // namespace sparsed::cuda::hopper
