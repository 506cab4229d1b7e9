#include <map>
#include <random>

#include "server/objects/outgoing.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::IsInvalid;
using test::IsMismatch;
using testing::ElementsAre;

using Entries = std::map<std::pair<int, int>, double>;

std::string Sparse(const Entries& entries) {
  std::vector<int> rows;
  std::vector<int> columns;
  test::Numbers values;
  for (const auto& [place, value] : entries) {
    rows.push_back(place.first);
    columns.push_back(place.second);
    values.push_back(value);
  }
  return fmt::format(
      "sparse {{ format: SPARSE_FORMAT_COO rows: 40 columns: 30 row_indices {{ numbers: {} }} "
      "column_indices {{ numbers: {} }} values {{ numbers: {} }} }}",
      rows, columns, values);
}

class SparseTest : public test::ServerTest {
 protected:
  Entries Random(int count) {
    Entries entries;
    for (int i = 0; i < count; ++i) entries[{random_() % 40, random_() % 30}] = random_() % 7 - 3.0;
    return entries;
  }

  // Also checks that the result is sorted.
  Entries EntriesOf(const std::string& operation) {
    const v1::Sparse a = Evaluate(operation).value().sparse();
    Entries entries;
    for (int row = 0, at = 0; row < a.rows(); ++row) {
      for (; at < a.offsets().numbers(row + 1); ++at) {
        const auto added =
            entries.insert({{row, a.column_indices().numbers(at)}, a.values().numbers(at)});
        EXPECT_TRUE(added.second && std::next(added.first) == entries.end());
      }
    }
    EXPECT_EQ(entries.size(), a.values().length());
    return entries;
  }

  std::mt19937 random_{4};
};

TEST_P(SparseTest, AddTakesTheUnionOfPatternsAndKeepsZeros) {
  for (const auto& [left, right] : {std::pair{0, 0}, {0, 9}, {9, 0}, {20, 900}, {500, 500}}) {
    const Entries a = Random(left);
    const Entries b = Random(right);
    Entries sum;
    for (const auto& [place, value] : a) sum[place] += 2 * value;
    for (const auto& [place, value] : b) sum[place] -= value;
    EXPECT_EQ(
        EntriesOf("add { alpha: 2 beta: -1 a { " + Sparse(a) + " } b { " + Sparse(b) + " } }"),
        sum);
  }
  EXPECT_THAT(Evaluate("add { a { name: 'A' } b { " + Sparse({}) + " } }"),
              IsMismatch("3x3 but B has 40x30"));
}

TEST_P(SparseTest, SelectKeepsEachPart) {
  using Keeps = bool (*)(int, int, double);
  const Entries a = Random(700);
  for (const auto& [selection, keeps] : std::vector<std::pair<std::string, Keeps>>{
           {"part: PART_LOWER", [](int i, int j, double) { return j <= i; }},
           {"part: PART_UPPER", [](int i, int j, double) { return j >= i; }},
           {"part: PART_STRICTLY_LOWER", [](int i, int j, double) { return j < i; }},
           {"part: PART_STRICTLY_UPPER", [](int i, int j, double) { return j > i; }},
           {"larger_than: 0", [](int, int, double v) { return v != 0; }},
           {"larger_than: 9", [](int, int, double) { return false; }},
           {"part: PART_OFF_DIAGONAL larger_than: 2",
            [](int i, int j, double v) { return i != j && v * v > 4; }}}) {
    Entries part;
    for (const auto& entry : a) {
      if (keeps(entry.first.first, entry.first.second, entry.second)) part.insert(entry);
    }
    EXPECT_EQ(EntriesOf("select { " + selection + " a { " + Sparse(a) + " } }"), part) << selection;
  }
}

