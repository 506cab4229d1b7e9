#include "kernels/blocksparse/cuda/hopper/panels.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed::cuda::hopper {
namespace {

struct HostBlocks {
  int size;
  std::span<const int32_t> offsets;
  std::span<const int32_t> indices;
  std::span<const int32_t> order;  // Empty for 0, 1, 2...

  int64_t rows() const { return std::ssize(offsets) - 1; }
  int64_t FirstRow(int64_t panel) const { return std::min(rows(), panel * kPanelRows / size); }
};

// One way to pack the columns.
struct Packing {
  int run;
  int team;  // Panels that take the same columns.
  double step_time;
  std::vector<StepRange> ranges;

  int64_t steps() const { return ranges.empty() ? 0 : ranges.back().first + ranges.back().count; }
  double time() const { return step_time * steps(); }
};

// The first columns of the runs in which a panel's team has a block, in rising order.
std::vector<int32_t> RunsOf(const HostBlocks& blocks, int64_t panel, const Packing& packing) {
  const int run = packing.run;
  const int64_t first = panel - panel % packing.team;
  std::vector<int32_t> runs;
  std::vector<int32_t> merged;
  for (int64_t row = blocks.FirstRow(first); row < blocks.FirstRow(first + packing.team); ++row) {
    const int64_t known = std::ssize(runs);
    for (int32_t at = blocks.offsets[row]; at < blocks.offsets[row + 1]; ++at) {
      for (int within = 0; within < blocks.size; within += run) {
        runs.push_back((blocks.indices[at] * blocks.size + within) & -run);
      }
    }
    merged.resize(runs.size());
    std::merge(runs.begin(), runs.begin() + known, runs.begin() + known, runs.end(),
               merged.begin());
    runs.assign(merged.begin(), std::unique(merged.begin(), merged.end()));
  }
  return runs;
}

template <typename Body>
void ForEachPanel(const Packing& packing, Body body) {
  ParallelFor(std::ssize(packing.ranges), 4, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) body(panel);
  });
}

Packing Pack(const HostBlocks& blocks, int run, int team, double step_time) {
  Packing packing{run, team, step_time};
  std::vector<StepRange>& ranges = packing.ranges;
  ranges.resize(CeilDiv(blocks.rows() * blocks.size, team * kPanelRows) * team);
  ForEachPanel(packing, [&](int64_t panel) {
    const int64_t steps = CeilDiv(std::ssize(RunsOf(blocks, panel, packing)) * run, kStepDepth);
    ranges[panel] = {static_cast<int32_t>(panel), 0, std::max(1, static_cast<int32_t>(steps))};
  });
  for (size_t i = 1; i < ranges.size(); ++i) {
    ranges[i].first = ranges[i - 1].first + ranges[i - 1].count;
  }
  return packing;
}

Packing FastestPacking(const HostBlocks& blocks, PanelUse use, FeatureAxis features) {
  Packing best = Pack(blocks, kStepDepth, 1, kTuning.wide_step);
  const auto consider = [&](int run, int team, double step_time) {
    Packing other = Pack(blocks, run, team, step_time);
    if (other.time() < best.time()) best = std::move(other);
  };
  if (use == PanelUse::kProduct) consider(kStepDepth, 2, kTuning.paired_step);
  if (blocks.size < kStepDepth) {
    const bool slow = features == FeatureAxis::kColumns && blocks.size < kTuning.short_line;
    consider(blocks.size, 1,
             slow ? kTuning.short_line_step * kTuning.short_line / (2 * blocks.size) : 1);
  }
  return best;
}

// The arrays of a StepTable on the host.
struct HostSteps {
  std::vector<int32_t> columns;
  std::vector<int32_t> pieces;
  std::vector<int32_t> masks;
};

void MarkStillEmpty(std::span<int32_t> panel, int pieces_per_step) {
  std::vector<uint32_t> histories(pieces_per_step);
  for (auto step = panel.begin(); step != panel.end(); step += pieces_per_step) {
    for (int piece = 0; piece < pieces_per_step; ++piece) {
      const bool empty = step[piece] < 0;
      if (empty) step[piece] |= static_cast<int32_t>(histories[piece]);
      histories[piece] = (histories[piece] | empty) << 1;
    }
  }
}

// Writes one panel's part of the arrays of a StepTable.
void FillSteps(const HostBlocks& blocks, const Packing& packing, const StepRange& range,
               const StepTable& shape, HostSteps& steps) {
  const std::vector<int32_t> runs = RunsOf(blocks, range.panel, packing);
  std::ranges::copy(runs, steps.columns.begin() + int64_t{range.first} * shape.runs);
  const int across = shape.pieces_across();
  const auto place = [&](int row, int32_t column, int32_t block) {
    const int64_t run = std::ranges::lower_bound(runs, column & -shape.run) - runs.begin();
    const int64_t packed = run * shape.run + column % shape.run;
    const int64_t step = range.first + packed / kStepDepth;
    const int depth = static_cast<int>(packed % kStepDepth);
    const int half = row / kHalfRows;
    steps.pieces[((step * kHalves + half) * across + depth / shape.piece) * across +
                 row % kHalfRows / shape.piece] = block;
    const int wgmmas = (1 << CeilDiv(shape.piece, kWgmmaDepth)) - 1;
    steps.masks[step] |= wgmmas << (kWgmmasPerStep * half + depth / kWgmmaDepth);
  };
  const int64_t first_row = blocks.FirstRow(range.panel);
  for (int64_t row = first_row; row < blocks.FirstRow(range.panel + 1); ++row) {
    const int top = static_cast<int>(row - first_row) * blocks.size;
    for (int32_t at = blocks.offsets[row]; at < blocks.offsets[row + 1]; ++at) {
      for (int down = 0; down < blocks.size; down += shape.piece) {
        for (int right = 0; right < blocks.size; right += shape.piece) {
          place(top + down, blocks.indices[at] * blocks.size + right,
                blocks.order.empty() ? at : blocks.order[at]);
        }
      }
    }
  }
  const int per_step = shape.pieces;
  MarkStillEmpty(std::span(steps.pieces)
                     .subspan(int64_t{range.first} * per_step, int64_t{range.count} * per_step),
                 per_step);
}

