#include "kernels/sparse/assemble.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed::cpu {
namespace {

// Calls visit(position, row, column) for each raw entry, in the order of their positions.
template <typename Position, typename Visitor>
void ForEachEntry(const RawPattern& raw, Visitor visit) {
  const Position* offsets = raw.offsets.data<Position>();
  const int32_t* rows = raw.row_indices.data<int32_t>();
  const int32_t* columns = raw.column_indices.data<int32_t>();
  int32_t line = 0;
  for (Position at = 0; at < raw.entries(); ++at) {
    while (raw.format != SparseFormat::kCoo && offsets[line + 1] <= at) ++line;
    visit(at, raw.format == SparseFormat::kCsr ? line : rows[at],
          raw.format == SparseFormat::kCsc ? line : columns[at]);
  }
}

// A counting sort by row, then a sort of each row by column and raw position.
template <typename Position>
absl::StatusOr<Assembly> Sort(const RawPattern& raw, Stream& stream) {
  struct Entry {
    int32_t column;
    Position position;
    auto operator<=>(const Entry&) const = default;
  };
  constexpr DType kPosition = DTypeOf<Position>();
  const int64_t count = raw.entries();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray entry_memory,
                           stream.AllocateScratch(count * int64_t{sizeof(Entry)}));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray end_memory, stream.Allocate(kPosition, raw.rows + 2));
  auto* entries = entry_memory.data<Entry>();

  // Shifted so that, after the scatter has advanced it, bounds[row] is where the row starts.
  auto* bounds = end_memory.data<Position>();
  std::fill_n(bounds, raw.rows + 2, 0);
  ForEachEntry<Position>(raw, [&](Position, int64_t row, int32_t) { ++bounds[row + 2]; });
  std::partial_sum(bounds, bounds + raw.rows + 2, bounds);
  ForEachEntry<Position>(raw, [&](Position position, int64_t row, int32_t column) {
    entries[bounds[row + 1]++] = {column, position};
  });

  const auto opens_run = [&](int64_t row, int64_t at) {
    return at == bounds[row] || entries[at].column != entries[at - 1].column;
  };
  std::atomic<int64_t> stored = 0;
  const auto sort_rows = [&](int64_t first, int64_t last) {
    int64_t runs = 0;
    for (int64_t row = first; row < last; ++row) {
      std::sort(entries + bounds[row], entries + bounds[row + 1]);
      for (int64_t at = bounds[row]; at < bounds[row + 1]; ++at) runs += opens_run(row, at);
    }
    stored += runs;
  };
  SPARSED_RETURN_IF_ERROR(InterruptibleFor(raw.rows, 1 << 10, sort_rows));

  Assembly result{{raw.rows, raw.columns}};
  CsrPattern& pattern = result.pattern;
  SPARSED_ASSIGN_OR_RETURN(pattern.offsets, stream.Allocate(IndexTypeFor(stored), raw.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(pattern.indices, stream.Allocate(DType::kI32, stored));
  SPARSED_ASSIGN_OR_RETURN(result.map.order, stream.Allocate(kPosition, count));
  SPARSED_ASSIGN_OR_RETURN(result.map.starts,
                           stream.Allocate(kPosition, stored < count ? stored + 1 : 0));
  auto* starts = result.map.starts.data<Position>();
  VisitIndex(pattern.offsets.dtype(), [&]<typename Offset>(Offset next) {
    for (int64_t row = 0; row < raw.rows; ++row) {
      pattern.offsets.data<Offset>()[row] = next;
      for (Position at = bounds[row]; at < bounds[row + 1]; ++at) {
        result.map.order.data<Position>()[at] = entries[at].position;
        if (!opens_run(row, at)) continue;
        if (starts != nullptr) starts[next] = at;
        pattern.indices.data<int32_t>()[next++] = entries[at].column;
      }
    }
    pattern.offsets.data<Offset>()[raw.rows] = next;
    if (starts != nullptr) starts[next] = count;
  });
  return result;
}

}  // namespace

absl::StatusOr<int64_t> FindFall(const DeviceArray& offsets, Stream&) {
  return VisitIndex(offsets.dtype(), [&]<typename Offset>(Offset) {
    const Offset* data = offsets.data<Offset>();
    return ParallelFindFirst(offsets.size() - 1, [=](int64_t i) { return data[i] > data[i + 1]; });
  });
}

absl::StatusOr<int64_t> FindOutside(const DeviceArray& indices, int64_t extent, Stream&) {
  return VisitIndex(indices.dtype(), [&]<typename Index>(Index) {
    const Index* data = indices.data<Index>();
    return ParallelFindFirst(indices.size(),
                             [=](int64_t i) { return data[i] < 0 || data[i] >= extent; });
  });
}

absl::StatusOr<DeviceArray> CastIndices(const DeviceArray& indices, DType dtype, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, indices.size()));
  VisitIndex(indices.dtype(), [&]<typename From>(From) {
    VisitIndex(dtype, [&]<typename To>(To) {
      std::copy_n(indices.data<From>(), indices.size(), result.data<To>());
    });
  });
  return result;
}

absl::StatusOr<bool> RowsRiseStrictly(const CsrPattern& pattern, Stream&) {
  const int32_t* indices = pattern.indices.data<int32_t>();
  return VisitIndex(pattern.offsets.dtype(), [&]<typename Offset>(Offset) {
    const Offset* offsets = pattern.offsets.data<Offset>();
    return pattern.rows == ParallelFindFirst(pattern.rows, [=](int64_t row) {
             const int32_t* end = indices + offsets[row + 1];
             return std::adjacent_find(indices + offsets[row], end, std::greater_equal()) != end;
           });
  });
}

absl::StatusOr<Assembly> SortEntries(const RawPattern& raw, Stream& stream) {
  return VisitIndex(IndexTypeFor(raw.entries()),
                    [&]<typename Position>(Position) { return Sort<Position>(raw, stream); });
}

absl::Status MapValues(const EntryMap& map, const DeviceArray& raw_values,
                       const DeviceArray& values, Stream&) {
  VisitReal(values.dtype(), [&]<typename T>(T) {
    VisitIndex(map.order.dtype(), [&]<typename Position>(Position) {
      ParallelForEach(values.size(), [&](int64_t entry) {
        values.data<T>()[entry] = MappedValue(
            map.order.data<Position>(), map.starts.data<Position>(), raw_values.data<T>(), entry);
      });
    });
  });
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
