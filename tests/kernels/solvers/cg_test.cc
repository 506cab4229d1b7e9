#include <cstring>
#include <numeric>

#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

bool SameBits(const Numbers& a, const Numbers& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), 8 * a.size()) == 0;
}

// The residual norms of the textbook iteration with Jacobi, from zero.
Numbers TextbookHistory(const Rows& a, Numbers r, int iterations) {
  const auto dot = [](const Numbers& x, const Numbers& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  Numbers history = {std::sqrt(dot(r, r))};
  Numbers p(r.size());
  Numbers z(r.size());
  for (double last_rho = 1; std::ssize(history) <= iterations;) {
    for (int i = 0; i < std::ssize(a); ++i) z[i] = r[i] / a[i].at(i);
    const double rho = dot(r, z);
    for (size_t i = 0; i < a.size(); ++i) p[i] = z[i] + rho / last_rho * p[i];
    Numbers q(r.size());
    for (size_t i = 0; i < a.size(); ++i) {
      for (const auto& [j, value] : a[i]) q[i] += value * p[j];
    }
    const double alpha = rho / dot(p, q);
    for (size_t i = 0; i < a.size(); ++i) r[i] -= alpha * q[i];
    history.push_back(std::sqrt(dot(r, r)));
    last_rho = rho;
  }
  return history;
}

TEST_P(CgTest, SolvesSystemsOfEverySizeWithEachPreconditioner) {
  for (const auto& [width, height] : {std::pair{1, 1}, {3, 1}, {33, 1}, {41, 50}, {97, 53}}) {
    const Rows a = Grid(width, height, 0.5);
    for (const int block_size : {0, 1, 3, 32}) {
      const CgResult result = Solve(a, Random(a.size()), {.block_size = block_size});
      EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged) << a.size() << " " << block_size;
      const char* on_chip = a.size() < 100 ? "cg-one-block" : "cg-on-chip";
      EXPECT_EQ(result.algorithm, route() == CgRoute::kOnChip ? on_chip : "cg-fused");
    }
  }
}

TEST_P(CgTest, FollowsTheTextbookIterationOnEveryMultiprocessor) {
  const Rows a = Grid(301, 203, 0.01);
  const Numbers b = Random(a.size());
  const CgResult result = Solve(a, b, {.max_iterations = 12});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kIterationLimit);
  EXPECT_THAT(result.iterations, ElementsAre(12));
  const Numbers expected = TextbookHistory(a, b, 12);
  ASSERT_EQ(result.history.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_NEAR(result.history[i] / expected[i], 1, tolerance()) << i;
  }
  EXPECT_NEAR(result.residual[0] / expected.back(), 1, tolerance());
}

TEST_P(CgTest, SolvesWithScatteredEntriesAndLongRows) {
  for (const int hub_entries : {0, 200, 3000, 19000}) {
    Rows a = Diagonal(Numbers(20000, 1));
    for (int i = 1; i < std::ssize(a); ++i) Couple(a, i, static_cast<int>(random_() % i), 0.5);
    for (int i = 0; i < hub_entries; ++i) Couple(a, 19500, i, 0x1p-10);
    EXPECT_EQ(Solve(a, Random(a.size()), {.block_size = 2}).StatusOf(), SolveStatus::kConverged);
  }
}

TEST_P(CgTest, BlocksThatCoverTheMatrixSolveItInOneIteration) {
  Rows a = Diagonal(Numbers(5003, 1));
  for (int i = 0; i < std::ssize(a); ++i) {
    for (int j = i - i % 5; j < i; ++j) Couple(a, i, j, 1 + random_() % 4);
  }
  EXPECT_THAT(Solve(a, Random(a.size()), {.block_size = 5}).iterations, ElementsAre(1));
  EXPECT_GT(Solve(a, Random(a.size()), {.block_size = 4}).iterations[0], 5);
}

