// The analysis of a pattern for the Hopper kernels.
//
// A panel is kPanelRows neighbouring rows of op(W). Its block rows share each part of X that any of
// them needs: the columns that hold a block are packed side by side and cut into steps.
#pragma once

#include "kernels/blocksparse/cuda/hopper/tuning.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda::hopper {

// A run that fills up a panel's last step. It lies outside X, so it is read as zeros.
inline constexpr int32_t kNoColumn = -kStepDepth;
inline constexpr int32_t kNoBlock = -1;
// No block, and none kSlots steps earlier either: the piece's place in the slot is zero already.
inline constexpr int32_t kStillNoBlock = -2;

// Consecutive steps of one panel.
struct StepRange {
  int32_t panel;
  int32_t first;
  int32_t count;
};

// What a kernel sees of the steps.
struct StepTable {
  // The first column of each run: [step][run].
  const int32_t* columns;
  // The block that each piece belongs to: [step][half][piece across][piece down].
  const int32_t* blocks;
  // For each step, bit kWgmmasPerStep * half + i is set if that half's i-th wgmma meets a block.
  const int32_t* masks;
  int run;    // The width of a run of neighbouring columns: `piece` or kStepDepth.
  int piece;  // The side of a piece: a block, or a quarter of the largest.

  SPARSED_HOST_DEVICE int runs() const { return kStepDepth / run; }
  SPARSED_HOST_DEVICE int pieces_across() const { return kStepDepth / piece; }
  SPARSED_HOST_DEVICE int pieces() const { return kHalves * pieces_across() * pieces_across(); }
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

  // StepRanges in the order of work. For a product, one for each panel, longest first and never
  // empty. For the gradient, one for each tile.
  DeviceArray ranges;
  DeviceArray columns;
  DeviceArray blocks;
  DeviceArray masks;

  StepTable table() const {
    return {columns.data<int32_t>(), blocks.data<int32_t>(), masks.data<int32_t>(), run, piece};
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
