#include "kernels/ops/spmv.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <thread>
#include <tuple>

#include "kernels/ops/assemble.h"
#include "kernels/spmv/cuda/layout.h"
#include "tests/kernels/spmv/spmv_fixture.h"

namespace sparsed {
namespace {

using test::kNan;
using test::Matrix;

constexpr int kWork = cuda::spmv::Tile::kMaxEntries;

using Lengths = std::vector<int>;

struct Scaling {
  double alpha = 1;
  double beta = 0;
  int64_t width = 1;
  bool in_place = false;
};

enum class Route { kCpu, kCuda, kVendor };

class SpmvTest : public test::SpmvFixture,
                 public testing::WithParamInterface<std::tuple<Route, DType>> {
 protected:
  static Route route() { return std::get<Route>(GetParam()); }
  static DType dtype() { return std::get<DType>(GetParam()); }

  void SetUp() override { Open(route() == Route::kCpu ? Backend::kCpu : Backend::kCuda); }

  std::unique_ptr<SpmvPlan> Plan(const CsrPattern& pattern) {
    if (route() == Route::kVendor) return PlanVendorSpmv(pattern, stream()).value();
    return PlanSpmv(pattern, stream()).value();
  }

  Matrix WithRows(const Lengths& lengths) {
    Matrix a{.columns = 5 + (lengths.empty() ? 0 : 2 * std::ranges::max(lengths))};
    for (const int length : lengths) {
      const int first = static_cast<int>(random_() % (a.columns - 2 * length));
      for (int i = 0; i < length; ++i) a.indices.push_back(first + 2 * i + random_() % 2);
      a.offsets.push_back(a.offsets.back() + length);
    }
    a.values = Integers(a.offsets.back());
    return a;
  }

  // Mostly short rows, some runs of empty ones, and a few that span tiles.
  Lengths SkewedLengths(int rows) {
    Lengths lengths(rows);
    for (int& length : lengths) {
      const unsigned draw = random_() % 1000;
      length = random_() % (draw < 2 ? 3 * kWork : draw < 30 ? 400 : draw < 700 ? 12 : 1);
    }
    return lengths;
  }

  void ExpectExactProduct(const Lengths& lengths, const Scaling& with = {}) {
    const Matrix a = WithRows(lengths);
    const std::vector<double> x = Integers(a.columns * with.width);
    const std::vector<double> nans(a.rows() * with.width, kNan);
    const std::vector<double> y = with.beta == 0 ? nans : Integers(std::ssize(nans));
    const DeviceArray device_y = Put(y, dtype());
    const DeviceArray result = with.in_place ? device_y : Put(nans, dtype());
    ASSERT_OK(Plan(PatternOf(a))
                  ->Multiply({Put(a.values, dtype()), Put(x, dtype()), device_y, result, with.alpha,
                              with.beta, with.width},
                             stream()));
    const std::vector<double> got = Get(result);
    for (int64_t at = 0; at < std::ssize(got); ++at) {
      const int64_t row = at / with.width;
      double sum = 0;
      for (int entry = a.offsets[row]; entry < a.offsets[row + 1]; ++entry) {
        sum += a.values[entry] * x[a.indices[entry] * with.width + at % with.width];
      }
      const double expected = with.alpha * sum + (with.beta == 0 ? 0 : with.beta * y[at]);
      if (got[at] != expected) FAIL() << "row " << row << ": " << got[at] << " != " << expected;
    }
  }
};

TEST_P(SpmvTest, AcceptsAMatrixWithoutRows) { ExpectExactProduct({}); }

TEST_P(SpmvTest, ScalesYWhenTheMatrixHasNoColumns) {
  const DeviceArray y = Put({1, 2}, dtype());
  const DeviceArray none = Put({}, dtype());
  ASSERT_OK(Plan(PatternOf({.offsets = {0, 0, 0}}))->Multiply({none, none, y, y, 1, 3}, stream()));
  EXPECT_THAT(Get(y), testing::ElementsAre(3, 6));
}

TEST_P(SpmvTest, WritesZerosForAMatrixWithoutEntries) { ExpectExactProduct(Lengths(3 * kWork)); }

TEST_P(SpmvTest, WritesZerosForAMillionEmptyRowsBetweenFullOnes) {
  Lengths lengths(1'000'002);
  lengths.front() = 3;
  lengths.back() = 5;
  ExpectExactProduct(lengths);
}

TEST_P(SpmvTest, MultipliesRowsOfEachLength) {
  for (const int length : {1, 2, 3, 5, 7, 8, 15, 16, 27, 31, 32, 33, 64, 81, 129, 300, 1000}) {
    SCOPED_TRACE(length);
    ExpectExactProduct(Lengths(3 * kWork / length + 1, length));
  }
}

TEST_P(SpmvTest, SumsOneDenseRow) { ExpectExactProduct({600'000}); }

TEST_P(SpmvTest, SumsRowsThatSpanManyTilesAmongShortOnes) {
  ExpectExactProduct({2, 17 * kWork, 0, 16 * kWork, 15 * kWork, 1, 300 * kWork, 3}, {2, -1});
}

TEST_P(SpmvTest, JoinsSplitRowsInAMatrixOfManyTiles) {
  Lengths lengths(1100, kWork + 1);
  lengths[500] = 40 * kWork;
  ExpectExactProduct(lengths, {2, -1});
}

TEST_P(SpmvTest, FillsATileToItsCapacityAtEveryAlignment) {
  for (int shift = 0; shift < 33; ++shift) {
    ExpectExactProduct({shift, kWork, kWork - 1, 1, kWork + 1, 2 * kWork, 0, 4});
  }
}

TEST_P(SpmvTest, MultipliesSkewedMatrices) {
  for (const int rows : {1, 31, 257, 2000, 20000}) ExpectExactProduct(SkewedLengths(rows), {-3, 2});
}

TEST_P(SpmvTest, IgnoresNanInYWhenBetaIsZero) {
  ExpectExactProduct({3, 0, 2 * kWork, 0}, {.alpha = 2, .in_place = true});
}

TEST_P(SpmvTest, UpdatesYInPlace) {
  ExpectExactProduct(SkewedLengths(3000), {.alpha = 0.5, .beta = 4, .in_place = true});
}

TEST_P(SpmvTest, MultipliesSeveralColumns) {
  for (const int width : {0, 2, 3, 4, 8, 12, 33, 64, 132, 511, 512}) {
    SCOPED_TRACE(width);
    ExpectExactProduct(SkewedLengths(width < 100 ? 1500 : 300), {2, 1, width, width % 3 == 0});
  }
  ExpectExactProduct({3 * kWork, 1}, {.width = 300});
  ExpectExactProduct({5, 0, 2}, {.width = 100'001});
}

TEST_P(SpmvTest, KeepsNanAndInfinityInTheRowsThatHoldThem) {
  const double infinity = std::numeric_limits<double>::infinity();
  const Matrix a{3, {0, 1, 2, 3, 4}, {0, 1, 2, 0}, {2, 0, 1, infinity}};
  const DeviceArray result = Put({0, 0, 0, 0}, dtype());
  ASSERT_OK(
      Plan(PatternOf(a))
          ->Multiply({Put(a.values, dtype()), Put({1, kNan, 5}, dtype()), {}, result}, stream()));
  EXPECT_THAT(Get(result), testing::ElementsAre(2, testing::IsNan(), 5, infinity));
}

TEST_P(SpmvTest, StaysWithinTheRoundingBound) {
  const Matrix a = WithRows(SkewedLengths(5000));
  const std::vector<double> values = Fractions(a.offsets.back());
  const std::vector<double> x = Fractions(a.columns);
  const DeviceArray result = Put(std::vector(a.rows(), kNan), dtype());
  ASSERT_OK(
      Plan(PatternOf(a))->Multiply({Put(values, dtype()), Put(x, dtype()), {}, result}, stream()));
  const std::vector<double> got = Get(result);
  for (int64_t row = 0; row < a.rows(); ++row) {
    long double sum = 0;
    double size = 0;
    for (int entry = a.offsets[row]; entry < a.offsets[row + 1]; ++entry) {
      sum += values[entry] * x[a.indices[entry]];
      size += std::abs(values[entry] * x[a.indices[entry]]);
    }
    const double epsilon = dtype() == DType::kF32 ? 0x1p-23 : 0x1p-52;
    ASSERT_NEAR(got[row], sum, (a.offsets[row + 1] - a.offsets[row]) * epsilon * size) << row;
  }
}

TEST_P(SpmvTest, ReturnsThePartsOfTheDotProduct) {
  for (const int longest : {0, 9, 3 * kWork}) {
    Lengths lengths(20'000);
    for (int& length : lengths) length = std::min<int>(longest, random_() % 10);
    lengths[7] = longest;
    Matrix a = WithRows(lengths);
    a.columns = a.rows();
    const std::vector<double> x = Integers(a.columns);
    const DeviceArray result = Put(std::vector(a.rows(), kNan), dtype());
    ASSERT_OK_AND_ASSIGN(
        const DeviceArray dots,
        Plan(PatternOf(a))
            ->MultiplyAndDot(Put(a.values, dtype()), Put(x, dtype()), result, stream()));
    std::vector<double> expected(a.rows());
    for (int row = 0; row < a.rows(); ++row) {
      for (int entry = a.offsets[row]; entry < a.offsets[row + 1]; ++entry) {
        expected[row] += a.values[entry] * x[a.indices[entry]];
      }
    }
    EXPECT_TRUE(Get(result) == expected);
    const std::vector<double> parts = Get(dots);
    EXPECT_EQ(std::reduce(parts.begin(), parts.end()),
              std::inner_product(x.begin(), x.end(), expected.begin(), 0.0));
  }
}

TEST_P(SpmvTest, GivesProductsTogetherTheBitsThatEachGetsAlone) {
  if (route() == Route::kVendor) GTEST_SKIP() << "cuSPARSE does not promise it";
  const Matrix a = WithRows(SkewedLengths(8000));
  for (const int count : {0, 2, 19}) ExpectSameBitsTogether(a, *Plan(PatternOf(a)), dtype(), count);
}

TEST_P(SpmvTest, GivesTheSameBitsOnSeveralStreamsAtOnce) {
  if (route() == Route::kVendor) GTEST_SKIP() << "cuSPARSE does not promise it";
  Lengths lengths = SkewedLengths(8000);
  lengths[100] = 100'000;
  const Matrix a = WithRows(lengths);
  const DeviceArray values = Put(Fractions(a.offsets.back()), dtype());
  const DeviceArray x = Put(Fractions(a.columns), dtype());
  const auto plan = Plan(PatternOf(a));
  const auto multiply = [&](Stream& on) {
    const DeviceArray result = on.Allocate(dtype(), a.rows()).value();
    EXPECT_OK(plan->Multiply({values, x, {}, result}, on));
    return on.ToHost(result).value().ToDoubles();
  };
  const std::vector<double> alone = multiply(stream());
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const auto own = device_->CreateStream().value();
      for (int run = 0; run < 5; ++run) EXPECT_TRUE(multiply(*own) == alone);
    });
  }
}

// Every row is full, so that the arrays are one row copied over and over.
TEST_P(SpmvTest, MultipliesAndTransposesMoreThan2To31Entries) {
  constexpr int64_t kColumns = 1 << 19;
  constexpr int64_t kRows = (1 << 12) + 2;
  if (route() == Route::kCpu || device_->budget().limit() < int64_t{68} << 30) {
    GTEST_SKIP() << "needs a GPU with 80 GB, and no other process on it";
  }
  const auto repeat = [&](const DeviceArray& row) {
    DeviceArray all = stream().Allocate(row.dtype(), kRows * kColumns).value();
    for (int64_t i = 0; i < kRows; ++i) {
      EXPECT_OK(stream().Copy(all.data() + i * row.bytes(), row.data(), row.bytes()));
    }
    return all;
  };
  std::vector<int64_t> offsets(kRows + 1);
  for (int64_t row = 0; row <= kRows; ++row) offsets[row] = row * kColumns;
  std::vector<int32_t> columns(kColumns);
  std::iota(columns.begin(), columns.end(), 0);
  ASSERT_OK_AND_ASSIGN(
      const Assembly a,
      Assemble({SparseFormat::kCsr, kRows, kColumns, Put(offsets), {}, repeat(Put(columns))},
               stream()));
  // Sorting needs the memory that the values take, so it comes first.
  Assembly transposed;
  if (route() == Route::kCuda && dtype() == DType::kF32) {
    ASSERT_OK_AND_ASSIGN(transposed, Transpose(a.pattern, stream()));
  }

  const std::vector<double> row = Integers(kColumns);
  const std::vector<double> last_row = Integers(kColumns);
  const DeviceArray values = repeat(Put(row, dtype()));
  const DeviceArray last = Put(last_row, dtype());
  ASSERT_OK(
      stream().Copy(values.data() + values.bytes() - last.bytes(), last.data(), last.bytes()));
  const std::vector<double> x = Integers(kColumns);
  const DeviceArray result = Put(std::vector(kRows, kNan), dtype());
  ASSERT_OK(Plan(a.pattern)->Multiply({values, Put(x, dtype()), {}, result}, stream()));
  std::vector<double> expected(kRows, std::inner_product(x.begin(), x.end(), row.begin(), 0.0));
  expected.back() = std::inner_product(x.begin(), x.end(), last_row.begin(), 0.0);
  EXPECT_EQ(Get(result), expected);

  if (transposed.map.identity()) return;
  const DeviceArray sums = Put(std::vector(kColumns, kNan), dtype());
  ASSERT_OK(Plan(transposed.pattern)
                ->Multiply({MapValues(transposed.map, values, stream()).value(),
                            Put(std::vector(kRows, 1.0), dtype()),
                            {},
                            sums},
                           stream()));
  expected.resize(kColumns);
  for (int64_t i = 0; i < kColumns; ++i) expected[i] = (kRows - 1) * row[i] + last_row[i];
  EXPECT_TRUE(Get(sums) == expected);
}

std::string NameOf(const testing::TestParamInfo<SpmvTest::ParamType>& test) {
  const std::array<std::string, 3> routes = {"cpu_", "cuda_", "vendor_"};
  return routes[static_cast<int>(std::get<Route>(test.param))] +
         std::string(DTypeName(std::get<DType>(test.param)));
}

INSTANTIATE_TEST_SUITE_P(, SpmvTest,
                         testing::Combine(testing::Values(Route::kCpu, Route::kCuda,
                                                          Route::kVendor),
                                          testing::Values(DType::kF32, DType::kF64)),
                         NameOf);

}  // namespace
}  // namespace sparsed
