// Entries go through three stages: to a rank that has all of their row; sorted and merged there;
// and to the rank that will keep them, which only the merged rows can tell.
#include "kernels/sharded/assemble.h"

#include "kernels/ops/assemble.h"
#include "kernels/ops/expand_blocks.h"

namespace sparsed {
namespace {

// Large shards begin at a multiple of most sizes that the blocks of block Jacobi may have.
constexpr int64_t kLargeUnit = 96;
constexpr int64_t kMinLargeShardRows = 64 * kLargeUnit;
// The rows of COO are first dealt out in this many bins for each rank.
constexpr int64_t kBinsPerRank = 256;

// Lines are the rows of CSR, or the columns of CSC.
struct Lines {
  Partition lines, entries;
  DeviceArray offsets;  // This rank's, from zero.
};

// A rank's entries once it has all that fall in its rows.
struct Collected {
  RawPattern pattern;
  DeviceArray values;
  // Where each value was in the upload: at `first` and on, unless `positions` says.
  int64_t first = 0;
  DeviceArray positions;
};

// Splits `count` lines, whose `offsets` rank 0 has, at multiples of `unit`.
absl::StatusOr<Lines> Balance(const DeviceArray& offsets, int64_t count, int64_t unit,
                              Ranks& ranks) {
  const int size = ranks.size();
  std::vector<int64_t> lines(size + 1), entries(size + 1);
  for (int rank = 1; rank <= size && ranks.rank() == 0; ++rank) {
    const OffsetsView all(offsets);
    const int64_t share = all[count] * rank / size;
    const int64_t line = PartitionPoint(count, [&](int64_t i) { return all[i] < share; });
    const int64_t last = std::max<int64_t>(count / unit - (size - rank), 0) * unit;
    const int64_t nearest = std::max((line + unit / 2) / unit * unit, lines[rank - 1] + unit);
    lines[rank] = rank == size ? count : std::min(nearest, last);
    entries[rank] = all[lines[rank]];
  }
  SPARSED_RETURN_IF_ERROR(ranks.Broadcast(std::span(lines)));
  SPARSED_RETURN_IF_ERROR(ranks.Broadcast(std::span(entries)));
  Lines result{Partition(std::move(lines)), Partition(std::move(entries))};

  const DeviceArray starts = offsets.View(0, ranks.rank() == 0 ? count : 0);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray own,
                           ranks.Scatter(starts, result.lines, 1, ranks.host()));
  const int64_t own_entries = result.entries.count(ranks.rank());
  SPARSED_ASSIGN_OR_RETURN(result.offsets,
                           ranks.host().Allocate(IndexTypeFor(own_entries), own.size() + 1));
  const OffsetsView from(own), to(result.offsets);
  for (int64_t i = 0; i < own.size(); ++i) to.Set(i, from[i] - from[0]);
  to.Set(own.size(), own_entries);
  return result;
}

absl::Status MoveTo(const Partition& elements, SpreadArray& array, Ranks& ranks) {
  SPARSED_ASSIGN_OR_RETURN(array.own,
                           ranks.Repartition(array.own, array.elements, elements, ranks.host()));
  array.elements = elements;
  return absl::OkStatus();
}

absl::Status Check(SpreadEntries& raw, Ranks& ranks) {
  if (raw.format != SparseFormat::kCoo && ranks.rank() == 0) {
    const int64_t listed = raw.values.elements.total() / (raw.entry_rows * raw.entry_columns);
    SPARSED_RETURN_IF_ERROR(CheckOffsets(raw.offsets.own, listed, ranks.host()));
  }
  const auto check = [&](SpreadArray& indices, std::string_view axis, int64_t extent) {
    return CheckAndNarrow(indices.own, axis, extent, indices.elements.first(ranks.rank()),
                          ranks.host());
  };
  SPARSED_RETURN_IF_ERROR(check(raw.row_indices, "row", raw.rows / raw.entry_rows));
  return check(raw.column_indices, "column", raw.columns / raw.entry_columns);
}

absl::StatusOr<Collected> CollectCsr(SpreadEntries raw, Ranks& ranks) {
  SPARSED_ASSIGN_OR_RETURN(const Lines rows,
                           Balance(raw.offsets.own, raw.rows / raw.entry_rows, 1, ranks));
  SPARSED_RETURN_IF_ERROR(MoveTo(rows.entries, raw.column_indices, ranks));
  SPARSED_RETURN_IF_ERROR(
      MoveTo(rows.entries.Times(raw.entry_rows * raw.entry_columns), raw.values, ranks));
  return Collected{{SparseFormat::kCsr,
                    rows.lines.count(ranks.rank()),
                    raw.columns / raw.entry_columns,
                    rows.offsets,
                    {},
                    raw.column_indices.own},
                   raw.values.own,
                   raw.values.elements.first(ranks.rank())};
}

// Makes COO of CSC.
absl::Status ListColumns(SpreadEntries& raw, Ranks& ranks) {
  SPARSED_ASSIGN_OR_RETURN(const Lines columns, Balance(raw.offsets.own, raw.columns, 1, ranks));
  SPARSED_RETURN_IF_ERROR(MoveTo(columns.entries, raw.row_indices, ranks));
  SPARSED_RETURN_IF_ERROR(MoveTo(columns.entries, raw.values, ranks));
  SPARSED_ASSIGN_OR_RETURN(raw.column_indices.own,
                           ranks.host().Allocate(DType::kI32, raw.values.own.size()));
  int32_t* indices = raw.column_indices.own.data<int32_t>();
  const OffsetsView offsets(columns.offsets);
  for (int64_t i = 0; i + 1 < columns.offsets.size(); ++i) {
    std::fill(indices + offsets[i], indices + offsets[i + 1],
              columns.lines.first(ranks.rank()) + i);
  }
  return absl::OkStatus();
}

// Rows with about equally many of the entries that have these row indices.
absl::StatusOr<Partition> DealRows(std::span<const int32_t> indices, int64_t rows, int64_t entries,
                                   Ranks& ranks) {
  const int64_t bins = kBinsPerRank * ranks.size();
  const int64_t height = CeilDiv(rows, bins);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray histogram, ranks.host().Allocate(DType::kF64, bins));
  const std::span<double> counts(histogram.data<double>(), bins);
  std::ranges::fill(counts, 0);
  for (const int32_t row : indices) ++counts[row / height];
  SPARSED_RETURN_IF_ERROR(ranks.AllReduce(histogram, ranks.host()));
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), 0.0);
  std::vector<int64_t> starts(ranks.size() + 1, rows);
  for (int rank = 0; rank < ranks.size(); ++rank) {
    const auto bin = std::ranges::lower_bound(counts, 1.0 * entries * rank / ranks.size());
    starts[rank] = std::min(rows, (bin - counts.begin()) * height);
  }
  return Partition(std::move(starts));
}

