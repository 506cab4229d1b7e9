// What conjugate gradient calls converged, and what it returns when it has not.
#include <numeric>

#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::Pointwise;

// The second difference on a line whose ends are held at zero.
Rows Line(int points) {
  Rows a(points);
  for (int i = 1; i < points; ++i) Couple(a, i, i - 1, 1);
  a.front()[0] += 1;
  a.back()[points - 1] += 1;
  return a;
}

double Largest(const Numbers& x) {
  return std::abs(std::ranges::max(x, {}, [](double element) { return std::abs(element); }));
}

class CgOutcomeTest : public CgTest {
 protected:
  // A random load whose mean is `mean`, in each of the columns.
  Numbers LoadWithMean(size_t rows, double mean, int columns = 1) {
    const Numbers load = Random(rows);
    const double shift = mean - std::reduce(load.begin(), load.end()) / rows;
    Numbers b;
    for (const double element : load) b.insert(b.end(), columns, element + shift);
    return b;
  }
};

TEST_P(CgOutcomeTest, BoundaryValuesSetByAPenaltyReachTheInterior) {
  constexpr int kSide = 70;
  for (const double penalty : {1e9, 1e18, 1e30}) {
    Rows a = Grid(kSide, kSide, 0);
    Numbers b(a.size());
    Numbers expected(a.size());
    // The weights across the grid's rows are all one, so x rises evenly from the first to the last.
    for (int i = 0; i < std::ssize(a); ++i) {
      const int row = i / kSide;
      expected[i] = 0.3 + 0.4 * row / (kSide - 1);
      if (row == 0 || row == kSide - 1) b[i] = expected[i] * (a[i][i] = penalty);
    }
    for (const int block_size : {0, 1, 4}) {
      const CgResult result =
          Solve(a, b, {.block_size = block_size, .relative_tolerance = single() ? 1e-5 : 1e-10});
      EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged) << penalty << " " << block_size;
      EXPECT_THAT(result.x, Pointwise(DoubleNear(single() ? 1e-3 : 1e-7), expected));
    }
  }
}

TEST_P(CgOutcomeTest, HeavyRowsDoNotMakeAnUnfinishedSolveConverged) {
  Rows a = Line(101);
  Numbers b(101);
  a[0][0] = a[100][100] = b[0] = b[100] = 1e12;
  for (const int block_size : {0, 1, 4}) {
    const CgResult result =
        Solve(a, b, {.block_size = block_size, .max_iterations = 5, .has_heavy_rows = true});
    EXPECT_LT(result.summary.relative_residual, tolerance());
    EXPECT_EQ(result.StatusOf(), SolveStatus::kIterationLimit);
  }
}

TEST_P(CgOutcomeTest, ASingularSystemWithNoSolutionGivesAnIterateThatHasNotDrifted) {
  // Alternating signs hide the null space, which a constant one would not be.
  const auto sign = [](int64_t row) { return row % 2 == 0 ? 1.0 : -1.0; };
  const Rows a = Scaled(Grid(60, 50, 0), sign);
  for (const double mean : {single() ? 1e-3 : 1e-6, 1e-2}) {
    for (const int limit : {450, 5000}) {
      Numbers b = LoadWithMean(a.size(), mean, 2);
      for (int64_t at = 0; at < std::ssize(b); ++at) b[at] *= sign(at / 2);
      CgJob job{.columns = 2, .max_iterations = limit};
      const CgResult result = Solve(a, b, job);
      EXPECT_EQ(result.summary.failures, 2);
      // No x gets below 1.7 times the mean.
      EXPECT_LT(result.summary.relative_residual, 30 * mean);
      EXPECT_LT(Largest(result.x), 100);
      job.stretch = 7;
      EXPECT_TRUE(Solve(a, b, job).x == result.x);
    }
  }
}

TEST_P(CgOutcomeTest, AConstantNullSpaceIsProjectedOutOfXAndB) {
  Rows a = Grid(30, 20, 0);
  Numbers b = LoadWithMean(a.size(), 0);
  Numbers guess = Random(a.size());
  a.emplace_back();
  b.push_back(0);
  guess.push_back(7);
  for (const int block_size : {0, 1, 4}) {
    const CgResult exact = Solve(a, b, {.block_size = block_size, .guess = guess});
    EXPECT_EQ(exact.StatusOf(), SolveStatus::kConverged);
    EXPECT_EQ(exact.x.back(), 7);
    EXPECT_NEAR(std::accumulate(exact.x.begin(), exact.x.end() - 1, 0.0),
                std::accumulate(guess.begin(), guess.end() - 1, 0.0), tolerance());

    Numbers loaded = b;
    for (size_t row = 0; row + 1 < b.size(); ++row) loaded[row] = Rounded(b[row] + 0.25);
    const CgResult off = Solve(a, loaded, {.block_size = block_size, .guess = guess});
    EXPECT_EQ(off.StatusOf(), SolveStatus::kSingular);
    EXPECT_NEAR(off.summary.failed.b_mean, 0.25, 1e-6);
    EXPECT_EQ(off.summary.broke_down, 0);
    EXPECT_THAT(off.x, Pointwise(DoubleNear(100 * tolerance()), exact.x));
  }
}

