#include <string>

#include "absl/strings/str_replace.h"
#include "kernels/core/text.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;

std::string File(const std::string& header, const std::string& data) {
  return Bytes<uint64_t>({header.size()}) + header + data;
}

std::string Tensor(const char* name, const char* type, const char* shape, int64_t begin,
                   int64_t end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, type,
                     shape, begin, end);
}

// The layout that docs/formats.md promises, for the matrix [0 1.5].
std::string SparseFile() {
  return File(R"({"__metadata__":{"format":"csr","format_version":"1","shape":"[1, 2]"},)" +
                  Tensor("values", "F32", "[1]", 0, 4) + "," +
                  Tensor("offsets", "I32", "[2]", 4, 12) + "," +
                  Tensor("column_indices", "I64", "[1]", 12, 20) + "}",
              Bytes({1.5F}) + Bytes({0, 1}) + Bytes<int64_t>({1}));
}

class SafetensorsTest : public FormatTest {
 protected:
  SafetensorsTest() : FormatTest("a.safetensors") {}

  std::string ReadTensors(const std::string& tensors, const std::string& data) const {
    return Read(File("{" + tensors + "}", data));
  }
};

TEST_F(SafetensorsTest, ReadsOneTensorOfAnyName) {
  EXPECT_EQ(ReadTensors(R"("__metadata__":{"format":"pt"},)" + Tensor("w", "BF16", "[1,1]", 0, 2),
                        Bytes<uint16_t>({0x3fc0})),
            "1x1 bf16: 1.5");
  EXPECT_EQ(ReadTensors(Tensor("n", "I64", "[]", 0, 8), Bytes<int64_t>({-3})), "scalar i64: -3");
  EXPECT_EQ(ReadTensors(Tensor("m", "BOOL", "[2]", 0, 2), Bytes<uint8_t>({1, 0})), "2 bool: 1 0");
}

TEST_F(SafetensorsTest, ReadsTheDocumentedSparseLayout) {
  EXPECT_EQ(Read(SparseFile()), "csr 1x2 f32: 0 1.5");
}

TEST_F(SafetensorsTest, RefusesAnotherSparseLayout) {
  const auto read_with = [&](const char* from, const char* to) {
    return Read(absl::StrReplaceAll(SparseFile(), {{from, to}}));
  };
  EXPECT_THAT(read_with(R"("1")", R"("2")"), HasSubstr("format_version is \"2\""));
  EXPECT_THAT(read_with("csr", "csc"), HasSubstr("a csc matrix needs the tensors"));
  EXPECT_THAT(read_with("[1, 2]", "[1, 1]"), HasSubstr("out of range"));
  EXPECT_THAT(read_with("[1, 2]", "1 by 2"), HasSubstr("not [rows, columns]"));
  EXPECT_THAT(read_with("I64", "F64"), HasSubstr("\"column_indices\" does not hold integers"));
}

TEST_F(SafetensorsTest, NamesWhatItCannotUse) {
  EXPECT_THAT(
      ReadTensors(Tensor("a", "U8", "[1]", 0, 1) + "," + Tensor("b", "U8", "[1]", 1, 2), "xy"),
      HasSubstr("holds 2 tensors (\"a\", \"b\")"));
  EXPECT_THAT(ReadTensors(Tensor("a", "F8_E4M3", "[1]", 0, 1), "x"), HasSubstr("\"F8_E4M3\""));
  EXPECT_THAT(ReadTensors(Tensor("a", "C64", "[0]", 0, 0), ""), HasSubstr("complex"));
}

TEST_F(SafetensorsTest, RefusesAHeaderThatTheDataDoesNotMatch) {
  constexpr int64_t kHuge = 1'000'000'000'000'000;
  EXPECT_THAT(ReadTensors(Tensor("a", "U8", "[1000000000000000]", 0, kHuge), "x"),
              HasSubstr("cut short"));
  EXPECT_THAT(ReadTensors(Tensor("a", "U8", "[2]", 0, 1), "x"), HasSubstr("needs 2 bytes"));
  EXPECT_THAT(ReadTensors(Tensor("a", "U8", "[1]", 1, 2), "xy"), HasSubstr("starts at byte 1"));
  EXPECT_THAT(Read(Bytes({kHuge})), HasSubstr("not a safetensors file"));
  EXPECT_THAT(Read(File(std::string(10'000, '['), "")), HasSubstr("not a JSON object"));
}

}  // namespace
}  // namespace sparsed::formats
