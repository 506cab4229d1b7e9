#include "server/rpc/parsing.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include "kernels/core/status.h"
#include "proto/cpp/errors.h"
#include "sparsed/v1/batch.pb.h"

namespace sparsed {
namespace {

namespace pb = google::protobuf;
using pb::internal::WireFormat;
using pb::internal::WireFormatLite;

// Upper bounds on the memory that Protobuf allocates, beside contents: for a message or a map
// entry, and for a string or an unknown field.
constexpr int64_t kMessageBytes = 192;
constexpr int64_t kFieldBytes = 96;
// While an array or a string grows, its old and new buffers both exist.
constexpr int64_t kGrowth = 2;
constexpr int64_t kElementBytes = 8;

// A parsed request may take max(kExpansion * --max-message-bytes, kMinBudget).
constexpr int64_t kExpansion = 4;
constexpr int64_t kMinBudget = 4 << 20;
// Messages and fields, which are slow to allocate and free, have a tighter bound of their own:
// max(kPartBytesPerStep * --max-steps, kMinPartBudget).
constexpr int64_t kPartBytesPerStep = 8 << 10;
constexpr int64_t kMinPartBudget = 32 << 20;

absl::Status NotA(const pb::Descriptor& type) {
  return Invalid("the message is not a {}", std::string(type.full_name()));
}

// With its own decompression off, gRPC marks a compressed message in the C buffer that ByteBuffer
// wraps. ByteBuffer has no accessor for that.
bool IsCompressed(const grpc::ByteBuffer& bytes) {
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  const auto* wrapped = *reinterpret_cast<const grpc_byte_buffer* const*>(&bytes);
  return wrapped != nullptr && wrapped->data.raw.compression != GRPC_COMPRESS_NONE;
}

absl::StatusOr<grpc::ByteBuffer> Inflate(const grpc::ByteBuffer& bytes, int64_t max_bytes) {
  constexpr int kGzipOrZlib = 32 + MAX_WBITS;
  constexpr uInt kPieceBytes = 64 << 10;
  std::vector<grpc::Slice> input;
  z_stream stream{};
  if (!bytes.Dump(&input).ok() || inflateInit2(&stream, kGzipOrZlib) != Z_OK) {
    return absl::InternalError("cannot start to inflate the message");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  std::vector<grpc::Slice> output;
  auto next = input.begin();
  int outcome = Z_OK;
  while (outcome == Z_OK) {
    for (; stream.avail_in == 0 && next != input.end(); ++next) {
      stream.next_in = const_cast<Bytef*>(next->begin());
      stream.avail_in = next->size();
    }
    if (stream.avail_out == 0) {
      stream.next_out = const_cast<Bytef*>(output.emplace_back(size_t{kPieceBytes}).begin());
      stream.avail_out = kPieceBytes;
    }
    outcome = inflate(&stream, Z_NO_FLUSH);
    if (static_cast<int64_t>(stream.total_out) > max_bytes) {
      return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                   "the message inflates to more than {} bytes (--max-message-bytes)", max_bytes);
    }
  }
  if (outcome != Z_STREAM_END || stream.total_in != bytes.Length()) {
    return Invalid("the compressed message is damaged");
  }
  output.back() = output.back().sub(0, kPieceBytes - stream.avail_out);
  return grpc::ByteBuffer(output.data(), output.size());
}

// Walks a message's bytes and adds up what parsing them would take. Allocates nothing.
class ParseCost {
 public:
  ParseCost(grpc::ByteBuffer& bytes, const Limits& limits)
      : limits_(limits),
        budget_(std::max(kExpansion * limits.message_bytes, kMinBudget)),
        part_budget_(std::max(kPartBytesPerStep * limits.steps, kMinPartBudget)),
        reader_(&bytes),
        input_(&reader_) {
    input_.PushLimit(static_cast<int>(bytes.Length()));
  }

