#include "client/cpp/internal/transfer.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <optional>

#include "client/cpp/internal/generic_call.h"
#include "client/cpp/internal/host_message.h"
#include "client/cpp/remote.h"
#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

using Stub = Connection::Stub;
using Arrays = PerArray<HostArray>;

constexpr int64_t kChunkBytes = 2 << 20;
// Making and pinning a region takes as long as sending about this much.
constexpr int64_t kMinForRegion = 32 << 20;

int64_t BytesOf(const Arrays& arrays) {
  int64_t bytes = 0;
  for (const v1::ArrayField field : kArrayFields) bytes += arrays[field].bytes();
  return bytes;
}

// Leaves room in a message for the fields around the chunk.
int64_t ChunkBytes(const Connection& connection) {
  return std::clamp<int64_t>(connection.server().limits().message_bytes() / 2, 1, kChunkBytes);
}

struct Chunk {
  v1::ChunkPlace place;
  HostArray array;
  std::span<std::byte> bytes;
};

// What one thread of a transfer works with.
class ChunkMover {
 public:
  ChunkMover(Connection& connection, int index, const std::optional<RemoteRegion>& region)
      : connection_(connection), index_(index), region_(region ? &*region : nullptr) {}

  absl::Status Write(const std::string& upload, const Chunk& chunk) {
    const absl::Status status = WriteOnce(upload, chunk);
    return GaveUpRegion(status) ? WriteOnce(upload, chunk) : status;
  }

  absl::Status Read(const std::string& handle, const Chunk& chunk) {
    const absl::Status status = ReadOnce(handle, chunk);
    return GaveUpRegion(status) ? ReadOnce(handle, chunk) : status;
  }

 private:
  // The server may yet act on a call that was lost, so its slot must never hold another chunk.
  bool GaveUpRegion(const absl::Status& status) {
    const v1::ErrorReason reason = ReasonOf(status);
    const bool unusable = reason == v1::ERROR_REASON_REGION_NOT_FOUND ||
                          (absl::IsUnavailable(status) && reason != v1::ERROR_REASON_DEVICE_LOST);
    return unusable && std::exchange(region_, nullptr) != nullptr;
  }

  absl::Status WriteOnce(const std::string& upload, const Chunk& chunk) const {
    v1::WriteChunkRequest request;
    request.set_upload(upload);
    *request.mutable_place() = chunk.place;
    grpc::Slice data;
    if (region_) {
      std::ranges::copy(chunk.bytes, slot());
      *request.mutable_region() = SliceFor(chunk);
    } else {
      // gRPC may hold the bytes beyond a failed call, so the slice shares the array.
      data = grpc::Slice(
          chunk.bytes.data(), chunk.bytes.size(),
          [](void* owner) { delete static_cast<HostArray*>(owner); }, new HostArray(chunk.array));
    }
    return Call("/sparsed.v1.SparseService/WriteChunk", FrameChunk(request, data)).status();
  }

  absl::Status ReadOnce(const std::string& handle, const Chunk& chunk) const {
    v1::ReadChunkRequest request;
    request.mutable_object()->set_handle(handle);
    *request.mutable_place() = chunk.place;
    request.set_length(std::ssize(chunk.bytes));
    if (region_) *request.mutable_region() = SliceFor(chunk);
    SPARSED_ASSIGN_OR_RETURN(const grpc::ByteBuffer frame,
                             Call("/sparsed.v1.SparseService/ReadChunk", FrameChunk(request)));
    v1::ReadChunkResponse response;
    SPARSED_ASSIGN_OR_RETURN(ChunkData data, UnframeChunk(frame, response));
    if (region_) data = {.pieces = {{slot(), chunk.bytes.size()}}, .bytes = request.length()};
    if (data.bytes != request.length()) return absl::DataLossError("a chunk has the wrong length");
    std::byte* next = chunk.bytes.data();
    for (const auto piece : data.pieces) next = std::ranges::copy(piece, next).out;
    return absl::OkStatus();
  }

  std::byte* slot() const { return region_->bytes().data() + index_ * kChunkBytes; }
  v1::RegionSlice SliceFor(const Chunk& chunk) const {
    return region_->Slice(index_ * kChunkBytes, std::ssize(chunk.bytes));
  }

  // What a generated stub does, on raw messages.
  absl::StatusOr<grpc::ByteBuffer> Call(const char* path, const grpc::ByteBuffer& request) const {
    grpc::ByteBuffer response;
    const auto attempt = [&](grpc::ClientContext& context) {
      return CallByPath(connection_.channel(index_), path, context, request, response);
    };
    Retries retries(connection_.patience(), {});
    const RetryRule rule{.repeatable = region_ == nullptr, .awaits_server = region_ == nullptr};
    SPARSED_RETURN_IF_ERROR(connection_.Run(attempt, retries, rule, index_));
    return response;
  }

