#include <string>

#include "absl/strings/str_replace.h"
#include "kernels/core/parallel.h"
#include "kernels/core/text.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class MatrixMarketTest : public FormatTest {
 protected:
  MatrixMarketTest() : FormatTest("a.mtx") {}

  static std::string File(std::string_view banner, std::string_view body) {
    return fmt::format("%%MatrixMarket {}\n{}", banner, body);
  }
  std::string ReadGeneral(std::string_view body) const {
    return Read(File("matrix coordinate real general", body));
  }
  static std::string Repeat(std::string_view line, int times) {
    std::string text;
    for (int i = 0; i < times; ++i) text += line;
    return text;
  }
};

TEST_F(MatrixMarketTest, ReadsEveryFieldAndSymmetryOfCoordinates) {
  EXPECT_EQ(ReadGeneral("2 3 2\n1 3 1.5\n2 1 -2\n"), "coo 2x3 f64: 0 0 1.5 -2 0 0");
  EXPECT_EQ(Read(File("matrix coordinate integer symmetric", "2 2 2\n1 1 3\n2 1 5\n")),
            "coo 2x2 f64: 3 5 5 0");
  EXPECT_EQ(Read(File("matrix coordinate double hermitian", "2 2 1\n1 2 5\n")),
            "coo 2x2 f64: 0 5 5 0");
  EXPECT_EQ(Read(File("matrix coordinate real skew-symmetric", "2 2 1\n2 1 5\n")),
            "coo 2x2 f64: 0 -5 5 0");
  EXPECT_EQ(Read(File("matrix coordinate pattern symmetric", "2 2 1\n2 1\n")),
            "coo 2x2 f64: 0 1 1 0");
}

TEST_F(MatrixMarketTest, ReadsArraysColumnByColumn) {
  EXPECT_EQ(Read(File("matrix array real general", "2 3\n1\n2\n3\n4\n5\n6\n")),
            "2x3 f64: 1 3 5 2 4 6");
  EXPECT_EQ(Read(File("matrix array real symmetric", "3 3\n1\n2\n3\n4\n5\n6\n")),
            "3x3 f64: 1 2 3 2 4 5 3 5 6");
  EXPECT_EQ(Read(File("matrix array real skew-symmetric", "3 3\n1\n2\n3\n")),
            "3x3 f64: 0 -1 -2 1 0 -3 2 3 0");
}

TEST_F(MatrixMarketTest, GivesAVectorRankOne) {
  EXPECT_EQ(Read(File("vector array real general", "2\n1\n2\n")), "2 f64: 1 2");
  EXPECT_EQ(Read(File("vector coordinate real general", "3 2\n3 1\n3 4\n")), "3 f64: 0 0 5");
  EXPECT_EQ(Read(File("matrix array real general", "2 1\n1\n2\n")), "2 f64: 1 2");
  EXPECT_EQ(Read(File("matrix array real general", "1 2\n1\n2\n")), "1x2 f64: 1 2");
}

TEST_F(MatrixMarketTest, KeepsExplicitZerosAndDuplicatesInFileOrder) {
  const std::string text = File("matrix coordinate real general", "2 2 3\n2 2 0\n1 1 1\n1 1 2\n");
  ASSERT_OK_AND_ASSIGN(const HostObject object, ReadFile(folder_.Write("a.mtx", text)));
  EXPECT_THAT(ValuesOf(object).ToDoubles(), testing::ElementsAre(0, 1, 2));
}

TEST_F(MatrixMarketTest, ReadsTheSameHoweverTheFileWasSaved) {
  const std::string clean = File("matrix coordinate real general", "% a\n2 2 2\n1 2 1.5\n2 1 -2\n");
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(clean, {{from, to}});
  };
  for (const std::string& text :
       {"\xef\xbb\xbf" + clean, "\n" + clean, with("\n", "\r\n"), with("\n", "\r"),
        with("\n", " \n\n  "), with(" ", "\t "), with("-2\n", "-2"), with("real", "REAL"),
        with("1.5", "+0.15D+01"), with("1.5", "1.5 % b\n% c"), with("1 2 ", "1.0 2e0 "),
        with("-2", "\u22122")}) {
    EXPECT_EQ(Read(text), "coo 2x2 f64: 0 1.5 -2 0") << Quoted(text);
  }
}

TEST_F(MatrixMarketTest, NamesWhatIsWrongWithABanner) {
  for (const auto& [banner, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"matrix coordinate complex general", "complex values are not supported"},
           {"tensor coordinate real general", "matrix or vector"},
           {"matrix sparse real general", "coordinate or array"},
           {"matrix coordinate single general", "real, integer or pattern"},
           {"matrix array pattern general", "cannot be a pattern"},
           {"matrix coordinate real", "general, symmetric"},
           {"matrix coordinate real general symmetric", "\"symmetric\" follows"}}) {
    EXPECT_THAT(Read(File(banner, "1 1 0\n")),
                testing::AllOf(StartsWith("a.mtx: line 1: "), HasSubstr(cause)));
  }
  EXPECT_THAT(Read("1 1 0\n"), HasSubstr("banner such as"));
  EXPECT_THAT(Read(std::string("\xff\xfe%\0%\0M\0", 8)), HasSubstr("expected UTF-8 text"));
}