TEST_P(CgTest, EachRightHandSideStopsByItself) {
  for (const auto& [side, columns] : {std::pair{9, 139}, {50, 19}}) {
    const Rows a = Grid(side, side, 1);
    Numbers b = Random(a.size() * columns);
    for (size_t row = 0; row < a.size(); ++row) {
      b[row * columns] = 0;
      b[row * columns + 1] = 1;  // An eigenvector.
    }
    b[columns + 11] = b[columns - 1] = NAN;
    const CgResult result = Solve(a, b, {.columns = columns, .block_size = 0});
    EXPECT_EQ(result.iterations[0], 0);
    EXPECT_EQ(result.iterations[1], 1);
    EXPECT_GT(result.iterations[2], 5);
    EXPECT_EQ(result.summary.failures, 2);
    EXPECT_EQ(result.summary.first_failure, 11);
    EXPECT_THAT(result.summary.residual, IsNan());
    EXPECT_EQ(result.summary.iterations, std::ranges::max(result.iterations));
    ASSERT_EQ(std::ssize(result.history), (result.summary.iterations + 1) * columns);
    for (int at = 0; at < std::ssize(result.history); ++at) {
      const int column = at % columns;
      if (result.StatusOf(column) == SolveStatus::kNotFinite) continue;
      const int iteration = at / columns;
      ASSERT_EQ(std::isnan(result.history[at]), iteration > result.iterations[column]) << at;
    }
  }
}

TEST_P(CgTest, HowTheSolveIsCutChangesNoBit) {
  const Rows a = Grid(61, 47, 2);
  Numbers b = Random(3 * a.size());
  for (size_t row = 0; row < a.size(); ++row) b[3 * row + 1] = 1;
  for (const int block_size : {0, 1, 7}) {
    // Out of reach, so that the columns go through several cycles, each at its own pace.
    CgJob job{.columns = 3, .block_size = block_size, .relative_tolerance = 1e-20};
    const CgResult whole = Solve(a, b, job);
    for (const int stretch : {1, 5}) {
      job.stretch = stretch;
      const CgResult cut = Solve(a, b, job);
      EXPECT_TRUE(SameBits(cut.x, whole.x));
      EXPECT_TRUE(SameBits(cut.history, whole.history));
    }
  }
}

TEST_P(CgTest, MovingBetweenStreamsChangesNoBitAndShowsWhichColumnsHaveStopped) {
  const Rows a = Grid(40, 40, 0.1);
  Numbers b = Random(3 * a.size());
  for (size_t row = 0; row < a.size(); ++row) b[3 * row + 1] = 0;
  const auto solver = Start(a, b, {.columns = 3}).value();
  const std::array streams = {stream_, device_->CreateStream().value()};
  ASSERT_OK(solver->Advance(stream(), 2));
  EXPECT_EQ(solver->progress().stopped, 1);
  for (int turn = 1; !solver->done(); ++turn) ASSERT_OK(solver->Advance(*streams[turn % 2], 3));
  EXPECT_EQ(solver->progress().stopped, 3);
  EXPECT_TRUE(SameBits(Get(solver->outputs().x), Solve(a, b, {.columns = 3}).x));
}

TEST_P(CgTest, AHistoryGrowsOnlyWithTheIterations) {
  constexpr int kColumns = 2000;
  const int64_t before = device_->budget().used();
  device_->budget().ResetPeak();
  EXPECT_EQ(Solve(Diagonal({2, 4}), Random(2 * kColumns), {.columns = kColumns}).history.size(),
            2 * kColumns);
  EXPECT_LT(device_->budget().peak() - before, 200 * kColumns);
}

TEST_P(CgTest, AZeroRightHandSideGivesZeroWhateverTheGuess) {
  const CgResult result = Solve(Grid(5, 5, 1), Numbers(25), {.guess = Random(25)});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
  EXPECT_THAT(result.x, Each(0));
  EXPECT_THAT(result.history, ElementsAre(0));
  EXPECT_EQ(result.summary.relative_residual, 0);
}

TEST_P(CgTest, AnExactGuessTakesNoIterationAndAGoodOneFew) {
  const Rows a = Grid(20, 20, 0.25);
  const CgResult exact =
      Solve(a, Numbers(400, 1), {.guess = Numbers(400, 4), .relative_tolerance = 0});
  EXPECT_EQ(exact.StatusOf(), SolveStatus::kConverged);
  EXPECT_THAT(exact.iterations, ElementsAre(0));
  EXPECT_THAT(exact.x, Each(4));

  const Numbers b = Random(400);
  const CgResult rough = Solve(a, b, {.relative_tolerance = 100 * tolerance()});
  const CgResult warm = Solve(a, b, {.guess = rough.x});
  EXPECT_EQ(warm.StatusOf(), SolveStatus::kConverged);
  EXPECT_LT(warm.iterations[0], 0.7 * Solve(a, b).iterations[0]);
}