// The entries of a row stay in the order of the upload, in which duplicates are summed.
absl::StatusOr<Collected> CollectCoo(SpreadEntries raw, Ranks& ranks) {
  Stream& host = ranks.host();
  const std::span<const int32_t> indices(raw.row_indices.own.data<int32_t>(),
                                         raw.row_indices.own.size());
  SPARSED_ASSIGN_OR_RETURN(const Partition rows,
                           DealRows(indices, raw.rows, raw.values.elements.total(), ranks));
  std::vector<int64_t> next(ranks.size());
  for (const int32_t row : indices) ++next[rows.OwnerOf(row)];
  const Partition sent = Partition::OfCounts(next);
  for (int peer = 0; peer < ranks.size(); ++peer) next[peer] = sent.first(peer);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray positions, host.Allocate(DType::kI64, sent.total()));
  const std::span<int64_t> order(positions.data<int64_t>(), positions.size());
  for (int64_t i = 0; i < std::ssize(indices); ++i) order[next[rows.OwnerOf(indices[i])]++] = i;

  SPARSED_ASSIGN_OR_RETURN(const Partition received, ranks.ReceivedFor(sent));
  const auto send = [&](DeviceArray& array) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray in, host.Allocate(array.dtype(), received.total()));
    return ranks.AllToAll(std::exchange(array, in), sent, in, received, host);
  };
  for (SpreadArray* array : {&raw.row_indices, &raw.column_indices, &raw.values}) {
    const int64_t size = SizeOf(array->own.dtype());
    SPARSED_ASSIGN_OR_RETURN(DeviceArray by_rank, host.Allocate(array->own.dtype(), sent.total()));
    for (int64_t i = 0; i < sent.total(); ++i) {
      std::copy_n(array->own.data() + order[i] * size, size, by_rank.data() + i * size);
    }
    array->own = std::move(by_rank);
    SPARSED_RETURN_IF_ERROR(send(array->own));
  }
  for (int64_t& position : order) position += raw.values.elements.first(ranks.rank());
  SPARSED_RETURN_IF_ERROR(send(positions));
  for (int32_t& row : std::span(raw.row_indices.own.data<int32_t>(), received.total())) {
    row -= static_cast<int32_t>(rows.first(ranks.rank()));
  }
  return Collected{{SparseFormat::kCoo,
                    rows.count(ranks.rank()),
                    raw.columns,
                    {},
                    raw.row_indices.own,
                    raw.column_indices.own},
                   raw.values.own,
                   0,
                   positions};
}