// Each panel is cut into even tiles. Within a band of panels they go from left to right, so that
// those at work together share rows of both operands.
std::vector<StepRange> GradientTiles(const std::vector<StepRange>& panels,
                                     std::span<const int32_t> columns, int64_t runs, int width) {
  std::vector<StepRange> tiles;
  for (auto [panel, first, count] : panels) {
    if (columns[first * runs] == kNoColumn) continue;
    for (int64_t left = CeilDiv(count, width / kStepDepth); left > 0; --left) {
      const auto steps = static_cast<int32_t>(CeilDiv(count, left));
      tiles.push_back({panel, first, steps});
      first += steps;
      count -= steps;
    }
  }
  std::ranges::sort(tiles, {}, [&](const StepRange& tile) {
    return std::tuple(tile.panel / kTuning.band_panels, columns[tile.first * runs], tile.panel);
  });
  return tiles;
}

absl::StatusOr<DeviceArray> Upload(const std::vector<StepRange>& ranges, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray array,
      stream.Allocate(DType::kI32, ranges.size() * sizeof(StepRange) / sizeof(int32_t)));
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(array.data(), ranges.data(), array.bytes()));
  return array;
}

}  // namespace

absl::StatusOr<Panels> FindPanels(const Assembly& blocks, int block_size, PanelUse use,
                                  FeatureAxis features, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, stream.ToHost(blocks.pattern.offsets));
  SPARSED_ASSIGN_OR_RETURN(const HostArray indices, stream.ToHost(blocks.pattern.indices));
  SPARSED_ASSIGN_OR_RETURN(const HostArray order, stream.ToHost(blocks.map.order));
  const HostBlocks host{block_size, offsets.As<int32_t>(), indices.As<int32_t>(),
                        order.As<int32_t>()};

  Packing packing = FastestPacking(host, use, features);
  std::vector<StepRange>& ranges = packing.ranges;
  Panels panels{.run = packing.run,
                .piece = std::min(block_size, kStepDepth),
                .paired = packing.team == 2,
                .count = std::ssize(ranges),
                .steps = packing.steps()};

  // The device's arrays come first, so that its budget also bounds the host's copies.
  const StepTable shape = panels.table();
  const int64_t length = panels.steps + 1;
  SPARSED_ASSIGN_OR_RETURN(panels.columns, stream.Allocate(DType::kI32, length * shape.runs));
  SPARSED_ASSIGN_OR_RETURN(panels.blocks, stream.Allocate(DType::kI32, length * shape.pieces));
  SPARSED_ASSIGN_OR_RETURN(panels.masks, stream.Allocate(DType::kI32, length));
  HostSteps steps{std::vector<int32_t>(panels.columns.size(), kNoColumn),
                  std::vector<int32_t>(panels.blocks.size(), kNoBlock),
                  std::vector<int32_t>(panels.masks.size())};
  ForEachPanel(packing,
               [&](int64_t panel) { FillSteps(host, packing, ranges[panel], shape, steps); });
  for (const auto& [to, from] :
       {std::pair(&panels.columns, &steps.columns), std::pair(&panels.blocks, &steps.pieces),
        std::pair(&panels.masks, &steps.masks)}) {
    SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(to->data(), from->data(), to->bytes()));
  }

  panels.longest = std::ranges::max(ranges, {}, &StepRange::count).count;
  for (const uint32_t mask : steps.masks) panels.wgmmas += std::popcount(mask);

  if (use == PanelUse::kGradient) {
    std::vector<StepRange> tiles;
    for (size_t i = 0; i < kTileWidths.size(); ++i) {
      std::ranges::copy(GradientTiles(ranges, steps.columns, shape.runs, kTileWidths[i]),
                        std::back_inserter(tiles));
      panels.first_tiles[i + 1] = std::ssize(tiles);
    }
    ranges = std::move(tiles);
  } else {
    std::ranges::sort(ranges, {},
                      [](const StepRange& range) { return std::pair(-range.count, range.panel); });
    panels.heavy = std::ranges::count_if(ranges, [&](const StepRange& range) {
      return range.count * panels.count > kTuning.heavy_factor * panels.steps;
    });
  }
  SPARSED_ASSIGN_OR_RETURN(panels.ranges, Upload(ranges, stream));
  return panels;
}

}  // namespace sparsed::cuda::hopper
