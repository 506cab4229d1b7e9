#include "server/objects/upload.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "proto/cpp/errors.h"
#include "server/objects/outgoing.h"
#include "server/observe/meters.h"

namespace sparsed {
namespace {

constexpr size_t kMaxGaps = 1 << 16;

void AddRange(std::map<int64_t, int64_t>& ranges, int64_t start, int64_t end) {
  auto next = ranges.upper_bound(start);
  if (next != ranges.begin() && std::prev(next)->second >= start) start = (--next)->first;
  for (; next != ranges.end() && next->first <= end; next = ranges.erase(next)) {
    end = std::max(end, next->second);
  }
  ranges.emplace(start, end);
}

absl::Status Ended() {
  return Error(v1::ERROR_REASON_UPLOAD_NOT_FOUND, "the upload has already ended");
}

}  // namespace

absl::StatusOr<std::shared_ptr<Upload>> Upload::Begin(const v1::UploadHeader& header, Store& store,
                                                      Stream& stream,
                                                      const std::shared_ptr<MemoryAccount>& quota) {
  const v1::Contents& contents = header.contents();
  if (contents.kind_case() == v1::Contents::KIND_NOT_SET) {
    return Invalid("an upload begins with a header whose contents are dense or sparse");
  }
  SPARSED_RETURN_IF_ERROR(store.CheckName(header.name()));
  SPARSED_RETURN_IF_ERROR(store.CheckSession(header.session()));
  if (header.persist() && header.transient()) {
    return Invalid("an upload cannot set both persist and transient");
  }
  const bool persistent_elsewhere =
      std::ranges::count(header.order().persistent_names(), header.name()) > 0;
  const bool persist = header.persist() || (persistent_elsewhere && !header.transient());
  if (persist) SPARSED_RETURN_IF_ERROR(store.CheckMayPersist(header.name()));
  std::shared_ptr<Upload> upload(new Upload(quota));
  const ChargeTo charge_to(upload->charge_.account());
  if (persist || header.transient()) upload->persist_ = persist;
  // The rest of the order may be large, and would count against no limit while the upload is open.
  if (header.has_order()) upload->order_.emplace().set_after(header.order().after());
  upload->pin_ = header.pin();
  upload->name_ = header.name();
  upload->session_ = header.session();
  SPARSED_ASSIGN_OR_RETURN(upload->incoming_, contents.has_dense()
                                                  ? Incoming::Check(contents.dense(), store)
                                                  : Incoming::Check(contents.sparse(), store));
  const Incoming& incoming = upload->incoming_;
  if (header.shard() && incoming.type().kind != Kind::kSparse) {
    return Invalid("only a sparse matrix can be sharded, and this is {}",
                   Describe(incoming.type()));
  }
  const Sharding policy = header.shard() ? Sharding::kWheneverPossible : Sharding::kIfLargeToSort;
  if (incoming.type().kind == Kind::kSparse &&
      ShouldShard(store.group(), incoming.listing(), policy)) {
    SPARSED_RETURN_IF_ERROR(upload->BeginShards(store));
    SPARSED_RETURN_IF_ERROR(incoming.CopyTo(upload->shards_.value(), stream));
  } else {
    SPARSED_RETURN_IF_ERROR(upload->BeginWhole(store, stream));
  }
  for (const v1::ArrayField field : kArrayFields) {
    if (incoming.IsGiven(field)) upload->written_[field][0] = incoming.bytes(field);
  }
  return upload;
}

absl::Status Upload::BeginWhole(Store& store, Stream& stream) {
  return RetryOnOom(store.contention(), [&]() -> absl::Status {
    absl::StatusOr<PerArray<DeviceArray>> arrays = incoming_.Begin(stream);
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    SPARSED_ASSIGN_OR_RETURN(arrays_, std::move(arrays));
    return absl::OkStatus();
  });
}

absl::Status Upload::BeginShards(Store& store) {
  const SparseListing listing = incoming_.listing();
  SPARSED_ASSIGN_OR_RETURN(shards_charge_, Charge::Take(quota_, listing.stored_bytes()));
  SPARSED_ASSIGN_OR_RETURN(shards_, ShardedUpload::Begin(*store.group(), listing));
  return absl::OkStatus();
}

absl::Status Upload::Write(const v1::ChunkPlace& place, std::span<const HostBytes> pieces,
                           Stream& stream) {
  int64_t bytes = 0;
  for (const HostBytes piece : pieces) bytes += std::ssize(piece);
  return Write(place, bytes, stream, [&] {
    if (shards_) return shards_->Write(ListedArrayOf(place.array()), place.offset(), pieces);
    return stream.CopyPiecesToDevice(arrays_[place.array()].data() + place.offset(), pieces);
  });
}

absl::Status Upload::Write(const v1::ChunkPlace& place, const RegionBytes& from, Stream& stream) {
  return Write(place, from.size, stream, [&] {
    const std::byte* bytes = from.data.get();
    if (shards_) {
      return shards_->Write(ListedArrayOf(place.array()), place.offset(), bytes, from.size, stream);
    }
    return stream.Copy(arrays_[place.array()].data() + place.offset(), bytes, from.size);
  });
}

absl::Status Upload::Write(const v1::ChunkPlace& place, int64_t bytes, Stream& stream,
                           absl::FunctionRef<absl::Status()> copy) {
  const std::shared_lock phase(phase_);
  if (finished_) return Ended();
  SPARSED_RETURN_IF_ERROR(CheckPlace(place, bytes, incoming_.bytes(place.array())));
  if (bytes == 0) return absl::OkStatus();
  observe::CountBytesIn(bytes);
  absl::Status status = copy();
  status.Update(stream.Synchronize());
  SPARSED_RETURN_IF_ERROR(status);

  const std::lock_guard lock(mutex_);
  Ranges& written = written_[place.array()];
  if (written.size() > kMaxGaps) {
    return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                 "the chunks of {} leave more than {} gaps: send them more nearly in order",
                 FieldName(place.array()), kMaxGaps);
  }
  AddRange(written, place.offset(), place.offset() + bytes);
  return absl::OkStatus();
}

