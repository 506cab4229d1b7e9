// The analysis of a pattern for the Hopper kernels.
//
// A panel is kPanelRows neighbouring rows of op(W). Its block rows share each part of X that any of
// them needs: the columns that hold a block are packed side by side and cut into steps.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "kernels/blocksparse/cuda/hopper/tuning.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda::hopper {

// A run that fills up a panel's last step. It lies outside X, so it is read as zeros.
inline constexpr int32_t kNoColumn = -kStepDepth;

// A piece without a block is a negative number. Its bit i, from 1 to kMaxSlots, is set if there was
// none i steps earlier either: in a ring of i slots, the piece's place is zero already.
inline constexpr int32_t kNoBlock = -(2 << kMaxSlots);
// The bits that say so. No piece has them for 0 steps.
constexpr int32_t NoBlockEither(int steps_earlier) { return INT32_MIN | 1 << steps_earlier; }

// Consecutive steps of one panel.
struct StepRange {
  int32_t panel;
  int32_t first;
  int32_t count;
};

// What a kernel sees of the steps. After those of the last panel comes an empty one.
struct StepTable {
  // The first column of each run: [step][run].
  const int32_t* columns;
  // The block that each piece belongs to: [step][half][piece across][piece down].
  const int32_t* blocks;
  // For each step, bit kWgmmasPerStep * half + i is set if that half's i-th wgmma meets a block.
  const int32_t* masks;
  int run;     // The width of a run of neighbouring columns: `piece` or kStepDepth.
  int piece;   // The side of a piece: a block, or a quarter of the largest.
  int runs;    // In a step.
  int pieces;  // Likewise.

  SPARSED_HOST_DEVICE int pieces_across() const { return kStepDepth / piece; }
};

struct Panels {
  int run = 0;
  int piece = 0;
  // Whether panels 2 i and 2 i + 1 have the same columns. They are then neighbours in `ranges`, and
  // an empty panel makes their number even.
  bool paired = false;
  int64_t count = 0;
  int64_t heavy = 0;  // How many of the first are far longer than the rest.
  int64_t steps = 0;
  int64_t longest = 0;  // The most steps of one panel.
  int64_t wgmmas = 0;   // In all steps, of both halves.

  // StepRanges in the order of work. For a product, one for each panel, longest first and never
  // empty. For the gradient, one for each tile, at each of kTileWidths in turn.
  DeviceArray ranges;
  std::array<int64_t, kTileWidths.size() + 1> first_tiles = {};  // Of each width, and the end.
  DeviceArray columns;
  DeviceArray blocks;
  DeviceArray masks;

  // The gradient's, in the device's memory.
  std::span<const StepRange> tiles(int width) const {
    const auto which = std::ranges::find(kTileWidths, width) - kTileWidths.begin();
    return {ranges.data<StepRange>() + first_tiles[which],
            ranges.data<StepRange>() + first_tiles[which + 1]};
  }
  StepTable table() const {
    return {columns.data<int32_t>(),
            blocks.data<int32_t>(),
            masks.data<int32_t>(),
            run,
            piece,
            kStepDepth / run,
            kPanelRows * kStepDepth / (piece * piece)};
  }
  int64_t bytes() const {
    return ranges.bytes() + columns.bytes() + blocks.bytes() + masks.bytes();
  }
};

enum class PanelUse { kProduct, kGradient };

// `blocks` is W's block pattern, or that of its transpose with the map to W's blocks. Works on the
// host, and waits for the stream.
absl::StatusOr<Panels> FindPanels(const Assembly& blocks, int block_size, PanelUse use,
                                  FeatureAxis features, Stream& stream);

}  // namespace sparsed::cuda::hopper
