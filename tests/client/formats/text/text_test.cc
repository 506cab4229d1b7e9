#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;
using TextTest = FormatTest;

constexpr std::string_view kGraph = "coo 2x2 f64: 0 1 1 0";
constexpr std::string_view kTable = "2x2 f64: 0 1 1 0";

TEST_F(TextTest, TakesEdgesByTheExtensionOrByTheCommentsOfSnap) {
  for (const char* name : {"a.edges", "a.EL", "a.edgelist"})
    EXPECT_EQ(Read(name, "0 1\n1 0\n"), kGraph);
  for (const std::string comment :
       {"# Directed graph: a.txt\n", "# Nodes: 2 Edges: 2\n", "# FromNodeId\tToNodeId\n"}) {
    for (const char* name : {"a.txt", "a.csv", "graph"}) {
      EXPECT_EQ(Read(name, comment + "0\t1\n1\t0\n"), kGraph) << comment;
    }
  }
  for (const char* name : {"a.txt", "a.tsv", "a.dat"})
    EXPECT_EQ(Read(name, "0\t1\n1\t0\n"), kTable);
}

TEST_F(TextTest, AsksForTheFormatOfAFileWhoseHeaderNamesIndices) {
  for (const char* text : {"src,dst\n0,1\n1,0\n", "row col value\n1 1 2.5\n", "# i j\n0 1\n",
                           "Links\n\"\",\"From\",\"To\"\n\"1\",0,1\n"}) {
    EXPECT_THAT(Read("a.csv", text), testing::ContainsRegex("line .: this header.*--format"));
  }
  EXPECT_EQ(Read("a.csv", "source,target\n0.5,1.5\n"), "1x2 f64: 0.5 1.5");
  EXPECT_EQ(Read("a.csv", "Sales from May to June\n\n1,2,3,4,5\n"), "1x5 f64: 1 2 3 4 5");
  EXPECT_EQ(Read("a.csv", "# Directed graph as a table\n0 1\n1 0\n"), kTable);
  options_.text.format = TextFormat::kTable;
  EXPECT_EQ(Read("a.csv", "src,dst\n0,1\n1,0\n"), kTable);
  EXPECT_EQ(Read("a.edges", "# Nodes: 2 Edges: 2\n0 1\n1 0\n"), kTable);
}

TEST_F(TextTest, RefusesATableThatMayListEntriesWhereASparseMatrixIsNeeded) {
  options_.needs_sparse = true;
  for (const char* text : {"0 1\n1 0\n", "1 1 2.5\n2 1 -1\n", "a,b\n1,2\n", "0,1\n1,2\n"}) {
    EXPECT_THAT(Read("a.txt", text), HasSubstr("--format edges")) << text;
  }
  EXPECT_EQ(Read("a.txt", "2 -1\n-1 2\n"), "2x2 f64: 2 -1 -1 2");
  EXPECT_EQ(Read("a.txt", "1 0.5\n0 2\n"), "2x2 f64: 1 0.5 0 2");
  EXPECT_EQ(Read("a.txt", "1 2 3 4\n"), "1x4 f64: 1 2 3 4");
  options_.text.format = TextFormat::kTable;
  EXPECT_EQ(Read("a.txt", "0 1\n1 0\n"), kTable);
}

TEST_F(TextTest, DoesNotIgnoreABaseThatComesWithoutAFormat) {
  options_.text.base = 1;
  EXPECT_THAT(Read("a.txt", "1 2\n2 1\n"), HasSubstr("--base is for a list of entries"));
  EXPECT_EQ(Read("a.el", "1 2\n2 1\n"), kGraph);
}

TEST_F(TextTest, GoesByAMatrixMarketBannerWhateverTheNameAndTheFormat) {
  const char* text = "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n";
  for (const char* name : {"a.mm", "a.txt", "a.edges", "a"}) EXPECT_EQ(Read(name, text), kGraph);
  options_.text.format = TextFormat::kEdges;
  EXPECT_EQ(Read("a.txt", text), kGraph);
}

TEST_F(TextTest, ReadsAFileOfAnUnknownExtensionInTheFormatGiven) {
  EXPECT_THAT(Read("out.links", "0 1\n1 0\n"), HasSubstr("say with --format"));
  options_.text.format = TextFormat::kEdges;
  EXPECT_EQ(Read("out.links", "0 1\n1 0\n"), kGraph);
}

}  // namespace
}  // namespace sparsed::formats
