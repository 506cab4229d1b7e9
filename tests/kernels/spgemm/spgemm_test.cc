#include <cmath>
#include <limits>

#include "kernels/spgemm/cuda/tuning.h"
#include "tests/kernels/spgemm/spgemm_fixture.h"

namespace sparsed {
namespace {

using cuda::spgemm::MergeTuning;
using cuda::spgemm::PatternTuning;
using cuda::spgemm::ValuesTuning;
using test::Columns;
using test::HostCsr;
using test::Stretch;
using testing::ElementsAre;
using testing::IsNan;

constexpr int kKeys = PatternTuning::kKeys;
constexpr int kBitmap = PatternTuning::kBitmapColumns;
// With this many rows, a warp takes 32.
constexpr int kManyRows = 32 * cuda::spgemm::kEnoughWarps;

// Builds A and B together: each row of A gets rows of B of its own.
struct Factors {
  explicit Factors(int64_t columns) : b(columns) {}

  void AddRow(const std::vector<Columns>& met) {
    a.Add(Stretch(b.rows(), std::ssize(met)));
    for (const Columns& row : met) b.Add(row);
    a.columns = b.rows();
  }
  void AddRow(int64_t entries, const Columns& each) { AddRow(std::vector(entries, each)); }
  void AddEmptyRows(int64_t count) { a.Add({}, count); }

  HostCsr a{0};
  HostCsr b;
};

class SpgemmTest : public test::SpgemmFixture,
                   public testing::WithParamInterface<std::tuple<Backend, DType>> {
 protected:
  void SetUp() override {
    dtype_ = std::get<DType>(GetParam());
    Open(std::get<Backend>(GetParam()));
  }

  // Mostly short rows, some empty, and a few of up to `longest` entries.
  HostCsr Skewed(int64_t rows, int64_t columns, int64_t longest) {
    HostCsr matrix(columns);
    for (int64_t row = 0; row < rows; ++row) {
      matrix.Add(Scattered(random_() % (random_() % 24 == 0 ? longest : 7), columns));
    }
    return matrix;
  }

  // Rows of A around the length at which they are cut into segments, among short ones.
  Factors LongRows() {
    Factors factors(3000);
    for (const int length : {kLongRow, 3, kLongRow + 1, kLongRow + kSegment, 0, kLongRow + 2500}) {
      std::vector<Columns> met(length);
      for (Columns& row : met) row = Scattered(random_() % 3, length % 2 == 0 ? 40 : 3000);
      factors.AddRow(met);
    }
    factors.AddRow(kLongRow + 1, {});
    return factors;
  }
};

INSTANTIATE_TEST_SUITE_P(, SpgemmTest,
                         testing::Combine(testing::Values(Backend::kCpu, Backend::kCuda),
                                          testing::Values(DType::kF64, DType::kF32)),
                         [](const auto& test) {
                           const bool cpu = std::get<Backend>(test.param) == Backend::kCpu;
                           return (cpu ? "cpu_" : "cuda_") +
                                  std::string(DTypeName(std::get<DType>(test.param)));
                         });

TEST_P(SpgemmTest, KeepsEntriesThatCancelAndPassesOnNanAndInfinity) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  HostCsr a(2);
  a.Add({0, 1});
  a.Add({1});
  a.values = {2, -1, 0};
  HostCsr b(4);
  b.Add({0, 1});
  b.Add({1, 3});
  b.values = {5, 3, 6, kInfinity};
  ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(Upload(a), Upload(b), stream()));
  EXPECT_THAT(Get(c.pattern.offsets), ElementsAre(0, 3, 5));
  EXPECT_THAT(Get(c.pattern.indices), ElementsAre(0, 1, 3, 1, 3));
  EXPECT_THAT(Get(c.values), ElementsAre(10, 0, -kInfinity, 0, IsNan()));
}

