#include "proto/cpp/chunk_frame.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <array>
#include <string>

#include "kernels/core/text.h"

namespace sparsed {
namespace {

using google::protobuf::internal::WireFormatLite;
namespace io = google::protobuf::io;

constexpr uint32_t kDataTag = 15 << 3 | WireFormatLite::WIRETYPE_LENGTH_DELIMITED;

// Finds `data` in the frame, and copies the other fields to `others`. False if it is malformed.
bool Scan(grpc::ByteBuffer frame, std::string& others, int64_t& start, int64_t& bytes) {
  grpc::ProtoBufferReader reader(&frame);
  io::CodedInputStream input(&reader);
  io::StringOutputStream sink(&others);
  io::CodedOutputStream output(&sink);
  while (const uint32_t tag = input.ReadTag()) {
    if (tag != kDataTag) {
      if (!WireFormatLite::SkipField(&input, tag, &output)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    start = input.CurrentPosition();
    bytes = length;
    if (!input.Skip(length)) return false;
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

grpc::ByteBuffer FrameChunk(const google::protobuf::MessageLite& fields, grpc::Slice data) {
  std::string head = fields.SerializeAsString();
  if (data.size() > 0) {
    io::StringOutputStream sink(&head);
    io::CodedOutputStream output(&sink);
    output.WriteTag(kDataTag);
    output.WriteVarint64(data.size());
  }
  const std::array slices = {grpc::Slice(head), std::move(data)};
  return {slices.data(), slices.size()};
}

absl::StatusOr<ChunkData> UnframeChunk(const grpc::ByteBuffer& frame,
                                       google::protobuf::MessageLite& fields) {
  ChunkData data;
  std::string others;
  int64_t start = 0;
  if (!frame.Dump(&data.owners).ok() || !Scan(frame, others, start, data.bytes) ||
      !fields.ParseFromString(others)) {
    return Invalid("the message is not a {}", fields.GetTypeName());
  }
  int64_t end = start + data.bytes;
  for (const grpc::Slice& slice : data.owners) {
    const auto size = static_cast<int64_t>(slice.size());
    const int64_t from = std::max<int64_t>(start, 0);
    const int64_t to = std::min(end, size);
    if (from < to) data.pieces.push_back(std::as_bytes(std::span(slice.begin() + from, to - from)));
    start -= size;
    end -= size;
  }
  return data;
}

}  // namespace sparsed
