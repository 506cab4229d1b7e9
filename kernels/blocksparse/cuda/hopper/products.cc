#include "kernels/blocksparse/cuda/hopper/products.h"

#include <algorithm>
#include <bit>

#include "kernels/blocksparse/cuda/hopper/jobs.h"
#include "kernels/blocksparse/cuda/multiprocessors.h"
#include "kernels/blocksparse/cuda/parts.h"
#include "kernels/runtime/cuda/stream.h"

namespace sparsed::cuda::hopper {
namespace {

absl::Status DescribeWeights(const BsrPattern& pattern, const BsmmOperands& operands,
                             BsmmJob& job) {
  const uint64_t side = pattern.block_size;
  const uint64_t blocks = pattern.block_count();
  const int piece = job.table.piece;
  job.values = operands.values.data();
  job.block_size = pattern.block_size;
  job.work.left = operands.transpose ? LinesAcrossDepth(piece, kHalfRows, piece)
                                     : LinesAlongDepth(piece, kHalfRows);
  job.work.has_plain_copies = piece < kHalfRows;
  if (job.work.has_plain_copies) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(
      job.weights, MapOf({operands.values.data(), {side, side, blocks}, {side, side * side}},
                         {piece, piece, 1}));
  return absl::OkStatus();
}

absl::Status DescribeInput(const AlignedMatrix& x, FeatureAxis features, BsmmJob& job) {
  const int run = job.table.run;
  const int width = job.work.tiling.width;
  const bool rows = features == FeatureAxis::kRows;
  job.work.right = rows ? LinesAcrossDepth(kLongestLine, width, run) : LinesAlongDepth(run, width);
  // Where rows are whole lines, a third axis can count those, and one box can span several.
  job.x_in_lines = rows && x.columns % kLongestLine == 0;
  const int tile_lines = width / kLongestLine;
  unsigned boxes_per_run = job.sharing == Sharing::kInput ? std::min(2, tile_lines) : 1;
  if (rows && !job.x_in_lines) boxes_per_run = tile_lines;
  job.box_shift = std::countr_zero(boxes_per_run);
  const int samples = width >> job.box_shift;
  job.box_bytes = run * samples * kValueBytes;
  if (job.x_in_lines) {
    const uint64_t pitch = x.pitch;
    const Tensor lines{x.array.data(),
                       {kLongestLine, static_cast<uint64_t>(x.rows), pitch / kLongestLine},
                       {pitch, kLongestLine}};
    SPARSED_ASSIGN_OR_RETURN(job.x, MapOf(lines, {kLongestLine, run, samples / kLongestLine}));
  } else {
    SPARSED_ASSIGN_OR_RETURN(job.x, rows ? MapOf(x, samples, run) : MapOf(x, run, samples));
  }
  return absl::OkStatus();
}

Input InputOf(const AlignedMatrix& x, FeatureAxis features) {
  if (features == FeatureAxis::kRows) return {x.array.data(), x.pitch, 1, static_cast<int>(x.rows)};
  return {x.array.data(), 1, x.pitch, static_cast<int>(x.columns)};
}

Sharing SharingFor(const Panels& panels, int64_t sample_tiles, int64_t steps_per_multiprocessor) {
  if (panels.paired) return Sharing::kInput;
  // Only TMA can load for both blocks of a pair. With an odd number of tiles, one block of the last
  // pair is idle.
  const bool even = sample_tiles % 2 == 0 || sample_tiles > kTuning.odd_tiles_matter;
  const bool pays = even && steps_per_multiprocessor >= kTuning.min_paired_steps;
  return panels.piece == kHalfRows && pays ? Sharing::kWeights : Sharing::kNothing;
}

// Cuts `count` items of `steps` steps each into equal launches of at most steps_per_launch steps. A
// launch may always take `least` items.
int64_t ItemsPerLaunch(int64_t count, int64_t steps, int64_t least) {
  const int64_t most = std::max(least, kTuning.steps_per_launch / steps);
  return CeilDiv(count, CeilDiv(count, most));
}

absl::Status LaunchPanels(const Panels& panels, int64_t weight_bytes, int multiprocessors,
                          BsmmJob& job, Stream& stream) {
  const int panels_per_ticket = job.sharing == Sharing::kInput ? 2 : 1;
  const int tiles_per_ticket = job.sharing == Sharing::kWeights ? 2 : 1;
  const int samples_per_ticket = job.work.tiling.width * tiles_per_ticket;
  job.work.paired = job.sharing != Sharing::kNothing;
  job.panel_count = static_cast<int>(panels.count / panels_per_ticket);
  job.heavy_panels = static_cast<int>(panels.heavy / panels_per_ticket);
  const bool cached = weight_bytes <= kTuning.cached_weight_bytes;
  job.band_tiles = (cached ? kTuning.band_samples : kTuning.wide_band_samples) / samples_per_ticket;
  const int64_t sample_tiles = CeilDiv(job.epilogue.samples, samples_per_ticket);
  const int64_t per_launch = ItemsPerLaunch(sample_tiles, panels.steps * tiles_per_ticket,
                                            CeilDiv(multiprocessors, panels.count));
  for (int64_t first = 0; first < sample_tiles; first += per_launch) {
    job.first_sample_tile = static_cast<int>(first);
    job.sample_tiles = static_cast<int>(std::min(per_launch, sample_tiles - first));
    job.work.tickets = job.panel_count * job.sample_tiles * job.work.tiling.splits;
    SPARSED_RETURN_IF_ERROR(Launch(job, multiprocessors, stream));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Products::ForEachAxis> Products::Find(const Assembly& blocks, PanelUse use,
                                                     Stream& stream) {
  const int size = pattern_.block_size;
  SPARSED_ASSIGN_OR_RETURN(const Panels rows,
                           FindPanels(blocks, size, use, FeatureAxis::kRows, stream));
  bytes_ += rows.bytes();
  if (rows.run >= kTuning.short_line) return ForEachAxis{rows, rows};
  SPARSED_ASSIGN_OR_RETURN(const Panels columns,
                           FindPanels(blocks, size, use, FeatureAxis::kColumns, stream));
  if (columns.run == rows.run) return ForEachAxis{rows, rows};
  bytes_ += columns.bytes();
  return ForEachAxis{rows, columns};
}

absl::StatusOr<Products> Products::Analyse(const BsrPattern& pattern, const Assembly& transposed,
                                           Stream& stream) {
  using enum PanelUse;
  Products products;
  products.pattern_ = pattern;
  SPARSED_ASSIGN_OR_RETURN(products.forward_, products.Find({pattern.blocks}, kProduct, stream));
  SPARSED_ASSIGN_OR_RETURN(products.transposed_, products.Find(transposed, kProduct, stream));
  SPARSED_ASSIGN_OR_RETURN(products.gradient_, products.Find({pattern.blocks}, kGradient, stream));
  SPARSED_ASSIGN_OR_RETURN(products.multiprocessors_, CountMultiprocessors(stream));
  return products;
}

Choice Products::Choose(const BsmmOperands& operands) const {
  return ChooseTiling(pattern_, PanelsOf(operands), operands, multiprocessors_);
}

Choice Products::Choose(const SddmmOperands& operands) const {
  return ChooseTiling(pattern_, PanelsOf(operands), operands, multiprocessors_);
}

int64_t Products::StepsPerMultiprocessor(const BsmmOperands& operands, Tiling tiling) const {
  const Panels& panels = PanelsOf(operands);
  return std::max(CeilDiv(panels.longest, tiling.splits),
                  panels.steps * CeilDiv(operands.samples, tiling.width) / multiprocessors_);
}

bool Products::NeedsRepair(const BsmmOperands& operands, Tiling tiling) const {
  return FillsGaps() &&
         StepsPerMultiprocessor(operands, tiling) > kTuning.max_self_repair / tiling.width;
}

absl::Status Products::Bsmm(const BsmmOperands& operands, const AlignedMatrix& x, Tiling tiling,
                            Stream& stream) const {
  const Panels& panels = PanelsOf(operands);
  const int64_t samples = operands.samples;
  const FeatureAxis features = operands.features;
  BsmmJob job{.epilogue = Epilogue(operands),
              .work = {.dtype = operands.result.dtype(), .tiling = tiling},
              .table = panels.table(),
              .panels = panels.ranges.data<StepRange>(),
              .empty_step = static_cast<int>(panels.steps),
              .sharing = SharingFor(panels, CeilDiv(samples, tiling.width),
                                    StepsPerMultiprocessor(operands, tiling))};
  if (NeedsRepair(operands, tiling)) {
    job.epilogue.needs_repair = &AsCuda(stream).workspace()->needs_repair;
  } else {
    job.repair_from = InputOf(x, features);
  }
  SPARSED_RETURN_IF_ERROR(DescribeWeights(pattern_, operands, job));
  SPARSED_RETURN_IF_ERROR(DescribeInput(x, features, job));
  const auto launch = [&] {
    return LaunchPanels(panels, operands.values.bytes(), multiprocessors_, job, stream);
  };
  if (tiling.splits > 1) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray parts,
                             stream.Allocate(DType::kF32, tiling.splits * operands.result.size()));
    job.parts = parts.data<float>();
    SPARSED_RETURN_IF_ERROR(launch());
    return FinishParts(parts, job.epilogue, /*overlap=*/true, stream);
  }
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix result,
                           AlignOutput(operands.result, samples, features, stream));
  SPARSED_ASSIGN_OR_RETURN(job.result, MapOf(result, kLongestLine, kHalfRows));
  AlignedMatrix pre_activation;
  if (!operands.pre_activation.empty()) {
    SPARSED_ASSIGN_OR_RETURN(pre_activation,
                             AlignOutput(operands.pre_activation, samples, features, stream));
    SPARSED_ASSIGN_OR_RETURN(job.pre_activation, MapOf(pre_activation, kLongestLine, kHalfRows));
  }
  SPARSED_RETURN_IF_ERROR(launch());
  SPARSED_RETURN_IF_ERROR(CopyBack(pre_activation, operands.pre_activation, stream));
  return CopyBack(result, operands.result, stream);
}

absl::Status Products::Sddmm(const SddmmOperands& operands, Tiling tiling, Stream& stream) const {
  const Panels& panels = PanelsOf(operands);
  const std::span<const StepRange> tiles = panels.tiles(tiling.width);
  const int64_t samples = operands.samples;
  const FeatureAxis features = operands.features;
  DeviceArray sums = operands.result;
  if (tiling.splits > 1) {
    SPARSED_ASSIGN_OR_RETURN(sums, stream.Allocate(DType::kF32, tiling.splits * sums.size()));
  }
  SddmmJob job{.work = {.dtype = operands.x.dtype(), .tiling = tiling},
               .table = panels.table(),
               .tiles = tiles.data(),
               .tile_count = static_cast<unsigned>(tiles.size()),
               .result = sums.data(),
               .result_values = operands.result.size(),
               .result_dtype = sums.dtype(),
               .features = features,
               .block_size = pattern_.block_size,
               .steps = static_cast<int>(CeilDiv(samples, kStepDepth))};
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix dy,
                           AlignInput(operands.dy, samples, features, stream));
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix x,
                           AlignInput(operands.x, samples, features, stream));
  SPARSED_ASSIGN_OR_RETURN(job.dy, MapOf(dy, kLongestLine, kHalfRows));
  if (features == FeatureAxis::kRows) {
    job.work.left = LinesAlongDepth(kStepDepth, kHalfRows);
    job.work.right = LinesAlongDepth(kStepDepth, tiling.width);
    SPARSED_ASSIGN_OR_RETURN(job.x, MapOf(x, kStepDepth, panels.run));
  } else {
    job.work.left = LinesAcrossDepth(kHalfRows, kHalfRows, kStepDepth);
    job.work.right = LinesAcrossDepth(panels.run, tiling.width, kStepDepth);
    SPARSED_ASSIGN_OR_RETURN(job.x, MapOf(x, panels.run, kStepDepth));
  }

  // All tiles take equally long, so a launch gets whole rounds of them.
  const int64_t tickets = std::ssize(tiles) * tiling.splits;
  const int64_t per_launch =
      multiprocessors_ * ItemsPerLaunch(CeilDiv(tickets, multiprocessors_),
                                        CeilDiv(job.steps, tiling.splits) * multiprocessors_, 1);
  for (int64_t first = 0; first < tickets; first += per_launch) {
    job.first_ticket = static_cast<int>(first);
    job.work.tickets = std::min(per_launch, tickets - first);
    SPARSED_RETURN_IF_ERROR(Launch(job, multiprocessors_, stream));
  }
  return tiling.splits > 1 ? AddParts(sums, operands.result, /*overlap=*/true, stream)
                           : absl::OkStatus();
}

}  // namespace sparsed::cuda::hopper
