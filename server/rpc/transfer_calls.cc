#include "server/rpc/transfer_calls.h"

#include <algorithm>
#include <mutex>

#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/errors.h"
#include "server/objects/outgoing.h"
#include "server/objects/upload.h"
#include "server/rpc/parsing.h"

namespace sparsed {
namespace {

constexpr int64_t kDefaultChunkBytes = 1 << 20;

absl::Status CheckChunkSize(int64_t bytes, const Limits& limits) {
  if (bytes < 0) return Invalid("a chunk cannot have {} bytes", bytes);
  if (bytes <= limits.message_bytes) return absl::OkStatus();
  return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
               "a chunk of {} bytes is more than a message's {} (--max-message-bytes)", bytes,
               limits.message_bytes);
}

// A download has no row indices, so no byte is read of the array that stands for them.
ValueArray StoredArrayOf(v1::ArrayField field) {
  return PerArray<ValueArray>{kValues, kOffsets, kValues, kIndices}[field];
}

PerArray<int64_t> BytesOf(const ValueLayout& layout) {
  return {.values = layout.arrays[kValues].bytes(),
          .offsets = layout.arrays[kOffsets].bytes(),
          .column_indices = layout.arrays[kIndices].bytes()};
}

// The slice counts as an unsent reply for as long as gRPC holds it.
absl::StatusOr<grpc::Slice> CopyOut(const ObjectStorage::View& view, const v1::ChunkPlace& place,
                                    int64_t bytes, const Caller& caller,
                                    grpc::CallbackServerContext* context,
                                    const Responder& responder, Stream& stream) {
  struct Held {
    std::shared_ptr<void> unsent;
    std::unique_ptr<std::byte[]> data;
  };
  SPARSED_RETURN_IF_ERROR(responder.executor().CheckRoomForReply(caller, bytes));
  auto* held =
      new Held{bytes >= kLargeReply ? responder.HoldReply(context, caller, bytes) : nullptr,
               std::make_unique_for_overwrite<std::byte[]>(bytes)};
  grpc::Slice slice(
      held->data.get(), bytes, [](void* owner) { delete static_cast<Held*>(owner); }, held);
  SPARSED_RETURN_IF_ERROR(view.CopyToHost(StoredArrayOf(place.array()), place.offset(),
                                          {held->data.get(), static_cast<size_t>(bytes)}, stream));
  observe::CountBytesOut(bytes);
  return slice;
}

// The store holds the upload, so that one which stalls is dropped as a unary one is.
class UploadCall final : public grpc::ServerReadReactor<grpc::ByteBuffer>,
                         public std::enable_shared_from_this<UploadCall> {
 public:
  UploadCall(const Call& call, Caller caller, Executor& executor, grpc::ByteBuffer* response)
      : call_(call),
        caller_(std::move(caller)),
        store_(*caller_.store),
        executor_(executor),
        response_(response) {}

  void Start() {
    self_ = shared_from_this();
    StartRead(&incoming_);
  }

  void OnReadDone(bool ok) override {
    const absl::Status queued = executor_.Transfer(
        caller_, static_cast<int64_t>(incoming_.Length()),
        [self = shared_from_this(), ok](Stream& stream) { self->Continue(ok, stream); });
    if (queued.ok()) return;
    const std::lock_guard lock(mutex_);
    if (!ended_) End(queued);
  }

  void OnDone() override { self_.reset(); }

 private:
  void Continue(bool has_message, Stream& stream) {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    if (!has_message) return End(Publish(stream));
    grpc::ByteBuffer frame;
    frame.Swap(&incoming_);
    StartRead(&incoming_);  // The network brings the next chunk while this one is copied.
    if (const absl::Status status = Take(frame, stream); !status.ok()) End(status);
  }

  absl::Status Take(const grpc::ByteBuffer& frame, Stream& stream) {
    v1::UploadRequest request;
    SPARSED_ASSIGN_OR_RETURN(const ChunkData data, ParseChunk(frame, request, store_.limits()));
    if (id_.empty()) {
      SPARSED_ASSIGN_OR_RETURN(id_, BeginUpload(request.header(), caller_, executor_, stream));
    } else if (request.has_header()) {
      return Invalid("only the first message of an upload has a header");
    }
    SPARSED_ASSIGN_OR_RETURN(const auto upload, store_.Lookup<Upload>(id_));
    return upload->Write(request.place(), data.pieces, stream);
  }

  absl::Status Publish(Stream& stream) {
    if (call_.context()->IsCancelled())
      return Error(v1::ERROR_REASON_CANCELLED, "the upload was cancelled");
    if (id_.empty()) return Invalid("the upload ended before its header");
    v1::UploadResponse response;
    SPARSED_ASSIGN_OR_RETURN(*response.mutable_object(),
                             FinishUpload(id_, store_, call_.context(), stream));
    *response_ = FrameChunk(response);
    return absl::OkStatus();
  }

  void End(const absl::Status& status) {
    ended_ = true;
    store_.Release<Upload>(id_).IgnoreError();
    Finish(call_.End(status));
  }

  const Call call_;
  const Caller caller_;
  Store& store_;
  Executor& executor_;
  grpc::ByteBuffer* const response_;
  std::shared_ptr<UploadCall> self_;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;  // Keeps the messages in order.
  std::string id_;
  bool ended_ = false;
};

// What a download pins. The store holds it, so that a client which stops reading lets go of it.
struct Download {
  static constexpr ResourceKind kKind = {"download", "download", v1::ERROR_REASON_DEADLINE_EXCEEDED,
                                         /*is_transfer=*/true};

