// The values of large rows whose products lie far apart, so that each window would pass over the
// whole row of A for a few of them. Their products are expanded into global memory, and sorted by
// row, column and segment. The sort is stable, so each sum's products stay in the order of A.
#include "kernels/primitives/cuda/scan.h"
#include "kernels/primitives/sort.h"
#include "kernels/spgemm/cuda/accumulate.cuh"
#include "kernels/spgemm/cuda/large_rows.cuh"

namespace sparsed::cuda::spgemm {
namespace {

constexpr int kCountedEntriesPerWarp = 512;

__global__ void __launch_bounds__(kLargeBlockThreads)
    CountProductsKernel(const int32_t* a_indices, PatternView b, LargeRows large, int64_t tasks) {
  const int64_t task = WarpInGrid();
  if (task >= tasks) return;
  LargeRow& row = large.With<&LargeRow::first_task>(task);
  const int64_t first = (task - row.first_task) * kCountedEntriesPerWarp;
  const int count = min(row.a_length - first, int64_t{kCountedEntriesPerWarp});
  const int32_t* const columns = a_indices + row.a_begin + first;
  int64_t products = 0;
#pragma unroll 4
  for (int i = Lane(); i < count; i += kWarpSize) products += b.Length(columns[i]);
  products = SumOverLanes(products);
  if (Lane() == 0) FetchAdd(&row.products, products);
}

// For each i in [0, count), calls use(i, how many of the `size` sorted numbers are below
// key_of(i)). The keys must not fall. Some are looked for first, which leaves short searches for
// the others.
template <typename KeyOf, typename Use>
absl::Status SearchSorted(const int64_t* sorted, int64_t size, int64_t count, Stream& stream,
                          KeyOf key_of, Use use) {
  constexpr int kStride = 128;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kI64, CeilDiv(count, kStride) + 1));
  int64_t* const bounds = memory.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(memory.size(), stream, [=] __device__(int64_t i) {
    const int64_t key = i * kStride < count ? key_of(i * kStride) : INT64_MAX;
    bounds[i] = PartitionPoint(size, [&](int64_t at) { return sorted[at] < key; });
  }));
  return ForEach(count, stream, [=] __device__(int64_t i) {
    const int64_t key = key_of(i);
    const int64_t low = bounds[i / kStride];
    use(i, low + PartitionPoint(bounds[i / kStride + 1] - low,
                                [&](int64_t at) { return sorted[low + at] < key; }));
  });
}

struct KeyFormat {
  __device__ int64_t Key(int64_t row, int64_t column, int64_t segment) const {
    return (row << column_bits | column) << segment_bits | segment;
  }

  int column_bits;
  int segment_bits;
};

// The sorted values are doubles, which hold a float exactly.
template <typename T>
absl::Status ExpandProducts(const NumericJob& job, LargeRows large, int64_t entries,
                            KeyFormat format, const Pairs& pairs, Stream& stream) {
  const int32_t* const a_indices = job.a.pattern.indices.data<int32_t>();
  const PatternView b(job.b.pattern);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI64, entries));
  int64_t* const starts = memory.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(entries, stream, [=] __device__(int64_t entry) {
    const LargeRow& row = large.With<&LargeRow::first_task>(entry);
    starts[entry] = b.Length(a_indices[row.a_begin + entry - row.first_task]);
  }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(starts, entries, stream));

  const T* const a_values = job.a.values.data<T>();
  const T* const b_values = job.b.values.data<T>();
  int64_t* const keys = pairs.keys.data<int64_t>();
  double* const terms = pairs.values.data<double>();
  // A product belongs to the last entry that starts at or before it.
  const auto after = [] __device__(int64_t product) { return product + 1; };
  const auto expand = [=] __device__(int64_t product, int64_t started) {
    const LargeRow& row = large.With<&LargeRow::first_task>(started - 1);
    const int64_t entry = started - 1 - row.first_task;
    const int64_t at = b.Offset(a_indices[row.a_begin + entry]) + product - starts[started - 1];
    const int64_t segment = row.a_length > kLongRow ? entry / kSegment : 0;
    keys[product] = format.Key(&row - large.rows, b.indices[at], segment);
    terms[product] = Times(a_values[row.a_begin + entry], b_values[at]);
  };
  return SearchSorted(starts, entries, pairs.keys.size(), stream, after, expand);
}

