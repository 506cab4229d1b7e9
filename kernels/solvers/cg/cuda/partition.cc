#include "kernels/solvers/cg/cuda/partition.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/solvers/cg/cuda/on_chip.h"
#include "kernels/solvers/cg/cuda/tuning.h"

namespace sparsed::cuda {
namespace {

// Each entry of a row takes at least 14 bytes with its ghost, so in a part of this size every count
// fits the 15 or 16 bits that it is given.
constexpr int kMaxSharedBytes = 256 << 10;

struct HostPattern {
  std::span<const int32_t> offsets;
  std::span<const int32_t> indices;

  int64_t rows() const { return std::ssize(offsets) - 1; }
  int64_t WorkBefore(int64_t row) const { return offsets[row] + kOnChip.row_work * row; }
};

struct Partition {
  std::vector<Subdomain> subdomains;
  std::vector<std::vector<int32_t>> ghosts;  // By subdomain, sorted.
};

// Up to `count` parts of about equal work. No cut falls within a block of the preconditioner.
Partition Cut(const HostPattern& a, int64_t count, int64_t block_size) {
  Partition partition;
  for (int64_t subdomain = 1, first = 0; subdomain <= count; ++subdomain) {
    const int64_t share = a.WorkBefore(a.rows()) * subdomain / count;
    const int64_t cut =
        PartitionPoint(a.rows(), [&](int64_t i) { return a.WorkBefore(i) < share; });
    const int64_t end = std::min(CeilDiv(cut, block_size) * block_size, a.rows());
    if (end == first) continue;
    partition.subdomains.push_back({static_cast<int32_t>(first), static_cast<int32_t>(end - first),
                                    a.offsets[first], a.offsets[end] - a.offsets[first]});
    first = end;
  }
  partition.ghosts.resize(partition.subdomains.size());
  ParallelFor(std::ssize(partition.subdomains), 4, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      Subdomain& subdomain = partition.subdomains[i];
      std::vector<int32_t>& ghosts = partition.ghosts[i];
      for (const int32_t column : a.indices.subspan(subdomain.first_entry, subdomain.entries)) {
        if (column < subdomain.first_row || column >= subdomain.first_row + subdomain.rows)
          ghosts.push_back(column);
      }
      std::ranges::sort(ghosts);
      ghosts.erase(std::ranges::unique(ghosts).begin(), ghosts.end());
      subdomain.ghosts = static_cast<int32_t>(ghosts.size());
    }
  });
  return partition;
}

// Sets the lanes with which a subdomain's product takes the fewest clocks, and returns about how
// many.
int64_t ChooseLanes(const HostPattern& a, Subdomain& subdomain) {
  constexpr int kLoadClocks = 100;
  constexpr int kShuffleClocks = 35;
  int64_t fewest = INT64_MAX;
  for (int lanes = 1; lanes <= 32; lanes *= 2) {
    // Each warp takes 32 / lanes rows at a time, and as long as the longest of them.
    std::vector<int64_t> by_warp(kOnChip.threads / 32);
    for (int first = 0, turn = 0; first < subdomain.rows; first += 32 / lanes, ++turn) {
      int longest = 0;
      for (int i = first; i < std::min(first + 32 / lanes, subdomain.rows); ++i) {
        const int row = subdomain.first_row + i;
        longest = std::max(longest, a.offsets[row + 1] - a.offsets[row]);
      }
      by_warp[turn % by_warp.size()] +=
          kLoadClocks * (1 + CeilDiv(longest, int64_t{lanes} * kOnChip.unroll)) +
          int64_t{kShuffleClocks} * std::countr_zero<unsigned>(lanes);
    }
    // The warps hide one another's latency only until shared memory is busy.
    const int64_t clocks =
        std::ranges::max(by_warp) + std::reduce(by_warp.begin(), by_warp.end()) / 8;
    if (clocks < fewest) subdomain.lanes = lanes;
    fewest = std::min(fewest, clocks);
  }
  return fewest;
}

template <typename T>
absl::StatusOr<DeviceArray> Upload(const std::vector<T>& elements, Stream& stream) {
  const auto bytes = static_cast<int64_t>(elements.size() * sizeof(T));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray array, stream.AllocateScratch(bytes));
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(array.data(), elements.data(), bytes));
  return array;
}

