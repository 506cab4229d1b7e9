#include <string>

#include "kernels/core/parallel.h"
#include "kernels/core/text.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;

class TableTest : public FormatTest {
 protected:
  TableTest() : FormatTest("a.csv") {}

  void ExpectAllRead(std::initializer_list<const char*> texts, std::string_view expected) const {
    for (const char* text : texts) {
      EXPECT_EQ(Read("a.csv", text), expected) << Quoted(text);
      EXPECT_EQ(Read("a.txt", text), expected) << Quoted(text);
    }
  }

  // Each case is a file and a part of its error.
  void ExpectRefused(std::initializer_list<std::pair<const char*, const char*>> cases) const {
    for (const auto& [text, cause] : cases) {
      EXPECT_THAT(Read(text), HasSubstr(cause)) << Quoted(text);
    }
  }
};

constexpr std::string_view kMatrix = "2x2 f64: 1.5 -2 30 0.25";

TEST_F(TableTest, ReadsEverySeparator) {
  ExpectAllRead({"1.5,-2\n30,0.25\n", "1.5;-2\n30;0.25\n", "1.5\t-2\n30\t0.25\n",
                 "1.5|-2\n30|0.25\n", "  1.5   -2\n 30 \t0.25\n", "1.5, -2\n30 ,\t0.25\n",
                 "1.5,-2,\n30,0.25,\n", ",1.5,-2\n,30,0.25\n", "\"1.5\",\"-2\"\n\"30\",0.25\n"},
                kMatrix);
}

TEST_F(TableTest, IgnoresLineEndsEmptyRowsAndComments) {
  ExpectAllRead(
      {"\ufeff1.5,-2\r\n30,0.25\r\n", "1.5,-2\r30,0.25", "\n1.5,-2\n\n\n30,0.25\n,,\n",
       "# a\n1.5,-2 # b\n% c\n#TODO\n#why?\n30,0.25\n", "%MatrixMarket\r\n1.5,-2\r\n30,0.25"},
      kMatrix);
}

