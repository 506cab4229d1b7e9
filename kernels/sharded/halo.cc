#include "kernels/sharded/halo.h"

#include "kernels/ops/assemble.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/spgemm.h"
#include "kernels/sharded/kernels.h"
#include "kernels/sparse/take.h"

namespace sparsed {
namespace {

// Rows travel as their lengths, between the hosts, and then as their entries.
struct HostRows {
  static absl::StatusOr<HostRows> Of(const CsrPattern& pattern, Ranks& ranks, Stream& stream) {
    SPARSED_ASSIGN_OR_RETURN(HostArray offsets, stream.ToHost(pattern.offsets));
    SPARSED_ASSIGN_OR_RETURN(offsets, offsets.Cast(DType::kI64));
    SPARSED_ASSIGN_OR_RETURN(HostRows rows, Allocate(pattern.rows, ranks));
    const std::span<const int64_t> starts = offsets.As<int64_t>();
    std::adjacent_difference(starts.begin() + 1, starts.end(), rows.lengths.data<int64_t>());
    rows.offsets.assign(starts.begin(), starts.end());
    return rows;
  }
  static absl::StatusOr<HostRows> Allocate(int64_t rows, Ranks& ranks) {
    SPARSED_ASSIGN_OR_RETURN(DeviceArray lengths, ranks.host().Allocate(DType::kI64, rows));
    return HostRows{std::move(lengths), std::vector<int64_t>(rows + 1)};
  }

  // Once `lengths` is filled: a matrix with those rows, whose entries are not set.
  absl::StatusOr<Csr> NewMatrixLike(const Csr& like, Stream& stream) {
    const int64_t* first = lengths.data<int64_t>();
    std::inclusive_scan(first, first + lengths.size(), offsets.begin() + 1);
    const int64_t entries = offsets.back();
    SPARSED_ASSIGN_OR_RETURN(const HostArray narrow,
                             HostArray::From(offsets).Cast(IndexTypeFor(entries)));
    Csr matrix{{lengths.size(), like.pattern.columns}};
    SPARSED_ASSIGN_OR_RETURN(matrix.pattern.offsets, stream.ToDevice(narrow));
    SPARSED_ASSIGN_OR_RETURN(matrix.pattern.indices, stream.Allocate(DType::kI32, entries));
    SPARSED_ASSIGN_OR_RETURN(matrix.values, stream.Allocate(like.values.dtype(), entries));
    return matrix;
  }

  Partition EntriesOf(const Partition& rows) const {
    return rows.Mapped([&](int64_t row) { return offsets[row]; });
  }

  DeviceArray lengths;
  std::vector<int64_t> offsets;
};

// As Ranks::AllToAll.
absl::StatusOr<Csr> ExchangeRows(Ranks& ranks, const Csr& out, const Partition& sent,
                                 const Partition& received, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostRows from, HostRows::Of(out.pattern, ranks, stream));
  SPARSED_ASSIGN_OR_RETURN(HostRows to, HostRows::Allocate(received.total(), ranks));
  SPARSED_RETURN_IF_ERROR(ranks.AllToAll(from.lengths, sent, to.lengths, received, ranks.host()));
  SPARSED_ASSIGN_OR_RETURN(Csr in, to.NewMatrixLike(out, stream));
  const Partition leaving = from.EntriesOf(sent);
  const Partition arriving = to.EntriesOf(received);
  SPARSED_RETURN_IF_ERROR(
      ranks.AllToAll(out.pattern.indices, leaving, in.pattern.indices, arriving, stream));
  SPARSED_RETURN_IF_ERROR(ranks.AllToAll(out.values, leaving, in.values, arriving, stream));
  return in;
}

}  // namespace

absl::StatusOr<Halo> Halo::Of(Ranks& ranks, Partition items, DeviceArray ghosts, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(HostArray listed, stream.ToHost(ghosts));
  const std::span<int32_t> numbers = listed.As<int32_t>();
  Halo halo;
  halo.ranks_ = &ranks;
  halo.ghosts_ = std::move(ghosts);
  halo.received_ = items.Mapped(
      [&](int64_t start) { return std::ranges::lower_bound(numbers, start) - numbers.begin(); });
  for (int32_t& number : numbers)
    number -= static_cast<int32_t>(items.first(items.OwnerOf(number)));
  halo.items_ = std::move(items);

  SPARSED_ASSIGN_OR_RETURN(const DeviceArray wanted, stream.ToDevice(listed));
  SPARSED_ASSIGN_OR_RETURN(halo.sent_, ranks.ReceivedFor(halo.received_));
  SPARSED_ASSIGN_OR_RETURN(halo.requested_, stream.Allocate(DType::kI32, halo.sent_.total()));
  SPARSED_RETURN_IF_ERROR(
      ranks.AllToAll(wanted, halo.received_, halo.requested_, halo.sent_, stream));
  return halo;
}

absl::StatusOr<Halo> Halo::For(Ranks& ranks, Partition items, const DeviceArray& indices,
                               int node_size, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray ghosts,
      SPARSED_DISPATCH(stream, FindGhosts(indices, items.first(ranks.rank()),
                                          items.count(ranks.rank()), node_size, stream)));
  return Of(ranks, std::move(items), std::move(ghosts), stream);
}

