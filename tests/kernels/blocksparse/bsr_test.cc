#include "kernels/ops/bsr.h"

#include <cmath>

#include "kernels/ops/assemble.h"
#include "kernels/ops/dense.h"
#include "tests/support/device.h"

namespace sparsed {
namespace {

using test::IsInvalid;
using testing::ElementsAre;

class BsrTest : public test::BackendTest {
 protected:
  using Numbers = std::vector<double>;

  RawBsrPattern Raw(int64_t rows, int64_t columns, std::vector<int64_t> offsets,
                    std::vector<int64_t> indices, int64_t block_size = 8) const {
    return {rows, columns, block_size, Put(std::move(offsets)), Put(std::move(indices))};
  }

  // A block of 8 filled with each number.
  static Numbers Blocks(const Numbers& numbers) {
    Numbers values;
    for (const double number : numbers) values.insert(values.end(), 64, number);
    return values;
  }
};

TEST_P(BsrTest, SortsBlocksAndSumsDuplicatesBeforeRounding) {
  ASSERT_OK_AND_ASSIGN(const BsrAssembly a,
                       AssembleBsr(Raw(24, 24, {0, 4, 4, 5}, {2, 0, 2, 2, 1}), stream()));
  EXPECT_THAT(Get(a.pattern.blocks.offsets), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(Get(a.pattern.blocks.indices), ElementsAre(0, 2, 1));
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    // In bf16, 256 + 1 is 256.
    ASSERT_OK_AND_ASSIGN(
        const DeviceArray values,
        MapBlockValues(a.pattern, a.map, Put(Blocks({256, 5, 1, 1, 7}), dtype), stream()));
    EXPECT_EQ(Get(values), Blocks({5, 258, 7}));
  }
  EXPECT_THAT(MapBlockValues(a.pattern, a.map, Put(Blocks({1, 2, 3}), DType::kF32), stream()),
              IsInvalid("has 192 values, not 320"));
}

TEST_P(BsrTest, SharesValuesThatNeedNoChange) {
  ASSERT_OK_AND_ASSIGN(const BsrAssembly a, AssembleBsr(Raw(8, 16, {0, 2}, {0, 1}), stream()));
  const DeviceArray raw = Put(Blocks({1, 2}), DType::kF16);
  ASSERT_OK_AND_ASSIGN(const DeviceArray values, MapBlockValues(a.pattern, a.map, raw, stream()));
  EXPECT_EQ(values.data(), raw.data());
}

TEST_P(BsrTest, ZeroesThePaddingOfACopy) {
  ASSERT_OK_AND_ASSIGN(const BsrAssembly a, AssembleBsr(Raw(10, 13, {0, 1, 2}, {1, 0}), stream()));
  const DeviceArray raw = Put(Blocks({1, 2}), DType::kBF16);
  ASSERT_OK_AND_ASSIGN(const DeviceArray values, MapBlockValues(a.pattern, {}, raw, stream()));
  Numbers expected(128);
  for (int i = 0; i < 64; ++i) {
    expected[i] = i % 8 < 5 ? 1 : 0;
    expected[64 + i] = i / 8 < 2 ? 2 : 0;
  }
  EXPECT_EQ(Get(values), expected);
  EXPECT_EQ(Get(raw), Blocks({1, 2}));
}

TEST_P(BsrTest, RefusesBadPatternsAndTypes) {
  EXPECT_THAT(AssembleBsr(Raw(8, 8, {0, 1}, {0}, 12), stream()), IsInvalid("or 128, not 12"));
  EXPECT_THAT(AssembleBsr(Raw(8, 8, {0, 1}, {0}, 0), stream()), IsInvalid("or 128, not 0"));
  EXPECT_THAT(AssembleBsr(Raw(-1, 8, {0}, {}), stream()), IsInvalid("not -1 by 8"));
  EXPECT_THAT(AssembleBsr(Raw(8, 16, {0, 1}, {2}), stream()),
              IsInvalid("counting in blocks of 8: column_indices[0] is 2"));
  EXPECT_THAT(AssembleBsr(Raw(9, 8, {0, 1}, {0}), stream()), IsInvalid("offsets has 2 elements"));
  EXPECT_THAT(CheckBsrShape(8, 8, 8, kMaxBlocks + 1), IsInvalid("blocks, not"));
  EXPECT_THAT(BsrFromDense(Put(Numbers(4)), 2, 2, 8, stream()), IsInvalid("or f32, not f64"));
  EXPECT_THAT(BsrFromDense(Put(Numbers(4), DType::kF32), 2, 3, 8, stream()),
              IsInvalid("has 4 values, not 6"));
}

TEST_P(BsrTest, KeepsTheBlocksOfADenseMatrixThatHoldANonzero) {
  Numbers dense(20 * 17);
  dense[7 * 17 + 15] = NAN;
  dense[9 * 17] = -0.0;
  dense[16 * 17] = 3;
  dense[19 * 17 + 16] = 4;
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    ASSERT_OK_AND_ASSIGN(const Bsr a, BsrFromDense(Put(dense, dtype), 20, 17, 8, stream()));
    EXPECT_THAT(Get(a.pattern.blocks.offsets), ElementsAre(0, 1, 1, 3));
    EXPECT_THAT(Get(a.pattern.blocks.indices), ElementsAre(1, 0, 2));
    Numbers expected(3 * 64);
    expected[63] = NAN;
    expected[64] = 3;
    expected[128 + 3 * 8] = 4;
    EXPECT_THAT(Get(a.values), testing::Pointwise(testing::NanSensitiveDoubleEq(), expected));
  }
}

TEST_P(BsrTest, KeepsTheBlocksOfASparseMatrixThatHoldAnEntry) {
  const RawPattern raw{.rows = 3,
                       .columns = 40,
                       .offsets = Put<int32_t>({0, 2, 2, 4}),
                       .column_indices = Put<int32_t>({1, 39, 0, 35})};
  ASSERT_OK_AND_ASSIGN(const Assembly entries, Assemble(raw, stream()));
  ASSERT_OK_AND_ASSIGN(const Bsr a, BsrFromCsr({entries.pattern, Put<double>({2049, 0, 5, 0})}, 16,
                                               DType::kF16, stream()));
  EXPECT_THAT(Get(a.pattern.blocks.indices), ElementsAre(0, 2));
  Numbers expected(2 * 256);
  expected[1] = 2048;
  expected[2 * 16] = 5;
  EXPECT_EQ(Get(a.values), expected);
}

TEST_P(BsrTest, GoesBackToDenseAndTransposesInEveryBlockSize) {
  for (const Shape& shape : {Shape{131, 70}, Shape{0, 9}, Shape{9, 0}}) {
    Numbers numbers(ElementCount(shape));
    for (size_t i = 0; i < numbers.size(); i += 97) numbers[i] = i;
    const DeviceArray dense = Put(numbers, DType::kF32);
    const Numbers turned = Get(Transpose(dense, shape, stream()).value());
    for (const int size : {8, 16, 32, 64, 128}) {
      ASSERT_OK_AND_ASSIGN(const Bsr a, BsrFromDense(dense, shape[0], shape[1], size, stream()));
      ASSERT_OK_AND_ASSIGN(const Bsr transposed, Transpose(a, stream()));
      EXPECT_EQ(Get(BsrToDense(a, stream()).value()), numbers);
      EXPECT_EQ(Get(BsrToDense(transposed, stream()).value()), turned);
    }
  }
}

SPARSED_ON_EACH_BACKEND(BsrTest);

}  // namespace
}  // namespace sparsed
