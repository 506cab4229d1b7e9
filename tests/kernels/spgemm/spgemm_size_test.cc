// Products at the limits of memory and of 32-bit counts.
#include "tests/kernels/spgemm/spgemm_fixture.h"

namespace sparsed {
namespace {

using test::Columns;
using test::HostCsr;
using test::Stretch;

HostCsr Filled(int64_t rows, int64_t columns) {
  HostCsr matrix(columns);
  matrix.Add(Stretch(0, columns), rows);
  return matrix;
}

class SpgemmMemoryTest : public test::SpgemmFixture, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override { Open(GetParam(), /*memory_limit=*/64 << 20); }

  // While the result lives, only `bytes` are free.
  DeviceArray LeaveOnly(int64_t bytes) {
    const MemoryBudget& budget = device_->budget();
    return stream().AllocateScratch(budget.limit() - budget.used() - bytes).value();
  }
};
SPARSED_ON_EACH_BACKEND(SpgemmMemoryTest);

TEST_P(SpgemmMemoryTest, RefusesATrillionEntriesWithoutCountingThem) {
  HostCsr a = Filled(1'000'000, 1);
  HostCsr b = Filled(1, 1'000'000);
  EXPECT_THAT(Spgemm(Upload(a), Upload(b), stream()),
              test::Fails(absl::StatusCode::kResourceExhausted,
                          "the product has at least 1000000000000 entries: needs 10.9 TiB"));
}

TEST_P(SpgemmMemoryTest, RefusesAResultThatCannotFitWithItsExactSize) {
  HostCsr a = Filled(100, 100);
  HostCsr b(1000);
  for (int row = 0; row < 100; ++row) b.Add(Stretch(10 * row, 10));
  const Csr left = Upload(a);
  const Csr right = Upload(b);
  const DeviceArray taken = LeaveOnly(1 << 20);
  EXPECT_THAT(Spgemm(left, right, stream()),
              test::Fails(absl::StatusCode::kResourceExhausted, "the product has 100000 entries"));
}

// The long rows' partial sums take 800 KB, and C takes 100 KB.
TEST_P(SpgemmMemoryTest, GivesTheSameBitsWithLittleMemoryToSpare) {
  HostCsr a(30'000);
  for (const int length : {30'000, 5, 9000, 9000, 700}) a.Add(Stretch(0, length));
  HostCsr b(2000);
  for (int row = 0; row < 30'000; ++row) b.Add(Scattered(6, 2000));
  const Csr left = Upload(a);
  const Csr right = Upload(b);
  const HostCsr expected = Reference(a, b);
  for (const int64_t free : {32 << 20, 1 << 20, 600 << 10, 160 << 10}) {
    const DeviceArray taken = LeaveOnly(free);
    ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(left, right, stream()));
    ExpectMatrix(c, expected);
  }
}

// C takes 480 KB. The pool needs 170 KB, and gets all of that or a part.
TEST_P(SpgemmMemoryTest, SortsRowsAgainThatThePoolHadNoRoomFor) {
  HostCsr a(300);
  HostCsr b(40);
  for (int row = 0; row < 1000; ++row) a.Add(Scattered(row % 50 == 0 ? 100 : 25, 300));
  for (int row = 0; row < 300; ++row) b.Add(Scattered(20, 40));
  const Csr left = Upload(a);
  const Csr right = Upload(b);
  const HostCsr expected = Reference(a, b);
  for (const int64_t free : {32 << 20, 560 << 10}) {
    const DeviceArray taken = LeaveOnly(free);
    ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(left, right, stream()));
    ExpectMatrix(c, expected);
  }
}

// C takes 340 KB. The bitmaps would like 1 MB, and the sort 1 MB.
TEST_P(SpgemmMemoryTest, DoesWithoutBitmapsAndSortsThatDoNotFit) {
  HostCsr a(9000);
  for (const int length : {9000, 3000, 2000}) a.Add(Stretch(0, length));
  HostCsr b(3'000'000);
  for (int row = 0; row < 9000; ++row) b.Add(Scattered(2, b.columns));
  const Csr left = Upload(a);
  const Csr right = Upload(b);
  const HostCsr expected = Reference(a, b);
  for (const int64_t free : {32 << 20, 2 << 20, 1 << 20, 400 << 10}) {
    const DeviceArray taken = LeaveOnly(free);
    ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(left, right, stream()));
    ExpectMatrix(c, expected);
  }
}

class HugeSpgemmTest : public test::SpgemmFixture {
 protected:
  void SetUp() override {
    dtype_ = DType::kF32;
    Open(Backend::kCuda);
  }

  template <typename T>
  std::vector<T> Slice(const DeviceArray& array, int64_t first, int64_t count) {
    std::vector<T> elements(count);
    EXPECT_OK(stream().CopyToHost(elements.data(), array.data<T>() + first, count * sizeof(T)));
    return elements;
  }
};

TEST_F(HugeSpgemmTest, SumsMoreThanTwoBillionProducts) {
  constexpr int kOrder = 1300;
  HostCsr a = Filled(kOrder, kOrder);
  HostCsr b = a;
  HostCsr expected = a;
  for (int i = 0; i < kOrder * kOrder; ++i) {
    const int row = i / kOrder;
    const int column = i % kOrder;
    a.values.push_back(1 + row % 7);
    b.values.push_back(1 + column % 11);
    expected.values.push_back(kOrder * a.values.back() * b.values.back());
  }
  ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(Upload(a), Upload(b), stream()));
  ExpectMatrix(c, expected);
}

TEST_F(HugeSpgemmTest, SumsARowWithThousandsOfSegments) {
  HostCsr a = Filled(1, 4'500'000);
  HostCsr b(3);
  b.Add({0}, 4'400'000);
  b.Add({2}, 100'000);
  ExpectProduct(a, b);
}

// The rows past entry 2^31 are light, heavy and long in turn. C then serves as an operand.
TEST_F(HugeSpgemmTest, MakesAndMultipliesMoreThanTwoBillionEntries) {
  constexpr int64_t kOrder = 46'400;
  if (device_->budget().limit() < int64_t{20} << 30) GTEST_SKIP() << "needs 20 GiB";
  HostCsr b = Filled(1, kOrder);
  for (int row = 0; row < 9000; ++row) b.Add(Scattered(4, kOrder));
  HostCsr tail(b.rows());
  for (const int length : {3, 500, 9000}) tail.Add(Stretch(1, length));
  tail.Add({0});
  const Csr right = Upload(b);
  Upload(tail);
  HostCsr a(b.rows());
  a.Add({0}, kOrder);
  a.values.assign(kOrder, 2);
  for (int row = 0; row < tail.rows(); ++row) {
    a.Add({&tail.indices[tail.offsets[row]], tail.indices.data() + tail.offsets[row + 1]});
  }
  a.values.insert(a.values.end(), tail.values.begin(), tail.values.end());

  ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(Upload(a), right, stream()));
  const HostCsr expected = Reference(tail, b);
  const int64_t count = std::ssize(expected.indices);
  ASSERT_EQ(c.pattern.offsets.dtype(), DType::kI64);
  ASSERT_EQ(c.pattern.entries(), kOrder * kOrder + count);
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < kOrder; ++row) offsets.push_back(row * kOrder);
  for (const int64_t offset : expected.offsets) offsets.push_back(kOrder * kOrder + offset);
  ExpectElements(c.pattern.offsets, offsets, "offsets");
  EXPECT_EQ(Slice<int32_t>(c.pattern.indices, kOrder * kOrder, count), expected.indices);
  EXPECT_EQ(Slice<float>(c.values, kOrder * kOrder, count),
            std::vector<float>(expected.values.begin(), expected.values.end()));

  HostCsr picker(a.rows());
  for (int32_t row = kOrder; row < a.rows(); ++row) picker.Add({row});
  picker.values.assign(picker.rows(), 1);
  ASSERT_OK_AND_ASSIGN(const Csr picked, Spgemm(Upload(picker), c, stream()));
  ExpectMatrix(picked, expected);
}

}  // namespace
}  // namespace sparsed