TEST_P(CgOutcomeTest, ASingularSystemSettlesAtThePrecisionOfItsType) {
  constexpr int kSide = 70;
  Numbers b(size_t{kSide} * kSide);
  for (size_t row = 0; row < b.size(); ++row) b[row] = row % kSide < kSide / 2 ? 0.3 : -0.3;
  const CgResult result =
      Solve(Grid(kSide, kSide, 0), b,
            {.relative_tolerance = single() ? 1e-5 : 1e-10, .may_settle = true});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
}

TEST_P(CgOutcomeTest, ALoadAlongTheNullSpaceIsNotSolvedFor) {
  const CgResult result =
      Solve(Grid(20, 20, 0), Numbers(400, 1), {.guess = Random(400, 1e-3), .may_settle = true});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kSingular);
  EXPECT_LT(Largest(result.x), 1e-3);
}

TEST_P(CgOutcomeTest, AToleranceBeyondTheTypeDoesNotSpoilASingularSolve) {
  const Rows a = Grid(30, 30, 0);
  const CgResult result = Solve(a, LoadWithMean(a.size(), 0), {.relative_tolerance = 1e-25});
  EXPECT_LT(result.summary.relative_residual, single() ? 1e-4 : 1e-12);
  EXPECT_LT(Largest(result.x), 100);
}

TEST_P(CgOutcomeTest, RunningOutOfIterationsKeepsTheLastThoughItsResidualHasRisen) {
  const CgResult result = Solve(Line(500), Numbers(500, 1), {.max_iterations = 1});
  EXPECT_GT(result.summary.relative_residual, 10);
  EXPECT_THAT(result.x, Each(DoubleNear(250, 1e-3)));
}

TEST_P(CgOutcomeTest, AnEmptyRowKeepsItsGuessAndTakesNoLoad) {
  for (const bool stored : {false, true}) {
    Rows a = Line(3);
    a.resize(5);
    a[4][4] = 2;
    if (stored) a[3][3] = 0;
    for (const int block_size : {0, 1, 2}) {
      const CgJob job{.block_size = block_size, .guess = {0, 0, 0, 7, 0}};
      const CgResult result = Solve(a, {0, 0, 4, 0, 1}, job);
      EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
      EXPECT_THAT(result.x, Pointwise(DoubleNear(tolerance()), Numbers{1, 2, 3, 7, 0.5}));
      const CgResult loaded = Solve(a, {0, 0, 4, 1, 1}, job);
      EXPECT_EQ(loaded.StatusOf(), SolveStatus::kSingular);
      EXPECT_EQ(loaded.iterations[0], 0);
    }
  }
}

TEST_P(CgOutcomeTest, AnXThatIsRightToItsRoundingMaySettle) {
  constexpr int kPoints = 300;
  const Numbers b(kPoints, 0.3);
  CgJob job{.relative_tolerance = single() ? 1e-5 : 1e-13};
  EXPECT_EQ(Solve(Line(kPoints), b, job).StatusOf(), SolveStatus::kStagnated);
  job.may_settle = true;
  const CgResult result = Solve(Line(kPoints), b, job);
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
  for (int i = 0; i < kPoints; ++i) {
    EXPECT_NEAR(result.x[i] / (Rounded(0.3) * (i + 1) * (kPoints - i) / 2), 1,
                *job.relative_tolerance);
  }
}

TEST_P(CgOutcomeTest, AnF32MatrixIsSolvedInTheTypeOfB) {
  const Rows a = Grid(70, 70, 0.5);
  const Numbers b = Random(2 * a.size());
  for (const int columns : {1, 2}) {
    const CgJob job{.columns = columns, .matrix_dtype = DType::kF32};
    EXPECT_EQ(Solve(a, {b.begin(), b.begin() + columns * std::ssize(a)}, job).summary.failures, 0);
  }
}

SPARSED_ON_EACH_CG_ROUTE(CgOutcomeTest);

}  // namespace
}  // namespace sparsed::test