  std::shared_ptr<ObjectStorage> storage;
  std::optional<ObjectStorage::View> view;  // From the first chunk on.
};

class DownloadCall final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  DownloadCall(const Call& call, Caller caller, const Responder& responder,
               const grpc::ByteBuffer& request)
      : call_(call), caller_(std::move(caller)), store_(*caller_.store), responder_(responder) {
    Send(Header(request));
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return End(Error(v1::ERROR_REASON_CANCELLED, "the download was cancelled"));
    while (field_ != kOrder.end() && offset_ == bytes_[*field_]) {
      ++field_;
      offset_ = 0;
    }
    if (field_ == kOrder.end()) return End(absl::OkStatus());
    const absl::Status queued = responder_.executor().Transfer(
        caller_, 0, [this](Stream& stream) { Send(NextChunk(stream)); });
    if (!queued.ok()) End(queued);
  }

  void OnDone() override { delete this; }

 private:
  static constexpr std::array kOrder = {v1::ARRAY_FIELD_OFFSETS, v1::ARRAY_FIELD_COLUMN_INDICES,
                                        v1::ARRAY_FIELD_VALUES};

  absl::StatusOr<grpc::ByteBuffer> Header(const grpc::ByteBuffer& frame) {
    v1::DownloadRequest request;
    SPARSED_RETURN_IF_ERROR(ParseChunk(frame, request, store_.limits()).status());
    SPARSED_RETURN_IF_ERROR(CheckChunkSize(request.chunk_bytes(), store_.limits()));
    chunk_bytes_ = request.chunk_bytes() == 0 ? kDefaultChunkBytes : request.chunk_bytes();
    SPARSED_ASSIGN_OR_RETURN(const Object object, store_.Find(request.object()));
    const ValueLayout& layout = object.storage->layout();
    bytes_ = BytesOf(layout);
    SPARSED_ASSIGN_OR_RETURN(id_,
                             store_.Hold(std::make_shared<Download>(Download{object.storage}), ""));
    v1::DownloadResponse response;
    *response.mutable_object() = InfoOf(object);
    *response.mutable_contents() = OutlineOf(layout);
    return FrameChunk(response);
  }

  absl::StatusOr<grpc::ByteBuffer> NextChunk(Stream& stream) {
    SPARSED_ASSIGN_OR_RETURN(const auto download, store_.Lookup<Download>(id_));
    if (!download->view) {
      SPARSED_ASSIGN_OR_RETURN(download->view, download->storage->Look(stream));
    }
    v1::DownloadResponse response;
    response.mutable_place()->set_array(*field_);
    response.mutable_place()->set_offset(offset_);
    const int64_t bytes = std::min(chunk_bytes_, bytes_[*field_] - offset_);
    SPARSED_ASSIGN_OR_RETURN(const grpc::Slice data,
                             CopyOut(*download->view, response.place(), bytes, caller_,
                                     call_.context(), responder_, stream));
    offset_ += bytes;
    return FrameChunk(response, data);
  }

  void Send(absl::StatusOr<grpc::ByteBuffer> message) {
    if (!message.ok()) return End(message.status());
    outgoing_.Swap(&*message);
    StartWrite(&outgoing_);
  }

  void End(const absl::Status& status) {
    store_.Release<Download>(id_).IgnoreError();
    Finish(call_.End(status));
  }

  const Call call_;
  const Caller caller_;
  Store& store_;
  const Responder& responder_;
  std::string id_;
  PerArray<int64_t> bytes_;
  int64_t chunk_bytes_ = 0;
  const v1::ArrayField* field_ = kOrder.begin();
  int64_t offset_ = 0;
  grpc::ByteBuffer outgoing_;
};

}  // namespace

