// The file readers. What one accepts passes the format check, and is the same once it has been
// written and read again.
#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/formats/binary/npy.h"
#include "client/formats/check.h"
#include "client/formats/entries.h"
#include "client/formats/file.h"
#include "client/formats/io/archive.h"
#include "kernels/core/text.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

using formats::NpyHeader;

constexpr char kByteOrderMark[] = "\xEF\xBB\xBF";

// All that `object` means, but for a NaN's payload.
std::string MeaningOf(const HostObject& object) {
  std::vector<double> numbers = ValuesOf(object).ToDoubles();
  std::ranges::replace_if(numbers, [](double number) { return std::isnan(number); }, NAN);
  Shape shape;
  if (const auto* matrix = std::get_if<HostSparse>(&object)) {
    shape = {static_cast<int64_t>(matrix->format), matrix->rows, matrix->columns, -1};
    formats::ForEachEntry(*matrix, 0, matrix->values.size(), [&](int64_t, double i, double j) {
      numbers.insert(numbers.end(), {i, j});
    });
  } else {
    shape = std::get<HostDense>(object).shape;
  }
  return fmt::format("{} {} ", DTypeName(ValuesOf(object).dtype()), shape)
      .append(formats::BytesOf(IsFloatingPoint(ValuesOf(object).dtype())
                                   ? HostArray::From(std::move(numbers))
                                   : ValuesOf(object)));
}

// Returns the file's meaning, or nothing if it is refused.
std::optional<std::string> TryFile(const std::filesystem::path& path, const char* copy,
                                   const formats::ReadOptions& options = {}) {
  const absl::StatusOr<HostObject> object = formats::ReadFile(path, options);
  if (!object.ok()) {
    RequireClearError(object.status());
    return std::nullopt;
  }
  RequireOk(std::visit([](const auto& held) { return formats::Check(held); }, *object));
  // Text under any name may turn out to be sparse, and a table would make it dense.
  if (std::holds_alternative<HostSparse>(*object) && !formats::HoldsSparse(copy)) copy = "b.mtx";
  RequireOk(formats::WriteFile(ScratchPath(copy), *object));
  const absl::StatusOr<HostObject> again = formats::ReadFile(ScratchPath(copy));
  RequireOk(again.status());
  std::string meaning = MeaningOf(*object);
  Require(MeaningOf(*again) == meaning, "it survives being written");
  return meaning;
}

void TryBinary(const char* name, const std::string& input) {
  TryFile(WriteScratch(name, input), name);
}

// A vector's coordinates are read into its whole length, however few they are.
bool MayBeLongVector(const std::string& input) {
  const auto digits = std::ranges::search_n(input, 5, true, {}, absl::ascii_isdigit);
  return !digits.empty() && absl::AsciiStrToLower(input).find("vector") != std::string::npos;
}

// For these, libarchive reserves the window that the header asks for, or starts a program.
bool MayBeCostlyCompression(const std::string& input) {
  for (const char* magic : {"LZIP", "LRZI", "GRZip", "\x89LZO", "\x28\xB5\x2F\xFD"}) {
    if (input.starts_with(magic)) return true;
  }
  return input.size() > 2 && input[1] == '\0' && input[2] == '\0';  // LZMA has no magic.
}

void TryText(const char* name, const std::string& input, const formats::ReadOptions& options = {}) {
  if (MayBeLongVector(input) || MayBeCostlyCompression(input)) return;
  const std::optional<std::string> meaning = TryFile(WriteScratch(name, input), name, options);
  const auto is_plain = [](char c) { return absl::ascii_isprint(c) || c == '\t' || c == '\n'; };
  if (!meaning || !std::ranges::all_of(input, is_plain)) return;
  const absl::StatusOr<HostObject> from_windows = formats::ReadFile(
      WriteScratch(name, kByteOrderMark + absl::StrReplaceAll(input, {{"\n", "\r\n"}})), options);
  RequireOk(from_windows.status());
  Require(MeaningOf(*from_windows) == *meaning, "a BOM and CRLF change nothing");
}

template <typename T>
std::string Bytes(std::vector<T> elements) {
  return std::string(formats::BytesOf(HostArray::From(std::move(elements))));
}

