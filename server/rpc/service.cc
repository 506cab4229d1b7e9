#include "server/rpc/service.h"

#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/errors.h"
#include "server/group/group.h"
#include "server/objects/outgoing.h"
#include "server/rpc/execute_calls.h"
#include "server/rpc/transfer_calls.h"
#include "server/run/prepared.h"

namespace sparsed {
namespace {

using Context = grpc::CallbackServerContext;
using Unary = grpc::ServerUnaryReactor;

constexpr v1::Role kRead = v1::ROLE_READ;
constexpr v1::Role kWrite = v1::ROLE_WRITE;
constexpr int kMaxPageSize = 1000;
constexpr int kDefaultLeaseSeconds = 30;
constexpr int kMaxLeaseSeconds = 3600;

v1::Limits ToMessage(const Limits& limits) {
  v1::Limits message;
  for (const LimitField& limit : kLimitFields) {
    const auto* field = v1::Limits::descriptor()->FindFieldByName(limit.name);
    v1::Limits::GetReflection()->SetInt64(&message, field, limits.*limit.value);
  }
  return message;
}

v1::NamespaceUsage UsageOf(const Store& store) {
  v1::NamespaceUsage usage;
  usage.set_name(store.space());
  usage.set_objects(store.counts().objects);
  usage.set_bytes(*store.usage());
  return usage;
}

v1::GetServerInfoResponse Describe(const ServiceDependencies& server, const Caller& caller) {
  const Store& store = *caller.store;
  const Store::Counts counts = store.counts();
  const Executor& executor = server.responder.executor();
  v1::GetServerInfoResponse info;
  info.set_version(SPARSED_VERSION);
  info.set_server_id(server.id);
  info.set_start_id(store.start_id());
  info.set_last_sequence(store.last_sequence());
  info.set_backend(server.device.backend() == Backend::kCuda ? v1::BACKEND_CUDA : v1::BACKEND_CPU);
  info.set_device(server.device.name());
  info.set_device_uuid(server.device.uuid());
  info.set_memory_limit(server.device.budget().limit());
  info.set_memory_used(server.device.budget().used());
  info.set_memory_reclaimable(executor.reclaimable_bytes());
  info.set_host_memory_limit(server.reclaimer.host().limit());
  info.set_host_memory_used(server.reclaimer.host().used());
  info.set_objects(counts.objects);
  info.set_sessions(counts.sessions);
  info.set_queued_requests(executor.queued());
  *info.mutable_limits() = ToMessage(store.limits());
  if (server.regions != nullptr) info.set_shared_socket(server.regions->socket_path());
  info.set_has_data_dir(store.has_data_dir());
  info.set_damaged_files(server.namespaces.damaged_files());
  if (const Group* group = store.group()) {
    for (const auto& [limit, used] : group->ranks().memory()) {
      v1::RankInfo& rank = *info.add_ranks();
      rank.set_memory_limit(limit);
      rank.set_memory_used(used);
    }
  }
  info.set_role(caller.role);
  info.set_quota(caller.quota_bytes);
  *info.mutable_usage() = UsageOf(store);
  if (caller.role < v1::ROLE_ADMIN) return info;
  for (const Store* other : server.namespaces.all()) *info.add_namespaces() = UsageOf(*other);
  return info;
}

absl::StatusOr<v1::ObjectInfo> Update(const v1::UpdateObjectRequest& request, const Caller& caller,
                                      const Context* context, Stream& stream) {
  Store::Change change{.session = request.session(), .sequence = request.sequence()};
  if (request.has_order()) change.order = &request.order();
  if (request.has_name()) change.name = request.name();
  if (request.has_persist()) change.persist = request.persist();
  if (request.has_version()) change.version = request.version();
  if (request.has_pin()) change.pin = request.pin();
  if (change.pin)
    SPARSED_RETURN_IF_ERROR(caller.CheckRole(v1::ROLE_ADMIN, "pin or unpin an object"));
  SPARSED_ASSIGN_OR_RETURN(const Object object, caller.store->Update(request.object(), change,
                                                                     stream, WantedBy(context)));
  return InfoOf(object);
}

absl::Status Delete(const v1::DeleteObjectRequest& request, Store& store, const Context* context) {
  if (request.sequence() == 0) {
    return store.Delete(request.object(), request.unless_named(), WantedBy(context));
  }
  if (request.object().name().empty() || request.unless_named()) {
    return Invalid("a deletion with a sequence takes a name, and no unless_named");
  }
  return store.DeleteOlder(request.object().name(), {request.sequence(), request.version()},
                           WantedBy(context));
}

// A call that only frees things is let into a full queue, unless it is far larger than it need be.
std::optional<int64_t> BytesUnlessSmall(const google::protobuf::Message& request) {
  constexpr size_t kSmall = 8 << 10;
  const size_t bytes = request.SpaceUsedLong();
  return bytes <= kSmall ? std::nullopt : std::optional<int64_t>(bytes);
}

class Service final : public ServiceBase {
 public:
  explicit Service(const ServiceDependencies& server)
      : ServiceBase(server.responder), server_(server) {}

