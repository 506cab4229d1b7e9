// The forms in which the GPU holds a pattern, against the CPU backend.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/ops/open_device.h"
#include "kernels/spmv/cuda/tuning.h"
#include "tests/kernels/spmv/spmv_fixture.h"

namespace sparsed {
namespace {

using cuda::spmv::kMaxClusteredRow;
using cuda::spmv::Tile;
using test::kNan;
using test::Matrix;
using testing::HasSubstr;

using Row = std::vector<int32_t>;

constexpr int kColumns = 200'000;
constexpr auto kForms = std::to_array<std::optional<SpmvForm>>(
    {std::nullopt, SpmvForm::kRuns, SpmvForm::kOffsets, SpmvForm::kCsr, SpmvForm::kClustered});

// Moves the columns by `shift`, and drops those that are then out of range or there twice.
void AddRow(Matrix& a, Row row, int64_t shift = 0) {
  std::ranges::sort(row);
  row.erase(std::unique(row.begin(), row.end()), row.end());
  for (const int64_t column : row) {
    if (column + shift >= 0 && column + shift < a.columns) a.indices.push_back(column + shift);
  }
  a.offsets.push_back(static_cast<int32_t>(a.indices.size()));
}

// `unknowns` rows for each point, each coupled with all those of the points at `offsets`.
Matrix Stencil(int points, const Row& offsets, int unknowns = 1) {
  Matrix a{.columns = int64_t{points} * unknowns};
  Row row;
  for (const int offset : offsets) {
    for (int i = 0; i < unknowns; ++i) row.push_back(offset * unknowns + i);
  }
  for (int i = 0; i < a.columns; ++i) AddRow(a, row, i - i % unknowns);
  return a;
}

// Rows that all have the same columns.
Matrix RowsOf(const Row& row, int count) {
  Matrix a{.columns = kColumns};
  for (int i = 0; i < count; ++i) AddRow(a, row);
  return a;
}

// Cuts each row to at most `length` entries, and drops the columns from `columns` on.
Matrix Trimmed(const Matrix& a, int length, int columns) {
  Matrix trimmed{.columns = columns};
  for (int i = 0; i < a.rows(); ++i) {
    const auto first = a.indices.begin() + a.offsets[i];
    AddRow(trimmed, Row(first, first + std::min(length, a.offsets[i + 1] - a.offsets[i])));
  }
  return trimmed;
}

// The nodes of a cube of tetrahedra, each with 14 neighbours.
Matrix Tetrahedra(int side) {
  Row offsets = {0};
  for (int corner = 1; corner < 8; ++corner) {
    const int step = corner % 2 + corner / 2 % 2 * side + corner / 4 * side * side;
    offsets.insert(offsets.end(), {step, -step});
  }
  return Stencil(side * side * side, offsets);
}

class SpmvLayoutTest : public test::SpmvFixture, public testing::WithParamInterface<DType> {
 protected:
  static DType dtype() { return GetParam(); }
  void SetUp() override { Open(Backend::kCuda); }

  int Below(int bound) { return static_cast<int>(random_() % bound); }
  Row Scatter(int count, int first, int range) {
    Row row(count);
    for (int32_t& column : row) column = first + Below(range);
    return row;
  }
  // A few columns take most of the entries.
  Row PowerLaw(int count) {
    Row row(count);
    for (int32_t& column : row) {
      column = static_cast<int>(std::pow(kColumns, random_() / 0x1p32)) * 7919 % kColumns;
    }
    return row;
  }

  // Numbers the rows and columns of a square matrix again, at random.
  Matrix Shuffled(const Matrix& a) {
    Row old(a.rows());
    Row renamed(a.rows());
    std::iota(old.begin(), old.end(), 0);
    std::ranges::shuffle(old, random_);
    for (int i = 0; i < a.rows(); ++i) renamed[old[i]] = i;
    Matrix shuffled{.columns = a.columns};
    for (const int i : old) {
      Row row(a.indices.begin() + a.offsets[i], a.indices.begin() + a.offsets[i + 1]);
      for (int32_t& column : row) column = renamed[column];
      AddRow(shuffled, row);
    }
    return shuffled;
  }