  Connection& connection_;
  const int index_;
  const RemoteRegion* region_;
};

std::optional<RemoteRegion> TryRegion(const std::shared_ptr<Connection>& connection,
                                      int64_t bytes) {
  std::error_code elsewhere;
  if (!connection->options().use_regions || bytes < kMinForRegion ||
      !std::filesystem::is_socket(connection->server().shared_socket(), elsewhere)) {
    return std::nullopt;
  }
  auto region =
      RemoteRegion::Create(connection, Connection::kChannels * kChunkBytes, v1::REGION_KIND_HOST);
  return region.ok() ? std::optional(*std::move(region)) : std::nullopt;
}

// Calls `move` for every chunk of the arrays, and stops at the first failure.
absl::Status ForEachChunk(const std::shared_ptr<Connection>& connection, Arrays arrays,
                          const Progress& progress,
                          absl::FunctionRef<absl::Status(ChunkMover&, const Chunk&)> move) {
  std::vector<Chunk> chunks;
  const int64_t step = ChunkBytes(*connection);
  for (const v1::ArrayField field : kArrayFields) {
    HostArray& array = arrays[field];
    for (int64_t offset = 0; offset < array.bytes(); offset += step) {
      Chunk& chunk = chunks.emplace_back(Chunk{.array = array});
      chunk.bytes = std::span(array.data() + offset, std::min(step, array.bytes() - offset));
      chunk.place.set_array(field);
      chunk.place.set_offset(offset);
    }
  }

  const int64_t total = BytesOf(arrays);
  const std::optional<RemoteRegion> region = TryRegion(connection, total);
  std::mutex mutex;
  absl::Status status;
  size_t next = 0;
  int64_t done = 0;
  const auto work = [&](int index) {
    ChunkMover mover(*connection, index, region);
    for (std::unique_lock lock(mutex); status.ok() && next < chunks.size();) {
      const Chunk& chunk = chunks[next++];
      lock.unlock();
      const absl::Status moved = move(mover, chunk);
      lock.lock();
      status.Update(moved);
      if (progress) progress(done += std::ssize(chunk.bytes), total);
    }
  };
  std::vector<std::jthread> threads;
  // A connection is worth its setting up only for several chunks.
  for (int i = 1; i < std::min<int64_t>(Connection::kChannels, std::ssize(chunks) / 4); ++i) {
    threads.emplace_back(work, i);
  }
  work(0);
  threads.clear();
  return status;
}

absl::StatusOr<v1::ObjectInfo> UploadWhole(Connection& connection, v1::UploadHeader header) {
  v1::UploadResponse response;
  v1::UploadRequest request;
  *request.mutable_header() = std::move(header);
  const auto attempt = [&](grpc::ClientContext& context) {
    const auto writer = connection.stub().Upload(&context, &response);
    writer->WriteLast(request, {});
    return writer->Finish();
  };
  Retries retries(connection.patience(), {});
  return connection.InSession(*request.mutable_header()->mutable_session(), retries,
                              [&]() -> absl::StatusOr<v1::ObjectInfo> {
                                SPARSED_RETURN_IF_ERROR(connection.Run(attempt, retries));
                                return response.object();
                              });
}

absl::StatusOr<v1::ObjectInfo> UploadInChunks(const std::shared_ptr<Connection>& connection,
                                              v1::BeginUploadRequest begin, const Arrays& arrays,
                                              const Progress& progress) {
  Retries retries(connection->patience(), {});
  SPARSED_ASSIGN_OR_RETURN(
      const auto begun,
      connection->InSession(*begin.mutable_header()->mutable_session(), retries,
                            [&] { return connection->Call(&Stub::BeginUpload, begin, retries); }));
  const absl::Status written = ForEachChunk(
      connection, arrays, progress,
      [&](ChunkMover& mover, const Chunk& chunk) { return mover.Write(begun.upload(), chunk); });
  // After a failure this ends the upload, and frees its memory.
  v1::FinishUploadRequest finish;
  finish.set_upload(begun.upload());
  const auto finished =
      connection->Call(&Stub::FinishUpload, finish, {}, {.awaits_server = written.ok()});
  if (finished.ok()) return finished->object();
  return written.ok() ? finished.status() : written;
}