grpc::ServerReadReactor<grpc::ByteBuffer>* StartUpload(const Call& call, const Responder& responder,
                                                       grpc::ByteBuffer* response) {
  using Reactor = grpc::ServerReadReactor<grpc::ByteBuffer>;
  const absl::StatusOr<Caller> caller = responder.Admit(call.context(), v1::ROLE_WRITE);
  if (!caller.ok()) return new Refusal<Reactor>(caller.status(), call);
  const auto reactor = std::make_shared<UploadCall>(call, *caller, responder.executor(), response);
  reactor->Start();
  return reactor.get();
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* StartDownload(const Call& call,
                                                          const Responder& responder,
                                                          const grpc::ByteBuffer& request) {
  using Reactor = grpc::ServerWriteReactor<grpc::ByteBuffer>;
  const absl::StatusOr<Caller> caller = responder.Admit(call.context(), v1::ROLE_READ);
  if (!caller.ok()) return new Refusal<Reactor>(caller.status(), call);
  return new DownloadCall(call, *caller, responder, request);
}

absl::StatusOr<std::string> BeginUpload(const v1::UploadHeader& header, const Caller& caller,
                                        const Executor& executor, Stream& stream) {
  if (header.pin()) SPARSED_RETURN_IF_ERROR(caller.CheckRole(v1::ROLE_ADMIN, "pin an object"));
  SPARSED_RETURN_IF_ERROR(executor.CheckOpen());
  SPARSED_ASSIGN_OR_RETURN(auto upload, Upload::Begin(header, *caller.store, stream, caller.quota));
  return caller.store->Hold(std::move(upload), header.session());
}

absl::Status WriteChunk(const grpc::ByteBuffer& frame, Store& store, Stream& stream) {
  v1::WriteChunkRequest request;
  SPARSED_ASSIGN_OR_RETURN(const ChunkData data, ParseChunk(frame, request, store.limits()));
  SPARSED_ASSIGN_OR_RETURN(const auto upload, store.Lookup<Upload>(request.upload()));
  if (!request.has_region()) return upload->Write(request.place(), data.pieces, stream);
  if (data.bytes > 0) return Invalid("a chunk has data or a region, not both");
  SPARSED_ASSIGN_OR_RETURN(const RegionBytes slice, FindSlice(request.region(), store));
  return upload->Write(request.place(), slice, stream);
}

absl::StatusOr<v1::ObjectInfo> FinishUpload(const std::string& id, Store& store,
                                            const grpc::CallbackServerContext* context,
                                            Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const auto upload, store.Release<Upload>(id));
  SPARSED_ASSIGN_OR_RETURN(const Object object, upload->Finish(store, stream, WantedBy(context)));
  return InfoOf(object);
}

absl::StatusOr<grpc::ByteBuffer> ReadChunk(const grpc::ByteBuffer& frame, const Caller& caller,
                                           grpc::CallbackServerContext* context,
                                           const Responder& responder, Stream& stream) {
  Store& store = *caller.store;
  v1::ReadChunkRequest request;
  SPARSED_RETURN_IF_ERROR(ParseChunk(frame, request, store.limits()).status());
  SPARSED_ASSIGN_OR_RETURN(const Object object, store.Find(request.object()));
  SPARSED_ASSIGN_OR_RETURN(const ObjectStorage::View view, object.storage->Look(stream));
  const int64_t bytes = request.length();
  const v1::ChunkPlace& place = request.place();
  SPARSED_RETURN_IF_ERROR(
      CheckPlace(place, bytes, BytesOf(object.storage->layout())[place.array()]));
  if (!request.has_region()) {
    SPARSED_RETURN_IF_ERROR(CheckChunkSize(bytes, store.limits()));
    SPARSED_ASSIGN_OR_RETURN(const grpc::Slice data,
                             CopyOut(view, place, bytes, caller, context, responder, stream));
    return FrameChunk(v1::ReadChunkResponse(), data);
  }
  SPARSED_ASSIGN_OR_RETURN(const RegionBytes slice, FindSlice(request.region(), store));
  if (slice.size < bytes) {
    return Invalid("the chunk has {} bytes but its slice of the region has {}", bytes, slice.size);
  }
  SPARSED_RETURN_IF_ERROR(view.CopyToRegion(StoredArrayOf(place.array()), place.offset(),
                                            {slice.data.get(), static_cast<size_t>(bytes)},
                                            stream));
  observe::CountBytesOut(bytes);
  return FrameChunk(v1::ReadChunkResponse());
}

}  // namespace sparsed
