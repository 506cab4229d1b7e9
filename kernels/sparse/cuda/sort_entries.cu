// Sorts raw entries into CSR with two stable radix sorts of their positions: by column, then by
// row. Duplicates therefore keep the order in which they came, and sum to the CPU backend's bits.
#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/sparse/assemble.h"

namespace sparsed::cuda {
namespace {

// The rows or the columns of raw entries: an array of them, or offsets to look them up in.
template <typename Position>
struct Axis {
  const int32_t* indices;
  const Position* offsets;
  int64_t extent;

  __device__ int32_t operator()(Position position) const {
    return indices != nullptr ? indices[position]
                              : static_cast<int32_t>(RowOf(offsets, extent, position));
  }
};

// The index along `axis` of each entry of `order`.
template <typename Position>
absl::StatusOr<DeviceArray> IndicesOf(const DeviceArray& order, Axis<Position> axis,
                                      Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kI32, order.size()));
  int32_t* indices = result.data<int32_t>();
  const Position* positions = order.data<Position>();
  SPARSED_RETURN_IF_ERROR(ForEach(order.size(), stream,
                                  [=] __device__(int64_t i) { indices[i] = axis(positions[i]); }));
  return result;
}

// Sorts `order` by `axis`, stably, and returns the sorted indices.
template <typename Position>
absl::StatusOr<DeviceArray> SortBy(DeviceArray& order, Axis<Position> axis, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray keys, IndicesOf(order, axis, stream));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray other_keys, stream.Allocate(DType::kI32, order.size()));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray other_order, stream.Allocate(order.dtype(), order.size()));
  cub::DoubleBuffer key_pair(keys.data<uint32_t>(), other_keys.data<uint32_t>());
  cub::DoubleBuffer order_pair(order.data<Position>(), other_order.data<Position>());
  const int bits = std::max<int>(1, std::bit_width(static_cast<uint64_t>(axis.extent - 1)));
  SPARSED_RETURN_IF_ERROR(RunCub(stream, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, key_pair, order_pair,
                                           static_cast<Position>(order.size()), 0, bits,
                                           Native(stream));
  }));
  if (order_pair.selector != 0) order = other_order;
  return key_pair.selector != 0 ? other_keys : keys;
}

// Drops the repeats from the sorted `rows` and `columns`, and returns EntryMap::starts.
template <typename Position>
absl::StatusOr<DeviceArray> MergeDuplicates(DeviceArray& rows, DeviceArray& columns,
                                            Stream& stream) {
  const int64_t count = rows.size();
  const int32_t* row = rows.data<int32_t>();
  const int32_t* column = columns.data<int32_t>();
  const auto repeats = [=] __device__(int64_t i) -> bool {
    return i > 0 && row[i] == row[i - 1] && column[i] == column[i - 1];
  };
  SPARSED_ASSIGN_OR_RETURN(const int64_t first_repeat, FindFirst(count, stream, repeats));
  if (first_repeat == count) return DeviceArray();

  // rank[i] counts the distinct entries among the first i + 1.
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray ranks, stream.Allocate(DTypeOf<Position>(), count));
  Position* rank = ranks.data<Position>();
  SPARSED_RETURN_IF_ERROR(
      ForEach(count, stream, [=] __device__(int64_t i) { rank[i] = repeats(i) ? 0 : 1; }));
  SPARSED_RETURN_IF_ERROR(RunCub(stream, [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, rank, rank, count, Native(stream));
  }));
  SPARSED_ASSIGN_OR_RETURN(const int64_t stored, stream.ReadIndex(ranks, count - 1));

  SPARSED_ASSIGN_OR_RETURN(DeviceArray starts, stream.Allocate(DTypeOf<Position>(), stored + 1));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray new_rows, stream.Allocate(DType::kI32, stored));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray new_columns, stream.Allocate(DType::kI32, stored));
  Position* start = starts.data<Position>();
  int32_t* new_row = new_rows.data<int32_t>();
  int32_t* new_column = new_columns.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(count, stream, [=] __device__(int64_t i) {
    if (i == 0) start[stored] = static_cast<Position>(count);
    if (repeats(i)) return;
    const Position entry = rank[i] - 1;
    start[entry] = static_cast<Position>(i);
    new_row[entry] = row[i];
    new_column[entry] = column[i];
  }));
  rows = new_rows;
  columns = new_columns;
  return starts;
}

