#include <thread>

#include "tests/server/fixture.h"
#include "tests/server/ops/line.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::IsInvalid;
using test::IsMismatch;
using test::LastNumbers;
using test::Line;
using test::Numbers;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;

constexpr char kCg[] = "method: SOLVE_METHOD_CG ";

// Solves with the matrix "S".
std::string Solve(const std::string& b, const std::string& options = "") {
  return fmt::format("solve {{ a {{ name: 'S' }} b {{ {} }} {} }}", b, options);
}

class SolveTest : public test::ServerTest {
 protected:
  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    ASSERT_OK(Upload("S", Line(3)));
  }

  // Makes "S" a line, and "b" a load on its first point.
  void UseLine(int points) {
    Numbers b(points);
    b[0] = 1;
    ASSERT_OK(Upload("S", Line(points)));
    ASSERT_OK(Upload("b", Dense({points}, b)));
  }

  v1::StepResult ResultOf(const std::string& operation) {
    return Execute("steps { " + operation + " }").value().steps(0);
  }
};

TEST_P(SolveTest, GivesEachOutputForAVectorAndForColumns) {
  const std::string outputs = R"(outputs { name: "solution" }
      outputs { output: "status" name: "status" } outputs { output: "iterations" name: "count" }
      outputs { output: "residual" name: "residual" } outputs { output: "history" name: "history" })";
  v1::StepResult step = ResultOf(Solve(Dense({3}, {0, 0, 4})) + outputs);
  EXPECT_EQ(step.failure(), "");
  EXPECT_EQ(step.solve().status(), v1::SOLVE_STATUS_CONVERGED);
  EXPECT_EQ(step.solve().iterations(), 3);
  EXPECT_THAT(Read("solution"), Pointwise(DoubleNear(1e-14), Numbers{1, 2, 3}));
  EXPECT_THAT(Read("history"), Pointwise(DoubleNear(1e-14), Numbers{4, 2, 4.0 / 3, 0}));
  EXPECT_THAT(Find("status").value().value.shape(), ElementsAre());

  step = ResultOf(Solve(Dense({3, 2}, {0, 0, 0, 0, 0, 4}), "max_iterations: 2") + outputs);
  EXPECT_THAT(step.failure(), HasSubstr("1 of 2 right-hand sides did not converge; the first is "
                                        "column 1: it reached the limit of 2 iterations"));
  EXPECT_EQ(step.solve().status(), v1::SOLVE_STATUS_ITERATION_LIMIT);
  EXPECT_NEAR(step.solve().relative_residual(), 1.0 / 3, 1e-15);
  EXPECT_THAT(Read("status"),
              ElementsAre(v1::SOLVE_STATUS_CONVERGED, v1::SOLVE_STATUS_ITERATION_LIMIT));
  EXPECT_THAT(Read("count"), ElementsAre(0, 2));
  EXPECT_THAT(Read("residual"), Pointwise(DoubleNear(1e-14), Numbers{0, 4.0 / 3}));
  EXPECT_THAT(Read("history"), ElementsAre(0, 4, IsNan(), 2, IsNan(), DoubleNear(4.0 / 3, 1e-14)));
}

TEST_P(SolveTest, LaterStepsReadTheHistoryWhoseLengthNoCheckKnew) {
  EXPECT_THAT(Compute("sum { x { step: 's' output: 'history' } }",
                      "steps { id: 's' " + Solve(Dense({3}, {0, 0, 3})) + " }"),
              ElementsAre(DoubleNear(5.5, 1e-14)));
}

TEST_P(SolveTest, SaysInWordsWhyItFailed) {
  const std::string b = Dense({3}, {1, 2, 4});
  EXPECT_THAT(ResultOf(Solve(Dense({3}, {1, NAN, 1}))).failure(), HasSubstr("b is not finite"));
  EXPECT_THAT(
      ResultOf(Solve(b, "initial_guess { " + Dense({3}, {0, INFINITY, 0}) + " }")).failure(),
      HasSubstr(R"(A "S" or the initial guess is not finite)"));
  ASSERT_OK(Upload("S", Line(3, 0.5)));
  EXPECT_THAT(
      ResultOf(Solve(b, kCg)).failure(),
      HasSubstr(R"(A "S" is not definite, as iteration 1 shows, and needs the method minres)"));
  UseLine(50);
  EXPECT_THAT(ResultOf(Solve("name: 'b'", "relative_tolerance: 1e-30")).failure(),
              HasSubstr("it stagnated at the precision of f64"));
}

TEST_P(SolveTest, SaysWhichRowsAreInTheWay) {
  ASSERT_OK(Upload("S", R"(sparse { rows: 3 columns: 3 offsets { numbers: [0, 1, 1, 2] }
      column_indices { numbers: [0, 2] } values { numbers: [1, 1] } })"));
  EXPECT_THAT(
      ResultOf(Solve("name: 'x'")).failure(),
      HasSubstr(R"(b "x" must be zero in the rows of A "S" that are empty, of which 1 is)"));
  ASSERT_OK(Upload("S", R"(sparse { rows: 3 columns: 3 offsets { numbers: [0, 2, 5, 7] }
      column_indices { numbers: [0, 1, 0, 1, 2, 1, 2] }
      values { numbers: [1e20, -1, -1, 2, -1, -1, 2] } })"));
  EXPECT_THAT(ResultOf(Solve(Dense({3}, {1e20, 0, 0}), "max_iterations: 1")).failure(),
              HasSubstr("0.5 once each row is divided by its scale"));
}

