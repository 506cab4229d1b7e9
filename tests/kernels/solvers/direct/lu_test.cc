#include "kernels/solvers/direct/lu.h"

#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

using direct::HostMatrix;
using direct::LuFactor;
using direct::Matching;
using direct::Ordering;

constexpr auto kUnlimited = [](int64_t) { return absl::OkStatus(); };

class LuTest : public CgTest {
 protected:
  HostMatrix Copy(const Rows& a) const { return HostMatrix::Of(ToCsr(a), stream()).value(); }
  Matching MatchingOf(const Rows& a) const { return direct::Match(Copy(a), kUnlimited).value(); }

  absl::StatusOr<std::shared_ptr<const LuFactor>> Factor(
      const Rows& a, direct::Checkpoint checkpoint = kUnlimited) const {
    const auto matching = std::make_shared<Matching>(MatchingOf(a));
    return LuFactor::Of(Copy(a), matching,
                        std::make_shared<Ordering>(direct::Order(Copy(a), *matching).value()),
                        checkpoint);
  }
};

TEST_P(LuTest, TheMatchingHasTheLargestProductAndScalesEveryEntryToAboutOneOrLess) {
  for (int trial = 0; trial < 60; ++trial) {
    Rows a(6);
    for (int entry = 0; entry < 17; ++entry) {
      a[random_() % 6][random_() % 6] = std::ldexp(-1, static_cast<int>(random_() % 40) - 20);
    }
    a[0].erase(0);  // Or the diagonal might be kept.
    a[0][1] = -1;
    const auto product = [&](const std::vector<int32_t>& row_of) {
      double total = 1;
      for (int column = 0; column < 6; ++column) {
        const auto& row = a[row_of[column]];
        const bool unused = row.empty() && row_of[column] == column;
        total *= row.contains(column) ? std::abs(row.at(column)) : unused;
      }
      return total;
    };
    std::vector<int32_t> order = {0, 1, 2, 3, 4, 5};
    double largest = 0;
    do largest = std::max(largest, product(order));
    while (std::ranges::next_permutation(order).found);

    const Matching matching = MatchingOf(a);
    if (std::ranges::any_of(a, [](const auto& row) { return row.empty(); })) continue;
    ASSERT_EQ(matching.singular, largest == 0);
    if (matching.singular) continue;
    EXPECT_EQ(product(matching.row_of), largest);
    for (int row = 0; row < 6; ++row) {
      for (const auto& [column, value] : a[row]) {
        const double scaled =
            std::ldexp(-value, matching.row_exponents[row] + matching.column_exponents[column]);
        EXPECT_TRUE(matching.row_of[column] == row ? scaled == 1 : scaled <= 1);
      }
    }
  }
}

TEST_P(LuTest, InvertsAShuffledMatrixForManyColumnsAtOnce) {
  Rows a = Windy(20, 3);
  std::ranges::shuffle(a, random_);
  a.emplace_back();  // An unknown that is not used.
  const auto factor = Factor(a).value();
  EXPECT_EQ(factor->singularity(), Singularity::kUnknown);
  Numbers b = Random(6 * a.size());
  std::fill(b.end() - 6, b.end(), 0);
  CgJob job{.columns = 6, .has_heavy_rows = true, .method = RestartedMethod()};
  job.change = [&](LinearSystem& system) { system.preconditioner = factor; };
  const CgResult result = Solve(a, b, job);
  EXPECT_EQ(result.summary.failures, 0);
  EXPECT_EQ(result.summary.iterations, 1);
}

TEST_P(LuTest, AGraphWhosePivotsCancelStaysWithinItsBound) {
  Rows a(300);
  for (int i = 0; i < 300; ++i) {
    for (const int j :
         {(i + 1) % 300, static_cast<int>(random_() % 300), static_cast<int>(random_() % 300)}) {
      if (j != i) a[i][j] = a[j][i] = 1;
    }
  }
  const Ordering ordering = direct::Order(Copy(a), MatchingOf(a)).value();
  EXPECT_TRUE(ordering.allows_any_pivot);
  const int64_t entries = Factor(a).value()->entries();
  EXPECT_GT(entries, 0);
  EXPECT_LE(entries, ordering.factor_entries);
}

TEST_P(LuTest, TellsHowAMatrixIsSingular) {
  EXPECT_TRUE(MatchingOf({{{0, 1}, {1, 0}}, {{0, 2}, {1, 0}}}).singular);
  EXPECT_EQ(Factor({{{0, 1}, {1, 2}}, {{0, 2}, {1, 4}}}).value()->singularity(),
            Singularity::kExact);
  EXPECT_NE(Factor(Grid(9, 7, 0)).value()->singularity(), Singularity::kUnknown);
}

TEST_P(LuTest, TheSizeIsKnownBeforehandAndACheckpointCanStopTheWork) {
  const Rows a = Grid(60, 60, 1);
  const Ordering ordering = direct::Order(Copy(a), MatchingOf(a)).value();
  const int64_t foreseen = ordering.factor_bytes();
  int64_t most = 0;
  const auto factor = Factor(a, [&](int64_t bytes) {
    most = std::max(most, bytes);
    return absl::OkStatus();
  });
  EXPECT_NEAR(factor.value()->entries(), ordering.factor_entries, 0.1 * ordering.factor_entries);
  EXPECT_NEAR(most, foreseen, 0.2 * foreseen);
  EXPECT_NEAR(factor.value()->bytes(), foreseen, 0.2 * foreseen);
  const auto stopped = Factor(a, [&](int64_t bytes) {
    return bytes > 0.8 * most ? absl::CancelledError() : absl::OkStatus();
  });
  EXPECT_TRUE(absl::IsCancelled(stopped.status()));
}

SPARSED_ON_EACH_ROUTE_IN_MEMORY(LuTest);

}  // namespace
}  // namespace sparsed::test
