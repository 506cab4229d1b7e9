// The shape of the Hopper kernels' work. Tuned on an H100.
#pragma once

#include <cstdint>

namespace sparsed::cuda::hopper {

// A thread block sums a tile of kPanelRows x kTileColumns, in steps of kStepDepth. Each of its two
// summing warpgroups takes one half of the rows, with the widest wgmma that there is.
inline constexpr int kHalfRows = 64;
inline constexpr int kHalves = 2;
inline constexpr int kPanelRows = kHalves * kHalfRows;
inline constexpr int kTileColumns = 256;
inline constexpr int kStepDepth = 64;
inline constexpr int kWgmmaDepth = 16;
inline constexpr int kWgmmasPerStep = kStepDepth / kWgmmaDepth;

// Steps in shared memory at once.
inline constexpr int kSlots = 4;

// A thread's registers. The three warpgroups share the 3 x 168 that the kernel starts with.
inline constexpr int kLoadingRegisters = 88;
inline constexpr int kSummingRegisters = 208;

// How long the warp that draws tiles sleeps between looks: less than a step takes.
inline constexpr unsigned kNapNanoseconds = 200;

struct Tuning {
  // The time of a step that takes 64 neighbouring columns, and of one whose columns two panels also
  // share. The unit is a step that gathers single block columns, with features in rows.
  double wide_step = 0.97;
  double paired_step = 0.92;
  // Where features are neighbours in memory, a run is one line of a box, and the copy engine is
  // slow on lines shorter than this. A step then takes `short_line_step` at half the length.
  int short_line = 32;
  double short_line_step = 1.7;
  // Up to this many tiles of samples, an odd number of them is not paired.
  int odd_tiles_matter = 8;
  // Tiles of samples that are worked on together, so that their part of X stays in L2. Each band
  // reads W again, so a W that does not stay there gets wider ones.
  int band_tiles = 2;
  int wide_band_tiles = 4;
  int64_t cached_weight_bytes = 24 << 20;
  // Panels whose gradient is worked on together, likewise.
  int band_panels = 12;
  // A panel with this many times the mean number of steps goes before all bands.
  int heavy_factor = 2;
  // About a millisecond of work. A persistent kernel lets no other start until it ends.
  int64_t steps_per_launch = 1 << 18;
};
inline constexpr Tuning kTuning;

// The most rows, columns or samples. Coordinates are i32, and tiles reach past the edges.
inline constexpr int64_t kLongestExtent = 1 << 30;

}  // namespace sparsed::cuda::hopper
