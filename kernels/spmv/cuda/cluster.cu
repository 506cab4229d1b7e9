// Makes clusters of the cells of a pattern, and writes their lists of columns and their codes. A
// block takes a cluster.
#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "kernels/primitives/cuda/scan.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/spmv/cuda/analysis.h"
#include "kernels/spmv/cuda/hash.cuh"
#include "kernels/spmv/cuda/tuning.h"

namespace sparsed::cuda::spmv {
namespace {

constexpr int kListThreads = 256;
constexpr int kListLanes = 8;  // For each row.

static_assert(kMaxClusteredRow <= Cluster::kMaxColumns, "a cluster of one row must fit");

// A pattern, read in the order of its cells.
struct OrderedRows {
  struct Entries {
    __device__ int64_t first_pair() const { return begin / 2; }
    __device__ int pairs() const { return begin == end ? 0 : (end + 1) / 2 - begin / 2; }

    int64_t begin;
    int64_t end;
  };
  __device__ Entries operator[](int64_t at) const {
    return {offsets[order[at]], offsets[order[at] + 1]};
  }

  const int64_t* order;
  OffsetsView offsets;
  const int32_t* indices;
};

// The distinct columns of a cluster, in shared memory. The whole block calls Collect and Sort.
struct ColumnList {
  static constexpr int kSlotBits = 12;
  static constexpr int kSlots = 1 << kSlotBits;
  static_assert(Cluster::kMaxColumns + kListThreads < kSlots, "a probe must find an empty slot");

  // Gives up once `count` is past the limit.
  __device__ void Collect(const OrderedRows& rows, const Cluster& cluster) {
    for (int i = threadIdx.x; i < kSlots; i += kListThreads) slots[i] = -1;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    bool fits = true;
    for (int r = threadIdx.x / kListLanes; r < cluster.rows; r += kListThreads / kListLanes) {
      const auto [begin, end] = rows[cluster.first_row + r];
      for (int64_t at = begin + threadIdx.x % kListLanes; fits && at < end; at += kListLanes) {
        fits = Insert(rows.indices[at]);
      }
    }
    __syncthreads();
  }

  // False if the column is new and there is no room for it.
  __device__ bool Insert(int column) {
    for (unsigned slot = HashToBits(column, kSlotBits);; slot = (slot + 1) % kSlots) {
      const int found = atomicCAS(&slots[slot], -1, column);
      if (found == column) return true;
      if (found == -1) break;
    }
    const int place = atomicAdd(&count, 1);
    if (place < Cluster::kMaxColumns) columns[place] = column;
    return place < Cluster::kMaxColumns;
  }

  // A bitonic network whose comparisons all point one way, so that it sorts any count.
  __device__ void Sort() {
    for (int size = 2; size / 2 < count; size *= 2) {
      for (int distance = size / 2; distance > 0; distance /= 2) {
        for (int i = threadIdx.x; i < count; i += kListThreads) {
          const int j = i ^ (distance == size / 2 ? size - 1 : distance);
          if (i < j && j < count && columns[j] < columns[i]) {
            columns[i] = std::exchange(columns[j], columns[i]);
          }
        }
        __syncthreads();
      }
    }
  }

  __device__ unsigned PlaceOf(int column) const {
    return PartitionPoint(count, [&](int place) { return columns[place] < column; });
  }

  int32_t slots[kSlots];  // A hash set of the columns.
  int32_t columns[Cluster::kMaxColumns];
  int count;
};

__global__ void __launch_bounds__(kListThreads)
    CountColumns(const OrderedRows rows, Cluster* clusters) {
  __shared__ ColumnList list;
  list.Collect(rows, clusters[blockIdx.x]);
  if (threadIdx.x == 0) clusters[blockIdx.x].columns = list.count;
}

__global__ void __launch_bounds__(kListThreads)
    WriteCluster(const OrderedRows rows, const Cluster* clusters, const ClusteredRow* placed,
                 int32_t* columns, uint16_t* codes) {
  __shared__ ColumnList list;
  const Cluster cluster = clusters[blockIdx.x];
  list.Collect(rows, cluster);
  list.Sort();
  for (int i = threadIdx.x; i < cluster.columns; i += kListThreads) {
    columns[cluster.first_column + i] = list.columns[i];
  }
  for (int r = threadIdx.x / kListLanes; r < cluster.rows; r += kListThreads / kListLanes) {
    const OrderedRows::Entries row = rows[cluster.first_row + r];
    uint16_t* to = codes + int64_t{2} * placed[cluster.first_row + r].first_code;
    for (int i = threadIdx.x % kListLanes; i < 2 * row.pairs(); i += kListLanes) {
      const int64_t at = 2 * row.first_pair() + i;
      const bool is_own = row.begin <= at && at < row.end;
      to[i] = is_own ? 1 + list.PlaceOf(rows.indices[at]) : 0;
    }
  }
}

absl::StatusOr<DeviceArray> Upload(std::span<const Cluster> clusters, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray array, stream.AllocateScratch(clusters.size_bytes()));
  SPARSED_RETURN_IF_ERROR(
      stream.CopyToDevice(array.data(), clusters.data(), clusters.size_bytes()));
  return array;
}

// Appends `pieces` clusters that divide the rows of `whole` evenly.
void Divide(const Cluster& whole, int64_t pieces, std::vector<Cluster>& clusters) {
  for (int64_t i = 0; i < pieces; ++i) {
    const auto begin = static_cast<int32_t>(whole.rows * i / pieces);
    const auto end = static_cast<int32_t>(whole.rows * (i + 1) / pieces);
    clusters.push_back({whole.first_row + begin, end - begin});
  }
}

// Halves clusters until the columns of each fit. Those of the result are counted, but not placed.
absl::StatusOr<std::vector<Cluster>> FitColumns(const OrderedRows& rows,
                                                std::vector<Cluster> pending, Stream& stream) {
  std::vector<Cluster> fitting;
  while (!pending.empty()) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray counted, Upload(pending, stream));
    CountColumns<<<pending.size(), kListThreads, 0, Native(stream)>>>(rows,
                                                                      counted.data<Cluster>());
    SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "CountColumns"));
    SPARSED_RETURN_IF_ERROR(
        stream.CopyToHost(pending.data(), counted.data(), pending.size() * sizeof(Cluster)));
    for (const Cluster& cluster : std::exchange(pending, {})) {
      if (cluster.columns <= Cluster::kMaxColumns) {
        fitting.push_back(cluster);
      } else {
        Divide(cluster, 2, pending);
      }
    }
  }
  return fitting;
}

