// The frames of chunks, and addresses.
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "proto/cpp/address.h"
#include "proto/cpp/chunk_frame.h"
#include "sparsed/v1/service.pb.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

template <typename Message>
absl::StatusOr<Message> Unframed(const grpc::ByteBuffer& frame) {
  Message message;
  const absl::StatusOr<ChunkData> data = UnframeChunk(frame, message);
  if (!data.ok()) return data.status();
  for (const auto piece : data->pieces) {
    message.mutable_data()->append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  Require(std::ssize(message.data()) == data->bytes, "the pieces add up");
  return message;
}

// Protobuf's own parser is the oracle.
template <typename Message>
void TryFrame(const std::string& bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at <= bytes.size(); at += slice_bytes) {
    slices.emplace_back(bytes.substr(at, slice_bytes));
  }
  absl::StatusOr<Message> ours = Unframed<Message>({slices.data(), slices.size()});
  if (!ours.ok()) RequireClearError(ours.status());
  // Protobuf has two decoders, which differ on tags and lengths written with too many bytes. So
  // one that it refuses here may still be read.
  Message expected;
  if (!expected.ParseFromString(bytes)) return;
  RequireOk(ours.status());
  const std::string canonical = expected.SerializeAsString();
  Require(ours->SerializeAsString() == canonical, "it reads what Protobuf reads");

  ours->clear_data();
  ours = Unframed<Message>(FrameChunk(*ours, grpc::Slice(expected.data())));
  Require(ours.value().SerializeAsString() == canonical, "it survives being framed");
}

// The first byte is the size of the slices in which the rest arrives.
void FuzzChunkFrame(const std::string& input) {
  if (input.empty()) return;
  const size_t slice_bytes = 1 + static_cast<uint8_t>(input[0]);
  TryFrame<v1::UploadRequest>(input.substr(1), slice_bytes);
  TryFrame<v1::WriteChunkRequest>(input.substr(1), slice_bytes);
}

Seeds ChunkFrameSeeds() {
  v1::UploadRequest first;
  first.mutable_header()->mutable_contents()->mutable_dense()->add_shape(3);
  first.set_data("abc");
  v1::WriteChunkRequest chunk;
  chunk.set_upload("u");
  chunk.mutable_place()->set_offset(1 << 20);
  chunk.set_data(std::string(130, 'x'));
  return {'\2' + first.SerializeAsString(), '\x20' + chunk.SerializeAsString(),
          '\xFF' + first.SerializeAsString() + first.SerializeAsString()};
}

void FuzzAddress(const std::string& address) {
  const absl::StatusOr<std::string> target = GrpcTarget(address);
  if (!target.ok()) return RequireClearError(target.status());
  if (const auto path = SocketPathOf(address)) {
    Require(target->find_first_of("?#,") == std::string::npos, "all of the URI is its path");
    Require(
        absl::StrReplaceAll(*target, {{"%25", "%"}, {"%3F", "?"}, {"%23", "#"}}) == "unix:" + *path,
        "the URI decodes to the path");
    return;
  }
  const size_t colon = target->rfind(':');
  uint32_t port = 0;
  Require(colon != std::string::npos && absl::SimpleAtoi(target->substr(colon + 1), &port) &&
              port <= UINT16_MAX,
          "it ends in a port");
}

Seeds AddressSeeds() { return {"localhost:7770", "[::1]:65535", "unix:a%b?c#d", "unix:///a/b"}; }

const Registration kChunkFrame("chunk_frame", {FuzzChunkFrame, ChunkFrameSeeds});
const Registration kAddress("address", {FuzzAddress, AddressSeeds});

}  // namespace
}  // namespace sparsed::fuzz
