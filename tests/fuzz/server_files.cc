// The files that a server reads: its tokens, and its persistent objects.
#include <fcntl.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_replace.h"
#include "kernels/ops/assemble.h"
#include "kernels/ops/bsr.h"
#include "kernels/runtime/cpu/device.h"
#include "proto/cpp/errors.h"
#include "server/objects/upload.h"
#include "server/persist/sha256.h"
#include "server/persist/stored_file.h"
#include "server/persist/stored_header.h"
#include "server/rpc/tokens.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

// In no message of the server, so one that has it has quoted the file.
constexpr char kSecret[] = "Z9Q";

void FuzzTokens(const std::string& input) {
  const absl::StatusOr<Grants> grants = ParseTokens(input);
  if (!grants.ok()) {
    RequireClearError(grants.status());
    return Require(grants.status().message().find(kSecret) == std::string::npos,
                   "it is not quoted");
  }
  std::string plain;
  for (const auto& [digest, grant] : *grants) {
    Require(!grant.space.empty() && grant.quota >= 0, "a grant has a namespace and a quota");
    plain += fmt::format("sha256:{} {} {} {}\n", digest, grant.space,
                         v1::Role_Name(grant.role).substr(std::size("ROLE")),
                         grant.quota > 0 ? fmt::to_string(grant.quota) : "");
  }
  Require(ParseTokens(plain) == grants, "it survives being written");
  if (input.find_first_of("\r\xEF") != std::string::npos) return;
  Require(ParseTokens("\xEF\xBB\xBF" + absl::StrReplaceAll(input, {{"\n", "\r\n"}})) == grants,
          "a BOM and CRLF change nothing");
}

Seeds TokenSeeds() {
  const std::string token = fmt::format("{0}{0}{0}{0}{0}{0}", kSecret);
  return {
      fmt::format("# note\n{0} team-a read\n\n{0}2\t{1}\tWrite 1.5GiB # note\n", token, kSecret),
      fmt::format("{0},a,admin,8 kB\r{0};a;admin;8000\r", token),
      fmt::format("SHA256:{} {} read 1\n", Sha256().Add(token).Finish(), kSecret)};
}

constexpr int64_t kMaxBytes = 1 << 16;

std::shared_ptr<Stream> NewStream() {
  return cpu::OpenDevice(16 * kMaxBytes)->CreateStream().value();
}

std::string Written(const StoredHeader& header, const Value& value, Stream& stream) {
  const std::filesystem::path path = WriteScratch("written", "");
  RequireOk(WriteStored(Descriptor(open(path.c_str(), O_WRONLY)), header, value, stream));
  return ContentsOf(path);
}

// The checksum and the lengths would stop nearly every change. So an input may be a header and
// the bytes that follow it, for which those are put right.
std::string Repaired(const std::string& input) {
  const size_t end = input.rfind("}}") + 2;
  if (!input.starts_with('{') || end < kChecksumOffset + Sha256::kDigits) return input;
  std::string file = std::string(reinterpret_cast<const char*>(&end), sizeof end) + input;
  if (const auto header = ParseHeader(input.substr(0, end)); header.ok()) {
    file.resize(sizeof end + end + std::min(header->layout.bytes(), kMaxBytes));
  }
  file.replace(kChecksumOffset, Sha256::kDigits, Sha256::kDigits, '0');
  return file.replace(kChecksumOffset, Sha256::kDigits, Sha256().Add(file).Finish());
}

// Follows every index, as steps would.
void UseIndices(const Matrix& matrix, Stream& stream) {
  const Pattern& pattern = *matrix.pattern();
  const bool blocks = pattern.block_size() > 0;
  CacheClaims claims;
  const absl::Status transposed =
      blocks ? Transpose(matrix.bsr(), stream).status() : matrix.Transpose(stream, claims).status();
  if (!IsResourceExhausted(transposed)) RequireOk(transposed);
  if (!pattern.upload_order().mapped) return;
  const DeviceArray raw =
      stream.Allocate(matrix.values().dtype(), pattern.upload_order().entries).value();
  RequireOk(stream.Zero(raw.data(), raw.bytes()));
  RequireOk(blocks ? MapBlockValues(pattern.bsr(), pattern.upload_map(), raw, stream).status()
                   : MapValues(pattern.upload_map(), raw, stream).status());
}