TEST_P(CgTest, RecoversFromAGuessThatIsFarTooLarge) {
  const CgResult result = Solve(Grid(9, 9, 1), Random(81, 1e-15), {.guess = Random(81, 1e15)});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
}

TEST_P(CgTest, TheSizeOfBDoesNotMatter) {
  const Rows a = Grid(20, 20, 0.5);
  const Numbers b = Random(400);
  const double iterations = Solve(a, b).iterations[0];
  for (const double scale : {1e-30, 1e30, single() ? 1e-35 : 1e-300, single() ? 1e37 : 1e300}) {
    Numbers scaled = b;
    for (double& number : scaled) number *= scale;
    const CgResult result = Solve(a, scaled);
    EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged) << scale;
    EXPECT_NEAR(result.iterations[0], iterations, 1) << scale;
  }
}

TEST_P(CgTest, TheLooserToleranceCounts) {
  const Rows a = Grid(20, 20, 0.5);
  const Numbers b = Random(400);
  const CgResult loose = Solve(a, b, {.absolute_tolerance = 0.5});
  EXPECT_EQ(loose.StatusOf(), SolveStatus::kConverged);
  EXPECT_GT(loose.history.end()[-2], 0.5);
  EXPECT_THAT(Solve(a, b, {.absolute_tolerance = 100}).iterations, ElementsAre(0));
}

TEST_P(CgTest, ConvergingInTheLastAllowedIterationIsConverging) {
  const Rows a = Grid(20, 20, 0.5);
  const Numbers b = Random(400);
  const auto needed = static_cast<int32_t>(Solve(a, b).iterations[0]);
  EXPECT_EQ(Solve(a, b, {.max_iterations = needed}).StatusOf(), SolveStatus::kConverged);
  EXPECT_EQ(Solve(a, b, {.max_iterations = needed - 1, .has_heavy_rows = true}).StatusOf(),
            SolveStatus::kIterationLimit);
}

TEST_P(CgTest, AToleranceBeyondTheTypeStagnatesAtItsBest) {
  const double beyond = single() ? 1e-12 : 1e-25;
  const CgResult result = Solve(Grid(30, 30, 0.5), Random(900), {.relative_tolerance = beyond});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kStagnated);
  EXPECT_LT(result.summary.relative_residual, single() ? 1e-6 : 1e-14);
  EXPECT_LT(result.iterations[0], 500);
  // In f32, 3 times the nearest number to a third rounds to exactly 1.
  if (!single()) return;
  EXPECT_EQ(Solve(Diagonal({3}), {1}, {.relative_tolerance = beyond}).StatusOf(),
            SolveStatus::kStagnated);
}

TEST_P(CgTest, AZeroOnTheDiagonalIsNotPositiveDefinite) {
  Rows a = Grid(6, 6, 1);
  for (const bool stored : {true, false}) {
    stored ? void(a[14][14] = 0) : void(a[14].erase(14));
    for (const int block_size : {0, 1, 4}) {
      const CgResult result = Solve(a, Random(36), {.block_size = block_size});
      EXPECT_EQ(result.StatusOf(), SolveStatus::kNotPositiveDefinite);
      EXPECT_EQ(result.iterations[0] == 0, block_size > 0);
    }
    EXPECT_EQ(BlocksOf(ToCsr(a), 4).failed_row(), 12);
  }
}

TEST_P(CgTest, ANegativeDefiniteSystemTakesTheIterationsOfItsNegative) {
  Rows a = Grid(60, 60, 0.1);
  const Numbers b = Random(a.size());
  const Rows positive = a;
  for (auto& row : a) {
    for (auto& [column, value] : row) value = -value;
  }
  for (const int block_size : {0, 1, 4}) {
    const CgResult result = Solve(a, b, {.block_size = block_size, .negative = true});
    EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
    EXPECT_NEAR(result.iterations[0], Solve(positive, b, {.block_size = block_size}).iterations[0],
                1);
  }
}

TEST_P(CgTest, AnIndefiniteMatrixIsFoundOut) {
  const Rows a = Grid(60, 60, -0.5);
  for (const int block_size : {0, 1}) {
    const CgResult result = Solve(a, Random(a.size()), {.block_size = block_size});
    EXPECT_EQ(result.StatusOf(), SolveStatus::kNotPositiveDefinite);
    EXPECT_GT(result.iterations[0], 0);
  }
}

