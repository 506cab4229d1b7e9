// The choice of a method, and the life of a factor in the server.
#include <thread>

#include "kernels/solvers/hash.h"
#include "server/memory/host_analysis.h"
#include "tests/server/fixture.h"
#include "tests/server/ops/line.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::IsInvalid;
using test::Line;
using test::Numbers;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr char kDirect[] = "method: SOLVE_METHOD_DIRECT ";

std::string Solve(const std::string& options = "", const std::string& a = "S") {
  return fmt::format("solve {{ a {{ name: '{}' }} b {{ name: 'b' }} {} }}", a, options);
}

// The text of a matrix whose entry (i, j) is entry(i, j), for j within `reach` of i.
std::string Band(int rows, int reach, absl::FunctionRef<double(int, int)> entry) {
  std::vector<int> is;
  std::vector<int> js;
  Numbers values;
  for (int i = 0; i < rows; ++i) {
    for (int j = std::max(0, i - reach); j < std::min(rows, i + reach + 1); ++j) {
      if (entry(i, j) == 0) continue;
      is.push_back(i);
      js.push_back(j);
      values.push_back(entry(i, j));
    }
  }
  return test::SquareCoo(rows, is, js, values);
}

class MethodsTest : public test::ServerTest {
 protected:
  ~MethodsTest() override { HostAnalysis::SetLimit(limit_); }

  void Use(const std::string& matrix, int rows) {
    ASSERT_OK(Upload("S", matrix));
    ASSERT_OK(Upload("b", Dense({rows}, Numbers(rows, 1))));
  }
  void UseWind(int rows) {
    Use(Band(rows, 1, [](int i, int j) { return j == i ? 4 : j < i ? -3 : -1; }), rows);
  }

  v1::StepResult ResultOf(const std::string& operation) {
    return Execute("steps { outputs { name: 'x' } " + operation + " }").value().steps(0);
  }
  // Of a solve that converges.
  std::pair<v1::SolveMethod, v1::Preconditioner> WayOf(const std::string& operation) {
    const v1::StepResult step = ResultOf(operation);
    EXPECT_EQ(step.failure(), "");
    return {step.solve().method(), step.solve().preconditioner()};
  }
  v1::SolveMethod MethodOf(const std::string& operation) { return WayOf(operation).first; }

  // The thread of a build lets go of it just after the request has its result.
  static void AwaitHostBytes(int64_t bytes) {
    while (HostAnalysis::used() != bytes) std::this_thread::yield();
  }

  const int64_t limit_ = HostAnalysis::limit();
};

