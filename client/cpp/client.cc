#include "client/cpp/client.h"

#include <stdexcept>

#include "client/cpp/internal/execute.h"
#include "client/cpp/internal/host_message.h"
#include "client/cpp/internal/transfer.h"
#include "proto/cpp/errors.h"

namespace sparsed {

using Stub = Connection::Stub;

Results::Results(const std::shared_ptr<Connection>& connection, v1::ExecuteResponse response)
    : response_(std::move(response)) {
  for (const v1::StepResult& step : response_.steps()) {
    for (int i = 0; i < step.outputs_size(); ++i) {
      if (!step.outputs(i).has_object()) continue;
      kept_[{step.index(), i}] = RemoteObject(connection, step.outputs(i).object());
    }
  }
}

const v1::StepResult& Results::StepOf(OutputKey key) const {
  const auto step =
      std::ranges::lower_bound(response_.steps(), key.step, {}, &v1::StepResult::index);
  if (step == response_.steps().end() || step->index() != key.step ||
      key.index >= step->outputs_size()) {
    throw std::out_of_range("the reply has no such output");
  }
  return *step;
}

absl::StatusOr<HostObject> Results::Fetched(OutputKey key) const {
  const v1::OutputResult& output = StepOf(key).outputs(key.index);
  const v1::Array& values = *ArraysOf(output.contents()).values;
  if (!output.has_contents() || (values.length() > 0 && !HasElements(values))) {
    return Invalid("the batch did not fetch that output");
  }
  return FromMessage(output.contents());
}

struct BatchStream::Call {
  absl::Status End() {
    std::call_once(ended, [&] { outcome = connection->Outcome(stream->Finish(), context); });
    return outcome.ok() ? absl::UnavailableError("the stream has ended") : outcome;
  }

  std::shared_ptr<Connection> connection;
  std::shared_ptr<const v1::WriteOrder> order;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>>
      stream;
  std::once_flag ended;
  absl::Status outcome;
};

BatchStream::BatchStream(std::shared_ptr<Connection> connection,
                         std::shared_ptr<const v1::WriteOrder> order)
    : call_(std::make_unique<Call>()) {
  call_->connection = std::move(connection);
  call_->order = std::move(order);
  // This finds a broken connection, a lost session or a replaced token. Receive tells of a failure.
  call_->connection->CallInSession(&Stub::KeepAlive, {}).IgnoreError();
  call_->connection->AddMetadata(call_->context);
  call_->stream = call_->connection->stub().ExecuteStream(&call_->context);
}

BatchStream::~BatchStream() {
  call_->context.TryCancel();
  call_->End().IgnoreError();
}

absl::Status BatchStream::Send(v1::ExecuteRequest request) {
  v1::ExecuteStreamRequest message;
  Retries retries(call_->connection->patience(), {});
  SPARSED_ASSIGN_OR_RETURN(*request.mutable_session(), call_->connection->Session(retries));
  if (call_->order != nullptr) *request.mutable_order() = *call_->order;
  *message.mutable_request() = std::move(request);
  if (call_->stream->Write(message)) return absl::OkStatus();
  return absl::UnavailableError("the stream has ended; Receive says why");
}

absl::StatusOr<Results> BatchStream::Receive() {
  v1::ExecuteStreamResponse message;
  if (!call_->stream->Read(&message)) return call_->End();
  if (message.has_error()) return FromMessage(message.error());
  return Results(call_->connection, std::move(*message.mutable_response()));
}

v1::ExecuteRequest RequestFor(const PreparedBatch& prepared, const BatchInputs& inputs) {
  v1::ExecuteRequest request;
  request.set_prepared(prepared.id());
  request.mutable_inputs()->insert(inputs.begin(), inputs.end());
  return request;
}

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(auto connection, Connection::Open(address, options));
  return Client(std::move(connection));
}

absl::StatusOr<RemoteObject> Client::Upload(const HostObject& object,
                                            const UploadOptions& options) const {
  SPARSED_ASSIGN_OR_RETURN(v1::ObjectInfo info,
                           UploadObject(connection_, object, options, order_.get()));
  return RemoteObject(connection_, std::move(info));
}

absl::StatusOr<HostObject> Client::Download(const v1::ObjectRef& ref,
                                            const Progress& progress) const {
  return DownloadObject(connection_, ref, nullptr, progress);
}

absl::Status Client::DownloadInto(const v1::ObjectRef& ref, HostObject& object) const {
  return DownloadObject(connection_, ref, &object, {}).status();
}

absl::StatusOr<v1::ObjectInfo> Client::Stat(const v1::ObjectRef& ref,
                                            const CallOptions& options) const {
  v1::GetObjectRequest request;
  *request.mutable_object() = ref;
  SPARSED_ASSIGN_OR_RETURN(const auto response,
                           connection_->Call(&Stub::GetObject, request, options));
  return response.object();
}

