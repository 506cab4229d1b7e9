// The steps that make a Layout. Each waits for the stream. The pattern has at least one row.
#pragma once

#include <optional>

#include "kernels/spmv/cuda/layout.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda::spmv {

absl::StatusOr<Tiling> CutIntoTiles(const CsrPattern& pattern, int64_t stretches, Stream& stream);

// Gives each tile its form and its place in the code. With `forced`, it takes that one if it can.
absl::StatusOr<TileStats> ChooseForms(const CsrPattern& pattern, const Tiling& tiling,
                                      std::optional<SpmvForm> forced, Stream& stream);

absl::StatusOr<DeviceArray> WriteCode(const CsrPattern& pattern, const Tiling& tiling,
                                      const TileStats& stats, Stream& stream);

// Empty if the most used columns hold less than `least_share` of the entries.
absl::StatusOr<Ranking> RankColumns(const CsrPattern& pattern, double least_share, Stream& stream);

}  // namespace sparsed::cuda::spmv