absl::StatusOr<HostObject> Destination(const v1::Contents& outline, const HostObject* into) {
  if (into == nullptr) return FromMessage(outline);
  const Arrays arrays = ArraysOf(*into);
  for (const v1::ArrayField field : kArrayFields) {
    SPARSED_ASSIGN_OR_RETURN(const ArrayType type, TypeOf(*ArraysOf(outline)[field], field));
    const HostArray& array = arrays[field];
    if (array.size() == type.length && (type.length == 0 || array.dtype() == type.dtype)) continue;
    return Invalid("{} has {} {} elements on the server, but room for {} {} here", FieldName(field),
                   type.length, DTypeName(type.dtype), array.size(), DTypeName(array.dtype()));
  }
  return *into;
}

// One call, during which the server pins the object.
absl::StatusOr<HostObject> DownloadWhole(Connection& connection, const v1::ObjectRef& ref,
                                         const HostObject* into) {
  v1::DownloadRequest request;
  *request.mutable_object() = ref;
  request.set_chunk_bytes(ChunkBytes(connection));
  absl::StatusOr<HostObject> object;
  bool gave_up = false;
  const auto attempt = [&](grpc::ClientContext& context) {
    const auto reader = connection.stub().Download(&context, request);
    v1::DownloadResponse message;
    object = absl::DataLossError("the download has no header");
    if (reader->Read(&message)) object = Destination(message.contents(), into);
    while (object.ok() && reader->Read(&message)) {
      HostArray array = ArraysOf(*object)[message.place().array()];
      const int64_t offset = message.place().offset();
      if (offset < 0 || std::ssize(message.data()) > array.bytes() - offset) {
        object = absl::DataLossError("a chunk lies outside its array");
      } else {
        std::ranges::copy(std::as_bytes(std::span(message.data())), array.data() + offset);
      }
    }
    gave_up = !object.ok() && message.ByteSizeLong() > 0;
    if (gave_up) context.TryCancel();
    const grpc::Status ended = reader->Finish();
    return gave_up ? grpc::Status::OK : ended;
  };
  Retries retries(connection.patience(), {});
  const absl::Status status = connection.Run(attempt, retries);
  return status.ok() ? object : status;
}

}  // namespace

absl::StatusOr<v1::ObjectInfo> UploadObject(const std::shared_ptr<Connection>& connection,
                                            const HostObject& object, const UploadOptions& options,
                                            const v1::WriteOrder* order) {
  const Arrays arrays = ArraysOf(object);
  const bool small = BytesOf(arrays) <= ChunkBytes(*connection);
  v1::BeginUploadRequest begin;
  v1::UploadHeader& header = *begin.mutable_header();
  *header.mutable_contents() = ToMessage(object, small);
  if (header.contents().has_sparse()) {
    v1::Sparse& sparse = *header.mutable_contents()->mutable_sparse();
    sparse.set_keep_mapping(options.keep_mapping);
    sparse.set_skip_analysis(options.skip_analysis);
  }
  header.set_name(options.name);
  header.set_persist(options.persist);
  header.set_pin(options.pin);
  header.set_shard(options.shard);
  header.set_transient(options.transient);
  if (order != nullptr) *header.mutable_order() = *order;
  if (small) return UploadWhole(*connection, std::move(header));

  const int closings = connection->closings();
  absl::StatusOr<v1::ObjectInfo> made = UploadInChunks(connection, begin, arrays, options.progress);
  // The server has restarted, or the reply to FinishUpload was lost. At worst, starting over binds
  // the same bytes to the same name again.
  if (ReasonOf(made.status()) == v1::ERROR_REASON_UPLOAD_NOT_FOUND &&
      connection->patience().count() > 0 && closings == connection->closings()) {
    return UploadInChunks(connection, begin, arrays, options.progress);
  }
  return made;
}

absl::StatusOr<HostObject> DownloadObject(const std::shared_ptr<Connection>& connection,
                                          const v1::ObjectRef& ref, const HostObject* into,
                                          const Progress& progress) {
  v1::GetObjectRequest request;
  *request.mutable_object() = ref;
  SPARSED_ASSIGN_OR_RETURN(const auto found, connection->Call(&Stub::GetObject, request));
  SPARSED_ASSIGN_OR_RETURN(HostObject object, Destination(found.contents(), into));
  absl::Status status = ForEachChunk(connection, ArraysOf(object), progress,
                                     [&](ChunkMover& mover, const Chunk& chunk) {
                                       return mover.Read(found.object().handle(), chunk);
                                     });
  if (status.ok()) return object;
  // The name was bound to another object meanwhile.
  if (ref.has_name() && ReasonOf(status) == v1::ERROR_REASON_OBJECT_NOT_FOUND) {
    return DownloadWhole(*connection, ref, into);
  }
  return status;
}

}  // namespace sparsed
