#include "kernels/ops/assemble.h"

#include <map>
#include <random>

#include "tests/support/device.h"

namespace sparsed {
namespace {

using test::IsInvalid;
using testing::ElementsAre;
using I32 = std::vector<int32_t>;
using I64 = std::vector<int64_t>;

class AssembleTest : public test::BackendTest {
 protected:
  template <typename Offset = int32_t, typename Index = int32_t>
  absl::StatusOr<Assembly> Csr(int64_t rows, int64_t columns, const std::vector<Offset>& offsets,
                               const std::vector<Index>& indices) {
    return Assemble({SparseFormat::kCsr, rows, columns, Put(offsets), {}, Put(indices)}, stream());
  }
  absl::StatusOr<Assembly> Coo(int64_t rows, int64_t columns, const I32& row, const I32& column) {
    return Assemble({SparseFormat::kCoo, rows, columns, {}, Put(row), Put(column)}, stream());
  }
  std::vector<double> Values(const Assembly& assembly, const std::vector<double>& raw) {
    return Get(MapValues(assembly.map, Put(raw), stream()).value());
  }
};

TEST_P(AssembleTest, TakesSortedCsrWithoutAMap) {
  ASSERT_OK_AND_ASSIGN(const Assembly a, Csr(3, 3, {0, 2, 2, 3}, {0, 2, 1}));
  EXPECT_TRUE(a.map.identity());
  EXPECT_THAT(Get(a.pattern.indices), ElementsAre(0, 2, 1));
}

TEST_P(AssembleTest, NarrowsWideIndices) {
  ASSERT_OK_AND_ASSIGN(const Assembly a, Csr(2, 9, I64{0, 1, 2}, I64{8, 0}));
  EXPECT_EQ(a.pattern.offsets.dtype(), DType::kI32);
  EXPECT_EQ(a.pattern.indices.dtype(), DType::kI32);
  EXPECT_THAT(Get(a.pattern.indices), ElementsAre(8, 0));
}

TEST_P(AssembleTest, SortsRowsAndSumsDuplicatesInTheOrderTheyCame) {
  ASSERT_OK_AND_ASSIGN(const Assembly a, Csr(2, 4, {0, 4, 5}, {3, 1, 3, 3, 0}));
  EXPECT_THAT(Get(a.pattern.offsets), ElementsAre(0, 2, 3));
  EXPECT_THAT(Get(a.pattern.indices), ElementsAre(1, 3, 0));
  EXPECT_THAT(Values(a, {1e30, 0, -1e30, 1, 7}), ElementsAre(0, 1, 7));
}

TEST_P(AssembleTest, ConvertsCsc) {
  ASSERT_OK_AND_ASSIGN(
      const Assembly a,
      Assemble({SparseFormat::kCsc, 3, 2, Put(I32{0, 2, 3}), Put(I32{2, 0, 2})}, stream()));
  EXPECT_THAT(Get(a.pattern.offsets), ElementsAre(0, 1, 1, 3));
  EXPECT_THAT(Get(a.pattern.indices), ElementsAre(0, 0, 1));
  EXPECT_THAT(Values(a, {1, 2, 3}), ElementsAre(2, 1, 3));
}

TEST_P(AssembleTest, AcceptsMatricesWithoutEntries) {
  for (const auto& [rows, columns] : {std::pair{0, 0}, {0, 3}, {3, 0}, {3, 3}}) {
    ASSERT_OK_AND_ASSIGN(const Assembly a, Coo(rows, columns, {}, {}));
    EXPECT_EQ(Get(a.pattern.offsets), std::vector<double>(rows + 1));
    ASSERT_OK_AND_ASSIGN(const Assembly transposed, Transpose(a.pattern, stream()));
    EXPECT_EQ(Get(transposed.pattern.offsets), std::vector<double>(columns + 1));
  }
}

TEST_P(AssembleTest, AgreesWithAnOrderedMapOnRandomEntriesAndTheirTranspose) {
  std::mt19937 random(3);
  for (const auto& [rows, columns, count] :
       {std::tuple{1, 1, 5}, {7, 300, 500}, {300, 7, 500}, {900, 70000, 80000}}) {
    I32 row(count);
    I32 column(count);
    std::vector<double> values(count);
    std::array<std::map<std::pair<int, int>, double>, 2> expected;
    for (int i = 0; i < count; ++i) {
      row[i] = static_cast<int>(random() % rows);
      column[i] = static_cast<int>(random() % columns);
      values[i] = random() / 7.0;
      expected[0][{row[i], column[i]}] += values[i];
      expected[1][{column[i], row[i]}] += values[i];
    }
    Assembly a = Coo(rows, columns, row, column).value();
    for (const auto& entries : expected) {
      values = Values(a, values);
      const std::vector<double> offsets = Get(a.pattern.offsets);
      const std::vector<double> indices = Get(a.pattern.indices);
      ASSERT_EQ(offsets.back(), entries.size());
      int at = 0;
      for (const auto& [place, value] : entries) {
        ASSERT_TRUE(offsets[place.first] <= at && at < offsets[place.first + 1] &&
                    indices[at] == place.second && values[at] == value)
            << "entry " << at;
        ++at;
      }
      a = Transpose(a.pattern, stream()).value();
    }
  }
}

TEST_P(AssembleTest, NamesTheFirstIndexOutOfRange) {
  EXPECT_THAT(Csr(1, 3, {0, 3}, {0, 3, 9}), IsInvalid("column_indices[1] is 3, out of range"));
  EXPECT_THAT(Coo(2, 2, {0, -1}, {0, 0}), IsInvalid("row_indices[1] is -1"));
  EXPECT_THAT(Csr(1, 3, I32{0, 1}, I64{int64_t{1} << 32}), IsInvalid("is 4294967296"));
}

TEST_P(AssembleTest, NamesTheOffsetAtFault) {
  EXPECT_THAT(Csr(1, 3, {1, 2}, {0, 1}), IsInvalid("offsets[0] is 1"));
  EXPECT_THAT(Csr(3, 3, {0, 9, 1, 2}, {0, 1}), IsInvalid("offsets[1] is 9 and offsets[2] is 1"));
  EXPECT_THAT(Csr(1, 3, {0, 5}, {0, 1}), IsInvalid("the last offset is 5 but there are 2"));
  EXPECT_THAT(Csr(2, 3, {0, 2}, {0, 1}), IsInvalid("offsets has 2 elements"));
}

TEST_P(AssembleTest, RefusesSizesThatNoMatrixHas) {
  EXPECT_THAT(Coo(-1, 2, {}, {}), IsInvalid("not -1 by 2"));
  EXPECT_THAT(Coo(1, kMaxDimension + 1, {}, {}), IsInvalid("not 1 by 2147483648"));
}

SPARSED_ON_EACH_BACKEND(AssembleTest);

}  // namespace
}  // namespace sparsed
