// What the Hopper kernels are told about a product.
#pragma once

#include "kernels/blocksparse/cuda/epilogue.h"
#include "kernels/blocksparse/cuda/hopper/layout.h"
#include "kernels/blocksparse/cuda/hopper/panels.h"

namespace sparsed::cuda::hopper {

// What the pipeline itself needs to know.
struct Work {
  // The factors of a step: one half of the tile's rows, and all of its columns.
  OperandLayout left;
  OperandLayout right;
  DType dtype;  // f16 or bf16.
  Tiling tiling;
  bool has_plain_copies;  // Whether part of a step comes by cp.async.
  bool paired;            // Whether two thread blocks work together.
  unsigned tickets;       // One for each part of a tile, or of a pair of tiles.

  SPARSED_HOST_DEVICE int team() const { return paired ? 2 : 1; }
  SPARSED_HOST_DEVICE unsigned TeamOf(unsigned block) const { return paired ? block / 2 : block; }
};

// What the two tiles of a pair have in common.
enum class Sharing {
  kNothing,
  kWeights,  // They are one panel for neighbouring samples.
  kInput,    // They are neighbouring panels for the same samples.
};

// X, for a kernel that reads single values.
struct Input {
  const void* data = nullptr;
  int64_t feature_stride;
  int64_t sample_stride;
  int features;
};

// A tile is a panel of op(W) by some samples, and its steps are the panel's.
struct BsmmJob {
  CUtensorMap weights;  // Boxes of one piece, at (column, row, block).
  CUtensorMap x;        // Boxes of one run, for a part of the tile's samples.
  CUtensorMap result;   // Boxes of kHalfRows by kLongestLine.
  CUtensorMap pre_activation;
  Epilogue epilogue;
  float* parts;       // Of split sums, each like the result. Otherwise null.
  Input repair_from;  // Set if the kernel repairs its own sums.
  Work work;
  StepTable table;
  const StepRange* panels;
  int empty_step;
  const std::byte* values;
  int block_size;
  int box_shift;  // A run of X comes in 1 << box_shift boxes.
  int box_bytes;
  bool x_in_lines;  // Whether the third axis of `x` counts lines of samples.
  Sharing sharing;

  // The launch's tickets: these panels for these tiles of samples. Either may count pairs.
  int panel_count;
  int heavy_panels;
  int first_sample_tile;
  int sample_tiles;
  int band_tiles;
};

// A tile is a panel of W by some of its packed columns, and its steps cover the samples.
struct SddmmJob {
  CUtensorMap dy;  // Boxes of kHalfRows features by kStepDepth samples.
  CUtensorMap x;   // Boxes of one run of features by kStepDepth samples.
  Work work;
  StepTable table;
  const StepRange* tiles;
  unsigned tile_count;
  int first_ticket;  // Of this launch.
  void* result;      // For split sums, one part behind another.
  int64_t result_values;
  DType result_dtype;
  FeatureAxis features;
  int block_size;
  int steps;
};

// Each queues one persistent kernel of at most `multiprocessors` blocks.
absl::Status Launch(const BsmmJob& job, int multiprocessors, Stream& stream);
absl::Status Launch(const SddmmJob& job, int multiprocessors, Stream& stream);

}  // namespace sparsed::cuda::hopper