TEST_F(TableTest, RefusesARowOfSeparatorsThatMayBeMissingValues) {
  ExpectRefused({{"a,b\n1.5,2\n,\n3,4\n", "line 4: the row of separators alone"},
                 {"a\tb\n\t\n3\t4\n", "line 3: the row of separators alone"}});
  ExpectAllRead({"Results,\n,\nx,y\n1.5,-2\n\t\n# a, b\n30,0.25\n,\n"}, kMatrix);
  std::string rows;
  for (int i = 0; i < 50'000; ++i) rows += "10;20\n";
  EXPECT_THAT(Read(rows + ";\n" + std::string(1'000'000, '\n') + "1;2\n"),
              HasSubstr("line 1050002: the row of separators alone"));
}

TEST_F(TableTest, SkipsTitlesAndHeaders) {
  ExpectAllRead(
      {"x,y\n1.5,-2\n30,0.25\n", "Results 2024\n\nx1,x2\n1.5,-2\n30,0.25\n",
       "Results,\nSensor 1 (kN),\"a, b\"\n\n1.5,-2\n30,0.25\n", "x,y\nm,kg\n1.5,-2\n30,0.25\n",
       "sep=;\nx;y\n1.5;-2\n30;0.25\n", "\u8377\u91cd,\u529b\n1.5,-2\n30,0.25\n"},
      kMatrix);
}

TEST_F(TableTest, DropsTheIndexColumnOfPandasAndR) {
  ExpectAllRead({",x,y\n0,1.5,-2\n1,30,0.25\n", ",0,1\n0,1.5,-2\n1,30,0.25\n",
                 ",x,y\na,1.5,-2\nb,30,0.25\n", "\"\",\"x\",\"y\"\n\"1\",1.5,-2\n\"2\",30,0.25\n"},
                kMatrix);
}

TEST_F(TableTest, ReadsDecimalCommasWhereTheyCannotBeSeparators) {
  ExpectAllRead({"1,5;-2\n30;0,25\n", "1,5\t-2\n30\t0,25\n", "\"1,5\",-2\n30,\"0,25\"\n",
                 "1,500\t-2\n30\t0,25\n", "1.500;-2\n30;0.250\n"},
                kMatrix);
}

TEST_F(TableTest, GivesAVectorForOneColumnAndAMatrixForOneRow) {
  ExpectAllRead({"1\n2\n", "load\n1\n2\n", "Results\nload\n1\n2\n", "Results\n\nSensor 1\n1\n2\n"},
                "2 f64: 1 2");
  ExpectAllRead({"1 2 3\n"}, "1x3 f64: 1 2 3");
}

TEST_F(TableTest, KeepsNanInfinityAndTheSignOfZero) {
  ExpectAllRead({"NaN,inf,-Infinity,-0\n"}, "1x4 f64: nan inf -inf -0");
}

TEST_F(TableTest, GivesI64OnlyForIntegersThatF64WouldRound) {
  ExpectAllRead(
      {"1;-9007199254740993\n", "1;-9007199254740993,00\n", "1.0;\"-9007199254740993\"\n"},
      "1x2 i64: 1 -9007199254740993");
  ExpectAllRead({"1;9007199254740992\n"}, "1x2 f64: 1 9007199254740992");
  ExpectAllRead({"0.5;9007199254740993\n"}, "1x2 f64: 0.5 9007199254740992");
  ExpectAllRead({"9007199254740993;-9223372036854775809\n"},
                "1x2 f64: 9007199254740992 -9.223372036854776e+18");
}

TEST_F(TableTest, NamesTheLineOfABadRow) {
  ExpectRefused({{"1,2,3\n\n4,5\n", "a.csv: line 3: this row has 2 values, but line 1 has 3"},
                 {"1,2,3\n4,,6\n", "line 2: column 2 is empty"},
                 {",1\n2,3\n", "line 1: column 1 is empty"},
                 {"a,b,c\n1,2,\n", "line 1: the header has 3 columns, but line 2 fills 2"},
                 {"1\n2\nTotal\n", "line 3: \"Total\" is not a number"},
                 {"1\n\"\"\n2\n", "line 2: column 1 is empty"},
                 {"1\n(1+2j)\n", "complex values are not supported"},
                 {"1;2\n1.234,5;2\n", "use no thousands separators"},
                 {"1,5 2,5\n", "one kind of separator"},
                 {"1\n\x07\xff\n", "\"\\x07\\xff\" is not a number"}});
}

TEST_F(TableTest, DoesNotTakeASpreadsheetErrorForAComment) {
  for (const char* error :
       {"#N/A", "#DIV/0!", "#NAME?", "#NV", "#\u00a1VALOR!", "#\u041d/\u0414"}) {
    EXPECT_THAT(Read(fmt::format("1;2\n{};3\n", error)), HasSubstr("line 2: " + Quoted(error)));
  }
}

TEST_F(TableTest, DoesNotTakeAFaultyFirstRowForAHeader) {
  for (const char* cell : {"NA", "-", "1..5", "l5", "5%", "$5", "TRUE", "Err:502", "#REF!",
                           "\uff11.\uff15", "about 4"}) {
    EXPECT_THAT(Read(fmt::format("the load\n{}\n2\n", cell)), HasSubstr("line 2: " + Quoted(cell)));
    EXPECT_THAT(Read(fmt::format("{},1\n2,3\n", cell)), HasSubstr("line 1: " + Quoted(cell)));
  }
  EXPECT_THAT(Read("about 1.5\n2\n"), HasSubstr("line 1: \"about 1.5\""));
}

TEST_F(TableTest, RefusesAMarkThatMayGroupThousands) {
  ExpectRefused({{"1\t2\n3\t1,234\n", "line 2: the comma in \"1,234\" may mark decimals or"},
                 {"1;2\n3;1.234\n", "line 2: the point in \"1.234\" may mark decimals or"},
                 {"1.5;2\n3,5;4\n", "line 2: \"3,5\" has a comma, but earlier numbers have a"},
                 {"1,05\n", "line 1: \"1,05\" may be one number or two"},
                 {"1,000.5\n", "may be one number or two"},
                 {"12 000\n", "may be one number or two"}});
}

TEST_F(TableTest, RefusesACommaThatMayMarkDecimalsOrPartNumbers) {
  ExpectRefused({{"load\n1,5\n2,5\n", "decimal comma"}, {"1,2;\n3,4;\n", "may mark decimals"}});
  EXPECT_THAT(Read("a.txt", "1,5\n2,25\n"), HasSubstr("line 1: the comma may mark decimals"));
  EXPECT_EQ(Read("a.csv", "1,5\n2,25\n"), "2x2 f64: 1 5 2 25");
}

TEST_F(TableTest, RefusesLabelsThatMayBeData) {
  ExpectRefused({{"0,1,2\n4,5,6\n", "line 1: this row counts from 0"},
                 {"0\n1.5\n2.5\n", "line 1: this row counts from 0"},
                 {",a\n5,1.5\n9,2.5\n", "line 1: the first column has no name"},
                 {"a b\n0 1.5 2\n1 3 4\n", "the first column may be row labels"}});
  EXPECT_THAT(Read("a.txt", "0 1 2\n1.5 2.5 3.5\n"), HasSubstr("counts from 0"));
  EXPECT_EQ(Read("a.txt", "0 1 2\n3 4 5\n"), "2x3 f64: 0 1 2 3 4 5");
  EXPECT_EQ(Read("a.txt", "0\n1.5\n"), "2 f64: 0 1.5");
}

TEST_F(TableTest, ReadsBackAFirstRowThatCountsFromZero) {
  for (const char* name : {"a.csv", "a.txt"}) {
    for (const Shape& shape : {Shape{6}, Shape{3, 2}, Shape{2, 3}}) {
      const HostDense array{shape, Array({0.0, 1.0, 2.0, 0.5, 1.5, 2.5})};
      ASSERT_OK(WriteFile(Path(name), array));
      EXPECT_EQ(Read(name, Contents(Path(name))), Describe(array));
    }
  }
}

TEST_F(TableTest, SaysWhenAFileHoldsNoTable) {
  ExpectRefused({{"", "holds no numbers"},
                 {"x,y\n", "no line up to 1 is a row of numbers"},
                 {"A\n%%MatrixMarket matrix array real general\n1 1\n1\n",
                  "line 2: a Matrix Market banner"}});
  const std::string utf16 = {'\xff', '\xfe', '1', 0, '\n', 0, '2', 0, '\n', 0};
  EXPECT_THAT(Read(utf16), HasSubstr("in UTF-8 text"));
}

TEST_F(TableTest, ComparesDecimalMarksAcrossPiecesParsedSideBySide) {
  std::string integers;
  for (int i = 0; i < 50'000; ++i) integers += "10\t20\n";
  EXPECT_THAT(Read(integers + "1,5\t2\n" + integers + "1.5\t2\n"),
              HasSubstr("line 100002: \"1.5\" has a point"));
  EXPECT_THAT(Read(integers + "1,234\t2\n" + integers), HasSubstr("line 50001: the comma"));
  EXPECT_THAT(Read(integers + "1,234\t2\n" + integers + "1,5\t2\n"),
              testing::AllOf(HasSubstr(" 20 1.234 2 10 "), testing::EndsWith(" 1.5 2")));
}

TEST_F(TableTest, ReadsARowLongerThanTheWindow) {
  EXPECT_EQ(Read("1" + std::string((CoreCount() + 1) << 20, ' ') + "2\n3 4\n"), "2x2 f64: 1 2 3 4");
}

}  // namespace
}  // namespace sparsed::formats