  // Adds about `entries` entries of one structure.
  void AddPart(Matrix& a, int entries) {
    const int length = 1 + Below(Below(3) == 0 ? 90 : 9);
    const int first = Below(kColumns);
    const int reach = Below(2) == 0 ? 50 : kColumns / 2;
    const Row shape = Scatter(length, -reach, 2 * reach);
    const int group = 2 + Below(5);
    std::vector<Row> unknowns(group, shape);  // Of a node, each without some of its entries.
    for (Row& row : unknowns) std::erase_if(row, [&](int32_t) { return Below(4) == 0; });
    const int step = Below(5) - 2;
    const int kind = Below(10);
    for (int i = 0; i <= entries / length; ++i) {
      if (kind == 0) AddRow(a, shape, first + i);                  // A band.
      if (kind == 1) AddRow(a, shape, first + i - i % group);      // Blocks.
      if (kind == 2) AddRow(a, shape, first + int64_t{i} * step);  // Any other stride.
      if (kind == 3) AddRow(a, Below(50) == 0 ? shape : Row(), first);
      if (kind == 4) AddRow(a, Scatter(Below(2 * length), first, 3000));
      if (kind == 5) AddRow(a, PowerLaw(Below(2 * length)));
      if (kind == 6) AddRow(a, {0, Below(UINT16_MAX), UINT16_MAX + step % 2}, first / 2);
      if (kind == 7) AddRow(a, unknowns[i % group], first + i - i % group);
      if (kind == 8) AddRow(a, Below(200) == 0 ? Scatter(600, 0, kColumns) : shape, i);
    }
    if (kind == 9) AddRow(a, Scatter(Below(4 * Tile::kCapacity), first - reach, 2 * reach + 9000));
  }

  Matrix Mixed(int entries, int longest_part) {
    Matrix a{.columns = kColumns};
    while (a.offsets.back() < entries) AddPart(a, Below(longest_part));
    return a;
  }

  std::unique_ptr<SpmvPlan> Plan(const Matrix& a, const SpmvPlanOptions& options = {}) {
    return PlanSpmv(PatternOf(a), stream(), options).value();
  }

