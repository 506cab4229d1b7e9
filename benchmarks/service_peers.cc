#include "benchmarks/service_peers.h"

#include <grpcpp/grpcpp.h>

#include "benchmarks/bare_peer.h"
#include "kernels/core/status.h"
#include "kernels/ops/spmv.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed::bench {
namespace {

using grpc::internal::RpcMethod;

absl::Status Outcome(const grpc::Status& status) {
  return status.ok() ? absl::OkStatus()
                     : absl::InternalError("the peer: " + status.error_message());
}

absl::Status Upload(grpc::Channel& channel, const HostArray& bytes) {
  grpc::ClientContext context;
  grpc::ByteBuffer response;
  const std::unique_ptr<grpc::ClientWriter<grpc::ByteBuffer>> writer(
      grpc::internal::ClientWriterFactory<grpc::ByteBuffer>::Create(
          &channel, {"/sparsed.v1.SparseService/Upload", RpcMethod::CLIENT_STREAMING}, &context,
          &response));
  for (int64_t sent = 0; sent < kBulkBytes; sent += kBareChunkBytes) {
    const grpc::Slice slice(bytes.data() + sent, std::min(kBareChunkBytes, kBulkBytes - sent),
                            grpc::Slice::STATIC_SLICE);
    if (!writer->Write({&slice, 1})) break;
  }
  writer->WritesDone();
  return Outcome(writer->Finish());
}

absl::Status Download(grpc::Channel& channel) {
  grpc::ClientContext context;
  const std::unique_ptr<grpc::ClientReader<grpc::ByteBuffer>> reader(
      grpc::internal::ClientReaderFactory<grpc::ByteBuffer>::Create(
          &channel, {"/sparsed.v1.SparseService/Download", RpcMethod::SERVER_STREAMING}, &context,
          v1::DownloadRequest()));
  size_t received = 0;
  for (grpc::ByteBuffer message; reader->Read(&message);) received += message.Length();
  SPARSED_RETURN_IF_ERROR(Outcome(reader->Finish()));
  return received == kBulkBytes ? absl::OkStatus()
                                : absl::DataLossError("the peer sent too little");
}

// A host array, pinned, and its twin on the device.
struct Mirror {
  static absl::StatusOr<Mirror> Of(HostArray host, Stream& stream) {
    Mirror mirror{std::move(host)};
    SPARSED_ASSIGN_OR_RETURN(mirror.pin,
                             stream.device().Pin(mirror.host.data(), mirror.host.bytes()));
    SPARSED_ASSIGN_OR_RETURN(mirror.device, stream.ToDevice(mirror.host));
    return mirror;
  }
  absl::Status Up(Stream& stream) const {
    return stream.Copy(device.data(), host.data(), host.bytes());
  }

  HostArray host;
  std::shared_ptr<void> pin;
  DeviceArray device;
};

}  // namespace

absl::StatusOr<BarePeer> StartBarePeer(const HostArray& bytes) {
  BarePeer peer;
  SPARSED_ASSIGN_OR_RETURN(peer.server, PrivateServer::Start({.program = "sparsed_bare_peer"}));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto channel = grpc::CreateCustomChannel(peer.server->address(),
                                                 grpc::InsecureChannelCredentials(), arguments);
  peer.round_trip = [stub = std::shared_ptr(v1::SparseService::NewStub(channel))] {
    grpc::ClientContext context;
    v1::ExecuteResponse response;
    return Outcome(stub->Execute(&context, {}, &response));
  };
  peer.upload = [channel, &bytes] { return Upload(*channel, bytes); };
  peer.download = [channel] { return Download(*channel); };
  return peer;
}

absl::StatusOr<Call> PinnedCopy(HostArray bytes, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const Mirror mirror, Mirror::Of(std::move(bytes), stream));
  return [mirror, &stream] {
    SPARSED_RETURN_IF_ERROR(mirror.Up(stream));
    return stream.Synchronize();
  };
}

absl::StatusOr<Call> UploadAndMultiply(const HostSparse& a, const HostArray& x, const HostArray& y,
                                       Stream& stream) {
  std::vector<Mirror> inputs;
  for (const HostArray& array : {a.offsets, a.column_indices, a.values, x}) {
    SPARSED_ASSIGN_OR_RETURN(inputs.emplace_back(), Mirror::Of(array, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(Mirror result, Mirror::Of(y, stream));
  SPARSED_ASSIGN_OR_RETURN(
      const std::shared_ptr<SpmvPlan> plan,
      PlanVendorSpmv({a.rows, a.columns, inputs[0].device, inputs[1].device}, stream));
  return [=, &stream]() mutable {
    for (const Mirror& input : inputs) SPARSED_RETURN_IF_ERROR(input.Up(stream));
    SPARSED_RETURN_IF_ERROR(
        plan->Multiply({inputs[2].device, inputs[3].device, {}, result.device}, stream));
    SPARSED_RETURN_IF_ERROR(stream.Copy(result.host.data(), result.device.data(), y.bytes()));
    return stream.Synchronize();
  };
}

}  // namespace sparsed::bench