TEST_P(MethodsTest, AutoChoosesFromTheMatrix) {
  Use(Line(50, -2, 1), 50);
  EXPECT_EQ(MethodOf(Solve()), v1::SOLVE_METHOD_CG);
  EXPECT_THAT(WayOf(Solve("preconditioner: PRECONDITIONER_AMG")),
              testing::Pair(v1::SOLVE_METHOD_CG, v1::PRECONDITIONER_AMG));
  UseWind(50);
  EXPECT_EQ(MethodOf(Solve()), v1::SOLVE_METHOD_DIRECT);
  EXPECT_EQ(MethodOf(Solve("preconditioner: PRECONDITIONER_JACOBI")), v1::SOLVE_METHOD_BICGSTAB);
  Use(Band(10'201, 101,
           [](int i, int j) {
             return j == i ? 5 : j == i - 1 ? -2 : j == i + 1 || std::abs(i - j) == 101 ? -1 : 0;
           }),
      10'201);
  EXPECT_THAT(WayOf(Solve("method: SOLVE_METHOD_GMRES")),
              testing::Pair(v1::SOLVE_METHOD_GMRES, v1::PRECONDITIONER_AMG));
  Use(Line(50, 0), 50);
  EXPECT_EQ(MethodOf(Solve("preconditioner: PRECONDITIONER_JACOBI")), v1::SOLVE_METHOD_MINRES);
}

TEST_P(MethodsTest, BoundaryRowsOfTheIdentityLeaveAMatrixToConjugateGradient) {
  for (const double sign : {1, -1}) {
    const auto entry = [&](int i, int j) {
      return i == 0 || i == 2999 ? 3.0 * (i == j) : sign * (i == j ? 2 : -1);
    };
    Numbers b(3000);
    b.back() = 3 * 2999;
    ASSERT_OK(Upload("S", Band(3000, 1, entry)));
    ASSERT_OK(Upload("b", Dense({3000}, b)));
    for (const char* name : {"JACOBI", "BLOCK_JACOBI", "AMG"}) {
      EXPECT_EQ(MethodOf(Solve(fmt::format("preconditioner: PRECONDITIONER_{}", name))),
                v1::SOLVE_METHOD_CG);
      EXPECT_NEAR(Read("x")[1234], 1234, 0.01);
    }
  }
}

TEST_P(MethodsTest, AutoGoesOnWhenItsChoiceFailsButKeepsWhatWasNamed) {
  Use(Line(60, 0.5), 60);
  v1::SolveOutcome outcome = ResultOf(Solve()).solve();
  EXPECT_EQ(outcome.method(), v1::SOLVE_METHOD_DIRECT);
  EXPECT_EQ(outcome.fallback(), "cg with jacobi broke down");
  EXPECT_THAT(WayOf(Solve("preconditioner: PRECONDITIONER_NONE")),
              testing::Pair(v1::SOLVE_METHOD_MINRES, v1::PRECONDITIONER_NONE));
  EXPECT_THAT(WayOf(Solve("preconditioner: PRECONDITIONER_BLOCK_JACOBI block_size: 32")),
              testing::Pair(v1::SOLVE_METHOD_GMRES, v1::PRECONDITIONER_BLOCK_JACOBI));
  EXPECT_EQ(ResultOf(Solve("method: SOLVE_METHOD_CG")).solve().status(),
            v1::SOLVE_STATUS_NOT_POSITIVE_DEFINITE);
}

TEST_P(MethodsTest, ASlowIterationGivesWayToAFactorUnlessALimitComesFirst) {
  Numbers b(9000);
  b[0] = 1;
  ASSERT_OK(Upload("S", Line(9000)));
  ASSERT_OK(Upload("b", Dense({9000}, b)));
  const Numbers x = Compute(Solve());
  EXPECT_EQ(MethodOf(Solve()), v1::SOLVE_METHOD_DIRECT);
  EXPECT_TRUE(Read("x") == x);  // Though the factor is now kept.
  EXPECT_EQ(ResultOf(Solve("max_iterations: 100")).solve().iterations(), 100);
}

TEST_P(MethodsTest, ANamedMethodThatDoesNotSuitIsRefusedWithOneThatDoes) {
  UseWind(5);
  EXPECT_THAT(Evaluate(Solve("method: SOLVE_METHOD_MINRES")),
              FailsFor(v1::ERROR_REASON_NOT_SYMMETRIC, "Use the method gmres"));
  ASSERT_OK(Upload("T", Line(5, 0)));
  EXPECT_THAT(Evaluate(Solve("method: SOLVE_METHOD_CG", "T")), IsInvalid("Use the method minres"));
  ASSERT_OK(Upload("T", Line(5)));
  EXPECT_THAT(Evaluate(Solve("method: SOLVE_METHOD_CG approximate_inverse { name: 'S' }", "T")),
              IsInvalid("is not symmetric. Use the method gmres"));
  EXPECT_THAT(WayOf(Solve("approximate_inverse { name: 'S' }", "T")),
              testing::Pair(v1::SOLVE_METHOD_GMRES, v1::PRECONDITIONER_MATRIX));
}

TEST_P(MethodsTest, AnExactInverseTakesOneIterationOfAnyMethod) {
  Use(Line(3), 3);
  const Numbers inverse = {3, 2, 1, 2, 4, 2, 1, 2, 3};
  ASSERT_OK(Upload("M", Band(3, 2, [&](int i, int j) { return inverse[3 * i + j] / 4; })));
  for (const char* name : {"CG", "MINRES", "GMRES", "BICGSTAB"}) {
    const std::string options =
        fmt::format("method: SOLVE_METHOD_{} approximate_inverse {{ name: 'M' }}", name);
    EXPECT_EQ(ResultOf(Solve(options)).solve().iterations(), 1);
    EXPECT_THAT(Read("x"), Pointwise(DoubleNear(1e-14), Numbers{1.5, 2, 1.5}));
  }
}

TEST_P(MethodsTest, ASingularSystemSaysSoAndHasItsBestX) {
  // The rows are 1 2 3, 4 5 6 and 7 8 9, whose last pivot is zero or only rounding.
  ASSERT_OK(Upload("S", Band(3, 2, [](int i, int j) { return 3 * i + j + 1; })));
  ASSERT_OK(Upload("b", Dense({3}, {6, 0, 0})));
  const v1::StepResult step = ResultOf(Solve());
  EXPECT_EQ(step.solve().status(), v1::SOLVE_STATUS_SINGULAR);
  EXPECT_THAT(step.failure(), HasSubstr(R"(A "S" is singular)"));
  EXPECT_NEAR(step.solve().residual(), std::sqrt(6), 1e-6);
  EXPECT_THAT(Read("x"), testing::Each(DoubleNear(0, 100)));

  Use(Line(3, 0), 3);
  const v1::SolveOutcome named = ResultOf(Solve(kDirect)).solve();
  EXPECT_EQ(named.status(), v1::SOLVE_STATUS_SINGULAR);
  EXPECT_EQ(named.method(), v1::SOLVE_METHOD_DIRECT);
}

TEST_P(MethodsTest, AFactorStaysWithItsMatrixAndItsOrderingWithThePattern) {
  AwaitHostBytes(0);
  UseWind(2000);
  const int64_t factor = ResultOf(Solve(kDirect)).solve().factor_bytes();
  const int64_t matching = 12 * 2000;
  const int64_t ordering = 4 * 2000;
  AwaitHostBytes(matching + ordering + factor);
  ASSERT_OK(
      Execute("steps { outputs { name: 'T' } with_values { a { name: 'S' } order: "
              "VALUE_ORDER_STORED values { " +
              Dense({5998}, Numbers(5998, 1)) + " } } }"));
  const int64_t other = ResultOf(Solve(kDirect, "T")).solve().factor_bytes();
  AwaitHostBytes(2 * matching + ordering + factor + other);
  for (const char* name : {"S", "T"}) ASSERT_OK(store_->Delete(test::Named(name)));
  AwaitHostBytes(0);
}

TEST_P(MethodsTest, AFactorThatDoesNotFitIsRefusedWithItsSizeAndAnIdleOneMakesRoom) {
  const auto grid = [](int i, int j) {
    return j == i ? 5 : j == i - 1 ? -2 : j == i + 1 || std::abs(i - j) == 60 ? -1 : 0;
  };
  Use(Band(3600, 60, grid), 3600);
  ASSERT_OK(Upload("T", Band(3600, 60, grid)));
  HostAnalysis::SetLimit(2 << 20);
  EXPECT_THAT(Evaluate(Solve(kDirect)),
              FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "MiB but only 2.0 MiB is free on the host"));
  const v1::SolveOutcome outcome = ResultOf(Solve()).solve();
  EXPECT_EQ(outcome.status(), v1::SOLVE_STATUS_CONVERGED);
  EXPECT_THAT(outcome.fallback(), HasSubstr("--factor-memory-limit"));

  HostAnalysis::SetLimit(11 << 19);
  const Numbers x = Compute(Solve(kDirect));
  for (const char* name : {"T", "S"}) {
    EXPECT_TRUE(Compute(Solve(kDirect, name)) == x);
    EXPECT_LT(HostAnalysis::used(), 5 << 19);
  }

  // There is room to build only one at a time, so the others wait.
  std::vector<Running> solves;
  for (const std::string name : {"U", "V", "W"}) {
    ASSERT_OK(Upload(name, Band(3600, 60, grid)));
  }
  for (const std::string name : {"U", "V", "W"}) {
    solves.push_back(Start("steps { " + Solve(kDirect, name) + " }", {.peer = name}));
  }
  for (Running& running : solves) EXPECT_OK(running.reply.get());
}

