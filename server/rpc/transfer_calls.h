// The calls that move an object's bytes. They take and give raw messages: see chunk_frame.h.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "server/rpc/respond.h"

namespace sparsed {

// Each reactor deletes itself when its call is done.
grpc::ServerReadReactor<grpc::ByteBuffer>* StartUpload(const Call& call, const Responder& responder,
                                                       grpc::ByteBuffer* response);
grpc::ServerWriteReactor<grpc::ByteBuffer>* StartDownload(const Call& call,
                                                          const Responder& responder,
                                                          const grpc::ByteBuffer& request);

// These block, and so run on a transfer thread.
absl::StatusOr<std::string> BeginUpload(const v1::UploadHeader& header, const Caller& caller,
                                        const Executor& executor, Stream& stream);
absl::Status WriteChunk(const grpc::ByteBuffer& request, Store& store, Stream& stream);
absl::StatusOr<v1::ObjectInfo> FinishUpload(const std::string& id, Store& store,
                                            const grpc::CallbackServerContext* context,
                                            Stream& stream);
absl::StatusOr<grpc::ByteBuffer> ReadChunk(const grpc::ByteBuffer& request, const Caller& caller,
                                           grpc::CallbackServerContext* context,
                                           const Responder& responder, Stream& stream);

}  // namespace sparsed
