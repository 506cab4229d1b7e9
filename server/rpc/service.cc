#include "server/rpc/service.h"

#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/errors.h"
#include "server/exec/prepared.h"
#include "server/rpc/execute_calls.h"
#include "server/rpc/transfer_calls.h"
#include "server/store/outgoing.h"

namespace sparsed {
namespace {

using Context = grpc::CallbackServerContext;
using Unary = grpc::ServerUnaryReactor;
using Generated = v1::SparseService;
using WithRawChunks = Generated::WithRawCallbackMethod_Upload<
    Generated::WithRawCallbackMethod_Download<Generated::WithRawCallbackMethod_WriteChunk<
        Generated::WithRawCallbackMethod_ReadChunk<Generated::CallbackService>>>>;

constexpr int kLargestPage = 1000;
constexpr int kDefaultLeaseSeconds = 30;
constexpr int kLongestLeaseSeconds = 3600;

v1::Limits ToMessage(const Limits& limits) {
  v1::Limits message;
  for (const LimitField& limit : kLimitFields) {
    const auto* field = v1::Limits::descriptor()->FindFieldByName(limit.name);
    v1::Limits::GetReflection()->SetInt64(&message, field, limits.*limit.value);
  }
  return message;
}

class Service final : public WithRawChunks {
 public:
  Service(Device& device, Store& store, Executor& executor, RegionDesk* regions)
      : device_(device), store_(store), executor_(executor), regions_(regions) {}

  grpc::ServerReadReactor<grpc::ByteBuffer>* Upload(Context* context,
                                                    grpc::ByteBuffer* response) override {
    return StartUpload(context, store_, executor_, response);
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Download(Context* context,
                                                       const grpc::ByteBuffer* request) override {
    return StartDownload(context, store_, executor_, *request);
  }

  Unary* BeginUpload(Context* context, const v1::BeginUploadRequest* request,
                     v1::BeginUploadResponse* response) override {
    return RespondLater(context, executor_, request->ByteSizeLong(), [=, this](Stream& stream) {
      return Set(response->mutable_upload(),
                 sparsed::BeginUpload(request->header(), store_, stream));
    });
  }

  Unary* WriteChunk(Context* context, const grpc::ByteBuffer* request,
                    grpc::ByteBuffer* response) override {
    *response = FrameChunk(v1::WriteChunkResponse());
    return RespondLater(context, executor_, request->Length(), [=, this](Stream& stream) {
      return sparsed::WriteChunk(*request, store_, stream);
    });
  }

  Unary* FinishUpload(Context* context, const v1::FinishUploadRequest* request,
                      v1::FinishUploadResponse* response) override {
    return RespondLater(context, executor_, request->ByteSizeLong(), [=, this](Stream& stream) {
      return Set(response->mutable_object(),
                 sparsed::FinishUpload(request->upload(), store_, stream));
    });
  }

  Unary* ReadChunk(Context* context, const grpc::ByteBuffer* request,
                   grpc::ByteBuffer* response) override {
    return RespondLater(context, executor_, request->Length(), [=, this](Stream& stream) {
      return Set(response, sparsed::ReadChunk(*request, store_, executor_, stream));
    });
  }

  Unary* GetObject(Context* context, const v1::GetObjectRequest* request,
                   v1::GetObjectResponse* response) override {
    return Respond(context, [&]() -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(const Object object, store_.Find(request->object()));
      *response->mutable_object() = InfoOf(object);
      *response->mutable_contents() = OutlineOf(object.value);
      return absl::OkStatus();
    });
  }

  Unary* ListObjects(Context* context, const v1::ListObjectsRequest* request,
                     v1::ListObjectsResponse* response) override {
    return Respond(context, [&]() -> absl::Status {
      const int size = request->page_size();
      if (size < 0) return Invalid("page_size cannot be {}", size);
      SPARSED_ASSIGN_OR_RETURN(
          const Store::Page page,
          store_.List(request->page_token(),
                      size == 0 ? kLargestPage : std::min(size, kLargestPage)));
      for (const Object& object : page.objects) *response->add_objects() = InfoOf(object);
      response->set_next_page_token(page.next_token);
      return absl::OkStatus();
    });
  }

  Unary* UpdateObject(Context* context, const v1::UpdateObjectRequest* request,
                      v1::UpdateObjectResponse* response) override {
    return Respond(context, [&]() -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(
          const Object object,
          request->has_name()
              ? store_.Rename(request->object(), request->name(), request->session())
              : store_.Find(request->object()));
      *response->mutable_object() = InfoOf(object);
      return absl::OkStatus();
    });
  }

  Unary* DeleteObject(Context* context, const v1::DeleteObjectRequest* request,
                      v1::DeleteObjectResponse*) override {
    return Respond(context,
                   [&] { return store_.Delete(request->object(), request->unless_named()); });
  }