// Files of one format: a dense array, and a matrix in each sparse form.
Seeds Written(const char* name) {
  const auto indices = HostArray::From<int32_t>({0, 1, 1});
  const auto offsets = HostArray::From<int64_t>({0, 1, 3});
  const auto values = HostArray::From<float>({1.5, -2, 3e9});
  Seeds seeds;
  for (const HostObject& object : std::initializer_list<HostObject>{
           HostDense{{3, 1}, values}, HostDense{{3}, indices},
           HostDense{{2}, HostArray::From<int64_t>({-1, INT64_MAX})},
           HostDense{{2}, HostArray::From<Bool>({Bool(0), Bool(1)})},
           HostSparse{SparseFormat::kCsr, 2, 2, offsets, {}, indices, values},
           HostSparse{SparseFormat::kCsc, 2, 2, offsets, indices, {}, values},
           HostSparse{SparseFormat::kCoo, 2, 2, {}, indices, indices, values}}) {
    RequireOk(formats::WriteFile(ScratchPath(name), object));
    seeds.push_back(ContentsOf(ScratchPath(name)));
  }
  return seeds;
}

Seeds MatrixMarketSeeds() {
  Seeds seeds = {Written("a.mtx.gz").back(), Written("a.mtx.xz").back()};
  for (const char* rest : {
           "matrix coordinate real general\n% note\n2 3 2\n1 1 +.15E1\n2 3 -1.5D0\n",
           "matrix coordinate integer symmetric\n3 3 2\n2 1 9007199254740992\n3 3 -4\n",
           "matrix coordinate pattern hermitian\n2147483647 2147483647 1\n1 2\n",
           "matrix coordinate double skew-symmetric\n2 2 1\n2 1 inf\n",
           "matrix array real general\n2 2\n1\nnan\n3e-320\n4\n",
           "matrix array unsigned-integer symmetric\n2 2\n1\n2\n3\n",
           "matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
           "matrix array integer skew-symmetric\n2 2\n-9223372036854775807\n",
           "matrix array integer general\n2 1\n9007199254740993\n1\n",
           "vector array real general\n2\n1\n2\n",
           "vector coordinate real general\n4 2\n1 5\n1 6\n",
       }) {
    seeds.push_back(std::string("%%MatrixMarket ") + rest);
  }
  return seeds;
}

void FuzzTable(const std::string& input) {
  TryText("a.csv", input);
  TryText("a.txt", input);
}

Seeds TableSeeds() {
  return {"1.5 -2\n30 0.25\n",
          "Results 2024\nx;y\n1,5;-2\n30;0,25\n",
          ",x,y\n0,1.5,-2\n1,30,0.25\n",
          "\"a\",\"b\"\n\"1,5\",\"2\"\n",
          "# note\n% note\n1\tnan\n\n-inf\t1D3 # note\n",
          "| 1 | 2 |\n| 3 | 4 |\n",
          "x y\nfirst 1 2\nsecond 3 4\n",
          "0.0,1,2\n1.234,12 000,NA\n",
          "1,-9007199254740993\n9223372036854775807,2\n",
          "sep=;\n1\n2e5\n"};
}

// As the file says, and in each format that can be asked for.
void FuzzEntryList(const std::string& input) {
  TryText("a.txt", input, {.needs_sparse = true});
  TryText("a.txt", input, {.text = {formats::TextFormat::kEdges}});
  TryText("a.txt", input, {.text = {formats::TextFormat::kTriplets}});
}

Seeds EntryListSeeds() {
  return {"# Directed graph: a\n# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n3\t1\n",
          "Title\nrow,col,value\n1,1,4.0\n2,1,-1e3\n",
          "Weight;Target;Source;Label\n1,5;2;1;\"a\"\n1.234;2147483646;2;\n",
          ",0,1,2\n0,1,2,0.5\n1,2,2,3.0\n",
          "\"i\" \"j\" \"x\"\n\"1\" 1 2 nan\n",
          "1 2 {}\n2 1 {'weight': 2.5}\n",
          "4 4 3\n1 1 0.125-101\n2.0 1e0 5\n% note\n3 3 9007199254740993\n",
          "|1|2|\n|2|3|\n",
          "src,dst,timestamp,km\n1,2,99,3\n",
          "# Created by Octave\n# name: A\n# type: matrix\n# rows: 1\n# columns: 2\n 1 2\n",
          "title\n3 1 1 1\nRUA 1 1 1 0\n(40I2) (40I2)\n",
          "%%MatrixMarket matrix coordinate real general\n%%AMGX 1 1 rhs\n1 1 0\n"};
}

