// The choice of a preconditioner, and the life of a multigrid hierarchy in the server.
#include <thread>

#include "tests/server/fixture.h"
#include "tests/server/ops/line.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::IsInvalid;
using test::IsMismatch;
using test::Line;
using test::Numbers;
using testing::HasSubstr;

constexpr char kAmg[] = "preconditioner: PRECONDITIONER_AMG";

std::string Solve(const std::string& options = "", const std::string& a = "S") {
  return fmt::format("solve {{ a {{ name: '{}' }} b {{ name: 'b' }} method: SOLVE_METHOD_CG {} }}",
                     a, options);
}

class MultigridTest : public test::ServerTest {
 protected:
  // Makes "S" a line, and "b" a load on its first point.
  void UseLine(int points, double diagonal = 2, double beside = -1) {
    Numbers b(points);
    b[0] = 1;
    ASSERT_OK(Upload("S", Line(points, diagonal, beside)));
    ASSERT_OK(Upload("b", Dense({points}, b)));
  }

  v1::SolveOutcome OutcomeOf(const std::string& operation) {
    const v1::StepResult step = Execute("steps { " + operation + " }").value().steps(0);
    EXPECT_EQ(step.failure(), "");
    return step.solve();
  }

  int64_t CachedBytes(const std::string& name) {
    return Find(name).value().value.matrix()->cache_bytes();
  }
};

TEST_P(MultigridTest, ReportsItsLevelsAndKeepsThemWithTheMatrix) {
  UseLine(2000);
  const v1::SolveOutcome outcome = OutcomeOf(Solve(kAmg));
  EXPECT_EQ(outcome.preconditioner(), v1::PRECONDITIONER_AMG);
  EXPECT_LE(outcome.iterations(), 25);
  ASSERT_EQ(outcome.levels_size(), 3);
  EXPECT_EQ(outcome.levels(0).rows(), 2000);
  EXPECT_EQ(outcome.levels(0).entries(), 5998);
  EXPECT_NEAR(outcome.operator_complexity(), 1.35, 0.1);
  EXPECT_GT(outcome.setup_seconds(), 0);
  EXPECT_GT(outcome.solve_seconds(), 0);
  EXPECT_GT(CachedBytes("S"), 5998 * 12);

  const std::string kept = Snapshot();
  EXPECT_NEAR(Compute(Solve(kAmg))[999], 1001.0 / 2001, 1e-6);
  EXPECT_EQ(Snapshot(), kept);
}

