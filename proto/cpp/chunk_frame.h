// Writes and reads the messages that carry a chunk, without copying the chunk.
//
// Protobuf would copy its bytes into a string and again into gRPC's buffer. Each such message has
// them as `bytes data = 15`, so that one field is handled here and the rest by Protobuf. What goes
// over the wire is the same.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace sparsed {

// `fields` leaves `data` unset.
grpc::ByteBuffer FrameChunk(const google::protobuf::MessageLite& fields, grpc::Slice data = {});

// A message's `data`, in the pieces in which gRPC received it.
struct ChunkData {
  std::vector<grpc::Slice> owners;
  std::vector<std::span<const std::byte>> pieces;
  int64_t bytes = 0;
};

// Parses every other field into `fields`.
absl::StatusOr<ChunkData> UnframeChunk(const grpc::ByteBuffer& frame,
                                       google::protobuf::MessageLite& fields);

}  // namespace sparsed