template <typename Offset>
absl::Status FillOffsets(Offset* offsets, int64_t rows, const DeviceArray& sorted_rows,
                         Stream& stream) {
  const int32_t* row_of = sorted_rows.data<int32_t>();
  const int64_t entries = sorted_rows.size();
  return ForEach(rows + 1, stream, [=] __device__(int64_t row) {
    offsets[row] =
        static_cast<Offset>(PartitionPoint(entries, [=](int64_t i) { return row_of[i] < row; }));
  });
}

template <typename Position>
absl::StatusOr<Assembly> Sort(const RawPattern& raw, Stream& stream) {
  const Position* offsets = raw.offsets.data<Position>();
  const Axis<Position> row_axis{raw.row_indices.data<int32_t>(), offsets, raw.rows};
  const Axis<Position> column_axis{raw.column_indices.data<int32_t>(), offsets, raw.columns};

  Assembly result{{raw.rows, raw.columns}};
  CsrPattern& pattern = result.pattern;
  DeviceArray& order = result.map.order;
  SPARSED_ASSIGN_OR_RETURN(order, stream.Allocate(DTypeOf<Position>(), raw.entries()));
  Position* positions = order.data<Position>();
  SPARSED_RETURN_IF_ERROR(ForEach(order.size(), stream, [=] __device__(int64_t i) {
    positions[i] = static_cast<Position>(i);
  }));

  if (raw.format != SparseFormat::kCsc) {
    SPARSED_RETURN_IF_ERROR(SortBy(order, column_axis, stream).status());
  }
  SPARSED_ASSIGN_OR_RETURN(DeviceArray rows, SortBy(order, row_axis, stream));
  SPARSED_ASSIGN_OR_RETURN(pattern.indices, IndicesOf(order, column_axis, stream));
  SPARSED_ASSIGN_OR_RETURN(result.map.starts,
                           MergeDuplicates<Position>(rows, pattern.indices, stream));

  SPARSED_ASSIGN_OR_RETURN(pattern.offsets,
                           stream.Allocate(IndexTypeFor(pattern.entries()), raw.rows + 1));
  SPARSED_RETURN_IF_ERROR(VisitIndex(pattern.offsets.dtype(), [&]<typename Offset>(Offset) {
    return FillOffsets(pattern.offsets.data<Offset>(), raw.rows, rows, stream);
  }));
  return result;
}

template <typename T, typename Position>
absl::Status Gather(const Position* order, const Position* starts, const T* raw_values, T* values,
                    int64_t entries, Stream& stream) {
  return ForEach(entries, stream, [=] __device__(int64_t entry) {
    values[entry] = MappedValue(order, starts, raw_values, entry);
  });
}

}  // namespace

absl::StatusOr<Assembly> SortEntries(const RawPattern& raw, Stream& stream) {
  return VisitIndex(IndexTypeFor(raw.entries()),
                    [&]<typename Position>(Position) { return Sort<Position>(raw, stream); });
}

absl::Status MapValues(const EntryMap& map, const DeviceArray& raw_values,
                       const DeviceArray& values, Stream& stream) {
  return VisitReal(values.dtype(), [&]<typename T>(T) {
    return VisitIndex(map.order.dtype(), [&]<typename Position>(Position) {
      return Gather(map.order.data<Position>(), map.starts.data<Position>(), raw_values.data<T>(),
                    values.data<T>(), values.size(), stream);
    });
  });
}

}  // namespace sparsed::cuda