  Unary* Execute(Context* context, const v1::ExecuteRequest* request,
                 v1::ExecuteResponse* response) override {
    // A batch that another caller has joined outlives this call, so it takes the request over. gRPC
    // made the message for this call alone, and does not read it again.
    return StartExecute(context, executor_, std::move(*const_cast<v1::ExecuteRequest*>(request)),
                        response);
  }

  grpc::ServerBidiReactor<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>* ExecuteStream(
      Context* context) override {
    return StartExecuteStream(context, executor_);
  }

  Unary* GetProgress(Context* context, const v1::GetProgressRequest* request,
                     v1::GetProgressResponse* response) override {
    return Respond(context, [&]() -> absl::Status {
      if (request->request_id().empty()) return Invalid("request_id is not set");
      *response = executor_.Progress(request->request_id());
      return absl::OkStatus();
    });
  }

  Unary* Prepare(Context* context, const v1::PrepareRequest* request,
                 v1::PrepareResponse* response) override {
    return Respond(context,
                   [&] { return Set(response->mutable_prepared(), executor_.Prepare(*request)); });
  }

  Unary* ReleasePrepared(Context* context, const v1::ReleasePreparedRequest* request,
                         v1::ReleasePreparedResponse*) override {
    return RespondLater(context, executor_, std::nullopt, [=, this](Stream&) {
      return store_.Release<Prepared>(request->prepared()).status();
    });
  }

  Unary* OpenSession(Context* context, const v1::OpenSessionRequest* request,
                     v1::OpenSessionResponse* response) override {
    return Respond(context, [&] {
      const int seconds = request->lease_seconds();
      if (seconds < 0 || seconds > kLongestLeaseSeconds) {
        return Invalid("lease_seconds is from 1 to {}, not {}", kLongestLeaseSeconds, seconds);
      }
      response->set_lease_seconds(seconds == 0 ? kDefaultLeaseSeconds : seconds);
      return Set(response->mutable_session(),
                 store_.OpenSession(std::chrono::seconds(response->lease_seconds())));
    });
  }

  Unary* KeepAlive(Context* context, const v1::KeepAliveRequest* request,
                   v1::KeepAliveResponse*) override {
    return Respond(context, [&] { return store_.KeepAlive(request->session()); });
  }

  // Freeing a region waits for the GPU, so this and ReleaseRegion run on a transfer thread.
  Unary* CloseSession(Context* context, const v1::CloseSessionRequest* request,
                      v1::CloseSessionResponse*) override {
    return RespondLater(context, executor_, std::nullopt,
                        [=, this](Stream&) { return store_.CloseSession(request->session()); });
  }

  Unary* CreateRegion(Context* context, const v1::CreateRegionRequest* request,
                      v1::CreateRegionResponse* response) override {
    return RespondLater(context, executor_, request->ByteSizeLong(), [=, this](Stream& stream) {
      if (regions_ != nullptr) return Set(response, regions_->Create(*request, store_, stream));
      return Error(v1::ERROR_REASON_NOT_OFFERED,
                   "regions are off: the server was started without --shared-socket");
    });
  }

  Unary* ReleaseRegion(Context* context, const v1::ReleaseRegionRequest* request,
                       v1::ReleaseRegionResponse*) override {
    return RespondLater(context, executor_, std::nullopt, [=, this](Stream&) {
      return store_.Release<Region>(request->region()).status();
    });
  }

  Unary* GetServerInfo(Context* context, const v1::GetServerInfoRequest*,
                       v1::GetServerInfoResponse* response) override {
    return Respond(context, [&] {
      const Store::Counts counts = store_.counts();
      response->set_version(SPARSED_VERSION);
      response->set_backend(device_.backend() == Backend::kCuda ? v1::BACKEND_CUDA
                                                                : v1::BACKEND_CPU);
      response->set_device(device_.name());
      response->set_memory_limit(device_.budget().limit());
      response->set_memory_used(device_.budget().used());
      response->set_memory_reclaimable(executor_.reclaimable_bytes());
      response->set_objects(counts.objects);
      response->set_sessions(counts.sessions);
      response->set_queued_requests(executor_.queued());
      *response->mutable_limits() = ToMessage(store_.limits());
      if (regions_ != nullptr) response->set_shared_socket(regions_->socket_path());
      return absl::OkStatus();
    });
  }

 private:
  template <typename T>
  static absl::Status Set(T* field, absl::StatusOr<T> result) {
    SPARSED_ASSIGN_OR_RETURN(*field, std::move(result));
    return absl::OkStatus();
  }

  Device& device_;
  Store& store_;
  Executor& executor_;
  RegionDesk* const regions_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Device& device, Store& store, Executor& executor,
                                           RegionDesk* regions) {
  return std::make_unique<Service>(device, store, executor, regions);
}

}  // namespace sparsed
