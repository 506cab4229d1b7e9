// The C++ client.
//
//   SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect("127.0.0.1:7770"));
//   SPARSED_ASSIGN_OR_RETURN(const RemoteObject a, client.Upload(matrix));
//   BatchBuilder batch;
//   const OutputKey y = batch.Fetch(batch.Spmv(Resident(a), Inline(x)));
//   SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
//   SPARSED_ASSIGN_OR_RETURN(const HostObject product, results.Fetched(y));
//
// ReasonOf (proto/cpp/errors.h) gives the reason of an error from the server.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/batch.h"
#include "client/cpp/options.h"

namespace sparsed {

// The reply to a batch. It owns the unnamed objects that the batch kept.
class Results {
 public:
  Results(const std::shared_ptr<Connection>& connection, v1::ExecuteResponse response);

  // These throw std::out_of_range for a key of another batch.
  absl::StatusOr<HostObject> Fetched(OutputKey key) const;
  const RemoteObject& Kept(OutputKey key) const { return kept_.at({key.step, key.index}); }
  // The outcome and timing of the output's step.
  const v1::StepResult& StepOf(OutputKey key) const;

  const v1::ExecuteResponse& response() const { return response_; }

 private:
  v1::ExecuteResponse response_;
  std::map<std::pair<int, int>, RemoteObject> kept_;
};

// Sends batches without waiting for their replies, which come in order. One thread may send while
// another receives. Sending blocks while too many replies are unread. Nothing is retried.
class BatchStream {
 public:
  // Each batch is sent with `order`, if there is one.
  explicit BatchStream(std::shared_ptr<Connection> connection,
                       std::shared_ptr<const v1::WriteOrder> order = nullptr);
  // Cancels the batches whose replies are unread.
  ~BatchStream();

  absl::Status Send(v1::ExecuteRequest request);
  absl::StatusOr<Results> Receive();

 private:
  struct Call;
  const std::unique_ptr<Call> call_;
};

using BatchInputs = std::map<std::string, Operand>;

// The request that runs a prepared batch.
v1::ExecuteRequest RequestFor(const PreparedBatch& prepared, const BatchInputs& inputs = {});

// Thread-safe. Copies share a connection and a session, whose lease a thread of its own renews.
// Calls are retried where that is safe, and a client outlives a restart of its server.
class Client {
 public:
  // `address` is host:port or unix:PATH.
  static absl::StatusOr<Client> Connect(const std::string& address = kDefaultAddress,
                                        const ClientOptions& options = {});

  absl::StatusOr<RemoteObject> Upload(const HostObject& object,
                                      const UploadOptions& options = {}) const;
  // A sparse matrix comes as sorted CSR.
  absl::StatusOr<HostObject> Download(const v1::ObjectRef& ref,
                                      const Progress& progress = {}) const;
  // The same into arrays of the right types and lengths, which spares the cost of new memory.
  absl::Status DownloadInto(const v1::ObjectRef& ref, HostObject& object) const;

  absl::StatusOr<v1::ObjectInfo> Stat(const v1::ObjectRef& ref,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::ObjectInfo>> List() const;
  // Makes all the changes, or none.
  absl::StatusOr<v1::ObjectInfo> Update(const v1::ObjectRef& ref, const ObjectUpdate& update) const;
  // An empty name leaves the object to this client's session.
  absl::StatusOr<v1::ObjectInfo> Rename(const v1::ObjectRef& ref, const std::string& name) const;
  absl::Status Delete(const v1::ObjectRef& ref) const;

  // For a client of several servers. A copy of this client that binds every name with `order`.
  Client Ordered(v1::WriteOrder order) const;
  // Likewise. See sparsed.v1.DeleteObjectRequest.sequence. Succeeds if nothing has the name, too.
  absl::Status DeleteOlder(const std::string& name, int64_t sequence,
                           const std::string& version) const;

  absl::StatusOr<Results> Execute(v1::ExecuteRequest request,
                                  const CallOptions& options = {}) const;
  absl::StatusOr<Results> Execute(const BatchBuilder& batch,
                                  const CallOptions& options = {}) const {
    return Execute(batch.request(), options);
  }
  // Of the batch that another thread is running under this request_id.
  absl::StatusOr<v1::GetProgressResponse> ProgressOf(const std::string& request_id,
                                                     const CallOptions& options = {}) const;
  absl::StatusOr<PreparedBatch> Prepare(const BatchBuilder& batch,
                                        const BatchInputs& examples = {}) const;
  std::unique_ptr<BatchStream> OpenStream() const;

  absl::StatusOr<RemoteRegion> CreateRegion(int64_t bytes,
                                            v1::RegionKind kind = v1::REGION_KIND_HOST) const;

  absl::StatusOr<v1::GetServerInfoResponse> Info() const { return InfoWith({}); }
  absl::StatusOr<v1::GetServerInfoResponse> InfoWith(const CallOptions& options) const;
  // The same as it was when the client connected, without a call: for the limits and the role.
  const v1::GetServerInfoResponse& InfoAtConnect() const;

  // Frees everything unnamed at once, for a program that will not live to run its destructors.
  void CloseSession() const;

 private:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
  std::shared_ptr<const v1::WriteOrder> order_;
};

}  // namespace sparsed
