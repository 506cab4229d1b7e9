// The reactors of Execute and ExecuteStream. Each deletes itself when its call is done.
#pragma once

#include "server/rpc/respond.h"

namespace sparsed {

grpc::ServerUnaryReactor* StartExecute(grpc::CallbackServerContext* context,
                                       const Responder& responder, v1::ExecuteRequest request,
                                       v1::ExecuteResponse* response);

grpc::ServerBidiReactor<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>* StartExecuteStream(
    grpc::CallbackServerContext* context, const Responder& responder);

}  // namespace sparsed