TEST_F(MatrixMarketTest, NamesTheLineAndCauseOfABadEntry) {
  for (const auto& [entry, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"0 1 1", "row index 0 is out of range"},
           {"1 3 1", "column index 3 is out of range"},
           {"4294967297 1 1", "row index 4294967297 is out of range"},
           {"1.5 1 1", "\"1.5\" is not a row index"},
           {"1 1", "the value is missing"},
           {"1 1 1 0", "\"0\" follows"},
           {"1 1 1,5", "has a comma"},
           {"1 1 --1", "\"--1\" is not a number"},
           {"1 1 -", "\"-\" is not a number"},
           {"1 1 1e999", "too large for f64"},
           {"1 1 \x1b[0m", "\"\\x1b[0m\" is not a number"}}) {
    EXPECT_THAT(ReadGeneral(fmt::format("2 2 2\n1 1 1\n\n{}\n", entry)),
                testing::AllOf(StartsWith("a.mtx: line 5: "), HasSubstr(cause)));
  }
}

TEST_F(MatrixMarketTest, RefusesEntriesThatContradictTheSymmetry) {
  EXPECT_THAT(Read(File("matrix coordinate real symmetric", "2 3 0\n")), HasSubstr("square"));
  EXPECT_THAT(Read(File("matrix coordinate real skew-symmetric", "2 2 1\n1 1 3\n")),
              HasSubstr("line 3: a skew-symmetric matrix has zeros on its diagonal"));
}

TEST_F(MatrixMarketTest, ReadsDenseIntegersAsExactI64) {
  const auto read = [&](const char* values) {
    return Read(File("matrix array integer general", fmt::format("2 1\n{}\n", values)));
  };
  EXPECT_EQ(read("1\n2.0"), "2 i64: 1 2");
  EXPECT_EQ(read("\u22129007199254740993\n+09223372036854775807"),
            "2 i64: -9007199254740993 9223372036854775807");
  EXPECT_EQ(read("1\n2.5"), "2 f64: 1 2.5");
  EXPECT_EQ(Read(File("vector coordinate integer general", "2 1\n2 7\n")), "2 i64: 0 7");
  EXPECT_EQ(Read(File("matrix array integer skew-symmetric", "2 2\n9007199254740993\n")),
            "2x2 i64: 0 -9007199254740993 9007199254740993 0");
  EXPECT_THAT(read("9007199254740993\n2.5"), HasSubstr("value 2 is 2.5, which i64 cannot hold"));
  EXPECT_THAT(read("1\n9223372036854775809"), HasSubstr("line 4: neither i64 nor f64 holds"));
  EXPECT_THAT(Read(File("matrix array integer skew-symmetric", "2 2\n-9223372036854775808\n")),
              HasSubstr("mirror image"));
}

TEST_F(MatrixMarketTest, RefusesASparseIntegerThatF64WouldRound) {
  const auto read = [&](const char* value) {
    return Read(File("matrix coordinate integer general", fmt::format("1 1 1\n1 1 {}\n", value)));
  };
  EXPECT_EQ(read("-9007199254740994"), "coo 1x1 f64: -9007199254740994");
  EXPECT_THAT(read("9007199254740993"), HasSubstr("line 3: f64 cannot hold the integer"));
}

TEST_F(MatrixMarketTest, RefusesACountThatTheEntriesDoNotMatch) {
  EXPECT_THAT(ReadGeneral("2 2 1\n1 1 1\n2 2 1\n"), HasSubstr("line 4: there are more than the 1"));
  EXPECT_EQ(ReadGeneral("2 2 1000000000000000000\n1 1 1\n"),
            "a.mtx: the file is cut short: line 2 declares 1000000000000000000 entries, but 1 "
            "follow");
  EXPECT_THAT(Read(File("matrix array real general", "1000000000 1000000000\n1\n")),
              HasSubstr("cut short"));
  EXPECT_THAT(ReadGeneral("3000000000 1 0\n"), HasSubstr("line 2: the matrix is 3000000000x1"));
}

TEST_F(MatrixMarketTest, FindsTheFirstErrorAmongPiecesParsedSideBySide) {
  const std::string lower = Repeat("2 1 0.125\r\n", 250'000);
  const std::string upper = Repeat("1 2 0.125\r\n", 30'000);
  EXPECT_THAT(ReadGeneral("2 2 999999\n" + lower + "x\n" + upper + "y\n"),
              HasSubstr("line 250003: \"x\""));
  EXPECT_THAT(ReadGeneral("2 2 200000\n" + lower), HasSubstr("line 200003: there are more"));
  EXPECT_THAT(Read(File("matrix coordinate real symmetric", "2 2 280000\n" + lower + upper)),
              HasSubstr("line 250003: a file with symmetry lists one triangle"));
}

TEST_F(MatrixMarketTest, CountsACrlfAsOneLineEndWhereverAWindowEnds) {
  // Each line has three bytes, so one of the three shifts puts a CR last in the first window.
  const int lines = CoreCount() * 400'000;
  const std::string comments = Repeat("%\r\n", lines);
  for (const char* shift : {"", " ", "  "}) {
    EXPECT_THAT(ReadGeneral(fmt::format("1 1 1{}\n{}x\n", shift, comments)),
                HasSubstr(fmt::format("line {}: ", lines + 3)));
  }
}

TEST_F(MatrixMarketTest, ReadsAFloatBannerAndExponentsWithoutALetter) {
  const std::string start = "%%MatrixMarket matrix array float general\n1 1\n";
  EXPECT_EQ(Read("a.mtx", start + "0.125-101\n"), "1 f64: 1.25e-102");
  EXPECT_EQ(Read("a.mtx", start + "-.25+100\n"), "1 f64: -2.5e+99");
  for (const char* other : {"125-101", "1.5-10", "1.5-010"}) {
    EXPECT_THAT(Read("a.mtx", start + other), testing::HasSubstr("is not a number"));
  }
}

}  // namespace
}  // namespace sparsed::formats