// Fills in the plan's tables and its estimate.
absl::Status Tabulate(const HostPattern& a, Partition partition, int block_size, OnChipPlan& plan,
                      Stream& stream) {
  std::vector<uint16_t> columns(a.indices.size());
  std::vector<SubdomainRow> rows(a.rows());
  std::vector<int64_t> clocks(plan.subdomains);
  ParallelFor(plan.subdomains, 4, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      Subdomain& subdomain = partition.subdomains[i];
      const std::vector<int32_t>& ghosts = partition.ghosts[i];
      clocks[i] = ChooseLanes(a, subdomain) +
                  (int64_t{subdomain.rows} * (4 + block_size) + 4 * int64_t{subdomain.ghosts}) / 6;
      for (int row = subdomain.first_row; row < subdomain.first_row + subdomain.rows; ++row) {
        rows[row].begin = a.offsets[row] - subdomain.first_entry;
        rows[row].length = a.offsets[row + 1] - a.offsets[row];
      }
      for (int entry = subdomain.first_entry; entry < subdomain.first_entry + subdomain.entries;
           ++entry) {
        const int32_t own = a.indices[entry] - subdomain.first_row;
        columns[entry] =
            own >= 0 && own < subdomain.rows
                ? own
                : subdomain.rows +
                      (std::ranges::lower_bound(ghosts, a.indices[entry]) - ghosts.begin());
      }
    }
  });
  std::vector<int32_t> ghosts;
  for (int i = 0; i < plan.subdomains; ++i) {
    partition.subdomains[i].first_ghost = static_cast<int32_t>(ghosts.size());
    ghosts.insert(ghosts.end(), partition.ghosts[i].begin(), partition.ghosts[i].end());
  }
  for (const int32_t ghost : ghosts) rows[ghost].is_ghost = 1;

  // Beside that work, an iteration waits for its two sums.
  plan.iteration_ns = std::ranges::max(clocks) * 3 / 5 +
                      (plan.subdomains == 1 ? 1200 : 2800 + 12 * plan.subdomains);
  SPARSED_ASSIGN_OR_RETURN(plan.subdomain_table, Upload(partition.subdomains, stream));
  SPARSED_ASSIGN_OR_RETURN(plan.local_columns, Upload(columns, stream));
  SPARSED_ASSIGN_OR_RETURN(plan.ghosts, Upload(ghosts, stream));
  SPARSED_ASSIGN_OR_RETURN(plan.row_table, Upload(rows, stream));
  return stream.Synchronize();
}

}  // namespace

absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, DType dtype, int block_size,
                                      Stream& stream) {
  AsCuda(stream).native();  // Makes its GPU the current one.
  int ordinal = 0;
  int multiprocessors = 0;
  int room = 0;
  SPARSED_CUDA_TRY(cudaGetDevice(&ordinal));
  SPARSED_CUDA_TRY(
      cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
  SPARSED_CUDA_TRY(cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal));
  room = std::min(room, kMaxSharedBytes) - kOnChipStaticBytes;
  // A thread of each subdomain receives each subdomain's sums.
  const int64_t max_subdomains = std::min(multiprocessors, kOnChip.threads);
  const auto bytes_of = [&](const Subdomain& subdomain) {
    return SubdomainLayout(subdomain, SizeOf(dtype), block_size).bytes;
  };
  if (pattern.rows == 0 || pattern.offsets.dtype() != DType::kI32) return OnChipPlan();
  const int64_t least_bytes = bytes_of({.rows = static_cast<int32_t>(pattern.rows),
                                        .entries = static_cast<int32_t>(pattern.entries())});
  if (least_bytes > max_subdomains * room) return OnChipPlan();

  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, stream.ToHost(pattern.offsets));
  SPARSED_ASSIGN_OR_RETURN(const HostArray indices, stream.ToHost(pattern.indices));
  const HostPattern a{offsets.As<int32_t>(), indices.As<int32_t>()};
  const int64_t work = a.WorkBefore(a.rows());
  for (int64_t count = work <= kOnChip.most_work_alone ? 1
                                                       : CeilDiv(work, kOnChip.work_per_subdomain);
       ; count *= 2) {
    Partition partition = Cut(a, std::min(count, max_subdomains), std::max(block_size, 1));
    const int64_t bytes = bytes_of(std::ranges::max(partition.subdomains, {}, bytes_of));
    if (bytes > room && count >= max_subdomains) return OnChipPlan();
    if (bytes > room) continue;

    OnChipPlan plan;
    plan.subdomains = static_cast<int>(partition.subdomains.size());
    plan.teams = std::min(multiprocessors / plan.subdomains, ColumnRange::kMaxWidth);
    plan.shared_bytes = static_cast<int>(bytes);
    SPARSED_RETURN_IF_ERROR(AllowSharedMemory(dtype, room));
    SPARSED_RETURN_IF_ERROR(Tabulate(a, std::move(partition), block_size, plan, stream));
    return plan;
  }
}

}  // namespace sparsed::cuda