  absl::Status Check(const pb::Descriptor& type) {
    if (Fields(type)) return absl::OkStatus();
    if (steps_ > limits_.steps) {
      return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE, "a batch has at most {} steps (--max-steps)",
                   limits_.steps);
    }
    if (part_bytes_ > part_budget_) {
      return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                   "the message has more fields than a batch of {} steps needs (--max-steps)",
                   limits_.steps);
    }
    if (Fits()) return NotA(type);
    return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                 "the message would take more than {} once parsed (--max-message-bytes); send "
                 "arrays as bytes",
                 FormatBytes(budget_));
  }

 private:
  bool Fits() const {
    return steps_ <= limits_.steps && part_bytes_ <= part_budget_ &&
           part_bytes_ + kGrowth * content_bytes_ <= budget_;
  }

  // These return false at the first thing that is malformed or does not fit.
  bool Fields(const pb::Descriptor& type) {
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      if (!Field(type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag)), tag) || !Fits()) {
        return false;
      }
    }
    return input_.BytesUntilLimit() == 0;
  }

  // A field with the wrong wire type is an unknown one to Protobuf, as is a null `field`.
  bool Field(const pb::FieldDescriptor* field, uint32_t tag) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    // No proto3 message has groups, and skipping one would hide what it holds.
    if (wire == WireFormatLite::WIRETYPE_START_GROUP) return false;
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (field == nullptr || wire != WireFormat::WireTypeForFieldType(field->type())) {
        part_bytes_ += kFieldBytes;
      } else if (field->is_repeated()) {
        content_bytes_ += kElementBytes;
      }
      return WireFormatLite::SkipField(&input_, tag);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return false;
    const auto outer = input_.PushLimit(length);
    if (!Contents(field, length)) return false;
    input_.PopLimit(outer);
    return true;
  }

  bool Contents(const pb::FieldDescriptor* field, int length) {
    if (field != nullptr && field->message_type() != nullptr) {
      part_bytes_ += kMessageBytes;
      steps_ += field->message_type() == v1::Step::descriptor();
      if (!input_.IncrementRecursionDepth() || !Fields(*field->message_type())) return false;
      input_.DecrementRecursionDepth();
      return true;
    }
    part_bytes_ += kFieldBytes;
    if (field == nullptr || !field->is_packable() ||
        WireFormat::WireTypeForFieldType(field->type()) != WireFormatLite::WIRETYPE_VARINT) {
      content_bytes_ += length;
      return input_.Skip(length);
    }
    for (uint64_t number = 0; input_.BytesUntilLimit() > 0; content_bytes_ += kElementBytes) {
      if (!input_.ReadVarint64(&number) || !Fits()) return false;
    }
    return true;
  }

  const Limits& limits_;
  const int64_t budget_;
  const int64_t part_budget_;
  grpc::ProtoBufferReader reader_;
  pb::io::CodedInputStream input_;
  int64_t steps_ = 0;
  int64_t part_bytes_ = 0;
  int64_t content_bytes_ = 0;
};

// Leaves `bytes` inflated, and safe to parse.
absl::Status InflateAndMeasure(grpc::ByteBuffer& bytes, const pb::Descriptor& type,
                               const Limits& limits) {
  if (!bytes.Valid()) return NotA(type);
  if (IsCompressed(bytes)) {
    SPARSED_ASSIGN_OR_RETURN(grpc::ByteBuffer inflated, Inflate(bytes, limits.message_bytes));
    bytes.Swap(&inflated);
  }
  return IsSmallRequest(bytes) ? absl::OkStatus() : ParseCost(bytes, limits).Check(type);
}

}  // namespace

bool IsSmallRequest(const grpc::ByteBuffer& bytes) {
  // A field has at least two bytes.
  return static_cast<int64_t>(bytes.Length()) / 2 * kMessageBytes <= kMinBudget &&
         !IsCompressed(bytes);
}

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& request, const Limits& limits) {
  const pb::Descriptor& type = *request.GetDescriptor();
  grpc::ByteBuffer own;
  own.Swap(&bytes);
  SPARSED_RETURN_IF_ERROR(InflateAndMeasure(own, type, limits));
  grpc::ProtoBufferReader reader(&own);
  return request.ParseFromZeroCopyStream(&reader) ? absl::OkStatus() : NotA(type);
}

absl::StatusOr<ChunkData> ParseChunk(grpc::ByteBuffer frame, pb::Message& fields,
                                     const Limits& limits) {
  SPARSED_RETURN_IF_ERROR(InflateAndMeasure(frame, *fields.GetDescriptor(), limits));
  return UnframeChunk(frame, fields);
}

}  // namespace sparsed
