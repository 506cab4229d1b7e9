// The steps that make a Layout. Each waits for the stream. The pattern has at least one row.
#pragma once

#include <vector>

#include "kernels/spmv/cuda/layout.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda::spmv {

absl::StatusOr<Tiling> CutIntoTiles(const CsrPattern& pattern, int64_t stretches, Stream& stream);

// Gives each tile its form and its place in the code.
absl::StatusOr<TileStats> ChooseForms(const CsrPattern& pattern, const Tiling& tiling,
                                      const SpmvPlanOptions& options, Stream& stream);

// `options` are those that the forms were chosen with.
absl::StatusOr<DeviceArray> WriteCode(const CsrPattern& pattern, const Tiling& tiling,
                                      const TileStats& stats, const SpmvPlanOptions& options,
                                      Stream& stream);

// Of a sample of rows that are two steps apart in the graph of a square pattern, the share that is
// joined by a second such path.
absl::StatusOr<double> ShareOfCycles(const CsrPattern& pattern, Stream& stream);

// Parts of the graph of a pattern, each grown around one row.
struct Cells {
  DeviceArray rows;             // i64, cell by cell, and rising within each.
  std::vector<int32_t> starts;  // Of each cell in `rows`, and the end of the last.
};
absl::StatusOr<Cells> GrowCells(const CsrPattern& pattern, int mean_rows, Stream& stream);

// Makes a cluster of each cell of about `cell_rows` rows, or several of a large one. Empty if a row
// is too long, or if they would list more than `most_columns` between them.
absl::StatusOr<Clustering> ClusterRows(const CsrPattern& pattern, int cell_rows,
                                       int64_t most_columns, Stream& stream);

}  // namespace sparsed::cuda::spmv