// Sets `moved` and `map` from the maps of the ranks, of which this one's leaves `stored` entries.
absl::Status JoinMaps(const Collected& collected, const EntryMap& map, int64_t stored,
                      bool keep_map, Ranks& ranks, ShardAssembly& result) {
  const int64_t count = collected.values.size();
  SPARSED_ASSIGN_OR_RETURN(const Partition listed, ranks.PartitionOf(count));
  SPARSED_ASSIGN_OR_RETURN(const Partition kept, ranks.PartitionOf(stored));
  const int64_t first = listed.first(ranks.rank());
  const auto source_of = [&](int64_t i) {
    const int64_t own = map.identity() ? i : OffsetsView(map.order)[i];
    return collected.positions.empty() ? collected.first + own
                                       : collected.positions.data<int64_t>()[own];
  };
  bool moved = stored < count;
  for (int64_t i = 0; i < count && !moved; ++i) moved = source_of(i) != first + i;
  SPARSED_ASSIGN_OR_RETURN(result.moved, ranks.Any(moved));
  if (!result.moved || !keep_map) return absl::OkStatus();

  const auto fill = [&](SpreadArray& array, Partition elements, auto element) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(array.own, ranks.host().Allocate(IndexTypeFor(listed.total()),
                                                              elements.count(ranks.rank())));
    array.elements = std::move(elements);
    for (int64_t i = 0; i < array.own.size(); ++i) OffsetsView(array.own).Set(i, element(i));
    return absl::OkStatus();
  };
  SPARSED_RETURN_IF_ERROR(fill(result.map.order, listed, source_of));
  if (kept == listed) return absl::OkStatus();
  return fill(result.map.starts, kept.WithEnd(), [&](int64_t i) {
    return first + (map.starts.empty() ? i : OffsetsView(map.starts)[i]);
  });
}

// Moves sorted rows to the ranks that keep them.
absl::StatusOr<Lines> Rebalance(Csr& own, Ranks& ranks) {
  Stream& host = ranks.host();
  SPARSED_ASSIGN_OR_RETURN(const Partition rows, ranks.PartitionOf(own.pattern.rows));
  SPARSED_ASSIGN_OR_RETURN(const Partition entries, ranks.PartitionOf(own.pattern.entries()));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray offsets,
                           host.Allocate(DType::kI64, rows.WithEnd().count(ranks.rank())));
  for (int64_t i = 0; i < offsets.size(); ++i) {
    offsets.data<int64_t>()[i] = entries.first(ranks.rank()) + OffsetsView(own.pattern.offsets)[i];
  }
  SPARSED_ASSIGN_OR_RETURN(offsets, ranks.Gather(offsets, rows.WithEnd(), 1, host));
  const bool large = rows.total() >= kMinLargeShardRows * ranks.size();
  SPARSED_ASSIGN_OR_RETURN(
      Lines kept, Balance(offsets, rows.total(), large ? kLargeUnit : kMinShardRows, ranks));
  own.pattern.rows = kept.lines.count(ranks.rank());
  own.pattern.offsets = kept.offsets;
  for (DeviceArray* array : {&own.pattern.indices, &own.values}) {
    SPARSED_ASSIGN_OR_RETURN(*array, ranks.Repartition(*array, entries, kept.entries, host));
  }
  return kept;
}

}  // namespace

absl::StatusOr<ShardAssembly> AssembleShard(SpreadEntries raw, bool keep_map, Ranks& ranks) {
  Stream& host = ranks.host();
  SPARSED_RETURN_IF_ERROR(Check(raw, ranks));
  if (raw.format == SparseFormat::kCsc) SPARSED_RETURN_IF_ERROR(ListColumns(raw, ranks));
  ShardAssembly result;
  Csr own;
  {
    const int64_t height = raw.entry_rows;
    const int64_t width = raw.entry_columns;
    const auto collect = raw.format == SparseFormat::kCsr ? CollectCsr : CollectCoo;
    SPARSED_ASSIGN_OR_RETURN(const Collected collected, collect(std::move(raw), ranks));
    SPARSED_ASSIGN_OR_RETURN(const Assembly sorted,
                             AssembleFromBlocks(collected.pattern, height, width, host));
    own.pattern = sorted.pattern;
    SPARSED_ASSIGN_OR_RETURN(own.values, MapValues(sorted.map, collected.values, host));
    SPARSED_RETURN_IF_ERROR(
        JoinMaps(collected, sorted.map, own.values.size(), keep_map, ranks, result));
  }
  SPARSED_ASSIGN_OR_RETURN(const Lines rows, Rebalance(own, ranks));
  result.entries = rows.entries;
  const int64_t columns = own.pattern.columns;
  SPARSED_ASSIGN_OR_RETURN(
      result.shard,
      SplitRows(ranks, own, rows.lines,
                columns == rows.lines.total() ? rows.lines : Partition::Even(columns, ranks.size()),
                1, host));
  return result;
}

}  // namespace sparsed
