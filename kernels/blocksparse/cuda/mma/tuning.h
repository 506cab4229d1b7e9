// The shapes of the portable kernels' work. Tuned on an H100, within the 99 KB of shared memory
// that every card from sm_80 on gives a block.
#pragma once

namespace sparsed::cuda::mma {

inline constexpr int kWarps = 4;

// A thread block sums `width` x `strip` values, `depth` terms in each stage.
struct TileShape {
  int value_bytes;
  int strip;  // Rows of one block row of op(W).
  int width;  // Samples; for the gradient, columns of the block row's blocks.
  int depth;
  int stages;
  int splits;  // The warps share out the depth this many ways, and the width with the rest.
};

inline constexpr int kTallestStrip = 64;
inline constexpr int kWideTile = 128;

constexpr TileShape WideTile(int value_bytes, int strip) {
  return {value_bytes, strip, kWideTile, 128 / value_bytes, 2, 1};
}

// The gradient's sums are split until the card has this many thread blocks, or the parts are this
// short.
inline constexpr int kBlocksPerMultiprocessor = 4;
inline constexpr int kMinSamplesPerPart = 256;

// Up to this many samples the time goes into reading W.
inline constexpr int kFewSamples = 32;

// For few samples in f32. A stage is deep, to keep many loads in flight.
constexpr TileShape NarrowTile(int value_bytes, int strip) {
  return {value_bytes, strip, 16, 256 / value_bytes, 3, kWarps};
}

// For few samples in f16 and bf16. A warp loads a round, 4 KB of W, before it multiplies.
inline constexpr int kTallestFewSamplesStrip = 32;
constexpr int OctetsPerRound(int strip) { return 256 / strip; }
// Several warps share each strip, until the launch has this many warps. Small blocks read more of X
// than of W, and find it in L1 if all their warps run at once and read it in step.
constexpr int FewSamplesWarps(int strip) { return strip == 8 ? 2048 : 4096; }
inline constexpr int kMaxFewSamplesWarps = 8;

}  // namespace sparsed::cuda::mma
