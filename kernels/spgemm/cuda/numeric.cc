// The numeric phase, as a list of launches.
#include "kernels/spgemm/cuda/numeric.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/spgemm/cuda/spgemm.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda {
namespace spgemm {
namespace {

// Waits for the stream: once, if the large rows are few. `memory` is what Classify has filled.
absl::StatusOr<Classes> ReadClasses(const DeviceArray& memory, std::vector<LargeRow>& large,
                                    Stream& stream) {
  struct {
    Classes classes;
    LargeRow rows[32];
  } head{};
  SPARSED_RETURN_IF_ERROR(
      stream.CopyToHost(&head, memory.data(), std::min<int64_t>(sizeof(head), memory.bytes())));
  large.resize(head.classes.large_rows);
  if (large.size() <= std::size(head.rows)) {
    std::copy_n(head.rows, large.size(), large.begin());
  } else {
    SPARSED_RETURN_IF_ERROR(stream.CopyToHost(large.data(), memory.data<Classes>() + 1,
                                              large.size() * sizeof(LargeRow)));
  }
  return head.classes;
}

bool SuitsMerging(const NumericJob& job, const Classes& classes) {
  return job.target == Target::kProduct && job.b.pattern.offsets.dtype() == DType::kI32 &&
         10 * classes.stencil_samples >= 9 * MergeTuning::kSamples;
}

// Moves the rows that `picks` holds for out of `rows`.
template <typename Predicate>
std::vector<LargeRow> Extract(std::vector<LargeRow>& rows, Predicate picks) {
  std::vector<LargeRow> picked;
  std::ranges::copy_if(rows, std::back_inserter(picked), picks);
  std::erase_if(rows, picks);
  return picked;
}

// A faster way to sum some large rows, which needs scratch.
struct Shortcut {
  absl::Status (*sum)(const NumericJob&, std::span<LargeRow>, Stream&);
  int64_t (*bytes)(const NumericJob&, const LargeRow&);
};

// Sums `rows` in batches that take at most half of the free memory. Adds those that it has no
// memory for to `left`.
absl::Status SumInBatches(const NumericJob& job, Shortcut shortcut, std::span<LargeRow> rows,
                          std::vector<LargeRow>& left, Stream& stream) {
  while (!rows.empty()) {
    int64_t bytes = shortcut.bytes(job, rows.front());
    const int64_t room =
        stream.device().budget().Room(2 * std::max(bytes, ValuesTuning::kBatchBytes)) / 2;
    const bool fits = bytes <= room;
    size_t count = 1;
    for (; count < std::min<size_t>(rows.size(), kMaxBatchRows); ++count) {
      bytes += shortcut.bytes(job, rows[count]);
      if (bytes > room) break;
    }
    const std::span batch = rows.first(count);
    rows = rows.subspan(count);
    if (fits) {
      const absl::Status status = shortcut.sum(job, batch, stream);
      if (status.ok()) continue;
      if (!absl::IsResourceExhausted(status)) return status;
    }
    left.insert(left.end(), batch.begin(), batch.end());
  }
  return absl::OkStatus();
}

// Sums the rows that a shortcut suits, and leaves the others in `rows`.
absl::Status TakeShortcuts(const NumericJob& job, std::vector<LargeRow>& rows, Stream& stream) {
  const auto most_sorted = [&job, count = std::ssize(rows)](const LargeRow& row) {
    return ValuesTuning::MostSortedProducts(row.a_length, row.c_length, count,
                                            job.c.pattern.entries());
  };
  // Without a mask, a row has no fewer products than entries.
  std::vector<LargeRow> counted = Extract(rows, [&](const LargeRow& row) {
    const bool narrow = row.a_length > kLongRow && row.c_length <= ValuesTuning::kNarrowRow;
    return !narrow && row.c_length <= most_sorted(row);
  });
  if (!counted.empty()) SPARSED_RETURN_IF_ERROR(CountProducts(job, counted, stream));
  std::vector<LargeRow> scattered =
      Extract(counted, [&](const LargeRow& row) { return row.products <= most_sorted(row); });
  rows.insert(rows.end(), counted.begin(), counted.end());
  SPARSED_RETURN_IF_ERROR(
      SumInBatches(job, {SumSorted, BytesToSumSorted}, scattered, rows, stream));

  std::vector<LargeRow> long_rows =
      Extract(rows, [](const LargeRow& row) { return row.a_length > kLongRow; });
  return SumInBatches(job, {SumSegments, BytesToSumSegments}, long_rows, rows, stream);
}

absl::Status FindValues(const NumericJob& job, Stream& stream) {
  const int64_t most_large_rows =
      std::min(job.a.pattern.rows, job.a.pattern.entries() / ValuesTuning::kLargeRow);
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray memory,
      stream.AllocateScratch(sizeof(Classes) + most_large_rows * sizeof(LargeRow)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  SPARSED_RETURN_IF_ERROR(Classify(job, memory.data<Classes>(), stream));
  std::vector<LargeRow> large;
  SPARSED_ASSIGN_OR_RETURN(const Classes classes, ReadClasses(memory, large, stream));

  const bool merged = SuitsMerging(job, classes);
  if (merged) SPARSED_RETURN_IF_ERROR(SumMerged(job, stream));
  if (merged ? classes.unmergeable_rows > 0 : classes.tiled_rows > 0) {
    SPARSED_RETURN_IF_ERROR(SumTiles(job, merged, stream));
  }
  SPARSED_RETURN_IF_ERROR(TakeShortcuts(job, large, stream));
  return SumWindows(job, large, classes.windows, memory.data<Classes>(), stream);
}

}  // namespace
}  // namespace spgemm

absl::Status SpgemmValues(const Csr& a, const Csr& b, const Csr& c, Target target, Stream& stream) {
  return spgemm::FindValues({a, b, c, target}, stream);
}

}  // namespace sparsed::cuda
