// The shape of the Hopper kernels' work. Tuned on an H100 and an H200.
#pragma once

#include <array>
#include <cstdint>

namespace sparsed::cuda::hopper {

// A thread block sums a tile of kPanelRows by one of kTileWidths, in steps of kStepDepth. Each of
// its two summing warpgroups takes one half of the rows, with a wgmma as wide as the tile.
inline constexpr int kHalfRows = 64;
inline constexpr int kHalves = 2;
inline constexpr int kPanelRows = kHalves * kHalfRows;
inline constexpr std::array kTileWidths = {256, 128, 64};
inline constexpr int kStepDepth = 64;
inline constexpr int kWgmmaDepth = 16;
inline constexpr int kWgmmasPerStep = kStepDepth / kWgmmaDepth;

// Steps in shared memory at once: as many as fit in 192 KB.
constexpr int SlotsFor(int width) { return 1536 / (kPanelRows + width); }
inline constexpr int kMaxSlots = SlotsFor(kTileWidths.back());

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
  // Nor are fewer steps than this for each multiprocessor: a cluster takes longer to start.
  int min_paired_steps = 64;
  // Up to this many steps for each multiprocessor, times their width, the kernel repairs its own
  // sums. If it has to for all of them, that may take milliseconds.
  int max_self_repair = 32 * 256;
  // Samples that are worked on together, so that their part of X stays in L2. Each band reads W
  // again, so a W that does not stay there gets wider ones.
  int band_samples = 512;
  int wide_band_samples = 1024;
  int64_t cached_weight_bytes = 24 << 20;
  // Panels whose gradient is worked on together, likewise.
  int band_panels = 12;
  // A panel with this many times the mean number of steps goes before all bands.
  int heavy_factor = 2;
  // About a millisecond of work. A persistent kernel lets no other start until it ends.
  int64_t steps_per_launch = 1 << 18;
};
inline constexpr Tuning kTuning;

// What model.cc charges, in microseconds. Fitted on an H200 to weights from 256 to 14336 a side,
// with from 16 to 16,384 samples.
struct Costs {
  double launch;
  double step;    // For each step,
  double wgmmas;  // and for all the wgmmas of the widest.
  double tile;    // For each tile,
  double width;   // for the width of the widest,
  double stored;  // and for storing all the sums of the widest.
  double split;   // For the kernel that adds the parts.
  // These are rates, for each microsecond.
  double l2_bytes;
  double partial_sums;
};
inline constexpr Costs kProductCosts = {.launch = 2.4,
                                        .step = 0.175,
                                        .wgmmas = 0.38,
                                        .tile = 0.6,
                                        .width = 0.87,
                                        .stored = 0,
                                        .split = 1.7,
                                        .l2_bytes = 10.7e6,
                                        .partial_sums = 0.3e6};
inline constexpr Costs kGradientCosts = {.launch = 1.7,
                                         .step = 0.18,
                                         .wgmmas = 0.38,
                                         .tile = 0.18,
                                         .width = 1.25,
                                         .stored = 1,
                                         .split = 2.2,
                                         .l2_bytes = 11.1e6,
                                         .partial_sums = 0.4e6};
// For each step whose W comes by cp.async.
inline constexpr double kPlainCopiesCost = 0.08;

// The most rows, columns or samples. Coordinates are i32, and tiles reach past the edges.
inline constexpr int64_t kLongestExtent = 1 << 30;

}  // namespace sparsed::cuda::hopper
