// BiCGStab, GMRES and MINRES, whose fixture checks every residual on the host.
#include <bit>

#include "kernels/ops/dense.h"
#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Pointwise;

constexpr RestartedMethod kBicgstab{RestartedMethod::kBicgstab};
constexpr RestartedMethod kGmres{RestartedMethod::kGmres};
constexpr RestartedMethod kMinres{RestartedMethod::kMinres};
constexpr RestartedMethod kMethods[] = {kBicgstab, kGmres, kMinres};

class RestartedTest : public CgTest {
 protected:
  // Unsymmetric, or for MINRES indefinite.
  static Rows MatrixFor(const RestartedMethod& method, int side) {
    Rows a = method.kind == RestartedMethod::kMinres ? Grid(side, side, 1) : Windy(side, 4);
    for (int i = 0; method.kind == RestartedMethod::kMinres && i < std::ssize(a); i += 5) {
      a[i][i] = -a[i][i];
    }
    return a;
  }

  CgResult SolveBy(const RestartedMethod& method, const Rows& a, const Numbers& b, CgJob job = {}) {
    job.method = method;
    job.has_heavy_rows = true;
    return Solve(a, b, job);
  }

  static bool SameBits(const Numbers& a, const Numbers& b) {
    return std::ranges::equal(a, b, {}, std::bit_cast<int64_t, double>,
                              std::bit_cast<int64_t, double>);
  }
};

TEST_P(RestartedTest, SolvesOddSizesAndColumnsWithEachPreconditioner) {
  for (const RestartedMethod& method : kMethods) {
    for (const auto& [side, columns] : {std::pair{1, 1}, {3, 11}, {33, 1}, {13, 3}}) {
      for (const int block_size : {0, 1, 5}) {
        if (block_size == 5 && method.kind == RestartedMethod::kMinres) continue;
        const Rows a = MatrixFor(method, side);
        const CgResult result = SolveBy(method, a, Random(a.size() * columns),
                                        {.columns = columns, .block_size = block_size});
        EXPECT_EQ(result.summary.failures, 0) << result.algorithm << side << " " << block_size;
      }
    }
  }
}

TEST_P(RestartedTest, WhereTheSlicesEndChangesNoBit) {
  for (const RestartedMethod& method : kMethods) {
    const Rows a = MatrixFor(method, 14);
    Numbers b = Random(3 * a.size());
    for (size_t row = 1; row < a.size(); ++row) b[3 * row] = b[3 * row + 2] = 0;
    b[2] = 0;
    const CgResult whole = SolveBy(method, a, b, {.columns = 3});
    const CgResult cut = SolveBy(method, a, b, {.columns = 3, .stretch = 1});
    EXPECT_TRUE(SameBits(cut.x, whole.x));
    EXPECT_TRUE(SameBits(cut.history, whole.history));
    EXPECT_EQ(whole.iterations[2], 0);
  }
}

TEST_P(RestartedTest, TheHistoryHasTheResidualOfEachIterate) {
  for (const RestartedMethod& method : kMethods) {
    const Rows a = MatrixFor(method, 12);
    const Numbers b = Random(a.size());
    const CgResult all = SolveBy(method, a, b);
    EXPECT_EQ(std::ssize(all.history), all.iterations[0] + 1);
    const CgResult some = SolveBy(method, a, b, {.max_iterations = 12});
    EXPECT_EQ(some.StatusOf(), SolveStatus::kIterationLimit);
    EXPECT_EQ(some.iterations[0], 12);
    EXPECT_NEAR(all.history[12], some.residual[0], 1e-3 * some.residual[0]) << all.algorithm;
  }
}

TEST_P(RestartedTest, MinimalResidualsTakeAnIterationForEachEigenvalue) {
  Numbers diagonal(600);
  for (size_t i = 0; i < diagonal.size(); ++i) diagonal[i] = std::array{-2, 1, 3, 4}[i % 4];
  for (const RestartedMethod& method : {kGmres, kMinres}) {
    EXPECT_THAT(SolveBy(method, Diagonal(diagonal), Random(600), {.block_size = 0}).iterations,
                ElementsAre(4));
  }
}

TEST_P(RestartedTest, ALongCycleOfGmresKeepsItsBasisOrthogonal) {
  Numbers diagonal(90);
  for (size_t i = 0; i < diagonal.size(); ++i) diagonal[i] = std::pow(single() ? 1.07 : 1.15, i);
  const CgResult result =
      SolveBy({RestartedMethod::kGmres, 200}, Diagonal(diagonal), Random(90), {.block_size = 0});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
  EXPECT_LE(result.iterations[0], 90);
}

TEST_P(RestartedTest, GmresTakesAPreconditionerThatChanges) {
  class Erratic final : public LinearOperator {
   public:
    int64_t rows() const override { return 0; }
    int64_t bytes() const override { return 0; }
    absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int,
                                      Stream& stream) const override {
      const MapOperand operands[] = {Broadcast(x, {x.size()}), {.number = 1.0 + calls_++ % 3}};
      const auto z = Map(Function::kMultiply, operands, x.dtype(), {x.size()}, stream);
      EXPECT_OK(stream.Copy(result.data(), z.value().data(), x.bytes()));
      return DeviceArray();
    }

   private:
    mutable int calls_ = 0;
  };
  const Rows a = Windy(10, 4);
  const Numbers b = Random(a.size());
  CgJob job{.block_size = 0};
  const CgResult plain = SolveBy(kGmres, a, b, job);
  job.change = [](LinearSystem& system) { system.preconditioner = std::make_shared<Erratic>(); };
  EXPECT_NEAR(SolveBy(kGmres, a, b, job).iterations[0], plain.iterations[0], 1);
}

