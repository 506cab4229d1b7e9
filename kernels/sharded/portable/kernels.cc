#include "kernels/sharded/kernels.h"

#include "kernels/primitives/marks.h"
#include "kernels/primitives/rows.h"
#include "kernels/primitives/sort.h"
#include "kernels/sharded/shard_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename Bits>
absl::Status TakeAs(const Bits* array, const int32_t* items, int64_t width,
                    const DeviceArray& result, Stream& stream) {
  Bits* taken = result.data<Bits>();
  return ForEach(
      result.size(), stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t i = width == 1 ? at : at / width;
        taken[at] = items[i] < 0 ? static_cast<Bits>(-1) : array[(items[i] - i) * width + at];
      });
}

template <typename T>
absl::Status AddAs(const DeviceArray& parts, const DeviceArray& listed, T* array, Stream& stream) {
  const T* addends = parts.data<T>();
  const int32_t* items = listed.data<int32_t>();
  const int64_t width = parts.size() / listed.size();
  return ForEach(
      parts.size(), stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t i = width == 1 ? at : at / width;
        array[(items[i] - i) * width + at] += addends[at];
      });
}

template <typename T>
absl::Status DotAs(const T* parts, const DeviceArray& listed, const T* array, double* dot,
                   Stream& stream) {
  const int32_t* items = listed.data<int32_t>();
  return FoldAll(
      listed.size(), stream,
      SPARSED_LAMBDA(int64_t i)->double { return double{parts[i]} * array[items[i]]; }, Plus(),
      SPARSED_LAMBDA(double sum) { *dot = sum; });
}

template <typename T>
absl::Status ListAs(const ShardView& a, const T* values, int64_t first, EntryOrder order,
                    const ListedEntries& result, Stream& stream) {
  int32_t* indices = result.indices.data<int32_t>();
  T* listed = result.values.data<T>();
  return ForEach(
      result.indices.size(), stream, SPARSED_LAMBDA(int64_t i) {
        const ShardView::Entry entry = a.At(a.RowOf(first + i), first + i, order);
        indices[i] = order == EntryOrder::kStored ? a.halo.Global(entry.column) : entry.column;
        listed[i] = values[entry.place];
      });
}

template <typename T>
absl::Status PlaceAs(const ShardView& a, const T* listed, EntryOrder order, T* values,
                     Stream& stream) {
  return ForEachEntry(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        values[a.At(row, entry, order).place] = listed[entry];
      });
}

absl::StatusOr<CsrPattern> AllocatePattern(int64_t rows, int64_t columns, int64_t entries,
                                           Stream& stream) {
  CsrPattern pattern{rows, columns};
  SPARSED_ASSIGN_OR_RETURN(pattern.offsets, stream.Allocate(IndexTypeFor(entries), rows + 1));
  SPARSED_ASSIGN_OR_RETURN(pattern.indices, stream.Allocate(DType::kI32, entries));
  return pattern;
}

}  // namespace

absl::StatusOr<DeviceArray> CountFrom(int64_t first, int64_t count, const DeviceArray& rest,
                                      Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kI32, count + rest.size()));
  int32_t* numbers = result.data<int32_t>();
  const int32_t* others = rest.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      result.size(), stream, SPARSED_LAMBDA(int64_t i) {
        numbers[i] = i < count ? static_cast<int32_t>(first + i) : others[i - count];
      }));
  return result;
}

absl::StatusOr<DeviceArray> Regroup(const DeviceArray& items, int from, int to, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                           stream.Allocate(DType::kI32, items.size() / from * to));
  const int32_t* before = items.data<int32_t>();
  int32_t* after = result.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      result.size(), stream, SPARSED_LAMBDA(int64_t i) {
        after[i] = before[i / to * from] / from * to + static_cast<int32_t>(i % to);
      }));
  return result;
}