template <typename T>
absl::Status AddSorted(const NumericJob& job, LargeRows large, int64_t sums, KeyFormat format,
                       const Pairs& pairs, Stream& stream) {
  const int64_t count = pairs.keys.size();
  const int64_t* const keys = pairs.keys.data<int64_t>();
  double* const terms = pairs.values.data<double>();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI32, count));
  int32_t* const repeats = memory.data<int32_t>();
  // The first of equal keys gets their sum and their number.
  SPARSED_RETURN_IF_ERROR(ForEach(count, stream, [=] __device__(int64_t first) {
    const int64_t key = keys[first];
    if (first > 0 && keys[first - 1] == key) return;
    // Knowing the end first lets the loads overlap.
    const auto equal = [&](int64_t at) { return first + at < count && keys[first + at] == key; };
    int beyond = 1;
    while (equal(beyond)) beyond *= 4;
    const int length = 1 + PartitionPoint(beyond - 1, [&](int64_t at) { return equal(1 + at); });
    T sum = 0;
#pragma unroll 8
    for (int at = 0; at < length; ++at) sum += static_cast<T>(terms[first + at]);
    terms[first] = sum;
    repeats[first] = length;
  }));

  const int32_t* const c_indices = job.c.pattern.indices.data<int32_t>();
  T* const c_values = job.c.values.data<T>();
  const auto key_of = [=] __device__(int64_t i) {
    const LargeRow& row = large.With<&LargeRow::first_sum>(i);
    return format.Key(&row - large.rows, c_indices[row.c_begin + i - row.first_sum], 0);
  };
  return SearchSorted(keys, count, sums, stream, key_of, [=] __device__(int64_t i, int64_t at) {
    const int64_t key = key_of(i);
    T sum = 0;
    for (; at < count && (keys[at] ^ key) >> format.segment_bits == 0; at += repeats[at]) {
      sum += static_cast<T>(terms[at]);
    }
    const LargeRow& row = large.With<&LargeRow::first_sum>(i);
    c_values[row.c_begin + i - row.first_sum] = sum;
  });
}

}  // namespace

absl::Status CountProducts(const NumericJob& job, std::span<LargeRow> rows, Stream& stream) {
  const int64_t tasks = LayOut(rows, &LargeRow::first_task, [](const LargeRow& row) {
    return CeilDiv(row.a_length, kCountedEntriesPerWarp);
  });
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const LargeRows large, LargeRows::Upload(rows, table, stream));
  SPARSED_RETURN_IF_ERROR(Launch(CountProductsKernel, {tasks, kWarpsPerLargeBlock}, stream,
                                 job.a.pattern.indices.data<int32_t>(), PatternView(job.b.pattern),
                                 large, tasks));
  return stream.CopyToHost(rows.data(), large.rows, rows.size_bytes());
}

// The sort holds two copies of each key and value, and about a byte more.
int64_t BytesToSumSorted(const NumericJob&, const LargeRow& row) {
  return 33 * row.products + 8 * int64_t{row.a_length};
}

absl::Status SumSorted(const NumericJob& job, std::span<LargeRow> rows, Stream& stream) {
  const int64_t entries = LayOut(rows, &LargeRow::first_task, std::mem_fn(&LargeRow::a_length));
  const int64_t sums = LayOut(rows, &LargeRow::first_sum, std::mem_fn(&LargeRow::c_length));
  int64_t products = 0;
  for (const LargeRow& row : rows) products += row.products;
  const int64_t longest = std::ranges::max_element(rows, {}, &LargeRow::a_length)->a_length;
  const KeyFormat format{BitsFor(job.b.pattern.columns),
                         longest > kLongRow ? BitsFor(CeilDiv(longest, kSegment)) : 0};
  static_assert(
      BitsFor(kMaxBatchRows) + BitsFor(kMaxDimension) + BitsFor(kMaxDimension / kSegment) < 64);
  const int bits = std::bit_width(rows.size() - 1) + format.column_bits + format.segment_bits;

  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const LargeRows large, LargeRows::Upload(rows, table, stream));
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(products, stream));
  return VisitReal(job.c.values.dtype(), [&]<typename T>(T) {
    SPARSED_RETURN_IF_ERROR(ExpandProducts<T>(job, large, entries, format, pairs, stream));
    SPARSED_RETURN_IF_ERROR(SortPairs(pairs, bits, stream));
    return AddSorted<T>(job, large, sums, format, pairs, stream);
  });
}

}  // namespace sparsed::cuda::spgemm