TEST_P(RestartedTest, AStallOrABreakdownIsReportedWithTheGuess) {
  Rows shift(40);
  for (int i = 0; i < 40; ++i) shift[i][(i + 1) % 40] = 1;
  Numbers b(40);
  b[0] = 1;
  for (const RestartedMethod& method : {kGmres, kBicgstab}) {
    const CgResult result = SolveBy(method, shift, b, {.block_size = 0});
    EXPECT_EQ(result.StatusOf(), SolveStatus::kBreakdown);
    EXPECT_EQ(result.summary.broke_down, 1);
    EXPECT_THAT(result.x, Each(0));
  }
  EXPECT_EQ(SolveBy({RestartedMethod::kGmres, 40}, shift, b).iterations[0], 40);
}

TEST_P(RestartedTest, BicgstabRecoversWhereOnlyAnIdentityRowIsLoaded) {
  Rows a = Windy(10, 1);
  a[0] = {{0, 1}};
  Numbers b(100);
  b[0] = 1;
  EXPECT_EQ(SolveBy(kBicgstab, a, b).StatusOf(), SolveStatus::kConverged);
}

TEST_P(RestartedTest, AHeavyRowDoesNotHideTheRest) {
  Rows a = Grid(30, 1, 0);
  Numbers b(30);
  a[0][0] = a[29][29] = b[0] = b[29] = single() ? 1e12 : 1e30;
  for (const RestartedMethod& method : kMethods) {
    const CgResult result = SolveBy(method, a, b);
    EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged) << result.algorithm;
    EXPECT_THAT(result.x, Each(DoubleNear(1, 200 * tolerance())));
  }
}

TEST_P(RestartedTest, TheSizesOfAAndBDoNotMatter) {
  for (const RestartedMethod& method : kMethods) {
    const Rows a = MatrixFor(method, 9);
    const Numbers b = Random(a.size());
    const double iterations = SolveBy(method, a, b).iterations[0];
    for (const int exponent : {-1, 1}) {
      const double size = std::ldexp(1, exponent * (single() ? 40 : 300));
      Numbers scaled = b;
      for (double& element : scaled) element *= size;
      EXPECT_THAT(SolveBy(method, Scaled(a, [&](int64_t) { return size; }), scaled).iterations,
                  ElementsAre(iterations));
    }
  }
}

TEST_P(RestartedTest, MinresFindsTheLeastResidualOfASingularSystem) {
  Numbers b(64);
  b[3] = 8;
  const CgResult result = SolveBy(kMinres, Grid(8, 8, 0), b, {.block_size = 0});
  EXPECT_EQ(result.StatusOf(), SolveStatus::kSingular);
  EXPECT_NEAR(result.residual[0], 1, 2e-3);
  EXPECT_THAT(result.x, Each(DoubleNear(0, 100)));
}

TEST_P(RestartedTest, WhatIsNotFiniteOrOutOfReachIsReported) {
  for (const RestartedMethod& method : kMethods) {
    Rows a = MatrixFor(method, 6);
    Numbers b = Random(2 * a.size());
    b[1] = NAN;
    const CgResult result = SolveBy(method, a, b, {.columns = 2, .relative_tolerance = 1e-25});
    EXPECT_EQ(result.StatusOf(0), SolveStatus::kStagnated) << result.algorithm;
    EXPECT_EQ(result.StatusOf(1), SolveStatus::kNotFinite);
    a[3][4] = INFINITY;
    EXPECT_EQ(SolveBy(method, a, Random(a.size())).StatusOf(), SolveStatus::kNotFinite);
    EXPECT_THAT(SolveBy(method, {}, {}, {.columns = 2}).status, ElementsAre(1, 1));
  }
}

TEST_P(RestartedTest, JacobiTakesTheSchurComplementWhereTheDiagonalIsZero) {
  const Rows a = {
      {{0, 2}, {1, 1}, {2, 4}}, {{0, 1}, {1, 4}, {2, 2}}, {{0, 1}, {1, 4}}, {{3, -8}}, {}};
  const RowStructure rows = ClassifyRows(ToCsr(a), stream()).value();
  EXPECT_THAT(Get(rows.inverse_diagonal), ElementsAre(0.5, 0.25, -0.25, -0.125, 0));
  EXPECT_THAT(Get(rows.weights.weights), ElementsAre(0.25, 0.25, 0.25, 0.125, 0));
  EXPECT_EQ(rows.identity_rows, 1);
  EXPECT_EQ(rows.constraint_rows, 1);
  EXPECT_THAT(Get(LeadingBlock(ToCsr(a), rows, stream()).value()),
              ElementsAre(2, 1, 0, 1, 4, 0, 0, 0, 0));
  const DeviceArray b = Put(Numbers{1, 1, 1, 4, 1}, dtype());
  EXPECT_THAT(Get(MeetIdentityRows(ToCsr(a), rows, b, {}, stream()).value()),
              ElementsAre(0, 0, 0, -0.5, 0));

  // The first block needs a pivot, and the second is singular.
  const DeviceArray z = Put(Numbers(5, NAN), dtype());
  const auto blocks = BlockJacobi::InvertAny(ToCsr(a), rows.inverse_diagonal, 3, stream());
  ASSERT_OK(blocks.value().Apply(Put(Numbers{16, 15, 9, 8, 1}, dtype()), z, 1, stream()).status());
  EXPECT_THAT(Get(z), Pointwise(DoubleNear(1e-5), Numbers{1, 2, 3, -1, 0}));
}

SPARSED_ON_EACH_ROUTE_IN_MEMORY(RestartedTest);

}  // namespace
}  // namespace sparsed::test
