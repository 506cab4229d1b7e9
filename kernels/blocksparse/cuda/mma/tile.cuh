// The pipelined sum of one tile, which both products share.
#pragma once

#include "kernels/blocksparse/cuda/mma/arithmetic.cuh"
#include "kernels/runtime/cuda/overlap.cuh"

namespace sparsed::cuda::mma {

template <int kBytes, int kStripRows, bool kNarrow>
class Tile {
 public:
  static constexpr TileShape kShape =
      kNarrow ? NarrowTile(kBytes, kStripRows) : WideTile(kBytes, kStripRows);
  static constexpr int kValueBytes = kBytes;
  static constexpr int kStrip = kStripRows;
  static constexpr int kWidth = kShape.width;
  static constexpr int kDepth = kShape.depth;
  static constexpr int kStages = kShape.stages;
  static constexpr int kSplits = kShape.splits;

  using Left = Operand<kValueBytes, kWidth, kDepth>;
  using Right = Operand<kValueBytes, kStrip, kDepth>;
  static constexpr int kStageBytes = Left::kBytes + Right::kBytes;
  // The sums end up where the stages were. An odd pitch lets them be read either way.
  static constexpr int kSumPitch = kWidth + 1;
  static constexpr int kSharedBytes =
      std::max<int>(kStages * kStageBytes, kSplits* kStrip* kSumPitch * sizeof(float));

  __device__ explicit Tile(std::byte* shared) : shared_(shared) {}

  // Calls fill(stage, left, right) for each stage in order, kStages - 1 ahead of its use.
  template <typename Fill>
  __device__ void Sum(int stages, Arithmetic arithmetic, bool left_along_depth,
                      bool right_along_depth, Fill fill) const {
    float sums[kDown][kAcross][4] = {};
    const auto left = [&](int stage) { return Left{Slot(stage), left_along_depth}; };
    const auto right = [&](int stage) {
      return Right{Slot(stage) + Left::kBytes, right_along_depth};
    };
#pragma unroll 1
    for (int stage = 1 - kStages; stage < stages; ++stage) {
      WaitForCopies<kStages - 2>();
      __syncthreads();  // This stage has landed, and every warp is done with the one before.
      if (const int ahead = stage + kStages - 1; ahead < stages) {
        fill(ahead, left(ahead), right(ahead));
      }
      CommitCopies();
      if (stage >= 0) Add(arithmetic, left(stage), right(stage), sums);
    }
    __syncthreads();  // No warp still reads a stage.
    Leave(sums);
    __syncthreads();  // All sums are there.
  }

  // After Sum: for a row of the strip and a place across the width.
  __device__ float Total(int row, int place) const {
    float total = SumAt(0, row, place);
#pragma unroll
    for (int split = 1; split < kSplits; ++split) total += SumAt(split, row, place);
    return total;
  }

 private:
  static constexpr int kWarpWidth = kWidth * kSplits / kWarps;
  static constexpr int kWarpDepth = kDepth / kSplits;
  static constexpr int kDown = kWarpWidth / 16;
  static constexpr int kAcross = kStrip / 8;
  using Sums = float[kDown][kAcross][4];

  __device__ static int Split() { return threadIdx.x / kWarpSize % kSplits; }
  __device__ static int FirstPlace() { return threadIdx.x / kWarpSize / kSplits * kWarpWidth; }

  __device__ std::byte* Slot(unsigned stage) const {
    return shared_ + stage % kStages * kStageBytes;
  }
  __device__ float& SumAt(int split, int row, int place) const {
    return reinterpret_cast<float*>(shared_)[(split * kStrip + row) * kSumPitch + place];
  }

  __device__ static void Add(Arithmetic arithmetic, const Left& left, const Right& right,
                             Sums& sums) {
    const int term = Split() * kWarpDepth;
    if constexpr (kValueBytes == 2) {
      arithmetic == Arithmetic::kF16
          ? AddHalves<Arithmetic::kF16, kWarpDepth>(left, right, FirstPlace(), term, sums)
          : AddHalves<Arithmetic::kBF16, kWarpDepth>(left, right, FirstPlace(), term, sums);
    } else {
      arithmetic == Arithmetic::kTf32
          ? AddTf32<kWarpDepth>(left, right, FirstPlace(), term, sums)
          : AddFloats<kWarpDepth>(left, right, FirstPlace(), term, sums);
    }
  }

  __device__ void Leave(const Sums& sums) const {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      const int m = i / 4 / kAcross;
      const int n = i / 4 % kAcross;
      SumAt(Split(), 8 * n + lane % 4 * 2 + i % 2,
            FirstPlace() + 16 * m + i / 2 % 2 * 8 + lane / 4) = sums[m][n][i % 4];
    }
  }

  std::byte* shared_;
};

// Returns visit(Tile*) for the tile of this block size.
template <int kBytes, bool kNarrow, typename Visitor>
absl::Status VisitTile(int block_size, Visitor visit) {
  if (block_size == 8) return visit(static_cast<Tile<kBytes, 8, kNarrow>*>(nullptr));
  if (block_size == 16) return visit(static_cast<Tile<kBytes, 16, kNarrow>*>(nullptr));
  if (block_size == 32) return visit(static_cast<Tile<kBytes, 32, kNarrow>*>(nullptr));
  return visit(static_cast<Tile<kBytes, kTallestStrip, kNarrow>*>(nullptr));
}

template <typename Visitor>
absl::Status VisitWideTile(DType dtype, int block_size, Visitor visit) {
  return VisitBlockType(
      dtype, [&]<typename T>(T) { return VisitTile<sizeof(T), false>(block_size, visit); });
}

template <typename Tile, typename Job>
absl::Status Launch(void (*kernel)(Job), int64_t blocks, const Job& job, Stream& stream,
                    bool overlap = false) {
  constexpr int kDefaultSharedBytes = 48 << 10;
  if (blocks > INT32_MAX) return absl::InvalidArgumentError("the product has too many tiles");
  if (Tile::kSharedBytes >= kDefaultSharedBytes) {
    Native(stream);  // Makes its card the current one.
    SPARSED_CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          Tile::kSharedBytes));
  }
  return LaunchKernel(
      kernel, {static_cast<unsigned>(blocks), kThreads, Tile::kSharedBytes, overlap}, stream, job);
}

}  // namespace sparsed::cuda::mma