  // 2 A x - y, with a NaN and an infinity in x. Every form gives what the CPU backend gives.
  void ExpectTheCpusResult(const Matrix& a, int width, bool portable = false,
                           bool thorough = true) {
    const std::vector<double> values = Integers(a.offsets.back());
    const std::vector<double> y = Integers(a.rows() * width);
    std::vector<double> x = Integers(a.columns * width);
    x.front() = kNan;  // Where padding would point.
    for (int i = 0; i < 20 && !a.indices.empty(); ++i) {
      x[a.indices[Below(a.offsets.back())] * width] = HUGE_VAL;
    }

    const auto multiply = [&](Stream& on, const SpmvPlanOptions& options) {
      const auto put = [&](const auto& array) {
        return on.ToDevice(HostArray::From(array)).value();
      };
      const auto real = [&](const std::vector<double>& numbers) {
        return on.ToDevice(HostArray::From(numbers).Cast(dtype()).value()).value();
      };
      const auto plan =
          PlanSpmv({a.rows(), a.columns, put(a.offsets), put(a.indices)}, on, options);
      const DeviceArray result = real(std::vector(y.size(), 0.5));
      EXPECT_OK(plan.value()->Multiply({real(values), real(x), real(y), result, 2, -1, width}, on));
      return on.ToHost(result).value().ToDoubles();
    };
    const std::vector<double> expected =
        multiply(*OpenDevice({}).value()->CreateStream().value(), {});
    for (const std::optional<SpmvForm> form : kForms) {
      const std::vector<double> got = multiply(stream(), {form, portable, thorough});
      const auto same = [](double a, double b) {
        return a == b || (std::isnan(a) && std::isnan(b));
      };
      const auto [ours, theirs] = std::ranges::mismatch(got, expected, same);
      ASSERT_TRUE(ours == got.end())
          << "form " << (form ? static_cast<int>(*form) : -1) << ", width " << width << ", row "
          << (ours - got.begin()) / width << ": " << *ours << " != " << *theirs;
    }
  }
};

TEST_P(SpmvLayoutTest, EveryFormMultipliesSmallMixedMatrices) {
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    random_.seed(seed);
    const Matrix a = Mixed(1 + Below(60'000), 3000);
    ExpectTheCpusResult(a, 1, seed % 2 == 0, seed % 3 > 0);
    ExpectTheCpusResult(a, std::array{2, 3, 8, 12}[seed % 4], seed % 3 == 0);
  }
}

// Only a matrix that fills the card has full tiles.
TEST_P(SpmvLayoutTest, EveryFormMultipliesLargeMixedMatrices) {
  const Matrix a = Mixed(1'200'000, 10'000);
  ExpectTheCpusResult(a, 1, /*portable=*/true);
  ExpectTheCpusResult(a, 8);
  const Matrix b = Mixed(5'000'000, 20'000);
  ExpectTheCpusResult(b, 1);
  EXPECT_THAT(Plan(b)->layout().summary,
              testing::AllOf(HasSubstr("runs"), HasSubstr("offsets16"), HasSubstr("csr")));
}

TEST_P(SpmvLayoutTest, AnF32MatrixGivesWhatItsValuesGiveInTheVectorsTypeInEveryForm) {
  for (const Matrix& a : {Mixed(50'000, 3000), Stencil(1'200'000, {-900, -1, 0, 1, 900})}) {
    const std::vector<double> numbers = Fractions(a.offsets.back());
    const std::array values = {Put(numbers, DType::kF32), Put(numbers, dtype())};
    for (const int width : {1, 3, 4}) {
      if (a.rows() > kColumns && width > 1) continue;
      const DeviceArray x = Put(Fractions(a.columns * width), dtype());
      const DeviceArray y = Put(Fractions(a.rows() * width), dtype());
      for (const std::optional<SpmvForm> form : kForms) {
        const auto plan = Plan(a, {form, /*portable=*/width == 3});
        const auto product = [&](const DeviceArray& of) {
          const DeviceArray result = stream().Allocate(dtype(), y.size()).value();
          EXPECT_OK(plan->Multiply({of, x, y, result, 0.3, 0.7, width}, stream()));
          return stream().ToHost(result).value();
        };
        const HostArray narrow = product(values[0]);
        const HostArray wide = product(values[1]);
        EXPECT_EQ(std::memcmp(narrow.data(), wide.data(), wide.bytes()), 0) << width;
      }
    }
  }
}

TEST_P(SpmvLayoutTest, TakesANarrowFormUpToItsLimitAndNoFurther) {
  const auto summary = [&](const Row& row, SpmvForm form) {
    const Matrix a = RowsOf(row, 300);
    ExpectTheCpusResult(a, 1);
    return Plan(a, {form})->layout().summary;
  };
  EXPECT_EQ(summary({9, 9 + UINT16_MAX}, SpmvForm::kOffsets), "100% offsets16");
  EXPECT_EQ(summary({9, 10 + UINT16_MAX}, SpmvForm::kOffsets), "100% csr");
  EXPECT_EQ(summary({1, 2}, SpmvForm::kRuns), "100% runs");
  Row longest(kMaxClusteredRow);
  std::iota(longest.begin(), longest.end(), 1);
  EXPECT_EQ(summary(longest, SpmvForm::kClustered), "100% clustered");
  longest.push_back(0);
  EXPECT_EQ(summary(longest, SpmvForm::kClustered), "100% csr");
}

TEST_P(SpmvLayoutTest, ReachesTheLastColumnThatAMatrixCanHave) {
  if (device_->budget().limit() < int64_t{24} << 30) GTEST_SKIP() << "needs a GPU with 32 GB";
  Matrix a{.columns = kMaxDimension};
  for (int i = 0; i < 200; ++i) AddRow(a, {0, 2}, i % 4 < 2 ? kMaxDimension - 4 + i % 4 : i % 2);
  const DeviceArray x = stream().Allocate(dtype(), a.columns).value();
  const DeviceArray ends = Put({1, 2, 4, 8, 16, 32, 64, 128}, dtype());
  const int64_t half = ends.bytes() / 2;
  ASSERT_OK(stream().Copy(x.data(), ends.data(), half));
  ASSERT_OK(stream().Copy(x.data() + x.bytes() - half, ends.data() + half, half));
  std::vector<double> expected;
  while (expected.size() < 200) expected.insert(expected.end(), {80, 160, 5, 10});
  for (const SpmvForm form : {SpmvForm::kRuns, SpmvForm::kCsr, SpmvForm::kClustered}) {
    const DeviceArray result = Put(std::vector(200, kNan), dtype());
    ASSERT_OK(
        Plan(a, {form})->Multiply({Put(std::vector(400, 1.0), dtype()), x, {}, result}, stream()));
    EXPECT_EQ(Get(result), expected);
  }
}

TEST_P(SpmvLayoutTest, ReadsAlmostNoIndicesOfAStencil) {
  for (const int unknowns : {1, 3}) {
    const Matrix a =
        Stencil(250'000 / unknowns, {-90'000 / unknowns, -500, -1, 0, 1, 500}, unknowns);
    const auto plan = Plan(a);
    EXPECT_EQ(plan->layout().summary, "100% runs");
    EXPECT_LT(plan->layout().index_bytes, a.offsets.back() / 2);
    ExpectTheCpusResult(a, 1);
    for (const int count : {3, 18}) ExpectSameBitsTogether(a, *plan, dtype(), count);
  }
}

TEST_P(SpmvLayoutTest, SharesListsAmongNodesWhoseZerosWereDropped) {
  constexpr int kUnknowns = 3;
  std::vector<Row> unknowns(kUnknowns);
  for (Row& row : unknowns) row = Scatter(60, -40'000, 80'000);
  Matrix a{.columns = kColumns};
  for (int i = 0; i < 81'000; ++i) AddRow(a, unknowns[i % kUnknowns], 50'000 + i - i % kUnknowns);
  const auto plan = Plan(a);
  EXPECT_EQ(plan->layout().summary, "100% runs");
  EXPECT_LT(plan->layout().index_bytes, a.offsets.back());
  EXPECT_EQ(Plan(a, {.thorough = false})->layout().summary, "100% csr");
  // Tiles of other forms then run in the small blocks that such a matrix gets.
  while (a.offsets.back() < 5'200'000) AddPart(a, 10'000);
  ExpectTheCpusResult(a, 1);
  ExpectSameBitsTogether(a, *Plan(a), dtype(), 5);
}

// These have empty rows, rows that no search reaches, and cells with too many columns for a
// cluster.
TEST_P(SpmvLayoutTest, ClustersWideAndTallMixedMatrices) {
  for (int seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    random_.seed(seed);
    const Matrix a =
        Trimmed(Mixed(40'000 + Below(40'000), 3000), kMaxClusteredRow, seed % 2 ? kColumns : 900);
    EXPECT_EQ(Plan(a, {SpmvForm::kClustered})->layout().summary, "100% clustered");
    ExpectTheCpusResult(a, 1, seed % 3 == 0);
  }
}

// Values are read in pairs, which rows of odd lengths share, and the last of which is cut short.
TEST_P(SpmvLayoutTest, KeepsANanAmongClusteredValuesToItsOwnRow) {
  const Matrix a = RowsOf({0, 5, 9}, 7);
  const auto plan = Plan(a, {SpmvForm::kClustered});
  const DeviceArray x = Put(std::vector(kColumns, 1.0), dtype());
  const DeviceArray result = Put(std::vector(a.rows(), 0.0), dtype());
  for (int entry = 0; entry < a.offsets.back(); ++entry) {
    std::vector values(a.offsets.back(), 1.0);
    values[entry] = kNan;
    ASSERT_OK(plan->Multiply({Put(values, dtype()), x, {}, result}, stream()));
    const std::vector<double> got = Get(result);
    EXPECT_TRUE(std::isnan(got[entry / 3])) << entry;
    EXPECT_EQ(std::ranges::count(got, 3), a.rows() - 1) << entry;
  }
}

TEST_P(SpmvLayoutTest, ClustersOnlyAMeshThatIsInNoOrder) {
  const Matrix ordered = Tetrahedra(68);
  const Matrix shuffled = Shuffled(ordered);
  Matrix random{.columns = ordered.columns};
  while (random.rows() < random.columns) AddRow(random, Scatter(15, 0, random.columns));
  ASSERT_GE(shuffled.offsets.back(), cuda::spmv::kMinClusteredEntries);

  EXPECT_EQ(Plan(ordered)->layout().summary, "100% runs");
  EXPECT_EQ(Plan(random)->layout().summary, "100% csr");
  EXPECT_EQ(Plan(shuffled, {.thorough = false})->layout().summary, "100% csr");
  const auto plan = Plan(shuffled);
  EXPECT_EQ(plan->layout().summary, "100% clustered");
  EXPECT_LT(plan->bytes(), 5 * shuffled.offsets.back());
  ExpectTheCpusResult(shuffled, 1);
  ExpectSameBitsTogether(shuffled, *plan, dtype(), 2);
}

// The parts of a dot product show the clusters themselves, and not only the sums of the rows.
TEST_P(SpmvLayoutTest, FindsTheSameClustersEveryTimeWithOffsetsOfEitherWidth) {
  const Matrix a = Shuffled(Tetrahedra(24));
  const DeviceArray values = Put(Fractions(a.offsets.back()), dtype());
  const DeviceArray x = Put(Fractions(a.rows()), dtype());
  const auto product_and_parts = [&](const DeviceArray& offsets) {
    const auto plan =
        PlanSpmv({a.rows(), a.columns, offsets, Put(a.indices)}, stream(), {SpmvForm::kClustered});
    const DeviceArray result = Put(std::vector(a.rows(), kNan), dtype());
    const DeviceArray parts = plan.value()->MultiplyAndDot(values, x, result, stream()).value();
    return std::pair(Get(result), Get(parts));
  };
  const auto first = product_and_parts(Put(a.offsets));
  EXPECT_TRUE(product_and_parts(Put(a.offsets)) == first);
  EXPECT_TRUE(product_and_parts(Put(std::vector<int64_t>(a.offsets.begin(), a.offsets.end()))) ==
              first);
}

TEST_P(SpmvLayoutTest, TakesAStepOfASmootherInEveryForm) {
  const Matrix a = Shuffled(Tetrahedra(13));
  const DeviceArray values = Put(Integers(a.offsets.back()), DType::kF32);
  const std::vector<double> x = Integers(a.rows());
  const std::vector<double> y = Integers(a.rows());
  const DeviceArray plain = Put(y, dtype());
  ASSERT_OK(Plan(a)->Multiply({values, Put(x, dtype()), plain, plain, -2, 3}, stream()));
  std::vector<double> expected = Get(plain);
  for (int i = 0; i < a.rows(); ++i) expected[i] += x[i];
  for (const std::optional<SpmvForm> form : kForms) {
    const DeviceArray result = Put(y, dtype());
    ASSERT_OK(Plan(a, {form})->Multiply({values, Put(x, dtype()), result, result, -2, 3, 1, 1},
                                        stream()));
    EXPECT_TRUE(Get(result) == expected);
  }
}

TEST_P(SpmvLayoutTest, TakesLessMemoryThanTheMatrixInF32) {
  for (const int length : {0, 1, 2, 40, 3000}) {
    Matrix a{.columns = kColumns};
    while (a.rows() + a.offsets.back() < 50'000) AddRow(a, Scatter(length, 0, 1 << 16));
    EXPECT_LT(Plan(a)->bytes(), 8 * a.offsets.back() + 4 * a.rows()) << length;
  }
}

TEST_P(SpmvLayoutTest, GivesProductsTogetherTheirOwnBitsInEveryForm) {
  const Matrix a = Mixed(1'200'000, 10'000);
  for (const std::optional<SpmvForm> form : kForms)
    ExpectSameBitsTogether(a, *Plan(a, {form}), dtype(), 6);
}

TEST_P(SpmvLayoutTest, ReturnsTheDotProductInEveryForm) {
  const Matrix a = Stencil(30'000, {-200, -1, 0, 1, 200});
  const DeviceArray values = Put(Integers(a.offsets.back()), dtype());
  const std::vector<double> x = Integers(a.columns);
  const DeviceArray expected = Put(x, dtype());
  ASSERT_OK(Plan(a)->Multiply({values, Put(x, dtype()), {}, expected}, stream()));
  for (const std::optional<SpmvForm> form : kForms) {
    const DeviceArray result = Put(std::vector(a.rows(), kNan), dtype());
    const std::vector<double> parts =
        Get(Plan(a, {form})->MultiplyAndDot(values, Put(x, dtype()), result, stream()).value());
    const std::vector<double> got = Get(result);
    EXPECT_TRUE(got == Get(expected));
    EXPECT_EQ(std::reduce(parts.begin(), parts.end()),
              std::inner_product(x.begin(), x.end(), got.begin(), 0.0));
  }
}

// A product starts while the one before it runs. Each here takes both its values and its x from
// that one, and overwrites what that one reads: v[i] <- v[i] * v[i + kShift].
TEST_P(SpmvLayoutTest, WaitsForTheProductBeforeIt) {
  constexpr int kTurns = 100;
  constexpr int kShift = 777;
  for (const int rows : {2000, 300'000}) {
    Matrix a{.columns = rows};
    for (int i = 0; i < rows; ++i) AddRow(a, {(i + kShift) % rows});
    std::vector<double> start(rows);
    for (double& sign : start) sign = 2 * Below(2) - 1;
    std::vector<double> expected = start;
    for (int turn = 0; turn < kTurns; ++turn) {
      const std::vector<double> last = expected;
      for (int i = 0; i < rows; ++i) expected[i] = last[i] * last[(i + kShift) % rows];
    }
    for (const std::optional<SpmvForm> form : kForms) {
      const auto plan = Plan(a, {form});
      const std::array vectors = {Put(start, dtype()), Put(start, dtype())};
      ASSERT_OK_AND_ASSIGN(const auto chain, stream().Record([&](Stream& on) {
        absl::Status status;
        for (int turn = 0; turn < kTurns; ++turn) {
          const DeviceArray& last = vectors[turn % 2];
          status.Update(plan->Multiply({last, last, {}, vectors[1 - turn % 2]}, on));
        }
        return status;
      }));
      ASSERT_OK(chain->Launch(stream()));
      EXPECT_TRUE(Get(vectors[0]) == expected);
    }
  }
}

TEST_P(SpmvLayoutTest, RefusesAnArrayThatIsNotAligned) {
  const DeviceArray array = Put({1, 2, 3}, dtype());
  const DeviceArray odd(dtype(), 1, {std::shared_ptr<void>(), array.data() + SizeOf(dtype())});
  Matrix a{.columns = 1};
  AddRow(a, {0});
  EXPECT_THAT(Plan(a)->Multiply({odd, odd, {}, array}, stream()).message(), HasSubstr("16 bytes"));
}

INSTANTIATE_TEST_SUITE_P(, SpmvLayoutTest, testing::Values(DType::kF32, DType::kF64),
                         [](const auto& test) {
                           return "cuda_" + std::string(DTypeName(test.param));
                         });

}  // namespace
}  // namespace sparsed