TEST_P(SpgemmTest, MultipliesEmptyOperands) {
  const auto filled = [](int rows, int columns, const Columns& row) {
    HostCsr matrix(columns);
    matrix.Add(row, rows);
    return matrix;
  };
  ExpectProduct(filled(0, 0, {}), filled(0, 0, {}));
  ExpectProduct(filled(0, 3, {}), filled(3, 2, {1}));
  ExpectProduct(filled(2, 0, {}), filled(0, 4, {}));
  ExpectProduct(filled(2, 3, {1}), filled(3, 0, {}));
  ExpectProduct(filled(2, 3, {}), filled(3, 2, {1}));
  ExpectMaskedProduct(filled(2, 3, {}), filled(3, 2, {1}), filled(2, 2, {0}));
  ExpectMaskedProduct(filled(2, 3, {0}), filled(3, 2, {1}), filled(2, 2, {}));

  HostCsr never_met = filled(2, 2, {});
  never_met.Add({0});
  ExpectProduct(filled(40, 3, {0, 1}), never_met);
}

TEST_P(SpgemmTest, RefusesOperandsThatDoNotFit) {
  HostCsr a(3);
  a.Add({1}, 3);
  HostCsr b(4);
  b.Add({1}, 2);
  EXPECT_THAT(Spgemm(Upload(a), Upload(b), stream()), test::IsInvalid("3 columns but B has 2"));
  EXPECT_THAT(SpgemmValues(Upload(a), Upload(a), Upload(b).pattern, Target::kMask, stream()),
              test::IsInvalid("3 by 3 but its pattern is 2 by 4"));
  const Csr halves{Upload(a).pattern, Put(a.values, DType::kF16)};
  EXPECT_THAT(Spgemm(Upload(a), halves, stream()), test::IsInvalid("and f16"));
}

