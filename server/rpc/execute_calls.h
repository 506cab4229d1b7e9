// The reactors of Execute and ExecuteStream. Each deletes itself when its call is done.
#pragma once

#include "server/rpc/respond.h"

namespace sparsed {

// Takes and gives bytes, so that a lone brief batch's messages never leave the warm thread. Empties
// `request`.
grpc::ServerUnaryReactor* StartExecute(const Call& call, const Responder& responder,
                                       grpc::ByteBuffer* request, grpc::ByteBuffer* response);

using ExecuteStreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

ExecuteStreamReactor* StartExecuteStream(const Call& call, const Responder& responder);

}  // namespace sparsed