// Fills the clustering's rows, and allocates its codes.
absl::Status PlaceRows(const OrderedRows& rows, int64_t count, Clustering& clustering,
                       Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray sums, stream.Allocate(DType::kI64, count + 1));
  int64_t* first_codes = sums.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(count + 1, stream, [=] __device__(int64_t at) {
    first_codes[at] = at < count ? rows[at].pairs() : 0;
  }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(first_codes, count + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(clustering.rows,
                           stream.AllocateScratch((count + 1) * sizeof(ClusteredRow)));
  ClusteredRow* placed = clustering.rows.data<ClusteredRow>();
  SPARSED_RETURN_IF_ERROR(ForEach(count + 1, stream, [=] __device__(int64_t at) {
    const int64_t row = min(at, count - 1);
    placed[at] = {static_cast<int32_t>(rows.order[row]),
                  static_cast<uint32_t>(rows[row].first_pair()),
                  static_cast<uint32_t>(first_codes[at])};
  }));
  SPARSED_ASSIGN_OR_RETURN(const int64_t codes, stream.ReadIndex(sums, count));
  SPARSED_ASSIGN_OR_RETURN(clustering.codes, stream.Allocate(DType::kI32, codes));
  return absl::OkStatus();
}

absl::StatusOr<bool> HasLongRow(const CsrPattern& pattern, Stream& stream) {
  const OffsetsView offsets(pattern.offsets);
  const auto is_long = [=] __device__(int64_t row) {
    return offsets[row + 1] - offsets[row] > kMaxClusteredRow;
  };
  SPARSED_ASSIGN_OR_RETURN(const int64_t first, FindFirst(pattern.rows, stream, is_long));
  return first < pattern.rows;
}

}  // namespace

absl::StatusOr<Clustering> ClusterRows(const CsrPattern& pattern, int cell_rows,
                                       int64_t most_columns, Stream& stream) {
  // Pairs and listed columns are counted in 32 bits.
  if (pattern.entries() > UINT32_MAX) return Clustering();
  SPARSED_ASSIGN_OR_RETURN(const bool has_long_row, HasLongRow(pattern, stream));
  if (has_long_row) return Clustering();

  SPARSED_ASSIGN_OR_RETURN(const Cells cells, GrowCells(pattern, cell_rows, stream));
  const OrderedRows rows{cells.rows.data<int64_t>(), OffsetsView(pattern.offsets),
                         pattern.indices.data<int32_t>()};
  std::vector<Cluster> clusters;
  for (size_t i = 0; i + 1 < cells.starts.size(); ++i) {
    const Cluster cell{cells.starts[i], cells.starts[i + 1] - cells.starts[i]};
    Divide(cell, CeilDiv(cell.rows, kMaxCellRatio * cell_rows), clusters);
  }
  SPARSED_ASSIGN_OR_RETURN(clusters, FitColumns(rows, std::move(clusters), stream));
  // Small clusters come last, to fill the gaps at the end of a launch.
  std::ranges::stable_sort(clusters, std::greater(), &Cluster::rows);

  Clustering clustering{.count = std::ssize(clusters)};
  int64_t listed = 0;
  for (Cluster& cluster : clusters) {
    cluster.first_column = static_cast<uint32_t>(listed);
    listed += cluster.columns;
    clustering.most_columns = std::max(clustering.most_columns, cluster.columns);
  }
  if (listed > most_columns) return Clustering();

  SPARSED_ASSIGN_OR_RETURN(clustering.clusters, Upload(clusters, stream));
  SPARSED_ASSIGN_OR_RETURN(clustering.columns, stream.Allocate(DType::kI32, listed));
  SPARSED_RETURN_IF_ERROR(PlaceRows(rows, pattern.rows, clustering, stream));
  WriteCluster<<<clustering.count, kListThreads, 0, Native(stream)>>>(
      rows, clustering.clusters.data<Cluster>(), clustering.rows.data<ClusteredRow>(),
      clustering.columns.data<int32_t>(), clustering.codes.data<uint16_t>());
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "WriteCluster"));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return clustering;
}

}  // namespace sparsed::cuda::spmv
