// A blocking unary call by the method's path, for messages that have no generated stub.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>

#include <memory>

// Generated stubs bring in the traits with which gRPC serializes any Protobuf message.
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

template <typename Request, typename Response>
grpc::Status CallByPath(const std::shared_ptr<grpc::Channel>& channel, const char* path,
                        grpc::ClientContext& context, const Request& request, Response& response) {
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Request, Response>(channel).PrepareUnaryCall(
      &context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, /*tag=*/&status);
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }
  return status;
}

}  // namespace sparsed