TEST_P(SparseTest, DiagonalGivesAVectorOrBlocksPaddedWithTheIdentity) {
  EXPECT_THAT(Compute("diagonal { a { name: 'A' } }"), ElementsAre(1, 3, 5));
  EXPECT_THAT(Compute("diagonal { a { name: 'A' } block_size: 2 }"),
              ElementsAre(1, 0, 0, 3, 5, 0, 0, 1));
  EXPECT_THAT(Compute("diagonal { a { name: 'A' } block_size: 3 }"),
              ElementsAre(1, 0, 2, 0, 3, 0, 4, 0, 5));
  EXPECT_THAT(Evaluate("diagonal { a { name: 'A' } block_size: 2000000000 }"),
              IsInvalid("too many elements"));
}

TEST_P(SparseTest, WithValuesSharesThePatternButNotTheTransposedValues) {
  const std::string transposed = "spmv { a { name: 'B' } x { name: 'x' } transpose: true }";
  ASSERT_OK(Evaluate("spmv { a { name: 'A' } x { name: 'x' } transpose: true }"));
  ASSERT_OK(Execute("steps { outputs { name: 'B' } with_values { a { name: 'A' } values { " +
                    Dense({5}, {0, 1, 0, 10, 0}) + " } } }"));
  EXPECT_EQ(Find("B")->value.matrix()->pattern(), Find("A")->value.matrix()->pattern());
  EXPECT_THAT(Compute(transposed), ElementsAre(30, 0, 1));
}

TEST_P(SparseTest, WithValuesTakesAMatrixOnlyOfTheSamePattern) {
  const Entries a = {{{0, 1}, 1}, {{7, 2}, 2}, {{7, 9}, 3}, {{39, 0}, 4}};
  ASSERT_OK(Upload("a", Sparse(a)));
  const auto with = [](const Entries& entries) {
    return "with_values { a { name: 'a' } values { " + Sparse(entries) + " } }";
  };
  Entries other = a;
  other[{7, 9}] = -5;
  ASSERT_OK(Execute("steps { outputs { name: 'b' } " + with(other) + " }"));
  EXPECT_EQ(Find("b")->value.matrix()->pattern(), Find("a")->value.matrix()->pattern());
  EXPECT_THAT(Read("b"), ElementsAre(1, 2, -5, 4));
  other.erase({7, 9});
  EXPECT_THAT(Evaluate(with(other)), IsMismatch("another pattern than A \"a\", first in row 7"));
  other[{7, 8}] = 1;
  EXPECT_THAT(Evaluate(with(other)), IsMismatch("first in row 7"));
  EXPECT_THAT(Evaluate(with({})), IsMismatch("first in row 0"));
  EXPECT_THAT(Evaluate("with_values { a { name: 'a' } values { name: 'A' } }"), IsMismatch("3x3"));
}

