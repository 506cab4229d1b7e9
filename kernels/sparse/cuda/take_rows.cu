// Taking rows is little more than a copy, so calls to the driver would take most of its time. It is
// therefore two kernels around one wait: one checks and counts, and the other copies.
#include <cub/block/block_scan.cuh>

#include "kernels/sparse/new_matrix.h"
#include "kernels/sparse/take.h"

namespace sparsed::cuda {
namespace {

constexpr int kThreads = 256;
// The rows are counted in up to this many groups for each thread of a block.
constexpr int kGroupsPerThread = 4;
// The entries that a lane has under way.
constexpr int kItems = 8;
// On a multiprocessor, so that some warps copy while others search.
constexpr int kCopyBlocks = 4;
// In place of a count: an index was outside.
constexpr int64_t kOutside = -1;

// The result's offsets, as each row's within its group of 2^group_bits rows, and each group's.
struct GroupedOffsets {
  __device__ int64_t Offset(int64_t row) const { return groups[row >> group_bits] + within[row]; }

  int64_t rows;
  int group_bits;
  int64_t* within;  // Up to `rows` itself.
  int64_t* groups;  // And then the number of entries, or kOutside.
  int64_t* begins;  // Of each row in the operand.
};

// A block scans a group. The last to finish scans the groups' totals.
__global__ void __launch_bounds__(kThreads)
    CountRowsKernel(PatternView a, IndicesView source, GroupedOffsets c, Workspace* workspace) {
  using Scan = cub::BlockScan<int64_t, kThreads>;
  __shared__ Scan::TempStorage memory;
  const int64_t first = int64_t{blockIdx.x} << c.group_bits;
  const int64_t end = min(first + (int64_t{1} << c.group_bits), c.rows + 1);
  int64_t total = 0;
  bool outside = false;
  for (int64_t base = first; base < end; base += kThreads) {
    const int64_t row = base + threadIdx.x;
    int64_t length = 0;
    if (row < c.rows) {
      const int64_t index = source[row];
      if (source.IsInside(index)) {
        length = a.Length(index);
        c.begins[row] = a.Offset(index);
      } else {
        outside = true;
      }
    }
    int64_t before = 0;
    int64_t sum = 0;
    Scan(memory).ExclusiveSum(length, before, sum);
    if (row < end) c.within[row] = total + before;
    total += sum;
    outside = __syncthreads_or(outside);  // The scan's memory is free again too.
  }
  if (threadIdx.x == 0) c.groups[blockIdx.x] = outside ? kOutside : total;
  if (!IsLastBlock(&workspace->ticket)) return;

  int64_t totals[kGroupsPerThread];
  const unsigned own = threadIdx.x * kGroupsPerThread;
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    totals[i] = own + i < gridDim.x ? __ldcg(c.groups + own + i) : 0;
    outside |= totals[i] == kOutside;
  }
  outside = __syncthreads_or(outside);
  Scan(memory).ExclusiveSum(totals, totals, total);
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    if (own + i < gridDim.x) c.groups[own + i] = totals[i];
  }
  if (threadIdx.x == 0) c.groups[gridDim.x] = outside ? kOutside : total;
}

// The row that holds `entry`, which is from `first` to `last`. The warp tries 32 rows at a time.
__device__ int64_t FindRow(const GroupedOffsets& c, int64_t entry, int64_t first, int64_t last) {
  while (first < last) {
    const int64_t step = CeilDiv(last - first, kWarpSize);
    const int64_t tried = first + (threadIdx.x % kWarpSize + 1) * step;
    first += step * __popc(__ballot_sync(kFullWarp, tried <= last && c.Offset(tried) <= entry));
    last = min(last, first + step - 1);
  }
  return first;
}

// A warp takes kItems rounds of neighbouring entries, whatever rows they are in, and as many
// offsets.
__global__ void __launch_bounds__(kThreads, kCopyBlocks)
    CopyRowsKernel(GroupedOffsets c, int64_t entries, EntryCopier copier, PatternView result) {
  const int lane = threadIdx.x % kWarpSize;
  const int64_t begin = (int64_t{blockIdx.x} * kThreads + threadIdx.x - lane) * kItems;
  const int64_t end = begin + kItems * kWarpSize;
  for (int64_t row = begin + lane; row < min(end, c.rows + 1); row += kWarpSize) {
    result.SetOffset(row, c.Offset(row));
  }
  if (begin >= entries) return;
  const int64_t last_entry = min(end, entries) - 1;
  const int64_t first = FindRow(c, begin, 0, c.rows - 1);
  const int64_t near = min(first + kWarpSize, c.rows - 1);
  const int64_t last =
      FindRow(c, last_entry, first, c.Offset(near + 1) > last_entry ? near : c.rows - 1);

  // All of a lane's entries bisect that range in step, so their loads overlap.
  const auto entry = [&](int i) { return min(begin + lane + i * kWarpSize, last_entry); };
  const auto span = static_cast<unsigned>(last - first);
  unsigned rows[kItems] = {};
  for (unsigned step = span == 0 ? 0 : 1U << (31 - __clz(span)); step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const unsigned tried = min(rows[i] + step, span);
      if (c.Offset(first + tried) <= entry(i)) rows[i] = tried;
    }
  }
  int64_t sources[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    sources[i] = c.begins[first + rows[i]] + entry(i) - c.Offset(first + rows[i]);
  }
  EntryCopier::Entry loaded[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) loaded[i] = copier.Read(sources[i]);
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (begin + lane + i * kWarpSize < entries) copier.Write(entry(i), loaded[i]);
  }
}

}  // namespace

absl::StatusOr<Csr> TakeRows(const Csr& a, const Indices& rows, Stream& stream) {
  const int64_t count = rows.count;
  const int group_bits =
      std::max(BitsFor(kThreads), BitsFor(CeilDiv(count + 1, kThreads * kGroupsPerThread)));
  const int64_t groups = (count >> group_bits) + 1;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kI64, groups + 1 + 2 * count + 1));
  int64_t* within = memory.data<int64_t>() + groups + 1;
  const GroupedOffsets c{count, group_bits, within, memory.data<int64_t>(), within + count + 1};
  CountRowsKernel<<<static_cast<unsigned>(groups), kThreads, 0, Native(stream)>>>(
      PatternView(a.pattern), IndicesView(rows), c, AsCuda(stream).workspace());
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "CountRowsKernel"));
  SPARSED_ASSIGN_OR_RETURN(const int64_t entries, stream.ReadIndex(memory, groups));
  if (entries == kOutside) return absl::OutOfRangeError("a row is out of range");

  SPARSED_ASSIGN_OR_RETURN(
      Csr part, AllocateMatrix(count, a.pattern.columns, entries, a.values.dtype(), stream));
  const int64_t blocks = CeilDiv(std::max(entries, count + 1), kThreads * kItems);
  CopyRowsKernel<<<static_cast<unsigned>(blocks), kThreads, 0, Native(stream)>>>(
      c, entries, EntryCopier(a, part), PatternView(part.pattern));
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "CopyRowsKernel"));
  return part;
}

}  // namespace sparsed::cuda