absl::StatusOr<std::vector<v1::ObjectInfo>> Client::List() const {
  std::vector<v1::ObjectInfo> objects;
  v1::ListObjectsRequest request;
  do {
    SPARSED_ASSIGN_OR_RETURN(const auto page, connection_->Call(&Stub::ListObjects, request));
    objects.insert(objects.end(), page.objects().begin(), page.objects().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return objects;
}

absl::StatusOr<v1::ObjectInfo> Client::Update(const v1::ObjectRef& ref,
                                              const ObjectUpdate& update) const {
  v1::UpdateObjectRequest request;
  *request.mutable_object() = ref;
  if (update.name) request.set_name(*update.name);
  if (update.persist) request.set_persist(*update.persist);
  if (update.pin) request.set_pin(*update.pin);
  if (update.version) request.set_version(*update.version);
  request.set_sequence(update.sequence);
  if (order_ != nullptr && !update.version) *request.mutable_order() = *order_;
  Retries retries(connection_->patience(), {});
  const auto send = [&] {
    // By a second arrival, the name might be another object's.
    return ref.has_name() ? connection_->CallOnce(&Stub::UpdateObject, request, retries)
                          : connection_->Call(&Stub::UpdateObject, request, retries);
  };
  const bool needs_owner = update.name && (update.name->empty() || update.sequence != 0);
  SPARSED_ASSIGN_OR_RETURN(
      const auto response,
      needs_owner ? connection_->InSession(*request.mutable_session(), retries, send) : send());
  return response.object();
}

absl::StatusOr<v1::ObjectInfo> Client::Rename(const v1::ObjectRef& ref,
                                              const std::string& name) const {
  return Update(ref, {.name = name});
}

absl::Status Client::Delete(const v1::ObjectRef& ref) const {
  v1::DeleteObjectRequest request;
  *request.mutable_object() = ref;
  Retries retries(connection_->patience(), {});
  return connection_->CallOnce(&Stub::DeleteObject, request, retries).status();
}

Client Client::Ordered(v1::WriteOrder order) const {
  Client ordered = *this;
  ordered.order_ = std::make_shared<const v1::WriteOrder>(std::move(order));
  return ordered;
}

absl::Status Client::DeleteOlder(const std::string& name, int64_t sequence,
                                 const std::string& version) const {
  v1::DeleteObjectRequest request;
  request.mutable_object()->set_name(name);
  request.set_sequence(sequence);
  request.set_version(version);
  const absl::Status status = connection_->Call(&Stub::DeleteObject, request).status();
  return ReasonOf(status) == v1::ERROR_REASON_OBJECT_NOT_FOUND ? absl::OkStatus() : status;
}

absl::StatusOr<Results> Client::Execute(v1::ExecuteRequest request,
                                        const CallOptions& options) const {
  if (order_ != nullptr) *request.mutable_order() = *order_;
  SPARSED_ASSIGN_OR_RETURN(auto response, ExecuteOnce(*connection_, std::move(request), options));
  return Results(connection_, std::move(response));
}

absl::StatusOr<v1::GetProgressResponse> Client::ProgressOf(const std::string& request_id,
                                                           const CallOptions& options) const {
  v1::GetProgressRequest request;
  request.set_request_id(request_id);
  return connection_->Call(&Stub::GetProgress, request, options);
}

absl::StatusOr<PreparedBatch> Client::Prepare(const BatchBuilder& batch,
                                              const BatchInputs& examples) const {
  v1::PrepareRequest request;
  *request.mutable_steps() = batch.request().steps();
  request.mutable_inputs()->insert(examples.begin(), examples.end());
  SPARSED_ASSIGN_OR_RETURN(auto response,
                           connection_->CallInSession(&Stub::Prepare, std::move(request)));
  connection_->RememberPrepared(response.prepared(), EffectsOf(batch.request().steps()));
  return PreparedBatch(connection_, std::move(response));
}

std::unique_ptr<BatchStream> Client::OpenStream() const {
  return std::make_unique<BatchStream>(connection_, order_);
}

absl::StatusOr<RemoteRegion> Client::CreateRegion(int64_t bytes, v1::RegionKind kind) const {
  return RemoteRegion::Create(connection_, bytes, kind);
}

void Client::CloseSession() const { connection_->CloseSession(); }

absl::StatusOr<v1::GetServerInfoResponse> Client::InfoWith(const CallOptions& options) const {
  return connection_->Call(&Stub::GetServerInfo, {}, options);
}

const v1::GetServerInfoResponse& Client::InfoAtConnect() const { return connection_->server(); }

}  // namespace sparsed