TEST_P(SparseTest, SaysWhetherAStepMadeAPattern) {
  ASSERT_OK(Execute(R"(steps { outputs { name: 'T' } transpose { a { name: 'A' } } }
                       steps { outputs { name: 'B' } cast { x { name: 'A' } dtype: D_TYPE_F32 } })"));
  EXPECT_TRUE(InfoOf(*Find("T")).computed());
  EXPECT_FALSE(InfoOf(*Find("B")).computed());
}

TEST_P(SparseTest, AnF32MatrixDoesNotRoundF64Vectors) {
  const std::string narrow = "steps { id: 'A' cast { x { name: 'A' } dtype: D_TYPE_F32 } }";
  constexpr double kFine = 1 + 0x1p-40;
  EXPECT_THAT(Compute("spmv { a { step: 'A' } x { " + Dense({3}, {kFine, 0, 0}) +
                          " } y { name: 'x' } beta: 1 transpose: true }",
                      narrow),
              ElementsAre(kFine + 1, 2, 2 * kFine + 3));
  EXPECT_THAT(
      Compute("spmv { a { step: 'A' } x { " + Dense({3, 2}, {0, 0, kFine, 1, 0, 0}) + " } }",
              narrow),
      ElementsAre(0, 0, 3 * kFine, 3, 0, 0));
  EXPECT_THAT(Evaluate("spmv { a { name: 'A' } x { " + Dense({3}, {1, 2, 3}, "F32") + " } }"),
              IsMismatch("x is f32"));
}

TEST_P(SparseTest, WithValuesTakesBothOrdersAndNeverGuesses) {
  const std::string coo = R"(sparse { format: SPARSE_FORMAT_COO rows: 2 columns: 2
    row_indices { numbers: [1, 0, 1] } column_indices { numbers: [1, 0, 1] } values { numbers: [1, 1, 1] })";
  ASSERT_OK(Upload("mapped", coo + " keep_mapping: true }"));
  ASSERT_OK(Upload("plain", coo + " }"));
  const auto with = [](const std::string& a, const test::Numbers& values,
                       const std::string& order) {
    return fmt::format("with_values {{ a {{ name: '{}' }} values {{ {} }} order: VALUE_ORDER_{} }}",
                       a, Dense({std::ssize(values)}, values), order);
  };
  EXPECT_THAT(Compute(with("mapped", {5, 6, 7}, "AS_UPLOADED")), ElementsAre(6, 12));
  EXPECT_THAT(Compute(with("plain", {5, 6}, "STORED")), ElementsAre(5, 6));
  EXPECT_THAT(Compute(with("A", {5, 4, 3, 2, 1}, "AS_UPLOADED")), ElementsAre(5, 4, 3, 2, 1));
  EXPECT_THAT(Evaluate(with("mapped", {5, 6}, "UNSPECIFIED")), IsInvalid("order must say"));
  EXPECT_THAT(Evaluate(with("plain", {5, 6, 7}, "AS_UPLOADED")), IsInvalid("keep_mapping"));
  EXPECT_THAT(Evaluate(with("mapped", {5, 6}, "AS_UPLOADED")), IsMismatch("3 entries as uploaded"));
}

TEST_P(SparseTest, ASizeThatDependsOnDataIsCheckedWhenItIsKnown) {
  const auto selected = [](const std::string& part) {
    return "steps { id: 'S' select { a { name: 'A' } " + part +
           " } }"
           "steps { id: 'v' values { a { step: 'S' } } }";
  };
  const std::string dot = "dot { x { step: 'v' } y { name: 'x' } }";
  EXPECT_THAT(Compute(dot, selected("larger_than: 2")), ElementsAre(3 + 8 + 15));
  EXPECT_THAT(Evaluate(dot, selected("part: PART_LOWER")),
              IsMismatch("step 2 (dot): x has the shape 4"));
}

TEST_P(SparseTest, NewValuesShareTheAnalysisAndAnUploadMayDeclineIt) {
  Entries full;
  for (int i = 0; i < 40 * 30; ++i) full[{i / 30, i % 30}] = i;
  std::string declined = Sparse(full);
  declined.insert(declined.size() - 1, "skip_analysis: true ");
  ASSERT_OK_AND_ASSIGN(const Object packed, Upload("packed", Sparse(full)));
  ASSERT_OK_AND_ASSIGN(const Object plain, Upload("plain", declined));
  const bool gpu = GetParam() == Backend::kCuda;
  EXPECT_EQ(InfoOf(packed).layout(), gpu ? "100% offsets16" : "csr");
  EXPECT_EQ(InfoOf(plain).layout(), gpu ? "100% csr" : "csr");
  EXPECT_NEAR(InfoOf(packed).bytes_per_entry(), gpu ? 10.4 : 12.2, 0.2);
  EXPECT_NEAR(InfoOf(plain).bytes_per_entry(), 12.2, 0.2);
  const std::string x = "x {" + Dense({30}, test::Numbers(30, 1)) + "}";
  EXPECT_EQ(Compute(R"(spmv { a { name: "plain" } )" + x + "}"),
            Compute(R"(spmv { a { name: "packed" } )" + x + "}"));

  ASSERT_OK(Execute(R"(steps { id: "v" values { a { name: "packed" } } }
      steps { outputs { name: "new" } with_values { a { name: "packed" } values { step: "v" } } })"));
  EXPECT_EQ(Find("new")->value.matrix()->pattern()->known_plan(),
            packed.value.matrix()->pattern()->known_plan());
}

SPARSED_ON_EACH_BACKEND(SparseTest);

}  // namespace
}  // namespace sparsed