absl::StatusOr<Halo> Halo::Regrouped(int from, int to, Stream& stream) const {
  Halo halo = *this;
  if (ranks_ == nullptr || from == to) return halo;
  for (Partition* runs : {&halo.items_, &halo.received_, &halo.sent_}) {
    *runs = runs->Mapped([&](int64_t start) { return start / from * to; });
  }
  for (DeviceArray* items : {&halo.ghosts_, &halo.requested_}) {
    SPARSED_ASSIGN_OR_RETURN(*items, SPARSED_DISPATCH(stream, Regroup(*items, from, to, stream)));
  }
  return halo;
}

absl::StatusOr<DeviceArray> Halo::GlobalNumbers(Stream& stream) const {
  return SPARSED_DISPATCH(stream, CountFrom(first(), own_count(), ghosts_, stream));
}

absl::Status Halo::Fetch(const DeviceArray& own, const DeviceArray& ghosts, int64_t width,
                         Stream& stream, absl::FunctionRef<absl::Status()> meanwhile) const {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray packed,
                           SPARSED_DISPATCH(stream, TakeItems(own, requested_, width, stream)));
  return ranks_->AllToAll(packed, sent_.Times(width), ghosts, received_.Times(width), stream,
                          meanwhile);
}

absl::Status Halo::AddToOwners(const DeviceArray& ghosts, const DeviceArray& own, int64_t width,
                               Stream& stream, absl::FunctionRef<absl::Status()> meanwhile) const {
  const Partition runs = sent_.Times(width);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray parts, stream.Allocate(own.dtype(), runs.total()));
  SPARSED_RETURN_IF_ERROR(
      ranks_->AllToAll(ghosts, received_.Times(width), parts, runs, stream, meanwhile));
  // An item may come from several ranks, but only once from each.
  for (int peer = 0; peer < ranks_->size(); ++peer) {
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(
        stream, AddItems(parts.View(runs.first(peer), runs.count(peer)),
                         requested_.View(sent_.first(peer), sent_.count(peer)), own, stream)));
  }
  return absl::OkStatus();
}

int64_t Halo::WidthOf(const DeviceArray& extended) const {
  return extended.empty() ? 0 : extended.size() / (own_count() + ghosts_.size());
}

absl::StatusOr<DeviceArray> Halo::Extend(const DeviceArray& own, int64_t width,
                                         Stream& stream) const {
  if (ranks_ == nullptr) return own;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray extended,
                           stream.Allocate(own.dtype(), own.size() + ghosts_.size() * width));
  SPARSED_RETURN_IF_ERROR(stream.Copy(extended.data(), own.data(), own.bytes()));
  SPARSED_RETURN_IF_ERROR(Update(extended, stream));
  return extended;
}

absl::Status Halo::Update(const DeviceArray& extended, Stream& stream) const {
  if (ranks_ == nullptr) return absl::OkStatus();
  const int64_t width = WidthOf(extended);
  return Fetch(extended, extended.View(own_count() * width, ghosts_.size() * width), width, stream);
}

absl::Status Halo::Accumulate(const DeviceArray& extended, Stream& stream) const {
  if (ranks_ == nullptr) return absl::OkStatus();
  const int64_t width = WidthOf(extended);
  return AddToOwners(extended.View(own_count() * width, ghosts_.size() * width), extended, width,
                     stream);
}

absl::StatusOr<Csr> Halo::FetchRows(const Csr& own, Stream& stream) const {
  const Indices rows{.count = requested_.size(), .array = requested_, .extent = own_count()};
  SPARSED_ASSIGN_OR_RETURN(const Csr packed, TakeRows(own, rows, stream));
  return ExchangeRows(*ranks_, packed, sent_, received_, stream);
}

absl::StatusOr<Csr> Halo::SumAtOwners(const Csr& ghost_rows, Stream& stream) const {
  SPARSED_ASSIGN_OR_RETURN(const Csr parts,
                           ExchangeRows(*ranks_, ghost_rows, received_, sent_, stream));
  // The sums are a product with the matrix that has a one where a row has a part.
  const int64_t count = requested_.size();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray offsets,
                           SPARSED_DISPATCH(stream, CountFrom(0, count + 1, {}, stream)));
  SPARSED_ASSIGN_OR_RETURN(const Assembly members,
                           Transpose({count, own_count(), offsets, requested_}, stream));
  const MapOperand one{.number = 1};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray ones,
                           Map(Function::kCopy, {&one, 1}, parts.values.dtype(), {count}, stream));
  return Spgemm({members.pattern, ones}, parts, stream);
}

absl::StatusOr<Csr> ReplicateRows(Ranks& ranks, const Csr& own, const Partition& rows,
                                  Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostRows from, HostRows::Of(own.pattern, ranks, stream));
  SPARSED_ASSIGN_OR_RETURN(HostRows to, HostRows::Allocate(rows.total(), ranks));
  SPARSED_RETURN_IF_ERROR(ranks.Replicate(from.lengths, rows, to.lengths, ranks.host()));
  SPARSED_ASSIGN_OR_RETURN(Csr whole, to.NewMatrixLike(own, stream));
  const Partition entries = to.EntriesOf(rows);
  SPARSED_RETURN_IF_ERROR(
      ranks.Replicate(own.pattern.indices, entries, whole.pattern.indices, stream));
  SPARSED_RETURN_IF_ERROR(ranks.Replicate(own.values, entries, whole.values, stream));
  return whole;
}

}  // namespace sparsed