TEST_P(SolveTest, OnlyTheDefaultToleranceGivesWayToRounding) {
  ASSERT_OK(Upload("S", Line(300)));
  ASSERT_OK(Execute(R"(steps { outputs { name: 'S' } cast { x { name: 'S' } dtype: D_TYPE_F32 } }
      steps { outputs { name: 'b' } fill { shape: 300 dtype: D_TYPE_F32 value: 0.3 } })"));
  EXPECT_EQ(ResultOf(Solve("name: 'b'")).solve().status(), v1::SOLVE_STATUS_CONVERGED);
  EXPECT_EQ(ResultOf(Solve("name: 'b'", "relative_tolerance: 1e-5")).solve().status(),
            v1::SOLVE_STATUS_STAGNATED);
}

TEST_P(SolveTest, AnF32MatrixIsSolvedInF64ForAnF64RightHandSide) {
  ASSERT_OK(Upload("S", Line(3, 3)));
  ASSERT_OK(Execute("steps { outputs { name: 'S' } cast { x { name: 'S' } dtype: D_TYPE_F32 } }"));
  for (const char* preconditioner : {"NONE", "JACOBI", "BLOCK_JACOBI"}) {
    EXPECT_THAT(
        Compute(Solve(Dense({3}, {0.1, 0.2, 0.7}),
                      fmt::format("relative_tolerance: 1e-14 preconditioner: PRECONDITIONER_{}",
                                  preconditioner))),
        Pointwise(DoubleNear(1e-14), Numbers{0.1, 0.2, 0.3}));
  }
}

TEST_P(SolveTest, AFailureOrARefusalLeavesNoTrace) {
  const std::string before = Snapshot();
  EXPECT_THAT(Execute("steps { require_success: true outputs { name: 'x' } " +
                      Solve("name: 'x'", "max_iterations: 1") + " }"),
              FailsFor(v1::ERROR_REASON_NUMERICAL_FAILURE, "step 0 (solve): did not converge"));
  EXPECT_THAT(Evaluate("solve { a { name: 'A' } b { name: 'x' } method: SOLVE_METHOD_CG }"),
              FailsFor(v1::ERROR_REASON_NOT_SYMMETRIC,
                       R"(A "A" is not symmetric, as cg needs: entry (0, 2) is 2 )"
                       "but entry (2, 0) is 4"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(SolveTest, RefusesWhatDoesNotFitBeforeItRuns) {
  const auto with = [&](const std::string& options) {
    return Evaluate(Solve("name: 'x'", options));
  };
  EXPECT_THAT(Evaluate(Solve(Dense({2}, {1, 2}))), IsMismatch(R"(b has 2 rows but A "S" has 3)"));
  EXPECT_THAT(Evaluate(Solve(Dense({3}, {1, 2, 3}, "F32"))), IsMismatch("b is f32"));
  EXPECT_THAT(Evaluate(Solve(Dense({}, {1}))), IsMismatch("a vector or a matrix"));
  EXPECT_THAT(Evaluate("solve { a { sparse { rows: 1 columns: 3 offsets { numbers: [0, 0] } } } "
                       "b { name: 'x' } }"),
              IsMismatch("must be square"));
  EXPECT_THAT(with("initial_guess { " + Dense({3, 1}, {1, 2, 3}) + " }"), IsMismatch("guess"));
  EXPECT_THAT(with("relative_tolerance: nan"), IsInvalid("relative_tolerance"));
  EXPECT_THAT(with("absolute_tolerance: -1"), IsInvalid("absolute_tolerance"));
  EXPECT_THAT(with("max_iterations: 2147483648"), IsInvalid("max_iterations"));
  EXPECT_THAT(with("preconditioner: 9"), IsInvalid("no preconditioner 9"));
  EXPECT_THAT(with("method: 9"), IsInvalid("no method 9"));
  EXPECT_THAT(with("restart: 5"), IsInvalid("needs the method gmres"));
  EXPECT_THAT(with("method: SOLVE_METHOD_GMRES restart: 257"), IsInvalid("from 1 to 256"));
  EXPECT_THAT(with("method: SOLVE_METHOD_DIRECT preconditioner: PRECONDITIONER_AMG"),
              IsInvalid("takes no preconditioner"));
  EXPECT_THAT(with("approximate_inverse { name: 'S' } preconditioner: PRECONDITIONER_JACOBI"),
              IsInvalid("not both"));
  EXPECT_THAT(with("approximate_inverse { " + Line(4) + " }"), IsMismatch("approximate inverse"));
  EXPECT_THAT(with("block_size: 2"), IsInvalid("needs PRECONDITIONER_BLOCK_JACOBI"));
  EXPECT_THAT(with("preconditioner: PRECONDITIONER_BLOCK_JACOBI block_size: 33"),
              IsInvalid("from 1 to 32"));
}

TEST_P(SolveTest, APreconditionerStaysWithItsMatrixAndNotWithItsPattern) {
  const std::string blocks = "preconditioner: PRECONDITIONER_BLOCK_JACOBI";
  const int64_t bare = Find("S").value().value.matrix()->bytes();
  EXPECT_EQ(ResultOf(Solve("name: 'x'", blocks)).solve().iterations(), 1);
  EXPECT_GE(Find("S").value().value.matrix()->bytes(), bare + 8 * 8 * SizeOf(DType::kF64));
  const std::string kept = Snapshot();
  ResultOf(Solve("name: 'x'", blocks));
  EXPECT_EQ(Snapshot(), kept);

  const auto rebind = [&](const Numbers& values) {
    ResultOf(
        "outputs { name: 'S' } with_values { a { name: 'S' } order: VALUE_ORDER_STORED "
        "values { " +
        Dense({7}, values) + " } }");
  };
  rebind({5, 1, 1, 3, 2, 2, 7});
  EXPECT_EQ(ResultOf(Solve("name: 'x'", blocks)).solve().iterations(), 1);
  rebind({5, 1, 2, 3, 2, 2, 7});
  EXPECT_THAT(Evaluate(Solve("name: 'x'", kCg)),
              FailsFor(v1::ERROR_REASON_NOT_SYMMETRIC, "(0, 1)"));
}

TEST_P(SolveTest, CusparseGivesTheSameSolution) {
  const std::string solve = Solve(Dense({3}, {0, 0, 4}), "algorithm: ALGORITHM_VENDOR");
  if (GetParam() == Backend::kCuda) {
    EXPECT_THAT(Compute(solve), Pointwise(DoubleNear(1e-14), Numbers{1, 2, 3}));
  } else {
    EXPECT_THAT(Evaluate(solve), FailsFor(v1::ERROR_REASON_NOT_OFFERED, "CUDA"));
  }
}

TEST_P(SolveTest, LongSolvesSideBySideAndInALoopGiveTheSameBitsUnderLoad) {
  UseLine(2500);
  const std::string solve = Solve("name: 'b'", kCg);
  const std::string request = fmt::format(R"(
      steps {{ id: "left" {0} }} steps {{ id: "right" {0} }}
      steps {{ id: "loop" repeat {{ max_turns: 2 steps {{ id: "inner" {0} }}
          carried {{ name: "v" initial {{ step: "left" }} next {{ step: "inner" }} }} }} }}
      steps {{ outputs {{ encoding: ENCODING_NUMBERS }}
               axpby {{ x {{ step: "right" }} y {{ step: "loop" }} }} }})",
                                          solve);
  Numbers expected = Compute(solve);
  for (double& number : expected) number *= 2;

  std::vector<Running> load;
  for (int i = 0; i < 8; ++i) {
    load.push_back(Start("steps { repeat { max_turns: 2147483647 steps { " + solve + " } } }",
                         {.peer = std::to_string(i)}));
  }
  EXPECT_EQ(LastNumbers(Execute(request)), expected);
  for (Running& running : load) running.cancel();
  for (Running& running : load) {
    EXPECT_THAT(running.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, ""));
  }
}

TEST_P(SolveTest, ShowsItsProgressAndStopsInTheMiddleWhenCancelled) {
  UseLine(3000);
  const std::string before = Snapshot();
  EXPECT_FALSE(executor_->Progress("long", {store_}).running());
  Running running = Start(
      "request_id: 'long' steps { id: 'b' fill { shape: [3000, 2000] dtype: D_TYPE_F64 value: 1 } }"
      "steps { " +
      Solve("step: 'b'", kCg) + " }");
  v1::GetProgressResponse progress;
  do {
    std::this_thread::yield();
    progress = executor_->Progress("long", {store_});
    ASSERT_TRUE(progress.running());
  } while (progress.solve().iterations() == 0);
  running.cancel();
  EXPECT_THAT(running.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, ""));

  EXPECT_EQ(progress.step(), 1);
  EXPECT_EQ(progress.solve().right_hand_sides(), 2000);
  EXPECT_DOUBLE_EQ(progress.solve().target(), 1e-8);
  EXPECT_GT(progress.solve().relative_residual(), 1e-8);
  EXPECT_FALSE(executor_->Progress("long", {store_}).running());
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(SolveTest, ASolveWithNoRoomIsRefusedAndLeavesNoTrace) {
  Restart({}, 1 << 20);
  UseLine(1000);
  const std::string before = Snapshot();
  // There is room for b and x, but not for the vectors beside them.
  const std::string b = "steps { id: 'b' fill { shape: [1000, 58] dtype: D_TYPE_F64 value: 1 } }";
  EXPECT_THAT(Evaluate(Solve("step: 'b'"), b), FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "solve"));
  EXPECT_EQ(Snapshot(), before);
}

SPARSED_ON_EACH_BACKEND(SolveTest);

}  // namespace
}  // namespace sparsed
