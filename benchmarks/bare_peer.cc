// sparsed_bare_peer: the least that a gRPC server in front of a GPU can do, as the peer of the
// service suite. It answers three calls of sparsed's API, and starts as PrivateServer expects.
#include <cuda_runtime_api.h>
#include <grpcpp/grpcpp.h>

#include <CLI/CLI.hpp>

#include "absl/synchronization/mutex.h"
#include "benchmarks/bare_peer.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed::bench {
namespace {

using Generated = v1::SparseService;

class Sink final : public grpc::ServerReadReactor<grpc::ByteBuffer> {
 public:
  Sink() { StartRead(&message_); }
  void OnReadDone(bool ok) override { ok ? StartRead(&message_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

 private:
  grpc::ByteBuffer message_;
};

class Source final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  explicit Source(const std::string& bytes) : bytes_(bytes) { OnWriteDone(true); }
  void OnWriteDone(bool ok) override {
    if (!ok || sent_ == kBulkBytes) return Finish(grpc::Status::OK);
    const int64_t length = std::min(kBareChunkBytes, kBulkBytes - sent_);
    const grpc::Slice slice(bytes_.data() + sent_, length, grpc::Slice::STATIC_SLICE);
    sent_ += length;
    message_ = {&slice, 1};
    StartWrite(&message_);
  }
  void OnDone() override { delete this; }

 private:
  const std::string& bytes_;
  int64_t sent_ = 0;
  grpc::ByteBuffer message_;
};

class BareService final
    : public Generated::WithRawCallbackMethod_Upload<
          Generated::WithRawCallbackMethod_Download<Generated::CallbackService>> {
 public:
  BareService() { cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking); }

  grpc::ServerUnaryReactor* Execute(grpc::CallbackServerContext* context, const v1::ExecuteRequest*,
                                    v1::ExecuteResponse*) override {
    LaunchNothing(stream_);
    const cudaError_t error = cudaStreamSynchronize(stream_);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(error == cudaSuccess ? grpc::Status::OK
                                         : grpc::Status(grpc::INTERNAL, cudaGetErrorString(error)));
    return reactor;
  }

  grpc::ServerReadReactor<grpc::ByteBuffer>* Upload(grpc::CallbackServerContext*,
                                                    grpc::ByteBuffer* response) override {
    const grpc::Slice nothing;
    *response = {&nothing, 1};
    return new Sink;
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Download(grpc::CallbackServerContext*,
                                                       const grpc::ByteBuffer*) override {
    return new Source(bytes_);
  }

 private:
  cudaStream_t stream_ = nullptr;
  const std::string bytes_ = std::string(kBulkBytes, 1);
};

}  // namespace
}  // namespace sparsed::bench

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  int ready = -1;
  CLI::App app("The peer of `sparsed_bench service`, which starts it.");
  app.allow_extras()->add_option("--ready-fd", ready)->required();
  CLI11_PARSE(app, argc, argv);

  sparsed::bench::BareService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  const auto server = builder.RegisterService(&service).BuildAndStart();
  if (server == nullptr) return 1;
  dprintf(ready, "127.0.0.1:%d\n", port);
  server->Wait();
}