Seeds NpySeeds() {
  Seeds seeds;
  for (const char* type : {"<f8", ">f4", "<f2", "<i8", ">u4", "<u8", "<i2", "|b1", "|u1"}) {
    const std::string elements(2 * (type[2] - '0'), '\1');
    seeds.push_back(NpyHeader(type, {2}) + elements);
    seeds.push_back(absl::StrReplaceAll(NpyHeader(type, {2, 1, 1}), {{"False", "True "}}) +
                    elements);
  }
  return seeds;
}

struct StringSink final : formats::Sink {
  absl::Status Write(std::string_view more) override {
    bytes += more;
    return absl::OkStatus();
  }
  std::string bytes;
};

constexpr char kMember[] = "\n@@";

// A changed archive seldom passes its checksums. So an input may also be its members, each as
// kMember, its name, "=" and its bytes.
void FuzzNpz(const std::string& input) {
  if (!input.starts_with(kMember)) return TryBinary("a.npz", input);
  StringSink sink;
  const auto zip = formats::ArchiveWriter::Open(sink, formats::ArchiveWriter::Kind::kZip).value();
  for (const auto member : absl::StrSplit(input, kMember, absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(member, absl::MaxSplits('=', 1));
    RequireOk(zip->StartMember(Escaped(parts.first) + ".npy", std::ssize(parts.second)));
    RequireOk(zip->Write(parts.second));
  }
  RequireOk(zip->Finish());
  TryBinary("a.npz", sink.bytes);
}

Seeds NpzSeeds() {
  const auto member = [](const char* name, const std::string& npy) {
    return fmt::format("{}{}={}", kMember, name, npy);
  };
  const auto integers = [&](const char* name, const std::vector<int64_t>& numbers) {
    return member(name, NpyHeader("<i8", {std::ssize(numbers)}) + Bytes(numbers));
  };
  const auto matrix = [&](const char* format, const Shape& data) {
    return member("format", NpyHeader("|S3", {}) + format) + integers("shape", {2, 2}) +
           member("data", NpyHeader("<f4", data) + Bytes<float>({1, 2}));
  };
  const std::string compressed = integers("indptr", {0, 1, 2}) + integers("indices", {0, 0});
  return {Written("a.npz").front(),
          Written("a.npz").back(),
          integers("arr_0", {1, 2}),
          matrix("csr", {2}) + compressed,
          matrix("csc", {2}) + compressed,
          matrix("bsr", {2, 1, 1}) + compressed,
          matrix("dia", {1, 2}) + integers("offsets", {-1}),
          matrix("coo", {2}) + integers("row", {0, 1}) + integers("col", {1, 1}),
          matrix("coo", {2}) +
              member("coords", NpyHeader("<i4", {2, 2}) + Bytes<int32_t>({0, 1, 1, 1}))};
}

// The first eight bytes are the length of the JSON header. An input that begins with the header
// gets the length up to its last `}}`, so that the header can grow and shrink.
void FuzzSafetensors(const std::string& input) {
  std::string file = input;
  if (input.starts_with("{\""))
    file.insert(0, Bytes<int64_t>({static_cast<int64_t>(input.rfind("}}") + 2)}));
  TryBinary("a.safetensors", file);
  TryFile(WriteScratch("a.safetensors", file) += ":values", "b.safetensors");
}

Seeds SafetensorsSeeds() {
  Seeds seeds = Written("a.safetensors");
  for (const std::string& file : Written("a.safetensors")) {
    const size_t end = file.rfind("}}") + 2;
    seeds.push_back(file.substr(8, end - 8) + file.substr(file.find_first_not_of(' ', end)));
  }
  seeds.push_back(R"({"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]},)"
                  R"("values":{"dtype":"BF16","shape":[1,2],"data_offsets":[1,5]}}abcde)");
  return seeds;
}

const Registration kMatrixMarket("matrix_market",
                                 {[](const auto& input) { TryText("a.mtx", input); },
                                  MatrixMarketSeeds});
const Registration kTable("table", {FuzzTable, TableSeeds});
const Registration kEntryList("entry_list", {FuzzEntryList, EntryListSeeds});
const Registration kNpy("npy", {[](const auto& input) { TryBinary("a.npy", input); }, NpySeeds});
const Registration kNpz("npz", {FuzzNpz, NpzSeeds});
const Registration kSafetensors("safetensors", {FuzzSafetensors, SafetensorsSeeds});

}  // namespace
}  // namespace sparsed::fuzz
