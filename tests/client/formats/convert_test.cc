#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

TEST(ConvertTest, MakesEveryFormatDense) {
  for (const SparseFormat format : {SparseFormat::kCsr, SparseFormat::kCsc, SparseFormat::kCoo}) {
    ASSERT_OK_AND_ASSIGN(const HostDense array, ToDense(SmallMatrix(format)));
    EXPECT_EQ(Describe(array), "3x3 f64: 4 0 -1.5 0 0 0 0 2.25 7");
  }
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

TEST(ConvertTest, MakesAVectorOneColumnAndRefusesABatch) {
  ASSERT_OK_AND_ASSIGN(const HostSparse column, ToSparse({{2}, Array({Half(0.0), Half(1.5)})}));
  EXPECT_EQ(Describe(column), "csr 2x1 f32: 0 1.5");
  EXPECT_THAT(ToSparse({{1, 1, 1}, Array({1.0})}), test::IsInvalid("1x1x1"));
}

}  // namespace
}  // namespace sparsed::formats
