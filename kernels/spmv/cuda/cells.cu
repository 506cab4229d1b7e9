// Partitions the graph of a pattern into Voronoi cells, by a breadth-first search from many seeds
// at once. A sweep reads only what the sweep before it wrote, so the cells never vary.
#include <utility>

#include "kernels/primitives/sort.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/spmv/cuda/analysis.h"
#include "kernels/spmv/cuda/hash.cuh"

namespace sparsed::cuda::spmv {
namespace {

// Enough for the cells of a surface mesh. The rows that are then left over make one more cell.
constexpr int kMaxSweeps = 24;
constexpr int kSweepsPerCheck = 4;

struct CycleCounts {
  int walks;
  int cycles;
};

// A number below `bound` that looks random.
__device__ unsigned Draw(unsigned seed, unsigned bound) {
  return __umulhi(HashToBits(Scramble(seed + 1), 32), bound);
}

// Row i points to row j if it has column j.
struct Graph {
  explicit Graph(const CsrPattern& pattern)
      : rows(pattern.rows), offsets(pattern.offsets), indices(pattern.indices.data<int32_t>()) {}

  __device__ int Degree(int row) const { return offsets[row + 1] - offsets[row]; }

  // A neighbour that `seed` picks. It may be the row itself.
  __device__ int Step(int row, unsigned seed) const {
    return Degree(row) == 0 ? row : indices[offsets[row] + Draw(seed, Degree(row))];
  }

  // How many columns other than their own two rows share. It looks at the first few of each.
  __device__ int SharedNeighbours(int a, int b) const {
    constexpr int kMaxSteps = 256;
    int shared = 0;
    int64_t i = offsets[a];
    int64_t j = offsets[b];
    for (int step = 0; step < kMaxSteps && i < offsets[a + 1] && j < offsets[b + 1]; ++step) {
      const int left = indices[i];
      const int right = indices[j];
      shared += left == right && left != a && left != b;
      i += left <= right;
      j += right <= left;
    }
    return shared;
  }

  // The cell that most of a row's neighbours are in, by Boyer and Moore's vote, or `none`.
  __device__ int Vote(int64_t row, const int32_t* cells, int none) const {
    int leader = none;
    int lead = 0;
    const int64_t end = offsets[row + 1];
#pragma unroll 4
    for (int64_t entry = offsets[row]; entry < end; ++entry) {
      const int cell = indices[entry] < rows ? cells[indices[entry]] : none;
      if (cell == none) continue;
      if (lead == 0) leader = cell;
      lead += cell == leader ? 1 : -1;
    }
    return leader;
  }

  int64_t rows;
  OffsetsView offsets;
  const int32_t* indices;
};

// The cell of each row, which is `seeds` for a row that the search did not reach.
absl::StatusOr<DeviceArray> Search(const Graph& graph, int mean_rows, int seeds, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray cells, stream.Allocate(DType::kI32, graph.rows));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray next, stream.Allocate(DType::kI32, graph.rows));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray grew, stream.Allocate(DType::kI32, kMaxSweeps));
  SPARSED_RETURN_IF_ERROR(stream.Zero(grew.data(), grew.bytes()));
  int32_t* seeded = cells.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(graph.rows, stream, [=] __device__(int64_t row) {
    const int cell = row / mean_rows;
    seeded[row] = row % mean_rows == Draw(cell, mean_rows) ? cell : seeds;
  }));
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    const int32_t* from = cells.data<int32_t>();
    int32_t* to = next.data<int32_t>();
    int32_t* has_grown = grew.data<int32_t>() + sweep;
    SPARSED_RETURN_IF_ERROR(ForEach(graph.rows, stream, [=] __device__(int64_t row) {
      const int cell = from[row] != seeds ? from[row] : graph.Vote(row, from, seeds);
      if (cell != from[row] && *has_grown == 0) *has_grown = 1;
      to[row] = cell;
    }));
    std::swap(cells, next);
    if ((sweep + 1) % kSweepsPerCheck != 0) continue;
    SPARSED_ASSIGN_OR_RETURN(const int64_t growing, stream.ReadIndex(grew, sweep));
    if (growing == 0) break;
  }
  return cells;
}

}  // namespace

absl::StatusOr<double> ShareOfCycles(const CsrPattern& pattern, Stream& stream) {
  constexpr int kWalks = 2048;
  CycleCounts found;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.AllocateScratch(sizeof(found)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  CycleCounts* counts = memory.data<CycleCounts>();
  const Graph graph(pattern);
  SPARSED_RETURN_IF_ERROR(ForEach(kWalks, stream, [=] __device__(int64_t walk) {
    const int start = Draw(3 * walk, graph.rows);
    const int middle = graph.Step(start, 3 * walk + 1);
    const int end = graph.Step(middle, 3 * walk + 2);
    if (start == middle || middle == end || end == start) return;
    atomicAdd(&counts->walks, 1);
    if (graph.SharedNeighbours(start, end) > 1) atomicAdd(&counts->cycles, 1);
  }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&found, counts, sizeof(found)));
  return static_cast<double>(found.cycles) / std::max(found.walks, 1);
}

absl::StatusOr<Cells> GrowCells(const CsrPattern& pattern, int mean_rows, Stream& stream) {
  const int64_t rows = pattern.rows;
  const auto seeds = static_cast<int>(CeilDiv(rows, mean_rows));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray found,
                           Search(Graph(pattern), mean_rows, seeds, stream));
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(rows, stream));
  const int32_t* cell_of = found.data<int32_t>();
  int64_t* keys = pairs.keys.data<int64_t>();
  int64_t* values = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(rows, stream, [=] __device__(int64_t row) {
    keys[row] = cell_of[row];
    values[row] = row;
  }));
  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, BitsFor(seeds + 1), stream));

  Cells cells{pairs.values, std::vector<int32_t>(seeds + 2)};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray starts, stream.Allocate(DType::kI32, seeds + 2));
  const int64_t* sorted = pairs.keys.data<int64_t>();
  int32_t* start_of = starts.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(starts.size(), stream, [=] __device__(int64_t cell) {
    start_of[cell] = PartitionPoint(rows, [&](int64_t at) { return sorted[at] < cell; });
  }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(cells.starts.data(), start_of, starts.bytes()));
  return cells;
}

}  // namespace sparsed::cuda::spmv