void RequireDamage(const absl::Status& status) {
  RequireClearError(status);
  const v1::ErrorReason reason = ReasonOf(status);
  if (reason != v1::ERROR_REASON_OBJECT_DAMAGED && reason != v1::ERROR_REASON_NOT_OFFERED) {
    Require(false, "it is reported as damage: " + status.ToString());
  }
}

// The object that the file holds, written anew.
std::optional<std::string> TryStored(const std::string& bytes, Stream& stream) {
  const Descriptor file(open(WriteScratch("object", bytes).c_str(), O_RDONLY));
  absl::StatusOr<StoredHeader> header = ReadStoredHeader(file);
  const absl::StatusOr<Value> value =
      header.ok() ? ReadStoredValue(file, header->id, stream) : header.status();
  if (!value.ok()) {
    if (!IsResourceExhausted(value.status())) RequireDamage(value.status());
    return std::nullopt;
  }
  Require(value->type() == header->layout.type, "the value is what its header says");
  if (value->matrix() != nullptr) UseIndices(*value->matrix(), stream);
  header->layout = ValueLayoutOf(*value);
  return Written(*header, *value, stream);
}

void FuzzStored(const std::string& input) {
  const std::shared_ptr<Stream> stream = NewStream();
  if (const std::optional<std::string> written = TryStored(Repaired(input), *stream)) {
    Require(TryStored(*written, *stream) == written, "it survives being written");
  }
  Require(stream->device().budget().used() == 0, "all is given back");
}

Seeds StoredSeeds() {
  const std::shared_ptr<Stream> stream = NewStream();
  Store store({});
  Seeds seeds;
  for (const char* contents : {
           "dense { shape: [2, 1] values { dtype: D_TYPE_F16 numbers: [1, 2] } }",
           "dense { shape: 3 values { dtype: D_TYPE_BOOL numbers: [1, 0, 1] } }",
           "dense { values { dtype: D_TYPE_I64 integers: -1 } }",
           "sparse { rows: 2 columns: 5 skip_analysis: true offsets { numbers: [0, 1, 1] } "
           "column_indices { numbers: 4 } values { numbers: 1 } }",
           "sparse { rows: 1 columns: 5 keep_mapping: true offsets { numbers: [0, 3] } "
           "column_indices { numbers: [4, 0, 4] } values { numbers: [1, 2, 3] } }",
           "sparse { format: SPARSE_FORMAT_BSR block_size: 8 rows: 7 columns: 9 keep_mapping: true "
           "offsets { numbers: [0, 2] } column_indices { numbers: [1, 0] } "
           "values { dtype: D_TYPE_F16 } }",
       }) {
    v1::UploadHeader upload;
    Require(google::protobuf::TextFormat::ParseFromString(contents, upload.mutable_contents()),
            contents);
    if (upload.contents().sparse().block_size() > 0) {
      upload.mutable_contents()->mutable_sparse()->mutable_values()->mutable_data()->resize(256);
    }
    const Value value =
        Upload::Begin(upload, store, *stream).value()->Finish(store, *stream)->value;
    const std::string file =
        Written({"a", "b", "c", "d", 1, ValueLayoutOf(value), {2, "e"}}, value, *stream);
    const size_t end = file.rfind("}}") + 2;
    seeds.push_back(file);
    seeds.push_back(file.substr(8, end - 8) + file.substr((end + 7) / 8 * 8));
    Require(TryStored(Repaired(seeds.back()), *stream) == file, "a repaired seed is sound");
  }
  return seeds;
}

// Changes the tensors alone, any bytes, or one number of the header.
std::string MutateStored(const std::string& input, uint32_t seed) {
  constexpr int64_t kSizes[] = {0, 1, 2, 3, 4, 8, 16, 128, -1, INT32_MAX, 1LL << 32, INT64_MAX};
  std::minstd_rand random(seed);
  const size_t end = std::min(input.rfind("}}") + 2, input.size());
  std::string header = input.substr(0, end);
  const size_t start = header.find_first_of("0123456789", random() % (end + 1));
  if (seed % 3 == 0) return header + MutateBytes(input.substr(end));
  if (seed % 3 == 1 || start == std::string::npos) return MutateBytes(input);
  const size_t digits = header.find_first_not_of("0123456789", start) - start;
  header.replace(start, digits, fmt::to_string(kSizes[random() % std::size(kSizes)]));
  return header + input.substr(end);
}

const Registration kTokens("tokens", {FuzzTokens, TokenSeeds});
const Registration kStored("stored_object", {FuzzStored, StoredSeeds, MutateStored});

}  // namespace
}  // namespace sparsed::fuzz
