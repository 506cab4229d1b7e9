#include <random>
#include <string>

#include "absl/strings/str_replace.h"
#include "client/formats/check.h"
#include "kernels/core/text.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;

constexpr std::string_view kGraph = "coo 3x3 f64: 0 1 1 0 0 1 0 0 0";
constexpr std::string_view kWeighted = "coo 3x3 f64: 0 1.5 -2 0 0 30 0 0 0";

class EntryListTest : public FormatTest {
 protected:
  EntryListTest() : FormatTest("a.txt") { options_.text.format = TextFormat::kEdges; }

  void ExpectAllRead(std::initializer_list<std::string> texts, std::string_view expected) const {
    for (const std::string& text : texts) {
      EXPECT_EQ(Read(text), expected) << Quoted(text);
      EXPECT_EQ(Read("\ufeff" + absl::StrReplaceAll(text, {{"\n", "\r\n"}})), expected)
          << Quoted(text);
    }
  }

  // Each case is a file and a part of its error.
  void ExpectRefused(std::initializer_list<std::pair<const char*, const char*>> cases) const {
    for (const auto& [text, cause] : cases) {
      EXPECT_THAT(Read(text), HasSubstr(cause)) << Quoted(text);
    }
  }
};

TEST_F(EntryListTest, ReadsEverySeparator) {
  ExpectAllRead({"0 1\n0 2\n1 2\n", "0\t1\n0\t2\n1\t2", "0,1\n0,2\n1,2\n", "0;1\r0;2\r1;2\r",
                 "0|1\n0|2\n1|2\n", "  0   1\n0\t2 \n1 \t2\n", "0\t1\n0 2\n1\t\t2\n",
                 "0, 1,\n0, 2,\n1, 2,\n", ",0,1\n,0,2\n,1,2\n", "\"0\",\"1\"\n\"0\",2\n1,2\n",
                 "0.0 1.0\n0 2\n1.000000000000000000e+00 2.000000000000000000e+00\n"},
                kGraph);
}

TEST_F(EntryListTest, SkipsCommentsTitlesAndEmptyRows) {
  ExpectAllRead(
      {"# links\n\n0 1 # first\n% note\n0 2\n\n1 2\n", "u,v\n0,1\n,\n0,2\n1,2\n,\n",
       "Links of 2024\n\na b\n0 1\n0 2\n1 2\n", "# from Paris to Rome\n0 1\n0 2\n1 2\n",
       "Roads from Paris to Rome\n0 1\n0 2\n1 2\n", "Years 2023 2024\ndst,src\n1,0\n2,0\n2,1\n"},
      kGraph);
}

TEST_F(EntryListTest, ReadsWeightsInEachSpelling) {
  ExpectAllRead({"0 1 1.5\n0 2 -2\n1 2 30\n", "0;1;1,5\n0;2;-2\n1;2;30\n",
                 "0\t1\t1,5\n0\t2\t-2\n1\t2\t3D1\n", "0 1 1\n0 2 -2\n1 2 30\n0 1 +.5\n",
                 "0 1 {'weight': 1.5}\n0 2 {'weight': -2}\n1 2 {'weight': 29}\n1 2 {}\n"},
                kWeighted);
}

TEST_F(EntryListTest, TakesColumnsByTheirNames) {
  ExpectAllRead(
      {"src,dst,weight\n0,1,1.5\n0,2,-2\n1,2,30\n", "Value;Col;Row\n1,5;1;0\n-2;2;0\n30;2;1\n",
       "# to from cost\n1 0 1.5\n2 0 -2\n2 1 30\n",
       "Source,Target,Type,Id,Label,Weight\n0,1,Directed,7,,1.5\n0,2,,8,a b,-2\n1,2,,9,,30\n",
       ",row_index,col_index,data\n0,0,1,1.5\n1,0,2,-2\n2,1,2,30\n",
       "\"i\" \"j\" \"x\"\n\"1\" 0 1 1.5\n\"2\" 0 2 -2\n\"3\" 1 2 30\n",
       ",0,1,2\n0,0,1,1.5\n1,0,2,-2\n2,1,2,30\n"},
      kWeighted);
  ExpectAllRead(
      {"source,target,timestamp\n0,1,99\n0,2,99\n1,2,99\n", ",a,b\n0,0,1\n1,0,2\n2,1,2\n"}, kGraph);
}