TEST_P(MultigridTest, AutoKeepsJacobiWhereItIsQuickAndOtherwiseGoesOn) {
  UseLine(500);
  v1::SolveOutcome outcome = OutcomeOf(Solve());
  EXPECT_EQ(outcome.preconditioner(), v1::PRECONDITIONER_JACOBI);
  EXPECT_EQ(outcome.fallback(), "");

  UseLine(12'000, 3);
  EXPECT_EQ(OutcomeOf(Solve()).preconditioner(), v1::PRECONDITIONER_JACOBI);

  UseLine(5100);
  outcome = OutcomeOf(Solve());
  EXPECT_EQ(outcome.preconditioner(), v1::PRECONDITIONER_AMG);
  EXPECT_EQ(outcome.fallback(), "cg with jacobi had not converged after 5000 iterations");
  EXPECT_LE(outcome.iterations(), 25);
  // A trial would take too much of this limit.
  EXPECT_EQ(OutcomeOf(Solve("max_iterations: 5200")).preconditioner(), v1::PRECONDITIONER_JACOBI);

  UseLine(12'000);
  outcome = OutcomeOf(Solve());
  EXPECT_EQ(outcome.preconditioner(), v1::PRECONDITIONER_AMG);
  // A GPU has it on chip.
  EXPECT_EQ(outcome.fallback().empty(), GetParam() == Backend::kCpu);
}

TEST_P(MultigridTest, AMatrixThatDoesNotCoarsenIsRefusedOnlyIfAmgIsNamed) {
  UseLine(5100, 2, 1);
  const std::string before = Snapshot();
  EXPECT_THAT(Evaluate(Solve(kAmg)), IsInvalid(R"(A "S" does not coarsen)"));
  EXPECT_EQ(Snapshot(), before);
  const v1::SolveOutcome outcome = OutcomeOf(Solve());
  EXPECT_EQ(outcome.preconditioner(), v1::PRECONDITIONER_JACOBI);
  EXPECT_THAT(outcome.fallback(), HasSubstr(R"(A "S" does not coarsen)"));
  EXPECT_EQ(outcome.levels_size(), 0);
}

TEST_P(MultigridTest, AHierarchyThatDoesNotFitIsRefusedOnlyIfAmgIsNamed) {
  UseLine(5100);
  device_->budget().ResetPeak();
  const Numbers jacobi = Compute(Solve("preconditioner: PRECONDITIONER_JACOBI"));
  Restart({}, device_->budget().peak() + (32 << 10));
  UseLine(5100);
  const std::string before = Snapshot();
  EXPECT_THAT(Evaluate(Solve(kAmg)), FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "solve"));
  EXPECT_EQ(Snapshot(), before);
  EXPECT_THAT(OutcomeOf("outputs { name: 'x' } " + Solve()).fallback(),
              HasSubstr("multigrid does not fit"));
  EXPECT_TRUE(Read("x") == jacobi);
}

TEST_P(MultigridTest, TheBitsRepeatUnderLoadAndAfterAnEviction) {
  Restart({}, 8 << 20);
  UseLine(3000);
  const Numbers first = Compute(Solve(kAmg));
  EXPECT_TRUE(Compute(Solve(kAmg)) == first);

  const int64_t free = device_->budget().limit() - device_->budget().used();
  ASSERT_OK(Execute(fmt::format("steps {{ fill {{ shape: {} dtype: D_TYPE_F64 }} }}",
                                (free + CachedBytes("S") / 2) / 8)));
  ASSERT_EQ(CachedBytes("S"), 0);
  std::vector<Running> load;
  for (int i = 0; i < 4; ++i) {
    load.push_back(Start("steps { repeat { max_turns: 2147483647 steps { " + Solve(kAmg) + " } } }",
                         {.peer = std::to_string(i)}));
  }
  EXPECT_TRUE(Compute(Solve(kAmg)) == first);
  for (Running& running : load) running.cancel();
  for (Running& running : load) running.reply.wait();
}

TEST_P(MultigridTest, ReuseGivesTheSameBitsWhetherOrNotTheOtherHierarchyIsKept) {
  const std::string reuse = std::string(kAmg) + " reuse { name: 'S' }";
  Numbers expected;
  for (const bool kept : {true, false}) {
    UseLine(3000);
    ASSERT_OK(Upload("T", Line(3000, 2.001)));
    if (kept) OutcomeOf(Solve(kAmg));
    const Numbers x = Compute(Solve(reuse, "T"));
    if (kept) expected = x;
    EXPECT_TRUE(x == expected);
    EXPECT_LT(CachedBytes("T"), CachedBytes("S"));
    EXPECT_LE(OutcomeOf(Solve(reuse, "T")).iterations(), 20);
  }
  ASSERT_OK(Upload("T", Line(3000, 2, -1, 2)));
  EXPECT_THAT(Evaluate(Solve(reuse, "T")), IsMismatch("differs in row 0"));
}

TEST_P(MultigridTest, EachNearNullspaceHasItsOwnHierarchy) {
  UseLine(1000, 2, 1);
  Numbers signs(1000);
  for (size_t row = 0; row < signs.size(); ++row) signs[row] = row % 2 == 0 ? 1 : -1;
  const auto with = [](const Numbers& vector) {
    return Solve(fmt::format("{} near_nullspace {{ {} }}", kAmg, Dense({1000}, vector)));
  };
  EXPECT_LE(OutcomeOf(with(signs)).iterations(), 25);
  const std::string kept = Snapshot();
  OutcomeOf(with(signs));
  EXPECT_EQ(Snapshot(), kept);
  EXPECT_THAT(Evaluate(with(Numbers(1000, 1))), IsInvalid("does not coarsen"));
}

TEST_P(MultigridTest, RefusesOperandsThatDoNotFit) {
  UseLine(6);
  const auto with = [&](const char* field, const Shape& shape, double value = 1) {
    return Evaluate(
        Solve(fmt::format("{} {{ {} }}", field, Dense(shape, Numbers(CountOf(shape), value)))));
  };
  EXPECT_OK(with("coordinates", {3, 2}));
  EXPECT_THAT(with("coordinates", {6}), IsMismatch("2 or 3 columns"));
  EXPECT_THAT(with("coordinates", {6, 2}), IsMismatch("6 nodes with 2 displacements each"));
  EXPECT_THAT(with("coordinates", {2, 3}, NAN), IsInvalid("holds NaN or infinity"));
  EXPECT_THAT(with("near_nullspace", {6, 13}), IsMismatch("1 to 12 columns"));
  EXPECT_THAT(with("near_nullspace", {5}), IsMismatch("has 5 rows"));
  EXPECT_THAT(with("preconditioner: PRECONDITIONER_JACOBI coordinates", {3, 2}),
              IsInvalid("need the preconditioner auto or amg"));
  EXPECT_THAT(Evaluate(Solve("reuse { name: 'A' }")), IsMismatch("reuse"));
}

TEST_P(MultigridTest, ACancelAtAnyPointLeavesNoMemoryBehind) {
  UseLine(20'000);
  const std::string before = Snapshot();
  const int64_t bare = device_->budget().used();
  // The loop keeps the request from succeeding, so that it is cancelled wherever it has got to.
  const std::string request = "steps { " + Solve(kAmg) + " } " + test::kEndless;
  for (const int64_t grown : {100'000, 500'000, 900'000}) {
    Running running = Start(request);
    while (device_->budget().used() < bare + grown) std::this_thread::yield();
    running.cancel();
    EXPECT_THAT(running.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, ""));
    EXPECT_EQ(Snapshot(), before);
  }
}

SPARSED_ON_EACH_BACKEND(MultigridTest);

}  // namespace
}  // namespace sparsed