// By sorting, so that the scratch grows with the border and not with the whole matrix.
absl::StatusOr<DeviceArray> FindGhosts(const DeviceArray& indices, int64_t first, int64_t count,
                                       int node_size, Stream& stream) {
  const int32_t* items = indices.data<int32_t>();
  const auto is_ghost = SPARSED_LAMBDA(int64_t i)->bool {
    return items[i] >= 0 && (items[i] < first || items[i] >= first + count);
  };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks named, Mark(indices.size(), memory, stream, is_ghost));
  SPARSED_ASSIGN_OR_RETURN(const int64_t mentions, named.Count(stream));
  if (mentions == 0) return DeviceArray(DType::kI32, 0, nullptr);
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(mentions, stream));
  SPARSED_RETURN_IF_ERROR(stream.Zero(pairs.values.data(), pairs.values.bytes()));
  int64_t* keys = pairs.keys.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      indices.size(), stream, SPARSED_LAMBDA(int64_t i) {
        if (named.Has(i)) keys[named.Before(i)] = items[i] / node_size;
      }));
  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, BitsFor(kMaxDimension), stream));

  const int64_t* sorted = pairs.keys.data<int64_t>();
  const auto is_new = SPARSED_LAMBDA(int64_t i)->bool {
    return i == 0 || sorted[i] != sorted[i - 1];
  };
  SPARSED_ASSIGN_OR_RETURN(const Marks distinct, Mark(mentions, memory, stream, is_new));
  SPARSED_ASSIGN_OR_RETURN(const int64_t node_count, distinct.Count(stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.Allocate(DType::kI32, node_count));
  int32_t* nodes = result.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      mentions, stream, SPARSED_LAMBDA(int64_t i) {
        if (distinct.Has(i)) nodes[distinct.Before(i)] = static_cast<int32_t>(sorted[i]);
      }));
  return Regroup(result, 1, node_size, stream);
}

absl::Status Renumber(const DeviceArray& indices, const Halo& halo, Stream& stream) {
  const HaloView view(halo, halo.own_count());
  int32_t* items = indices.data<int32_t>();
  return ForEach(
      indices.size(), stream, SPARSED_LAMBDA(int64_t i) {
        if (items[i] >= 0) items[i] = view.Extended(items[i]);
      });
}

absl::StatusOr<DeviceArray> TakeItems(const DeviceArray& array, const DeviceArray& items,
                                      int64_t width, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                           stream.Allocate(array.dtype(), items.size() * width));
  const auto take = [&]<typename Bits>(Bits) {
    return TakeAs(array.data<const Bits>(), items.data<int32_t>(), width, result, stream);
  };
  const int64_t size = SizeOf(array.dtype());
  SPARSED_RETURN_IF_ERROR(size == 1   ? take(uint8_t{})
                          : size == 4 ? take(uint32_t{})
                                      : take(uint64_t{}));
  return result;
}

absl::Status AddItems(const DeviceArray& parts, const DeviceArray& items, const DeviceArray& array,
                      Stream& stream) {
  if (parts.empty()) return absl::OkStatus();
  const auto add = [&]<typename T>(T) { return AddAs(parts, items, array.data<T>(), stream); };
  return array.dtype() == DType::kI64 ? add(int64_t{}) : VisitReal(array.dtype(), add);
}

absl::StatusOr<DeviceArray> DotItems(const DeviceArray& parts, const DeviceArray& items,
                                     const DeviceArray& array, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray dot, stream.Allocate(DType::kF64, 1));
  SPARSED_RETURN_IF_ERROR(VisitReal(array.dtype(), [&]<typename T>(T) {
    return DotAs<T>(parts.data<T>(), items, array.data<T>(), dot.data<double>(), stream);
  }));
  return dot;
}

absl::Status SumInOrder(const DeviceArray& parts, const DeviceArray& sums, Stream& stream) {
  const double* terms = parts.data<double>();
  double* totals = sums.data<double>();
  const int64_t count = sums.size();
  const int64_t end = parts.size();
  return ForEach(
      count, stream, SPARSED_LAMBDA(int64_t i) {
        double total = 0;
        for (int64_t at = i; at < end; at += count) total += terms[at];
        totals[i] = total;
      });
}

