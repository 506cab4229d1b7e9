#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

TEST(ConvertTest, MakesEveryFormatDense) {
  for (const SparseFormat format : {SparseFormat::kCsr, SparseFormat::kCsc, SparseFormat::kCoo}) {
    ASSERT_OK_AND_ASSIGN(const HostDense array, ToDense(SmallMatrix(format)));
    EXPECT_EQ(Describe(array), "3x3 f64: 4 0 -1.5 0 0 0 0 2.25 7");
  }
}

TEST(ConvertTest, MakesEveryFormatCsr) {
  for (const SparseFormat format : {SparseFormat::kCsr, SparseFormat::kCsc, SparseFormat::kCoo}) {
    ASSERT_OK_AND_ASSIGN(const HostSparse csr, ToSortedCsr(SmallMatrix(format)));
    EXPECT_EQ(Describe(csr), "csr 3x3 f64: 4 0 -1.5 0 0 0 0 2.25 7");
  }
}

TEST(ConvertTest, SortsRowsAndSumsDuplicatesInTheirOrder) {
  HostSparse matrix{SparseFormat::kCoo, 3, 3};
  matrix.row_indices = Array({2, 0, 0, 0, 0});
  matrix.column_indices = Array({2, 2, 2, 0, 2});
  matrix.values = Array({7.0, 1e20, -1e20, 4.0, 1.0});
  ASSERT_OK_AND_ASSIGN(const HostSparse csr, ToSortedCsr(matrix));
  EXPECT_EQ(csr.offsets.dtype(), DType::kI32);
  EXPECT_THAT(csr.offsets.ToDoubles(), testing::ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(csr.column_indices.ToDoubles(), testing::ElementsAre(0, 2, 2));
  EXPECT_THAT(csr.values.ToDoubles(), testing::ElementsAre(4, 1, 7));
}

TEST(ConvertTest, RefusesADenseResultLargerThanMemory) {
  EXPECT_THAT(ToDense({SparseFormat::kCoo, kMaxDimension, kMaxDimension}),
              test::Fails(absl::StatusCode::kResourceExhausted, "2147483647x2147483647"));
}

TEST(ConvertTest, KeepsOnlyEntriesThatAreNotZero) {
  ASSERT_OK_AND_ASSIGN(const HostSparse matrix, ToSparse({{2, 2}, Array({0, 3, 0, 0})}));
  EXPECT_EQ(Describe(matrix), "csr 2x2 f64: 0 3 0 0");
  EXPECT_EQ(matrix.values.size(), 1);
}

TEST(ConvertTest, MakesBooleansAndIntegersExactF64OrRefusesThem) {
  ASSERT_OK_AND_ASSIGN(const HostSparse mask, ToSparse({{2}, Array({Bool(0), Bool(1)})}));
  EXPECT_EQ(Describe(mask), "csr 2x1 f64: 0 1");
  EXPECT_THAT(ToSparse({{1}, Array<int64_t>({INT64_MAX})}), test::IsInvalid("f64 cannot hold"));
}

TEST(ConvertTest, RefusesAMatrixWhoseArraysHaveTheWrongTypes) {
  HostSparse matrix = SmallMatrix(SparseFormat::kCsr);
  matrix.offsets = Array({0.0, 2.0, 2.0, 4.0});
  EXPECT_THAT(ToDense(matrix), test::IsInvalid("not integers"));
  matrix.values = Array({1, 2, 3, 4});
  EXPECT_THAT(ToDense(matrix), test::IsInvalid("not i32"));
}

TEST(ConvertTest, MakesAVectorOneColumnAndRefusesABatch) {
  ASSERT_OK_AND_ASSIGN(const HostSparse column, ToSparse({{2}, Array({Half(0.0), Half(1.5)})}));
  EXPECT_EQ(Describe(column), "csr 2x1 f32: 0 1.5");
  EXPECT_THAT(ToSparse({{1, 1, 1}, Array({1.0})}), test::IsInvalid("1x1x1"));
}

}  // namespace
}  // namespace sparsed::formats