TEST_P(CgTest, ASingularSystemConvergesOnlyIfItHasASolution) {
  const Rows a = Grid(8, 8, 0);
  Numbers b(64);
  b[3] = 1;
  EXPECT_EQ(Solve(a, b, {.max_iterations = 500}).StatusOf(), SolveStatus::kSingular);
  b[50] = -1;
  EXPECT_EQ(Solve(a, b).StatusOf(), SolveStatus::kConverged);
  EXPECT_EQ(Solve(Rows(3), {1, 2, 3}, {.block_size = 0}).StatusOf(), SolveStatus::kSingular);
}

TEST_P(CgTest, NanOrInfinityAnywhereIsNotFinite) {
  for (const double bad : {NAN, INFINITY}) {
    const Rows good = Grid(5, 5, 1);
    Rows off_diagonal = good;
    Rows on_diagonal = good;
    Numbers spoiled = Random(25);
    off_diagonal[3][4] = off_diagonal[4][3] = on_diagonal[7][7] = spoiled[24] = bad;
    EXPECT_EQ(Solve(off_diagonal, Random(25)).StatusOf(), SolveStatus::kNotFinite);
    EXPECT_EQ(Solve(on_diagonal, Random(25)).StatusOf(), SolveStatus::kNotFinite);
    EXPECT_EQ(Solve(good, spoiled).StatusOf(), SolveStatus::kNotFinite);
    EXPECT_EQ(Solve(good, Random(25), {.guess = spoiled}).StatusOf(), SolveStatus::kNotFinite);
  }
}

TEST_P(CgTest, ASolutionTooLargeForTheTypeIsNotFinite) {
  const double large = single() ? 1e35 : 1e305;
  EXPECT_EQ(Solve(Diagonal({1e-10, 1}), {large, large}).StatusOf(), SolveStatus::kNotFinite);
}

TEST_P(CgTest, EmptySystemsHaveConverged) {
  EXPECT_THAT(Solve({}, {}, {.columns = 2}).status, ElementsAre(1, 1));
  EXPECT_EQ(Solve(Grid(2, 2, 1), {}, {.columns = 0}).summary.failures, 0);
}

TEST_P(CgTest, RefusesOperandsAndOptionsThatDoNotFit) {
  const Rows a = Grid(2, 2, 1);
  EXPECT_THAT(Start(a, {1, 2, 3}, {}), IsInvalid("b has 3 values, not 4"));
  EXPECT_THAT(Start(a, Random(4), {.guess = {1}}), IsInvalid("the guess has 1 values"));
  EXPECT_THAT(Start(a, Random(4), {.relative_tolerance = NAN}), IsInvalid("tolerance"));
  EXPECT_THAT(Start(a, Random(4), {.max_iterations = -1}), IsInvalid("iteration limit"));
}

TEST_P(CgTest, FindsTheFirstAsymmetryThatIsMoreThanRounding) {
  const double epsilon = single() ? 0x1p-23 : 0x1p-52;
  Rows a = Grid(150, 150, 1);
  a[5][6] *= 1 + 8 * epsilon;
  a[7][900] = 8 * epsilon;  // What is left of terms that cancelled.
  a[20][21] = NAN;
  EXPECT_FALSE(FindAsymmetry(ToCsr(a), stream()).value().has_value());

  a[20000][20001] *= single() ? 1 + 1e-5 : 1 + 1e-10;  // As in a Schur complement.
  EXPECT_FALSE(FindAsymmetry(ToCsr(a), stream()).value().has_value());
  a[20000][20001] *= single() ? 1 + 1e-3 : 1 + 1e-7;
  EXPECT_EQ(FindAsymmetry(ToCsr(a), stream()).value().value_or(Asymmetry()).row, 20000);
  a[9000][17] = 0.25;
  const Asymmetry found = FindAsymmetry(ToCsr(a), stream()).value().value_or(Asymmetry());
  EXPECT_THAT(found, testing::FieldsAre(9000, 17, 0.25, 0));
}

SPARSED_ON_EACH_CG_ROUTE(CgTest);

}  // namespace
}  // namespace sparsed::test