absl::Status SplitPattern(const CsrPattern& rows, Shard& shard, Stream& stream) {
  const PatternView a(rows);
  const auto own_columns = static_cast<int32_t>(shard.halo.own_count());
  const HaloView halo(shard.halo, own_columns);
  const auto is_outside = SPARSED_LAMBDA(int64_t entry)->bool {
    return !halo.IsOwn(a.indices[entry]);
  };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks outside, Mark(a.entries(), memory, stream, is_outside));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, outside.Count(stream));
  SPARSED_ASSIGN_OR_RETURN(shard.own.pattern,
                           AllocatePattern(a.rows, own_columns, a.entries() - count, stream));
  SPARSED_ASSIGN_OR_RETURN(shard.border.pattern,
                           AllocatePattern(a.rows, shard.halo.ghosts().size(), count, stream));
  const PatternView own(shard.own.pattern);
  const PatternView border(shard.border.pattern);
  SPARSED_RETURN_IF_ERROR(ForEach(
      a.rows + 1, stream, SPARSED_LAMBDA(int64_t row) {
        const int64_t before = outside.Before(a.Offset(row));
        own.SetOffset(row, a.Offset(row) - before);
        border.SetOffset(row, before);
      }));
  return ForEach(
      a.entries(), stream, SPARSED_LAMBDA(int64_t entry) {
        const int32_t column = halo.Extended(a.indices[entry]);
        if (outside.Has(entry)) {
          border.indices[outside.Before(entry)] = column - own_columns;
        } else {
          own.indices[entry - outside.Before(entry)] = column;
        }
      });
}

absl::StatusOr<FilledRows> DropEmptyRows(const CsrPattern& pattern, Stream& stream) {
  const PatternView a(pattern);
  const auto is_filled = SPARSED_LAMBDA(int64_t row)->bool { return a.Length(row) > 0; };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks filled, Mark(a.rows, memory, stream, is_filled));
  FilledRows result{.pattern = pattern};
  CsrPattern& kept = result.pattern;
  SPARSED_ASSIGN_OR_RETURN(kept.rows, filled.Count(stream));
  SPARSED_ASSIGN_OR_RETURN(kept.offsets, stream.Allocate(pattern.offsets.dtype(), kept.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(result.rows, stream.Allocate(DType::kI32, kept.rows));
  const PatternView b(kept);
  int32_t* rows = result.rows.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      a.rows + 1, stream, SPARSED_LAMBDA(int64_t row) {
        if (row < a.rows && !filled.Has(row)) return;
        b.SetOffset(filled.Before(row), a.Offset(row));
        if (row < a.rows) rows[filled.Before(row)] = static_cast<int32_t>(row);
      }));
  return result;
}

absl::StatusOr<DeviceArray> ListOffsets(const Shard& shard, int64_t first, int64_t count,
                                        int64_t base, DType dtype, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, count));
  const ShardView a(shard);
  const OffsetsView offsets(result);
  SPARSED_RETURN_IF_ERROR(ForEach(
      count, stream, SPARSED_LAMBDA(int64_t i) { offsets.Set(i, base + a.Offset(first + i)); }));
  return result;
}

absl::StatusOr<ListedEntries> ListEntries(const Shard& shard, int64_t first, int64_t count,
                                          EntryOrder order, Stream& stream) {
  ListedEntries result;
  SPARSED_ASSIGN_OR_RETURN(result.indices, stream.Allocate(DType::kI32, count));
  SPARSED_ASSIGN_OR_RETURN(result.values, stream.Allocate(shard.values.dtype(), count));
  SPARSED_RETURN_IF_ERROR(VisitReal(shard.values.dtype(), [&]<typename T>(T) {
    return ListAs<T>(ShardView(shard), shard.values.data<T>(), first, order, result, stream);
  }));
  return result;
}

absl::StatusOr<DeviceArray> ArrangeValues(const Shard& shard, const DeviceArray& listed,
                                          EntryOrder order, Stream& stream) {
  const int64_t own = shard.own.pattern.entries();
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray values,
      stream.Allocate(listed.dtype(), shard.border_start() + shard.border.pattern.entries()));
  const DeviceArray gap = values.View(own, shard.border_start() - own);
  SPARSED_RETURN_IF_ERROR(stream.Zero(gap.data(), gap.bytes()));
  SPARSED_RETURN_IF_ERROR(VisitReal(listed.dtype(), [&]<typename T>(T) {
    return PlaceAs<T>(ShardView(shard), listed.data<T>(), order, values.data<T>(), stream);
  }));
  return values;
}

}  // namespace sparsed::SPARSED_BACKEND
