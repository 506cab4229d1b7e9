#include "server/values/sharded_upload.h"

#include "kernels/core/text.h"
#include "kernels/runtime/reservation.h"
#include "server/observe/watchdog_scope.h"

namespace sparsed {
namespace {

constexpr int64_t kStagedBytes = 4 << 20;

struct ArrivingShard final : RankState {
  SparseListing listing;
  std::optional<Reservation> room;
  std::array<SpreadArray, kRowIndices + 1> arrays;
  ShardAssembly assembly;
};

DeviceArray BytesOf(const DeviceArray& array) {
  const auto owner = std::make_shared<DeviceArray>(array);
  return {DType::kBool, array.bytes(), {owner, array.data()}};
}

struct BeginShards {
  struct Local {};
  absl::Status Run(Rank& rank, Local&) const {
    Ranks& ranks = rank.ranks;
    const auto state = std::make_shared<ArrivingShard>();
    state->listing = listing;
    Reservation& room = state->room.emplace(rank.stream.device().budget());
    SPARSED_RETURN_IF_ERROR(
        WithContext(room.GrowTo(listing.stored_bytes() / ranks.size()), "its shard"));
    for (int i = 0; auto& [elements, own] : state->arrays) {
      const auto [dtype, length] = listing.arrays[i];
      elements = i++ == kOffsets ? Partition::OnRankZero(length, ranks.size())
                                 : Partition::Even(length, ranks.size());
      absl::StatusOr<DeviceArray> part = ranks.host().Allocate(dtype, elements.count(ranks.rank()));
      SPARSED_RETURN_IF_ERROR(WithContext(part.status(), "on its host"));
      own = *std::move(part);
    }
    SPARSED_RETURN_IF_ERROR(ranks.Agree());
    rank.states[upload] = state;
    return absl::OkStatus();
  }

  int64_t upload;
  SparseListing listing;
};

struct WritePiece {
  struct Local {
    DeviceArray bytes{DType::kBool, 0, nullptr};
  };
  absl::Status Run(Rank& rank, Local& local) const {
    Ranks& ranks = rank.ranks;
    const SpreadArray& to = rank.Get<ArrivingShard>(upload).arrays[array];
    const Partition all = to.elements.Times(SizeOf(to.own.dtype()));
    const Partition piece = all.Window(offset, bytes);
    const int self = ranks.rank();
    const int64_t skipped = std::max<int64_t>(offset - all.first(self), 0);
    return ranks.AllToAll(local.bytes, piece.Window(0, local.bytes.size()),
                          BytesOf(to.own).View(skipped, piece.count(self)),
                          Partition::OnRankZero(piece.count(self), ranks.size()), ranks.host());
  }

  int64_t upload;
  int array;
  int64_t offset, bytes;
};

struct SortShards {
  struct Local {
    bool moved = false;
  };
  absl::Status Run(Rank& rank, Local& local) const {
    const WatchdogScope on_the_hosts(/*on=*/false);
    auto& state = rank.Get<ArrivingShard>(upload);
    const SparseListing& listing = state.listing;
    const auto take = [&](int array) { return std::exchange(state.arrays[array], {}); };
    SPARSED_ASSIGN_OR_RETURN(
        state.assembly, AssembleShard({listing.format, listing.rows, listing.columns,
                                       listing.entry_rows, listing.entry_columns, take(kOffsets),
                                       take(kRowIndices), take(kIndices), take(kValues)},
                                      listing.keep_mapping, rank.ranks));
    local.moved = state.assembly.moved;
    if (!local.moved) state.assembly.map = {take(kMapOrder), take(kMapStarts)};
    return absl::OkStatus();
  }

  int64_t upload;
};

struct PlaceShards {
  struct Local {
    std::vector<ShardSize> shards;
    ArrayType order, starts;
  };
  absl::Status Run(Rank& rank, Local& local) const {
    auto& state = rank.Get<ArrivingShard>(upload);
    state.room.reset();
    SpmvPlanOptions options;
    if (state.listing.skip_analysis) options.form = SpmvForm::kCsr;
    ShardAnalysis analysis;
    SPARSED_ASSIGN_OR_RETURN(analysis.shard, CopyToDevice(state.assembly.shard, rank.stream));
    const auto pattern =
        std::make_shared<Pattern>(analysis.shard.own.pattern, UploadOrder(), EntryMap(), options);
    SPARSED_RETURN_IF_ERROR(pattern->Analyse(rank.stream));
    SPARSED_ASSIGN_OR_RETURN(
        analysis.plan, PlanShard(analysis.shard, pattern->known_plan(), options, rank.stream));
    const auto resident = std::make_shared<ResidentShard>();
    resident->entries = state.assembly.entries;
    const auto& [order, starts] = resident->upload_map = state.assembly.map;
    SPARSED_ASSIGN_OR_RETURN(local.shards, resident->Hold(pattern, std::move(analysis)));
    local.order = {order.own.dtype(), order.elements.total()};
    local.starts = {starts.own.dtype(), starts.elements.total()};
    SPARSED_RETURN_IF_ERROR(rank.ranks.Agree());
    rank.states[upload] = resident;
    return absl::OkStatus();
  }