TEST_F(EntryListTest, CountsEdgesFromZeroAndTripletsFromOneUnlessTold) {
  EXPECT_EQ(Read("1 2 5\n"), "coo 3x3 f64: 0 0 0 0 0 5 0 0 0");
  options_.text.base = 1;
  EXPECT_EQ(Read("1 2 5\n"), "coo 2x2 f64: 0 5 0 0");
  options_.text = {TextFormat::kTriplets};
  EXPECT_EQ(Read("1 2 5\n"), "coo 1x2 f64: 0 5");
  EXPECT_EQ(Read("1 1 5\n2 3 0\n"), "coo 2x3 f64: 5 0 0 0 0 0");
  EXPECT_THAT(Read("1 2 5\n0 1 5\n"), testing::ContainsRegex("line 2: index 0 .* pass --base 0"));
  options_.text.base = 0;
  EXPECT_EQ(Read("0 1 5\n"), "coo 1x2 f64: 0 5");
  options_.text.base = 2;
  EXPECT_THAT(Read("2 2 5\n"), HasSubstr("the base is 0 or 1"));
}

TEST_F(EntryListTest, HeedsTheCountsOfSnap) {
  EXPECT_EQ(Read("# Nodes: 3 Edges: 1\n0 1\n"), "coo 3x3 f64: 0 1 0 0 0 0 0 0 0");
  EXPECT_EQ(Read("# Nodes: 2 Edges: 1\n0 2\n"), "coo 3x3 f64: 0 0 1 0 0 0 0 0 0");
  ExpectRefused({{"# a\n# Nodes: 3 Edges: 2\n0 1\n", "cut short: line 2 declares 2 edges, but 1"},
                 {"# Nodes: 1000000000000 Edges: 1\n0 1\n", "line 1: the matrix is"}});
}

TEST_F(EntryListTest, NamesTheLineOfABadEntry) {
  ExpectRefused({{"0 1\n1000000000000 1\n", "a.txt: line 2: index \"1000000000000\" is out of"},
                 {"0 1\n1 2147483647\n", "line 2: index \"2147483647\" is out of range"},
                 {"0 1\n-1 1\n", "line 2: index -1 is out of range"},
                 {"0 1\n1.5 1\n", "line 2: \"1.5\" is not an index"},
                 {"0 1\nnan 1\n", "line 2: \"nan\" is not an index"},
                 {"0 1\n1 b\n", "line 2: expected an index: \"b\" is not a number"},
                 {"0 1\n2", "line 2: column 2 is empty, but line 1 has 2"},
                 {"0 1 5\n1 2\n", "line 2: column 3 is empty"},
                 {"0 1\n1 2 5\n", "line 2: \"5\" follows the 2 columns that line 1 has"},
                 {"src dst\n0 1 5\n", "line 2: \"5\" follows the 2 columns that the header has"},
                 {"src,dst,weight\n0,1,\n", "line 2: column 3 is empty"},
                 {",0,1\n,0,2\n5,1,2\n", "line 3: column 1 holds \"5\""},
                 {"0 1 9007199254740993\n", "line 1: f64 cannot hold the integer"},
                 {"0 1 {'color': 'red'}\n", "write_weighted_edgelist"},
                 {"alice bob\nbob carol\n", "nodes must be numbers"},
                 {"# nothing\n", "lists no entries"},
                 {"src,dst\n", "lists no entries"}});
}