TEST_P(MethodsTest, LongFactorisationsHoldUpNobodyAndStopWhenCancelled) {
  AwaitHostBytes(0);
  // Its ties go anywhere, so its factor is nearly dense.
  const auto tied = [](int i, int j) { return i == j ? 30 : Mix64(4000 * i + j) % 500 == 0; };
  Use(Band(4000, 4000, tied), 4000);
  std::vector<Running> solves;
  for (int i = 0; i < 6; ++i) {
    solves.push_back(
        Start("steps { " + Solve(kDirect) + " } " + test::kEndless, {.peer = std::to_string(i)}));
  }
  while (HostAnalysis::used() < 10 << 20) std::this_thread::yield();
  const int64_t one_factor = HostAnalysis::used();
  EXPECT_THAT(Compute("solve { a { " + Line(2, 0) + " } b { " + Dense({2}, {1, 2}) + " } }"),
              Pointwise(DoubleNear(1e-14), Numbers{-2, -1}));
  EXPECT_LT(HostAnalysis::used(), 1.5 * one_factor);
  for (Running& running : solves) running.cancel();
  for (Running& running : solves) {
    EXPECT_THAT(running.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, ""));
  }
  AwaitHostBytes(0);
}

SPARSED_ON_EACH_BACKEND(MethodsTest);

}  // namespace
}  // namespace sparsed