  int64_t upload;
};

ValueLayout LayoutOf(const SparseListing& listing, bool moved, const PlaceShards::Local& placed) {
  int64_t entries = 0;
  for (const ShardSize& shard : placed.shards) entries += shard.entries;
  const ArrayType& values = listing.arrays[kValues];
  ValueLayout layout{ValueType::Sparse(values.dtype, {listing.rows, listing.columns}, entries)};
  if (moved) layout.type.order = {true, listing.keep_mapping, values.length};
  if (listing.skip_analysis) layout.spmv.form = SpmvForm::kCsr;
  layout.arrays = {{{values.dtype, entries},
                    {IndexTypeFor(entries), listing.rows + 1},
                    {DType::kI32, entries},
                    placed.order,
                    placed.starts}};
  return layout;
}

}  // namespace

SparseListing SparseListing::Of(const ValueLayout& layout) {
  SparseListing listing{.rows = layout.type.shape[0],
                        .columns = layout.type.shape[1],
                        .skip_analysis = layout.spmv.form.has_value()};
  std::ranges::copy(layout.arrays, listing.arrays.begin());
  return listing;
}

int64_t SparseListing::stored_bytes() const {
  return ValueType::Sparse(arrays[kValues].dtype, {rows, columns}, arrays[kValues].length).bytes();
}

bool ShouldShard(const Group* group, const SparseListing& listing, Sharding policy) {
  if (group == nullptr || listing.rows < kMinShardRows * group->ranks().size()) return false;
  if (policy == Sharding::kWheneverPossible) return true;
  const int64_t limit = group->ranks().memory().front().limit;
  return listing.stored_bytes() > limit / (policy == Sharding::kIfLargeToHold ? 2 : 4);
}

absl::StatusOr<ShardedUpload> ShardedUpload::Begin(Group& group, const SparseListing& listing) {
  const ChargeTo nobody(nullptr);
  ShardedUpload upload(group.NewObject(), listing);
  SPARSED_RETURN_IF_ERROR(group.Run(BeginShards{upload.object_->id(), listing}, nullptr));
  return upload;
}

absl::Status ShardedUpload::Write(int array, int64_t offset,
                                  std::span<const HostBytes> pieces) const {
  const auto joined = std::make_shared<std::vector<std::byte>>();
  for (const HostBytes piece : pieces) joined->insert(joined->end(), piece.begin(), piece.end());
  const int64_t bytes = std::ssize(*joined);
  const auto local = std::make_shared<WritePiece::Local>(
      WritePiece::Local{{DType::kBool, bytes, {joined, joined->data()}}});
  return object_->group().Run(WritePiece{object_->id(), array, offset, bytes}, local);
}

absl::Status ShardedUpload::Write(int array, int64_t offset, const std::byte* from, int64_t bytes,
                                  Stream& stream) const {
  std::vector<std::byte> buffer;
  for (int64_t done = 0; done < bytes; done += kStagedBytes) {
    buffer.resize(std::min(kStagedBytes, bytes - done));
    SPARSED_RETURN_IF_ERROR(stream.Copy(buffer.data(), from + done, std::ssize(buffer)));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    const HostBytes piece = buffer;
    SPARSED_RETURN_IF_ERROR(Write(array, offset + done, {&piece, 1}));
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> ShardedUpload::Finish(const ValueLayout* stored) && {
  const ChargeTo nobody(nullptr);
  const std::shared_ptr<const GroupObject> object = std::move(object_);
  Group& group = object->group();
  // It uses the arrays up, so it cannot be repeated.
  const auto sorted = std::make_shared<SortShards::Local>();
  SPARSED_RETURN_IF_ERROR(group.Wait(group.Submit(SortShards{object->id()}, sorted)));
  if (stored != nullptr && sorted->moved) return Invalid("its entries are out of order");
  const auto placed = std::make_shared<PlaceShards::Local>();
  SPARSED_RETURN_IF_ERROR(group.Run(PlaceShards{object->id()}, placed));
  ValueLayout layout = stored != nullptr ? *stored : LayoutOf(listing_, sorted->moved, *placed);
  layout.type.sharded = true;
  return Value(std::make_shared<ShardedMatrix>(object, std::move(layout), placed->shards));
}

}  // namespace sparsed
