#include <map>
#include <string>

#include "client/formats/io/archive.h"
#include "client/formats/io/output_file.h"
#include "kernels/core/text.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;
using Members = std::map<std::string, std::string>;

template <typename T>
std::string Vector(std::initializer_list<T> elements) {
  return Npy(std::is_integral_v<T> ? "<i4" : "<f8", fmt::format("({},)", elements.size()),
             Bytes(elements));
}

Members Csr() {
  return {{"format", Npy("|S3", "()", "csr")},
          {"shape", Vector({2, 3})},
          {"indptr", Vector({0, 2, 3})},
          {"indices", Vector({2, 0, 1})},
          {"data", Vector({1.0, 2.0, 3.0})}};
}

class NpzTest : public FormatTest {
 protected:
  // Members that `changes` lacks come from `base`.
  std::string ReadArchive(Members changes, Members base = Csr()) const {
    changes.merge(base);
    const auto file = OutputFile::Create(Path("a.npz")).value();
    const auto zip = ArchiveWriter::Open(*file, ArchiveWriter::Kind::kZip).value();
    for (const auto& [name, bytes] : changes) {
      EXPECT_OK(zip->StartMember(name + ".npy", std::ssize(bytes)));
      EXPECT_OK(zip->Write(bytes));
    }
    EXPECT_OK(zip->Finish());
    EXPECT_OK(file->Commit());
    return Read("a.npz", Contents(Path("a.npz")));
  }
};

TEST_F(NpzTest, ReadsUnsortedRowsWithValuesOfAnyType) {
  EXPECT_EQ(ReadArchive({}), "csr 2x3 f64: 2 0 1 0 3 0");
  EXPECT_EQ(ReadArchive({{"data", Vector({1, 2, 3})}}), "csr 2x3 f64: 2 0 1 0 3 0");
  EXPECT_EQ(ReadArchive({{"data", Npy("|b1", "(3,)", "\1\1\1")}}), "csr 2x3 f64: 1 0 1 0 1 0");
  EXPECT_EQ(ReadArchive({{"format", Npy("<U3", "()", Bytes<int32_t>({'c', 's', 'r'}))}}),
            "csr 2x3 f64: 2 0 1 0 3 0");
}

TEST_F(NpzTest, AddsRepeatedBooleansAsOr) {
  EXPECT_EQ(ReadArchive({{"format", Npy("|S3", "()", "coo")},
                         {"row", Vector({1, 0, 1, 0})},
                         {"col", Vector({2, 0, 2, 0})},
                         {"data", Npy("|b1", "(4,)", Bytes<uint8_t>({1, 0, 1, 1}))}}),
            "coo 2x3 f64: 1 0 0 0 0 1");
}

TEST_F(NpzTest, DropsThePaddingOfDiagonals) {
  EXPECT_EQ(ReadArchive({{"format", Npy("|S3", "()", "dia")},
                         {"offsets", Vector({-1, 1, INT32_MAX})},
                         {"data", Npy("|i1", "(3, 3)", "\1\2\3\4\5\6\7\7\7")}}),
            "coo 2x3 f64: 0 5 0 1 0 6");
}

TEST_F(NpzTest, ExpandsBlocksThatAreNotSquare) {
  Members blocks = {{"format", Npy("|S3", "()", "bsr")},
                    {"shape", Vector({2, 6})},
                    {"indptr", Vector({0, 1})},
                    {"indices", Vector({1})},
                    {"data", Npy("|i1", "(1, 2, 3)", "\1\2\3\4\5\6")}};
  EXPECT_EQ(ReadArchive(blocks), "coo 2x6 f64: 0 0 0 1 2 3 0 0 0 4 5 6");
  EXPECT_THAT(ReadArchive({{"shape", Vector({2, 7})}}, blocks), HasSubstr("do not tile"));
  EXPECT_THAT(ReadArchive({{"indices", Vector({2})}}, blocks), HasSubstr("out of range"));
}

TEST_F(NpzTest, ReadsOnePlainArrayAndListsSeveral) {
  EXPECT_EQ(ReadArchive({{"x", Vector({1.5})}}, {}), "1 f64: 1.5");
  EXPECT_THAT(ReadArchive({{"x", Vector({1.5})}, {"y", Vector({1.5})}}, {}),
              HasSubstr("holds 2 arrays (\"x\", \"y\")"));
}

TEST_F(NpzTest, ReadsTheArrayThatIsNamed) {
  ReadArchive({{"x", Vector({1.5})}, {"y", Vector({2.5})}}, {});
  const std::string file = Contents(Path("a.npz"));
  EXPECT_EQ(Read("a.npz:y", file), "1 f64: 2.5");
  EXPECT_THAT(Read("a.npz:z", file), HasSubstr("no array \"z\"; it holds \"x\", \"y\""));
}

TEST_F(NpzTest, ReadsCoordinatesFromOneArray) {
  const auto read = [&](const char* shape) {
    return ReadArchive({{"format", Npy("|S3", "()", "coo")},
                        {"coords", Npy("<i8", shape, Bytes<int64_t>({0, 0, 1, 2, 0, 1}))}});
  };
  EXPECT_EQ(read("(2, 3)"), "coo 2x3 f64: 2 0 1 0 3 0");
  EXPECT_THAT(read("(3, 2)"), HasSubstr("two rows of integers"));
}

TEST_F(NpzTest, SaysHowToSaveAMatrixWhoseFormatIsMissing) {
  Members parts = Csr();
  parts.erase("format");
  EXPECT_THAT(ReadArchive(parts, {}), HasSubstr("save_npz"));
}

TEST_F(NpzTest, RefusesArraysThatDoNotMakeAMatrix) {
  EXPECT_THAT(ReadArchive({{"indices", Vector({3, 0, 1})}}), HasSubstr("column index 3"));
  EXPECT_THAT(ReadArchive({{"indices", Vector({-1, 0, 1})}}), HasSubstr("column index -1"));
  EXPECT_THAT(ReadArchive({{"indices", Vector({0.0, 1.0, 2.0})}}), HasSubstr("not hold integers"));
  EXPECT_THAT(ReadArchive({{"indices", Npy("|b1", "(3,)", "\1\1\1")}}),
              HasSubstr("not hold integers"));
  EXPECT_THAT(ReadArchive({{"indptr", Vector({0, 4, 3})}}), HasSubstr("offsets fall"));
  EXPECT_THAT(ReadArchive({{"indptr", Vector({0, 1, 2})}}), HasSubstr("offsets run from 0 to 2"));
  EXPECT_THAT(ReadArchive({{"shape", Vector({INT32_MAX, 3})}}), HasSubstr("there are 3 offsets"));
  EXPECT_THAT(ReadArchive({{"shape", Vector({3})}}), HasSubstr("has 2 dimensions"));
  EXPECT_THAT(ReadArchive({{"format", Npy("|S3", "()", "coo")}}), HasSubstr("\"row\" is missing"));
  EXPECT_THAT(ReadArchive({{"format", Npy("|S3", "()", "lil")}}), HasSubstr("\"lil\" is not"));
  EXPECT_THAT(ReadArchive({{"data", Npy("<c8", "(0,)", "")}}), HasSubstr("complex"));
  EXPECT_THAT(ReadArchive({{"data", Npy("<f8", "(1000000000000000,)", "")}}),
              HasSubstr("array \"data\": the file is cut short"));
}

}  // namespace
}  // namespace sparsed::formats
