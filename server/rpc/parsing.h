// Bounds what reading a request can take. Two bytes on the wire can become a hundred in memory, and
// gzip can multiply that by a thousand, so a request is measured before Protobuf sees it.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/statusor.h"
#include "proto/cpp/chunk_frame.h"
#include "server/objects/limits.h"

namespace sparsed {

// Whether the bytes are too few to be worth measuring.
bool IsSmallRequest(const grpc::ByteBuffer& bytes);

// Parses `bytes`, which may be compressed, and empties them. Fails if they inflate past the limit
// on a message, or would take more than four times that limit once parsed.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& request,
                          const Limits& limits);

// Likewise, for a message whose `data` stays where it is. See UnframeChunk.
absl::StatusOr<ChunkData> ParseChunk(grpc::ByteBuffer frame, google::protobuf::Message& fields,
                                     const Limits& limits);

}  // namespace sparsed