absl::Status Upload::CheckComplete() const {
  for (const v1::ArrayField field : kArrayFields) {
    const auto first = written_[field].find(0);
    const int64_t end = first == written_[field].end() ? 0 : first->second;
    if (end == incoming_.bytes(field)) continue;
    return Error(v1::ERROR_REASON_UPLOAD_INCOMPLETE,
                 "the upload is incomplete: {} has {} bytes, and byte {} never arrived",
                 FieldName(field), incoming_.bytes(field), end);
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Upload::FinishWhole(Store& store, Stream& stream) {
  Value value;
  SPARSED_RETURN_IF_ERROR(RetryOnOom(store.contention(), [&]() -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(value, incoming_.Finish(arrays_, stream));
    return absl::OkStatus();
  }));
  arrays_ = {};
  if (const auto& matrix = value.matrix()) {
    SPARSED_RETURN_IF_ERROR(
        RetryOnOom(store.contention(), [&] { return matrix->pattern()->Analyse(stream); }));
  }
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return value;
}

absl::StatusOr<Object> Upload::Finish(Store& store, Stream& stream, const StillWanted& wanted) {
  const std::lock_guard phase(phase_);
  if (std::exchange(finished_, true)) return Ended();
  const FreeOn free_on(stream);
  const ChargeTo charge_to(charge_.account());
  const absl::Cleanup let_go = [&] {
    arrays_ = {};
    shards_.reset();
  };
  SPARSED_RETURN_IF_ERROR(CheckComplete());
  Object object{.name = name_, .pinned = pin_, .persist = persist_};
  SPARSED_ASSIGN_OR_RETURN(object.value,
                           shards_ ? std::move(*shards_).Finish() : FinishWhole(store, stream));
  shards_charge_ = {};
  charge_.Close();
  SPARSED_RETURN_IF_ERROR(store.Publish({&object, 1}, session_,
                                        {quota_, &stream, order_ ? &*order_ : nullptr, wanted}));
  return object;
}

}  // namespace sparsed
