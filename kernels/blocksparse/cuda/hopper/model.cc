#include "kernels/blocksparse/cuda/hopper/model.h"

#include <algorithm>
#include <limits>

#include "kernels/blocksparse/cuda/hopper/layout.h"

namespace sparsed::cuda::hopper {
namespace {

constexpr double kWidest = kTileWidths.front();
// With more tiles than this for each multiprocessor, splitting evens out too little.
constexpr int kMaxRounds = 3;

// A product at one width, before any sum is split.
struct Load {
  int64_t tiles;
  double mean_steps;  // Of a tile.
  int64_t most_steps;
  double wgmmas;  // The share of a step's that are not skipped.
  double step_bytes;
  double tile_sums;  // Those that a tile stores.
  int64_t sums;      // Of the whole result.
};

// Each multiprocessor takes its tiles one after another, unless one tile outlasts all that.
double Microseconds(const Load& load, Tiling tiling, const Costs& costs, int multiprocessors) {
  const int64_t tickets = load.tiles * tiling.splits;
  const double width = tiling.width / kWidest;
  const int64_t busy = std::min<int64_t>(tickets, multiprocessors);
  const double step = std::max(costs.step + costs.wgmmas * load.wgmmas * width,
                               load.step_bytes * busy / costs.l2_bytes);
  const double finish =
      costs.tile + costs.width * width + costs.stored * load.tile_sums / (kPanelRows * kWidest);
  const double rounds = CeilDiv(tickets, multiprocessors);
  const double tiles =
      std::max(rounds * (std::max(1.0, load.mean_steps / tiling.splits) * step + finish),
               CeilDiv(load.most_steps, tiling.splits) * step + finish);
  if (tiling.splits == 1) return costs.launch + tiles;
  return costs.launch + tiles + costs.split + tiling.splits * load.sums / costs.partial_sums;
}

template <typename LoadAt>
Choice Fastest(Tiling forced, int max_splits, const Costs& costs, int multiprocessors,
               LoadAt load_at) {
  Choice best{{}, std::numeric_limits<double>::infinity()};
  for (const int width : kTileWidths) {
    if (forced.width != 0 && width != forced.width) continue;
    const Load load = load_at(width);
    const int64_t useful =
        std::clamp<int64_t>(kMaxRounds * multiprocessors / load.tiles, 1, max_splits);
    const int64_t last = forced.splits != 0 ? forced.splits : useful;
    for (int splits = std::max(1, forced.splits); splits <= last; ++splits) {
      const double time = Microseconds(load, {width, splits}, costs, multiprocessors);
      if (time < best.microseconds) best = {{width, splits}, time};
    }
  }
  return best;
}

}  // namespace

Choice ChooseTiling(const BsrPattern& pattern, const Panels& panels, const BsmmOperands& operands,
                    int multiprocessors) {
  const int64_t samples = operands.samples;
  const int64_t inputs = operands.transpose ? pattern.rows : pattern.columns;
  const int64_t sums = samples * (operands.transpose ? pattern.columns : pattern.rows);
  const double steps = panels.steps;
  Costs costs = kProductCosts;
  if (panels.piece < kHalfRows) costs.step += kPlainCopiesCost;
  return Fastest(operands.tiling, MaxSplits(sums, inputs), costs, multiprocessors, [&](int width) {
    const double input_values = kStepDepth * std::min<int64_t>(width, samples);
    return Load{.tiles = panels.count * CeilDiv(samples, width),
                .mean_steps = steps / panels.count,
                .most_steps = panels.longest,
                .wgmmas = panels.wgmmas / (steps * kHalves * kWgmmasPerStep),
                .step_bytes = kValueBytes * (input_values + pattern.value_count() / steps),
                .tile_sums = 1.0 * kPanelRows * width,
                .sums = sums};
  });
}

Choice ChooseTiling(const BsrPattern& pattern, const Panels& panels, const SddmmOperands& operands,
                    int multiprocessors) {
  const int64_t steps = CeilDiv(operands.samples, kStepDepth);
  const int64_t sums = pattern.value_count();
  Tiling forced = operands.tiling;
  // A part of the gradient has at least one step.
  forced.splits = static_cast<int>(std::min<int64_t>(forced.splits, steps));
  return Fastest(forced, MaxSplits(sums, operands.samples), kGradientCosts, multiprocessors,
                 [&](int width) {
                   const int64_t tiles = std::ssize(panels.tiles(width));
                   const double features = kPanelRows + 1.0 * kStepDepth * panels.steps / tiles;
                   return Load{.tiles = tiles,
                               .mean_steps = static_cast<double>(steps),
                               .most_steps = steps,
                               .wgmmas = 1,
                               .step_bytes = kValueBytes * kStepDepth * features,
                               .tile_sums = 1.0 * sums / tiles,
                               .sums = sums};
                 });
}

}  // namespace sparsed::cuda::hopper