  grpc::ServerReadReactor<grpc::ByteBuffer>* Upload(Context* context,
                                                    grpc::ByteBuffer* response) override {
    return StartUpload(Call::Of<"Upload">(context), respond_, response);
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Download(Context* context,
                                                       const grpc::ByteBuffer* request) override {
    return StartDownload(Call::Of<"Download">(context), respond_, *request);
  }

  Unary* BeginUpload(Context* context, const v1::BeginUploadRequest* request,
                     v1::BeginUploadResponse* response) override {
    return respond_.Later(Call::Of<"BeginUpload">(context), kWrite, request->SpaceUsedLong(),
                          [=, this](const Caller& caller, Stream& stream) {
                            return Set(
                                response->mutable_upload(),
                                sparsed::BeginUpload(request->header(), caller, executor_, stream));
                          });
  }

  Unary* WriteChunk(Context* context, const grpc::ByteBuffer* request,
                    grpc::ByteBuffer* response) override {
    *response = FrameChunk(v1::WriteChunkResponse());
    return respond_.Later(Call::Of<"WriteChunk">(context), kWrite, request->Length(),
                          [=](const Caller& caller, Stream& stream) {
                            return sparsed::WriteChunk(*request, *caller.store, stream);
                          });
  }

  Unary* FinishUpload(Context* context, const v1::FinishUploadRequest* request,
                      v1::FinishUploadResponse* response) override {
    return respond_.Later(
        Call::Of<"FinishUpload">(context), kWrite, request->SpaceUsedLong(),
        [=](const Caller& caller, Stream& stream) {
          return Set(response->mutable_object(),
                     sparsed::FinishUpload(request->upload(), *caller.store, context, stream));
        });
  }

  Unary* ReadChunk(Context* context, const grpc::ByteBuffer* request,
                   grpc::ByteBuffer* response) override {
    return respond_.Later(
        Call::Of<"ReadChunk">(context), kRead, request->Length(),
        [=, this](const Caller& caller, Stream& stream) {
          return Set(response, sparsed::ReadChunk(*request, caller, context, respond_, stream));
        });
  }

  Unary* GetObject(Context* context, const v1::GetObjectRequest* request,
                   v1::GetObjectResponse* response) override {
    return respond_.Now(
        Call::Of<"GetObject">(context), kRead, [&](const Caller& caller) -> absl::Status {
          SPARSED_ASSIGN_OR_RETURN(const Object object, caller.store->Find(request->object()));
          *response->mutable_object() = InfoOf(object);
          *response->mutable_contents() = OutlineOf(object.storage->layout());
          return absl::OkStatus();
        });
  }

  Unary* ListObjects(Context* context, const v1::ListObjectsRequest* request,
                     v1::ListObjectsResponse* response) override {
    return respond_.Now(
        Call::Of<"ListObjects">(context), kRead, [&](const Caller& caller) -> absl::Status {
          const int size = request->page_size();
          if (size < 0) return Invalid("page_size cannot be {}", size);
          SPARSED_ASSIGN_OR_RETURN(
              const Store::Page page,
              caller.store->List(request->page_token(),
                                 size == 0 ? kMaxPageSize : std::min(size, kMaxPageSize)));
          for (const Object& object : page.objects) *response->add_objects() = InfoOf(object);
          response->set_next_page_token(page.next_token);
          return absl::OkStatus();
        });
  }

  Unary* UpdateObject(Context* context, const v1::UpdateObjectRequest* request,
                      v1::UpdateObjectResponse* response) override {
    return respond_.Later(Call::Of<"UpdateObject">(context), kWrite, request->SpaceUsedLong(),
                          [=](const Caller& caller, Stream& stream) {
                            return Set(response->mutable_object(),
                                       Update(*request, caller, context, stream));
                          });
  }

  Unary* DeleteObject(Context* context, const v1::DeleteObjectRequest* request,
                      v1::DeleteObjectResponse*) override {
    const auto remove = [=](const Caller& caller) {
      return Delete(*request, *caller.store, context);
    };
    if (!server_.namespaces.has_data_dir())
      return respond_.Now(Call::Of<"DeleteObject">(context), kWrite, remove);
    return respond_.Later(Call::Of<"DeleteObject">(context), kWrite, BytesUnlessSmall(*request),
                          [=](const Caller& caller, Stream&) { return remove(caller); });
  }

  Unary* DropObjects(Context* context, const v1::DropObjectsRequest* request,
                     v1::DropObjectsResponse*) override {
    return respond_.Now(Call::Of<"DropObjects">(context), kWrite, [&](const Caller& caller) {
      for (const std::string& handle : request->handles()) caller.store->Drop(handle);
      return absl::OkStatus();
    });
  }

  Unary* Execute(Context* context, const grpc::ByteBuffer* request,
                 grpc::ByteBuffer* response) override {
    // gRPC made the buffer for this call alone, and does not read it again.
    return StartExecute(Call::Of<"Execute">(context), respond_,
                        const_cast<grpc::ByteBuffer*>(request), response);
  }

  ExecuteStreamReactor* ExecuteStream(Context* context) override {
    return StartExecuteStream(Call::Of<"ExecuteStream">(context), respond_);
  }

  Unary* GetProgress(Context* context, const v1::GetProgressRequest* request,
                     v1::GetProgressResponse* response) override {
    return respond_.Now(Call::Of<"GetProgress">(context), kRead,
                        [&](const Caller& caller) -> absl::Status {
                          if (request->request_id().empty())
                            return Invalid("request_id is not set");
                          *response = executor_.Progress(request->request_id(), caller);
                          return absl::OkStatus();
                        });
  }

  Unary* Prepare(Context* context, const v1::PrepareRequest* request,
                 v1::PrepareResponse* response) override {
    return respond_.Later(Call::Of<"Prepare">(context), kRead, request->SpaceUsedLong(),
                          [=, this](const Caller& caller, Stream&) {
                            return Set(response, executor_.Prepare(*request, caller));
                          });
  }

  Unary* ReleasePrepared(Context* context, const v1::ReleasePreparedRequest* request,
                         v1::ReleasePreparedResponse*) override {
    return respond_.Later(Call::Of<"ReleasePrepared">(context), kRead, BytesUnlessSmall(*request),
                          [=](const Caller& caller, Stream&) {
                            return caller.store->Release<Prepared>(request->prepared()).status();
                          });
  }

  Unary* OpenSession(Context* context, const v1::OpenSessionRequest* request,
                     v1::OpenSessionResponse* response) override {
    return respond_.Now(Call::Of<"OpenSession">(context), kRead, [&](const Caller& caller) {
      const int seconds = request->lease_seconds();
      if (seconds < 0 || seconds > kMaxLeaseSeconds) {
        return Invalid("lease_seconds is from 1 to {}, not {}", kMaxLeaseSeconds, seconds);
      }
      response->set_lease_seconds(seconds == 0 ? kDefaultLeaseSeconds : seconds);
      return Set(response->mutable_session(),
                 caller.store->OpenSession(std::chrono::seconds(response->lease_seconds())));
    });
  }

  Unary* KeepAlive(Context* context, const v1::KeepAliveRequest* request,
                   v1::KeepAliveResponse*) override {
    return respond_.Now(Call::Of<"KeepAlive">(context), kRead, [&](const Caller& caller) {
      return caller.store->KeepAlive(request->session());
    });
  }

  // Freeing a region waits for the GPU, so this and ReleaseRegion run on a transfer thread.
  Unary* CloseSession(Context* context, const v1::CloseSessionRequest* request,
                      v1::CloseSessionResponse*) override {
    return respond_.Later(Call::Of<"CloseSession">(context), kRead, BytesUnlessSmall(*request),
                          [=](const Caller& caller, Stream&) {
                            return caller.store->CloseSession(request->session());
                          });
  }

  Unary* CreateRegion(Context* context, const v1::CreateRegionRequest* request,
                      v1::CreateRegionResponse* response) override {
    return respond_.Later(
        Call::Of<"CreateRegion">(context), kRead, request->SpaceUsedLong(),
        [=, this](const Caller& caller, Stream& stream) {
          if (server_.regions != nullptr)
            return Set(response, server_.regions->Create(*request, caller, stream));
          return Error(v1::ERROR_REASON_NOT_OFFERED,
                       "regions are off: the server was started without --shared-socket");
        });
  }

  Unary* ReleaseRegion(Context* context, const v1::ReleaseRegionRequest* request,
                       v1::ReleaseRegionResponse*) override {
    return respond_.Later(Call::Of<"ReleaseRegion">(context), kRead, BytesUnlessSmall(*request),
                          [=](const Caller& caller, Stream&) {
                            return caller.store->Release<Region>(request->region()).status();
                          });
  }

  Unary* GetServerInfo(Context* context, const v1::GetServerInfoRequest*,
                       v1::GetServerInfoResponse* response) override {
    // The call that keeps gRPC awake is no client's, and is not counted.
    if (respond_.IsOwn(context)) {
      Unary* reactor = context->DefaultReactor();
      reactor->Finish(grpc::Status::OK);
      return reactor;
    }
    return respond_.Now(Call::Of<"GetServerInfo">(context), kRead, [&](const Caller& caller) {
      *response = Describe(server_, caller);
      return absl::OkStatus();
    });
  }

 private:
  template <typename T>
  static absl::Status Set(T* field, absl::StatusOr<T> result) {
    SPARSED_ASSIGN_OR_RETURN(*field, std::move(result));
    return absl::OkStatus();
  }

  const ServiceDependencies server_;
  const Responder& respond_ = server_.responder;
  Executor& executor_ = respond_.executor();
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const ServiceDependencies& server) {
  return std::make_unique<Service>(server);
}

}  // namespace sparsed