TEST_P(SpgemmTest, MultipliesADenseRowByADenseColumn) {
  for (const int length : {1, 33, 5000, 100'000}) {
    Factors factors(1);
    factors.AddRow(length, {0});
    ExpectProduct(factors.a, factors.b);
  }
}

// Nearly every product is a run of its own, on sums that just do and just do not fit one to a lane.
TEST_P(SpgemmTest, MultipliesByAFewColumns) {
  for (const int columns : {2, 32, 33}) {
    Factors factors(columns);
    HostCsr mask(columns);
    for (const int length : {24, 25, 100, 700, kLongRow + 40}) {
      std::vector<Columns> met(length);
      for (Columns& row : met) row = Scattered(random_() % 16 > 0, columns);
      factors.AddRow(met);
      mask.Add(Stretch(0, columns / 2, 2));
    }
    ExpectProduct(factors.a, factors.b);
    ExpectMaskedProduct(factors.a, factors.b, mask);
  }
}

TEST_P(SpgemmTest, MultipliesADenseColumnByADenseRow) {
  for (const auto& [rows, columns] : {std::pair{300, 200}, {3, 40'000}}) {
    HostCsr a(1);
    a.Add({0}, rows);
    HostCsr b(columns);
    b.Add(Stretch(0, columns));
    ExpectProduct(a, b);
  }
}

// Each length is reached by one run, by many short ones, and by repeats, and lies in a bitmap once
// and in a hash set once.
TEST_P(SpgemmTest, HandlesRowsAtEveryAccumulatorsLimit) {
  Factors factors(100 * kBitmap);
  for (const int limit :
       {32, 96, kKeys / 4, ValuesTuning::kTileEntries, kKeys, 2 * ValuesTuning::kWindowEntries}) {
    for (const int length : {limit - 1, limit, limit + 1}) {
      for (const int step : {1, 2000}) {
        factors.AddRow({Stretch(5, length, step)});
        factors.AddRow(5, Stretch(5, length, step));
        std::vector<Columns> falling;
        for (int i = length; i > 0; --i) falling.push_back({i * step});
        factors.AddRow(falling);
      }
      factors.AddRow(length, {7});
    }
  }
  for (const int span : {kBitmap - 1, kBitmap, kBitmap + 1}) {
    factors.AddRow({{3}, Stretch(3 + span - 600, 600)});
  }
  for (const int more : {0, 1}) {
    factors.AddRow(ValuesTuning::kMaxTileRowProducts / 16 + more, Stretch(0, 16));
    factors.AddRow(2 * PatternTuning::kProductsPerWarp / 64 - more, Stretch(0, 64));
  }
  ExpectProduct(factors.a, factors.b);
}

// Groups of 32 like rows, and then a long stencil, which makes them be merged. It also makes C's
// mean row so short that a group of full ones does not fit its room in shared memory.
TEST_P(SpgemmTest, MergesRowsUpToEveryLimit) {
  Factors factors(200);
  const auto add_group = [&](const std::vector<Columns>& met) {
    for (int row = 0; row < 32; ++row) factors.AddRow(row % 9 == 1 ? std::vector<Columns>() : met);
  };
  for (int ways = 1; ways <= MergeTuning::kWays + 1; ++ways) {
    std::vector<Columns> met(ways);
    for (Columns& columns : met) columns = Scattered(random_() % 7, 12);
    add_group(met);
  }
  for (const int more : {0, 1}) {
    add_group({Stretch(0, MergeTuning::kProducts - 9 + more), Stretch(3, 9, 20)});
    add_group({Stretch(0, MergeTuning::kEntries + more), Stretch(3, 9)});
  }
  for (int row = 0; row < 32; ++row) factors.AddRow(2, Stretch(row, MergeTuning::kEntries));
  ExpectProduct(factors.a, factors.b);
  for (int row = 0; row < kManyRows + 5; ++row) factors.AddRow({{row % 200}});
  ExpectProduct(factors.a, factors.b);
}

TEST_P(SpgemmTest, PacksRowsOfEveryLengthIntoTiles) {
  Factors factors(5000);
  for (const int most : {1, 2, 4, 6, 9, 12, 18, 30}) {
    for (int row = 0; row < 75; ++row) {
      std::vector<Columns> met(random_() % (most + 1));
      for (Columns& columns : met) columns = Scattered(random_() % (most + 1), row % 2 ? 40 : 5000);
      factors.AddRow(met);
    }
    // Tiles that are exactly full.
    for (int row = 0; row < 40; ++row) factors.AddRow({Stretch(row, 8), Stretch(row + 8, 8)});
  }
  factors.AddEmptyRows(kManyRows);
  factors.AddRow({{4999}});
  ExpectProduct(factors.a, factors.b);

  HostCsr mask(5000);
  for (int row = 0; row < 900; ++row) mask.Add(Scattered(random_() % 30, row % 3 ? 40 : 5000));
  mask.Add({}, factors.a.rows() - mask.rows());
  ExpectMaskedProduct(factors.a, factors.b, mask);
}

TEST_P(SpgemmTest, ReachesTheLastPossibleColumn) {
  const int32_t last = kMaxDimension - 1;
  Factors factors(kMaxDimension);
  for (int row = 0; row < 70; ++row) factors.AddRow({{0, last}, Scattered(row % 5, last), {last}});
  factors.AddRow({Scattered(3000, last), Stretch(last - 1999, 2000), Stretch(1 << 30, 700)});
  factors.AddRow(30, Stretch(last - 699 * 3'000'000, 700, 3'000'000));
  factors.AddEmptyRows(kManyRows);
  ExpectProduct(factors.a, factors.b);
}

TEST_P(SpgemmTest, SharesARowWithManyProductsAmongWarps) {
  Factors factors(3 * kBitmap);
  std::vector<Columns> met(60);
  for (Columns& columns : met) columns = Scattered(1000, 3 * kBitmap);
  factors.AddRow(met);
  factors.AddRow(300, Stretch(9, 400));
  met.resize(2 * kKeys);
  for (Columns& columns : met) columns = Scattered(4, 3 * kBitmap);
  factors.AddRow(met);
  ExpectProduct(factors.a, factors.b);
}

TEST_P(SpgemmTest, SumsLongRowsInSegments) {
  const Factors factors = LongRows();
  ExpectProduct(factors.a, factors.b);
  HostCsr mask(3000);
  for (const int length : {20, 9, 700, 0, 5, 1, 4}) mask.Add(Stretch(1, length, 2));
  ExpectMaskedProduct(factors.a, factors.b, mask);
}

// Rows with many products on few columns, so that most repeat and many tiles share one sort.
TEST_P(SpgemmTest, DropsRepeatsBeforeItSorts) {
  for (const int64_t columns : {int64_t{3000}, kMaxDimension / 4}) {
    Factors factors(columns);
    for (int row = 0; row < 400; ++row) {
      const int distinct = 1 + row / 8;
      std::vector<Columns> met(row % 61 == 0 ? 90 : 9 + random_() % 8);
      for (Columns& each : met) each = Scattered(random_() % 24, distinct);
      met.back().push_back(columns - 1);
      factors.AddRow(met);
    }
    factors.AddEmptyRows(kManyRows);
    ExpectProduct(factors.a, factors.b);
  }
}

// A bucket of the directory holds one column, a few, or nearly all of a window's.
TEST_P(SpgemmTest, FindsEntriesInWindowsOfEveryWidth) {
  Factors factors(kMaxDimension);
  HostCsr mask(kMaxDimension);
  for (const int length : {40, 300, ValuesTuning::kWindowEntries, 1100}) {
    for (const int64_t span : {length, 2 * length, 4096, 4097, 100'000, INT32_MAX - 20}) {
      Columns clustered = Stretch(7, length - 1);
      clustered.push_back(6 + span);
      for (const Columns& all : {clustered, Stretch(7, length, span / length)}) {
        std::vector<Columns> met(30);
        for (const int32_t column : all) {
          for (const int32_t entry : Scattered(3, std::ssize(met))) met[entry].push_back(column);
        }
        factors.AddRow(met);
        mask.Add(Stretch(9, length - 9, span / length));
      }
    }
  }
  factors.AddEmptyRows(1);
  mask.Add(Stretch(0, 700));
  ExpectProduct(factors.a, factors.b);
  ExpectMaskedProduct(factors.a, factors.b, mask);
}

// Alone, such a row is marked in a bitmap by many warps. Its products are sorted unless it is both
// long and narrow. Column 5 takes a product from most entries.
TEST_P(SpgemmTest, MultipliesASearchQueryOfEveryLength) {
  for (const int length : {PatternTuning::kChunkEntries + 1, ValuesTuning::kLargeRow + 1, kLongRow,
                           kLongRow + 2 * kSegment + 1}) {
    for (const int columns : {900, 300'000}) {
      Factors factors(columns);
      std::vector<Columns> met(length);
      for (Columns& row : met) {
        row = Scattered(random_() % 4, columns);
        if (!row.empty() && row.front() > 5) row.insert(row.begin(), 5);
      }
      met[length / 2] = Scattered(3 * PatternTuning::kProductsPerShare, columns);
      factors.AddRow(met);
      ExpectProduct(factors.a, factors.b);
      HostCsr mask(columns);
      mask.Add(Stretch(2, columns / 100, 3));
      ExpectMaskedProduct(factors.a, factors.b, mask);
    }
  }
}

// Large rows that go to the sort, to windows and to segments, in one product.
TEST_P(SpgemmTest, PlansManyLargeRowsOfEachKind) {
  constexpr int kInner = kLongRow + 900;
  constexpr int kColumns = 2'000'000;
  HostCsr b(kColumns);
  for (int row = 0; row < kInner; ++row) b.Add(Scattered(random_() % 3, 700));
  for (int row = 0; row < kInner; ++row) b.Add(Scattered(random_() % 5, kColumns));
  for (int row = 0; row < 1100; ++row) b.Add(Scattered(30, 3000));
  b.Add({}, 1100);
  HostCsr a(b.rows());
  HostCsr mask(kColumns);
  for (int i = 0; i < 9; ++i) {
    a.Add(Stretch(i, kInner - i));
    a.Add(Stretch(kInner + i, kInner - i));
    a.Add(Stretch(kInner + i, 1100));
    a.Add(Stretch(2 * kInner, 1100 - i));
    a.Add(Stretch(2 * kInner + 1100, 1100));
    a.Add(Scattered(9, b.rows()));
  }
  for (int row = 0; row < a.rows(); ++row) mask.Add(Stretch(row, row % 5 * 2000));
  ExpectProduct(a, b);
  ExpectMaskedProduct(a, b, mask);
  ExpectProduct(a, b, DType::kI64);
}

// No bitmap is worth its span.
TEST_P(SpgemmTest, MultipliesALongRowAcrossAllColumns) {
  Factors factors(kMaxDimension);
  std::vector<Columns> met(kLongRow + 1);
  for (Columns& row : met) row = Scattered(random_() % 8 == 0, kMaxDimension);
  factors.AddRow(met);
  ExpectProduct(factors.a, factors.b);
}

TEST_P(SpgemmTest, MatchesTheReferenceOnSkewedMatrices) {
  for (const auto& [rows, inner, columns] :
       {std::tuple{1, 50, 70}, {257, 300, 129}, {600, 900, 1'000'000}, {900, 40, 2000}}) {
    ExpectProduct(Skewed(rows, inner, 200), Skewed(inner, columns, 900));
  }
}

TEST_P(SpgemmTest, ComputesOnlyWhatTheMaskHas) {
  ExpectMaskedProduct(Skewed(400, 300, 200), Skewed(300, 1500, 2000), Skewed(400, 1500, 3000));

  // Rows of B on both sides of the length from which they are searched.
  Factors factors(9000);
  HostCsr mask(9000);
  for (const int length : {1, 10, 300, 600}) {
    const int64_t longest = LongestReadRow(length);
    factors.AddRow({Stretch(3, longest), Stretch(3, longest + 1), {6}, Stretch(4, 4400, 2)});
    mask.Add(Stretch(6, length, 13));
  }
  ExpectMaskedProduct(factors.a, factors.b, mask);
}

TEST_P(SpgemmTest, ReadsSixtyFourBitOffsets) {
  const HostCsr a = Skewed(300, 400, 200);
  const HostCsr b = Skewed(400, 100'000, 900);
  ExpectProduct(a, b, DType::kI64);
  ExpectMaskedProduct(a, b, Skewed(300, 100'000, 3000), DType::kI64);
  const Factors factors = LongRows();
  ExpectProduct(factors.a, factors.b, DType::kI64);
}

TEST_P(SpgemmTest, CountsOnlyTheProductsThatAMaskLooksAt) {
  Factors factors(1000);
  factors.AddRow({Stretch(0, 1000), {1, 2}});
  factors.AddRow({Stretch(0, 1000)});
  factors.AddRow(kLongRow + 1, Stretch(0, 50));
  HostCsr mask(1000);
  mask.Add({5, 6});
  mask.Add({});
  mask.Add({7});
  ASSERT_OK_AND_ASSIGN(const double products,
                       CountMaskedProducts(Upload(factors.a).pattern, Upload(factors.b).pattern,
                                           Upload(mask).pattern, stream()));
  EXPECT_EQ(products, LongestReadRow(2) + 2 + (kLongRow + 1) * LongestReadRow(1));
}

TEST_P(SpgemmTest, AgreesWithCusparse) {
  HostCsr a = Skewed(500, 400, 200);
  HostCsr b = Skewed(400, 700, 300);
  for (HostCsr* matrix : {&a, &b}) {
    for (const int32_t column : matrix->indices) matrix->values.push_back(column % 5 - 2);
  }
  const absl::StatusOr<Csr> c = VendorSpgemm(Upload(a), Upload(b), stream());
  if (device_->backend() == Backend::kCpu) {
    EXPECT_THAT(c, test::Fails(absl::StatusCode::kFailedPrecondition, "CUDA backend"));
    return;
  }
  ASSERT_OK(c);
  ExpectMatrix(*c, Reference(a, b));

  Factors never_met(2);
  never_met.AddRow(2, {});
  never_met.a.columns = never_met.b.Add({1}) + 1;
  ASSERT_OK_AND_ASSIGN(const Csr empty,
                       VendorSpgemm(Upload(never_met.a), Upload(never_met.b), stream()));
  ExpectMatrix(empty, Reference(never_met.a, never_met.b));
}

}  // namespace
}  // namespace sparsed
