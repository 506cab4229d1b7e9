// The paths that depend on the width of offsets, on free memory, or on shared memory, which the
// sanitizers run. tests/client/python/test_top_k.py compares the results with NumPy's.
#include "kernels/ops/topk.h"

#include "tests/kernels/spgemm/spgemm_fixture.h"

namespace sparsed {
namespace {

using test::HostCsr;

HostCsr Largest(const HostCsr& a, int64_t k) {
  HostCsr best(a.columns);
  for (int64_t row = 0; row < a.rows(); ++row) {
    std::vector<int64_t> entries(a.offsets[row + 1] - a.offsets[row]);
    std::iota(entries.begin(), entries.end(), a.offsets[row]);
    std::ranges::sort(entries, {}, [&](int64_t i) { return std::pair(-a.values[i], i); });
    entries.resize(std::min(k, std::ssize(entries)));
    std::ranges::sort(entries);
    test::Columns columns;
    for (const int64_t entry : entries) {
      columns.push_back(a.indices[entry]);
      best.values.push_back(a.values[entry]);
    }
    best.Add(columns);
  }
  return best;
}

class TopKTest : public test::SpgemmFixture, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override { Open(GetParam()); }

  // Returns its algorithm.
  std::string ExpectPrunedProduct(HostCsr a, HostCsr b, int64_t k, DType offsets) {
    const Csr left = Upload(a, offsets);
    PrunedProduct product(left, Upload(b, offsets), {.top_k = k});
    for (blocks_ = 0; !product.done(); ++blocks_) {
      if (const absl::Status status = product.Advance(stream()); !status.ok()) {
        return status.ToString();
      }
    }
    ExpectMatrix(product.Finish(stream()).value(), Largest(Reference(a, b), k));
    return product.algorithm();
  }

  int blocks_ = 0;
};

TEST_P(TopKTest, KeepsTheLargestOfShortAndLongRows) {
  HostCsr a(1 << 20);
  for (const int64_t length : {0, 1, 33, 8192, 8193, 0, 40'000, 257}) {
    a.Add(test::Stretch(length, length, 3));
  }
  for (size_t i = 0; i < a.indices.size(); ++i) a.values.push_back(random_() % 3000 - 1500.0);
  for (const DType offsets : {DType::kI32, DType::kI64}) {
    dtype_ = offsets == DType::kI32 ? DType::kF32 : DType::kF64;
    for (const int64_t k : {0, 1, 32, 129, 1025}) {
      ASSERT_OK_AND_ASSIGN(const Csr best, Prune(Upload(a, offsets), {.top_k = k}, stream()));
      ExpectMatrix(best, Largest(a, k));
    }
  }
}

TEST_P(TopKTest, RanksLongDenseRowsWhoseLastChunkIsCutShort) {
  constexpr int64_t kLength = 9001;
  std::vector<double> x(2 * kLength, 1);
  x[kLength - 1] = x[kLength + 40] = x[kLength + 41] = 2;
  ASSERT_OK_AND_ASSIGN(const Picked best,
                       TopK(Put(x, DType::kF16), 2, kLength, 3, false, stream()));
  EXPECT_THAT(Get(best.indices), testing::ElementsAre(kLength - 1, 0, 1, 40, 41, 0));
}

TEST_P(TopKTest, SumsNearlyFullRowsOfAProductOnChip) {
  HostCsr b(4500);
  for (const int64_t length : {4500, 0, 1, 31, 32, 33, 160, 161, 2048, 2049}) {
    b.Add(test::Stretch(4500 - length, length));
  }
  for (int row = 0; row < 30; ++row) b.Add(Scattered(50 * row, b.columns));
  HostCsr a(b.rows());
  for (const int64_t length : {40, 0, 2, 33, 10}) a.Add(test::Stretch(40 - length, length));
  a.Add({1, 2, 3});
  for (const DType offsets : {DType::kI32, DType::kI64}) {
    dtype_ = offsets == DType::kI32 ? DType::kF32 : DType::kF64;
    for (const int64_t k : {3, 100}) {
      EXPECT_EQ(ExpectPrunedProduct(a, b, k, offsets),
                GetParam() == Backend::kCuda ? "windows" : "row-blocks");
    }
  }
}

TEST_P(TopKTest, TakesSmallerBlocksOfRowsWhenMemoryIsShort) {
  HostCsr b(1 << 30);
  for (int row = 0; row < 20; ++row) b.Add(Scattered(200, b.columns));
  HostCsr a(b.rows());
  for (int row = 0; row < 100; ++row) a.Add(Scattered(row % 7, a.columns));
  MemoryBudget& budget = device_->budget();
  const int64_t taken = budget.limit() - (1 << 20);
  ASSERT_OK(budget.Reserve(taken));
  EXPECT_EQ(ExpectPrunedProduct(a, b, 4, DType::kI32), "row-blocks");
  budget.Release(taken);
  EXPECT_GT(blocks_, 2);
}

SPARSED_ON_EACH_BACKEND(TopKTest);

}  // namespace
}  // namespace sparsed
