#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::FailsFor;
using test::IsInvalid;
using test::IsMismatch;
using test::LastNumbers;
using testing::ElementsAre;

// Multiplies x by `factor` each turn, with "size" as its sum, and keeps it under the name "x".
std::string Scaling(double factor, const std::string& stop, const std::string& options = "") {
  return fmt::format(R"(steps {{ {} outputs {{ name: "x" }} repeat {{ {}
      carried {{ name: "v" initial {{ name: "x" }} next {{ step: "scaled" }} }}
      steps {{ id: "scaled" map {{ function: FUNCTION_MULTIPLY
                                 operands {{ variable: "v" }} operands {{ number: {} }} }} }}
      steps {{ id: "size" sum {{ x {{ step: "scaled" }} }} }} }} }})",
                     options, stop, factor);
}

class RepeatTest : public test::ServerTest {};

TEST_P(RepeatTest, StopsWhenTheValuePassesItsBound) {
  ASSERT_OK_AND_ASSIGN(
      auto reply,
      Execute(Scaling(0.5, "max_turns: 99 until { value { step: 'size' } at_most: 0.75 }")));
  EXPECT_EQ(reply.steps(0).repeat().reason(), v1::STOP_REASON_CONDITION_MET);
  EXPECT_EQ(reply.steps(0).repeat().turns(), 3);
  EXPECT_EQ(reply.steps(0).failure(), "");
  EXPECT_THAT(Read("x"), ElementsAre(0.125, 0.25, 0.375));

  ASSERT_OK_AND_ASSIGN(
      reply, Execute(Scaling(2, "max_turns: 2 until { value { step: 'size' } at_least: 3 }")));
  EXPECT_EQ(reply.steps(0).repeat().reason(), v1::STOP_REASON_CONDITION_MET);
  EXPECT_EQ(reply.steps(0).repeat().value(), 3);
}

TEST_P(RepeatTest, TheTurnLimitIsAFailureOnlyBesideACondition) {
  EXPECT_EQ(Execute(Scaling(2, "max_turns: 2")).value().steps(0).failure(), "");
  const Reply reply =
      Execute(Scaling(2, "max_turns: 2 until { value { step: 'size' } at_most: 0 }"));
  EXPECT_EQ(reply.value().steps(0).repeat().reason(), v1::STOP_REASON_TURN_LIMIT);
  EXPECT_THAT(reply->steps(0).failure(), testing::HasSubstr("after 2 turns with the value 96"));
  EXPECT_THAT(Read("x"), ElementsAre(16, 32, 48));
}

TEST_P(RepeatTest, InfinityNeverCountsAsPassingTheBound) {
  const Reply reply =
      Execute(Scaling(1e200, "max_turns: 99 until { value { step: 'size' } at_least: 1e300 }"));
  EXPECT_EQ(reply.value().steps(0).repeat().reason(), v1::STOP_REASON_NOT_FINITE);
  EXPECT_EQ(reply->steps(0).repeat().turns(), 2);
}

TEST_P(RepeatTest, RequireSuccessPublishesNothingAfterAFailure) {
  const std::string before = Snapshot();
  EXPECT_THAT(
      Execute(Scaling(2, "max_turns: 2 until { value { step: 'size' } at_most: 0 }",
                      "require_success: true")),
      FailsFor(v1::ERROR_REASON_NUMERICAL_FAILURE, "step 0 (repeat): stopped after 2 turns"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(RepeatTest, CarriedValuesMoveAllAtOnceAndOutliveManySlices) {
  const std::string fibonacci = R"(
    steps { id: "one" fill { dtype: D_TYPE_I32 value: 1 } }
    steps { id: "loop" repeat { max_turns: 5000
      carried { name: "b" initial { step: "one" } next { step: "sum" } }
      carried { name: "a" initial { step: "one" } next { variable: "b" } }
      steps { id: "sum" axpby { x { variable: "a" } y { variable: "b" } } } } })";
  uint32_t a = 1;
  uint32_t b = 1;
  for (int turn = 0; turn < 5000; ++turn) a = std::exchange(b, a + b);
  EXPECT_THAT(Compute("reshape { x { step: 'loop' output: 'a' } }", fibonacci),
              ElementsAre(static_cast<int32_t>(a)));
  EXPECT_THAT(Compute("reshape { x { step: 'loop' output: 'turns' } }", fibonacci),
              ElementsAre(5000));
}

TEST_P(RepeatTest, AnInnerLoopSeesTheOuterOneAndItsFailureIsNotSilent) {
  const Reply reply =
      Execute(R"(steps { outputs { encoding: ENCODING_NUMBERS } repeat { max_turns: 3
      carried { name: "v" initial { name: "x" } next { step: "inner" } }
      steps { id: "inner" repeat { max_turns: 2
        until { value { dense { values { numbers: 1 } } } at_most: 0 }
        carried { name: "w" initial { variable: "v" } next { step: "more" } }
        steps { id: "more" axpby { x { variable: "w" } y { variable: "v" } } } } } } })");
  EXPECT_THAT(LastNumbers(reply), ElementsAre(27, 54, 81));
  EXPECT_EQ(reply->steps(0).repeat().turns(), 3);
  EXPECT_THAT(reply->steps(0).failure(),
              testing::StartsWith(R"(step 0 (repeat) "inner": stopped)"));
}

TEST_P(RepeatTest, CarriesAMatrixWhosePatternChanges) {
  EXPECT_THAT(Compute("values { a { step: 'loop' } }", R"(steps { id: "loop" repeat { max_turns: 2
      carried { name: "M" initial { name: "A" } next { step: "large" } }
      steps { id: "half" add { a { variable: "M" } b { variable: "M" } alpha: 0.25 beta: 0.25 } }
      steps { id: "large" select { a { step: "half" } larger_than: 0.8 } } } })"),
              ElementsAre(1, 1.25));
}

TEST_P(RepeatTest, TransposingOverAndOverKeepsOneTransposeAtMost) {
  ASSERT_OK(Evaluate("transpose { a { name: 'A' } }"));
  const std::string before = Snapshot();
  EXPECT_THAT(Compute("values { a { step: 'loop' } }", R"(steps { id: "loop" repeat { max_turns: 21
      carried { name: "M" initial { name: "A" } next { step: "t" } }
      steps { id: "t" transpose { a { variable: "M" } } } } })"),
              ElementsAre(1, 4, 3, 2, 5));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(RepeatTest, RefusesLoopsThatCannotRun) {
  EXPECT_THAT(Execute(Scaling(2, "")), IsInvalid("max_turns is from 1"));
  EXPECT_THAT(Execute(Scaling(2, "max_turns: 1 until { value { step: 'size' } }")),
              IsInvalid("at_most or at_least"));
  EXPECT_THAT(Execute(Scaling(2, "max_turns: 1 until { value { step: 'scaled' } at_most: 0 }")),
              IsMismatch("must be one number"));
  EXPECT_THAT(
      Execute(Scaling(
          2, "max_turns: 1 carried { name: 'w' initial { name: 'x' } next { step: 'size' } }")),
      IsMismatch(R"("w" starts as dense f64 3 but its next is dense f64 scalar)"));
  EXPECT_THAT(Execute(Scaling(2, "max_turns: 1 steps { fill {} outputs { keep: true } }")),
              IsInvalid("lists no outputs"));
  EXPECT_THAT(Evaluate("sum { x { step: 'size' } }", Scaling(2, "max_turns: 1")),
              IsInvalid("no earlier step"));
}

SPARSED_ON_EACH_BACKEND(RepeatTest);

}  // namespace
}  // namespace sparsed
