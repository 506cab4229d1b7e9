// What a Client and everything that it hands out share: the channels and the session.
#pragma once

#include <grpcpp/client_context.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/options.h"
#include "kernels/core/status.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

// Thread-safe. Closes its session on destruction.
class Connection {
 public:
  using Stub = v1::SparseService::Stub;
  template <typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  // One TCP connection moves bytes at the pace of one core, so a large transfer uses several.
  static constexpr int kChannels = 4;

  static absl::StatusOr<std::shared_ptr<Connection>> Open(const std::string& address,
                                                          const ClientOptions& options);
  ~Connection();

  const ClientOptions& options() const { return options_; }
  // As it was when the connection opened.
  const v1::GetServerInfoResponse& server() const { return server_; }
  Stub& stub() const { return *stub_; }
  grpc::Channel& channel(int index) const { return *channels_[index]; }

  // Opens one on first use, and a new one after the server has lost the last.
  absl::StatusOr<std::string> Session();

  // Frees all that the session owns.
  void CloseSession();

  // The status of a finished call, with the server's reason.
  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request,
                                const CallOptions& options = {}) {
    grpc::ClientContext context;
    if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
    const std::stop_callback cancel(options.stop, [&] { context.TryCancel(); });
    Response response;
    SPARSED_RETURN_IF_ERROR(Outcome(((*stub_).*method)(&context, request, &response), context));
    return response;
  }

  // For destructors, which can neither fail nor wait long. The lease frees what this misses.
  template <typename Request, typename Response>
  void Tell(Method<Request, Response> method, const Request& request) {
    Call(method, request, {.timeout = std::chrono::seconds(5)}).IgnoreError();
  }

 private:
  Connection(std::string address, const std::string& target, const ClientOptions& options);

  std::string CurrentSession();
  void Renew();

  const std::string address_;
  const ClientOptions options_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::unique_ptr<Stub> stub_;
  v1::GetServerInfoResponse server_;

  std::mutex opening_;
  std::mutex mutex_;
  std::string session_;
  std::jthread renewer_;
};

}  // namespace sparsed