TEST_F(EntryListTest, RefusesWhatCanBeReadInTwoWays) {
  ExpectRefused({{"0 1 1 1700000000\n", "line 1: this row has 4 columns"},
                 {"src,dst,km,minutes\n0,1,2,3\n", "line 1: \"km\" or \"minutes\" may hold"},
                 {"row,src,dst\n0,1,2\n", "line 1: \"row\" and \"src\" name the same"},
                 {"weight,u,v\n5,1,2\n", "line 1: \"weight\" is not the last"},
                 {"3\n0 1\n1 2\n", "line 1: \"3\" is no pair of indices"},
                 {"O 1\n1 2\n", "line 1: \"O 1\" is no pair of indices"},
                 {"4 3\n0 1\n0 2\n1 3\n", "line 1: this line may give the size"},
                 {"2 2 3\n1 1 5\n1 2 5\n2 2 5\n", "line 1: this line may give the size"},
                 {"0,1,2\n1,0,3.0\n", "line 1: this row may be the column labels"},
                 {"0;1\n1.000;2\n", "line 2: the point in \"1.000\" may mark decimals or"},
                 {"0;1;1,5\n0;2;2.5\n", "line 2: \"2.5\" has a point"}});
}

TEST_F(EntryListTest, NeverTakesALabelOrATimeForAnIndexOrAValue) {
  ExpectAllRead(
      {"\"V1\" \"V2\"\n\"1\" 0 1\n\"2\" 0 2\n\"3\" 1 2\n", "index,row,col\n0,0,1\n1,0,2\n2,1,2\n",
       "id,row,col\n0,0,1\n1,0,2\n2,1,2\n", "source,target,key\n0,1,0\n0,2,0\n1,2,0\n",
       "src,dst,time\n0,1,7\n0,2,8\n1,2,9\n", "# SRC DST UNIXTS\n0 1 7\n0 2 8\n1 2 9\n"},
      kGraph);
  ExpectAllRead({"\"V1\" \"V2\" \"V3\"\n\"1\" 0 1 1.5\n\"2\" 0 2 -2\n\"3\" 1 2 30\n",
                 "# weighted edge list\n# sparse data matrix\n0 1 1.5\n0 2 -2\n1 2 30\n",
                 "Weighted edge list\nu v w\n0 1 1.5\n0 2 -2\n1 2 30\n",
                 "My graph\n0 1 1.5\n0 2 -2\n1 2 30\n", "u,v,w\n0,1,1.5\n0,2,-2\n1,2,30\n"},
                kWeighted);
  ExpectRefused({{" u v\n0 5 6\n1 7 8\n", "line 2: the first column may label"},
                 {"V1 V2\n2 5 6\n1 7 8\n", "line 2: the first column may label"},
                 {"\"1\" 5 6\n\"2\" 7 8\n", "line 1: the first column may label"},
                 {"0,0,0\n1,0,6\n2,0,20\n", "line 1: the first column may label"},
                 {"n,u,v\n1,5,6\n2,7,8\n", "line 2: the first column may label"},
                 {"id,u,v\n0,5,6\n1,7,8\n", "line 1: \"id\" leaves open"},
                 {"# u v time\n0 5 6\n", "line 1: \"time\" leaves open"},
                 {"src,dst,layer\n0,1,2\n", "line 1: \"layer\" may hold the values"},
                 {"src dst weight\n0 1 2 99\n0 2 3 99\n", "line 2: \"99\" follows"}});
}

TEST_F(EntryListTest, ReadsAPathWhoseFirstColumnCounts) {
  ExpectAllRead({"row,col,value\n0,1,2\n1,2,3\n2,0,4\n", "u,v,w\n0,1,2\n1,2,3\n2,0,4\n",
                 "0 1 2\n1 2 3\n2 0 4\n", "0,1,2.0\n1,2,3.0\n2,0,4.0\n"},
                "coo 3x3 f64: 0 2 0 0 0 3 4 0 0");
}

