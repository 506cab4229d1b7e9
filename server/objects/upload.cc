#include "server/objects/upload.h"

#include <algorithm>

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
  SPARSED_RETURN_IF_ERROR(RetryOnOom(store.contention(), [&]() -> absl::Status {
    absl::StatusOr<PerArray<DeviceArray>> arrays = upload->incoming_.Begin(stream);
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    SPARSED_ASSIGN_OR_RETURN(upload->arrays_, std::move(arrays));
    return absl::OkStatus();
  }));
  for (const v1::ArrayField field : kArrayFields) {
    if (upload->incoming_.IsGiven(field))
      upload->written_[field][0] = upload->arrays_[field].bytes();
  }
  return upload;
}

absl::Status Upload::Write(const v1::ChunkPlace& place, std::span<const HostBytes> pieces,
                           Stream& stream) {
  int64_t bytes = 0;
  for (const HostBytes piece : pieces) bytes += std::ssize(piece);
  return Write(place, bytes, stream,
               [&](void* to) { return stream.CopyPiecesToDevice(to, pieces); });
}

absl::Status Upload::Write(const v1::ChunkPlace& place, const RegionBytes& from, Stream& stream) {
  return Write(place, from.size, stream,
               [&](void* to) { return stream.Copy(to, from.data.get(), from.size); });
}

absl::Status Upload::Write(const v1::ChunkPlace& place, int64_t bytes, Stream& stream,
                           absl::FunctionRef<absl::Status(void*)> copy) {
  const std::shared_lock phase(phase_);
  if (finished_) return Ended();
  SPARSED_RETURN_IF_ERROR(CheckPlace(place, bytes, arrays_[place.array()].bytes()));
  if (bytes == 0) return absl::OkStatus();
  observe::CountBytesIn(bytes);
  absl::Status status = copy(arrays_[place.array()].data() + place.offset());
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

absl::Status Upload::CheckComplete(const PerArray<DeviceArray>& arrays) const {
  for (const v1::ArrayField field : kArrayFields) {
    const auto first = written_[field].find(0);
    const int64_t end = first == written_[field].end() ? 0 : first->second;
    if (end == arrays[field].bytes()) continue;
    return Error(v1::ERROR_REASON_UPLOAD_INCOMPLETE,
                 "the upload is incomplete: {} has {} bytes, and byte {} never arrived",
                 FieldName(field), arrays[field].bytes(), end);
  }
  return absl::OkStatus();
}

absl::StatusOr<Object> Upload::Finish(Store& store, Stream& stream, const StillWanted& wanted) {
  const std::lock_guard phase(phase_);
  if (std::exchange(finished_, true)) return Ended();
  const FreeOn free_on(stream);
  const ChargeTo charge_to(charge_.account());
  PerArray<DeviceArray> arrays = std::exchange(arrays_, {});
  SPARSED_RETURN_IF_ERROR(CheckComplete(arrays));
  Object object{.name = name_, .pinned = pin_, .persist = persist_};
  SPARSED_RETURN_IF_ERROR(RetryOnOom(store.contention(), [&]() -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(object.value, incoming_.Finish(arrays, stream));
    return absl::OkStatus();
  }));
  arrays = {};

  if (const auto& matrix = object.value.matrix()) {
    SPARSED_RETURN_IF_ERROR(
        RetryOnOom(store.contention(), [&] { return matrix->pattern()->Analyse(stream); }));
  }
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  charge_.Close();
  SPARSED_RETURN_IF_ERROR(store.Publish({&object, 1}, session_,
                                        {quota_, &stream, order_ ? &*order_ : nullptr, wanted}));
  return object;
}

}  // namespace sparsed
