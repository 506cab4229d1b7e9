#include "kernels/sharded/shard.h"

#include "kernels/ops/assemble.h"
#include "kernels/ops/sparse.h"
#include "kernels/sharded/kernels.h"

namespace sparsed {
namespace {

// Of one of the shard's two parts. Its columns are the global numbers of the shard's rows.
absl::StatusOr<Csr> TransposePart(const Shard& shard, const Csr& part, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const Assembly mirror, Transpose(part.pattern, stream));
  Csr result{mirror.pattern};
  result.pattern.columns = shard.rows.total();
  SPARSED_ASSIGN_OR_RETURN(result.values, MapValues(mirror.map, part.values, stream));
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray rows,
      SPARSED_DISPATCH(stream, CountFrom(shard.first_row(), part.pattern.rows, {}, stream)));
  SPARSED_ASSIGN_OR_RETURN(
      result.pattern.indices,
      SPARSED_DISPATCH(stream, TakeItems(rows, mirror.pattern.indices, 1, stream)));
  return result;
}

absl::StatusOr<bool> AreEqual(const CsrPattern& a, const CsrPattern& b, Stream& stream) {
  if (a.rows != b.rows || a.columns != b.columns) return false;
  SPARSED_ASSIGN_OR_RETURN(const int64_t row, FindDifferentRow(a, b, stream));
  return row == a.rows;
}

absl::StatusOr<bool> AreEqualHere(const Shard& a, const Shard& b, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const bool own, AreEqual(a.own.pattern, b.own.pattern, stream));
  SPARSED_ASSIGN_OR_RETURN(const bool border, AreEqual(a.border.pattern, b.border.pattern, stream));
  SPARSED_ASSIGN_OR_RETURN(const HostArray first, stream.ToHost(a.halo.ghosts()));
  SPARSED_ASSIGN_OR_RETURN(const HostArray second, stream.ToHost(b.halo.ghosts()));
  return own && border && std::ranges::equal(first.As<int32_t>(), second.As<int32_t>());
}

}  // namespace

absl::StatusOr<Shard> SplitRows(Ranks& ranks, const Csr& own, Partition rows, Partition columns,
                                int node_size, Stream& stream) {
  Shard shard;
  shard.rows = std::move(rows);
  SPARSED_ASSIGN_OR_RETURN(
      shard.halo, Halo::For(ranks, std::move(columns), own.pattern.indices, node_size, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, SplitPattern(own.pattern, shard, stream)));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values,
                           ArrangeValues(shard, own.values, EntryOrder::kStored, stream));
  return shard.WithValues(std::move(values));
}

absl::StatusOr<DeviceArray> CopyToDevice(const DeviceArray& on_host, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray copy, stream.Allocate(on_host.dtype(), on_host.size()));
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(copy.data(), on_host.data(), on_host.bytes()));
  return copy;
}

absl::StatusOr<Shard> CopyToDevice(const Shard& shard, Stream& stream) {
  Shard copy = shard;
  DeviceArray ghosts = shard.halo.ghosts();
  for (DeviceArray* array : {&copy.values, &copy.own.pattern.offsets, &copy.own.pattern.indices,
                             &copy.border.pattern.offsets, &copy.border.pattern.indices, &ghosts}) {
    SPARSED_ASSIGN_OR_RETURN(*array, CopyToDevice(*array, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(copy.halo, Halo::Of(*shard.ranks(), shard.halo.items(), ghosts, stream));
  return copy.WithValues(copy.values);
}

absl::StatusOr<DeviceArray> ListOffsets(const Shard& shard, int64_t first, int64_t count,
                                        int64_t base, DType dtype, Stream& stream) {
  return SPARSED_DISPATCH(stream, ListOffsets(shard, first, count, base, dtype, stream));
}

absl::StatusOr<ListedEntries> ListEntries(const Shard& shard, int64_t first, int64_t count,
                                          EntryOrder order, Stream& stream) {
  return SPARSED_DISPATCH(stream, ListEntries(shard, first, count, order, stream));
}

absl::StatusOr<Csr> JoinShard(const Shard& shard, EntryOrder order, Stream& stream) {
  const CsrPattern& own = shard.own.pattern;
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray offsets,
      ListOffsets(shard, 0, own.rows + 1, 0, IndexTypeFor(shard.entries()), stream));
  SPARSED_ASSIGN_OR_RETURN(const ListedEntries entries,
                           ListEntries(shard, 0, shard.entries(), order, stream));
  const int64_t columns =
      order == EntryOrder::kStored ? shard.halo.items().total() : shard.extended_columns();
  return Csr{{own.rows, columns, offsets, entries.indices}, entries.values};
}

absl::StatusOr<DeviceArray> ArrangeValues(const Shard& shard, const DeviceArray& listed,
                                          EntryOrder order, Stream& stream) {
  if (shard.ranks() == nullptr) return listed;
  return SPARSED_DISPATCH(stream, ArrangeValues(shard, listed, order, stream));
}

absl::StatusOr<Csr> MirrorBorder(const Shard& shard, Stream& stream) {
  if (shard.ranks() == nullptr) return Csr();
  SPARSED_ASSIGN_OR_RETURN(const Csr ghost_rows, TransposePart(shard, shard.border, stream));
  return shard.halo.SumAtOwners(ghost_rows, stream);
}

absl::StatusOr<Csr> TransposeShard(const Shard& shard, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const Csr border, MirrorBorder(shard, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr own, TransposePart(shard, shard.own, stream));
  return Add(1, own, 1, border, stream);
}

absl::StatusOr<bool> HaveSamePattern(const Shard& a, const Shard& b, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const bool equal, AreEqualHere(a, b, stream));
  SPARSED_ASSIGN_OR_RETURN(const bool differ, a.ranks()->Any(!equal));
  return !differ;
}

}  // namespace sparsed