TEST_F(EntryListTest, RefusesFirstLinesThatMayBeNamedNodesSizesOrColumnLabels) {
  ExpectRefused({{"alice bob\ncarol dan\n1 2\n2 3\n", "line 1: \"alice bob\" may be an entry"},
                 {"alice bob 2.5\n1 2 3\n", "line 1: \"alice bob 2.5\" may be an entry"},
                 {"alice bob {}\n1 2 {}\n", "line 1: \"alice bob {}\" may be an entry"},
                 {"3 3 2\n1 1 4\n2 2 3\n", "line 1: this line may give the size"},
                 {"3 2\n0 1\n1 2\n", "line 1: this line may give the size"},
                 {"3 2\n0 1\n1 0\n1 2\n2 1\n", "line 1: this line may give the size"},
                 {"0,1\n0,0\n0,6\n", "line 1: this row may be the column labels"},
                 {"0,1\n0,1\n1,2\n", "line 1: this row may be the column labels"}});
  EXPECT_EQ(Read("row,col\n0,1\n0,0\n"), "coo 2x2 f64: 1 1 0 0");
  EXPECT_EQ(Read("2 1\n1 2\n"), "coo 3x3 f64: 0 0 0 0 0 1 0 1 0");
}

TEST_F(EntryListTest, RefusesAnIndexThatLostDigits) {
  ExpectRefused(
      {{"1,1,4\n1.2346e+05,1,4\n", "line 2: index \"1.2346e+05\" may have been rounded"}});
  ASSERT_OK_AND_ASSIGN(const HostObject read, ReadFile(Rewrite("a.el", "1e+05 1.23456e+05\n")));
  EXPECT_EQ(IndexAt(std::get<HostSparse>(read).row_indices, 0), 100'000);
  EXPECT_EQ(IndexAt(std::get<HostSparse>(read).column_indices, 0), 123'456);
}

TEST_F(EntryListTest, ReadsTheScalarsOfNumpyAndNamesUtf16) {
  EXPECT_EQ(Read("0 1 {'weight': np.float64(1.5)}\n1 0 {'weight': np.int64(-2)}\n"),
            "coo 2x2 f64: 0 1.5 -2 0");
  EXPECT_THAT(Read(std::string{'\xff', '\xfe', '0', 0, ' ', 0, '1', 0}), HasSubstr("UTF-16"));
}

TEST_F(EntryListTest, TakesTheLargestIndexWithoutMemoryForItsRows) {
  ASSERT_OK_AND_ASSIGN(const HostObject read, ReadFile(Rewrite("a.el", "2147483646 0\n")));
  EXPECT_EQ(std::get<HostSparse>(read).rows, INT32_MAX);
}

TEST_F(EntryListTest, KeepsTheOrderAndTheLinesOfAListParsedInManyPieces) {
  std::mt19937 random(1);
  std::string text = "row,col,value\n";
  std::vector<double> expected;
  for (int i = 0; i < 150'000; ++i) {
    const int row = random() % 100'000;
    const int column = random() % 100'000;
    text += fmt::format("{},{},{}\n", row, column, i / 4.0);
    expected.insert(expected.end(), {1.0 * row, 1.0 * column, i / 4.0});
  }
  ASSERT_OK_AND_ASSIGN(const HostObject read, ReadFile(Rewrite("a.csv", text), options_));
  const auto& matrix = std::get<HostSparse>(read);
  ASSERT_OK(Check(matrix));
  std::vector<double> found;
  for (int64_t i = 0; i < matrix.values.size(); ++i) {
    found.insert(found.end(),
                 {1.0 * IndexAt(matrix.row_indices, i), 1.0 * IndexAt(matrix.column_indices, i),
                  matrix.values.As<double>()[i]});
  }
  EXPECT_TRUE(found == expected);
  EXPECT_THAT(Read(text + "1,x,2\n" + text), HasSubstr("line 150002: expected an index"));
}

}  // namespace
}  // namespace sparsed::formats
