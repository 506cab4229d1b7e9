#include "server/plan/estimate.h"

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using testing::ElementsAre;

// Takes 8,000 bytes.
constexpr char kVector[] = "inputs { key: 'v' value { dense { shape: 1000 } } }";

class EstimateTest : public test::ServerTest {
 protected:
  v1::PrepareResponse Prepare(const std::string& request) {
    const auto response = executor_->Prepare(test::Parse<v1::PrepareRequest>(request), {store_});
    EXPECT_OK(response);
    return response.value_or(v1::PrepareResponse());
  }

  // Such as "y: dense f64 [3] 3 3", which ends with the entries and their estimate.
  static std::vector<std::string> Outputs(const v1::StepTypes& step) {
    std::vector<std::string> lines;
    for (const v1::OutputType& type : step.outputs()) {
      lines.push_back(fmt::format("{}: {} {} {} {} {}", type.output(),
                                  type.kind() == v1::OBJECT_KIND_DENSE ? "dense" : "sparse",
                                  DTypeName(FromMessage(type.dtype()).value()),
                                  Shape(type.shape().begin(), type.shape().end()), type.entries(),
                                  type.estimated_entries()));
    }
    return lines;
  }
};

TEST_P(EstimateTest, GivesTheTypeOfEveryOutputInsideAndOutsideALoop) {
  const v1::PrepareResponse reply = Prepare(R"(
    steps { cholesky { a { variable: "P" } } }
    steps { repeat { max_turns: 2 carried { name: "v" initial { name: "x" } next { step: "y" } }
                     steps { id: "y" spmv { a { name: "A" } x { variable: "v" } } } } }
    inputs { key: "P" value { dense { shape: [5, 2, 2] values { dtype: D_TYPE_F32 } } } })");
  ASSERT_EQ(reply.steps_size(), 2);
  EXPECT_THAT(Outputs(reply.steps(0)),
              ElementsAre("factor: dense f32 [5, 2, 2] 20 20", "info: dense i32 [5] 5 5",
                          "log_determinant: dense f32 [5] 5 5"));
  EXPECT_THAT(Outputs(reply.steps(1)),
              ElementsAre("v: dense f64 [3] 3 3", "turns: dense i32 [] 1 1"));
  ASSERT_EQ(reply.steps(1).steps_size(), 1);
  EXPECT_THAT(Outputs(reply.steps(1).steps(0)), ElementsAre("y: dense f64 [3] 3 3"));
}

TEST_P(EstimateTest, CarriesABoundThroughTheStepsAfterASizeThatDependsOnData) {
  const v1::PrepareResponse reply = Prepare(R"(
    steps { id: "lower" select { a { name: "A" } part: PART_LOWER } }
    steps { id: "values" values { a { step: "lower" } } }
    steps { add { a { step: "lower" } b { name: "A" } } }
    steps { dot { x { step: "values" } y { name: "x" } } }
    steps { with_values { a { step: "lower" } values { name: "x" } } })");
  ASSERT_EQ(reply.steps_size(), 5);
  EXPECT_THAT(Outputs(reply.steps(0)), ElementsAre("result: sparse f64 [3, 3] -1 5"));
  EXPECT_THAT(Outputs(reply.steps(1)), ElementsAre("result: dense f64 [-1] -1 5"));
  EXPECT_THAT(Outputs(reply.steps(2)), ElementsAre("result: sparse f64 [3, 3] -1 9"));
  // These two need 3 entries, not the 5 of the bound.
  EXPECT_THAT(Outputs(reply.steps(3)), ElementsAre("result: dense f64 [] 1 1"));
  EXPECT_THAT(Outputs(reply.steps(4)), ElementsAre("result: sparse f64 [3, 3] -1 5"));
}

TEST_P(EstimateTest, CountsTheResultsThatAreAliveTogetherAndNoObject) {
  const auto chain = [&](const char* outputs) {
    return Prepare(fmt::format(R"(
      steps {{ id: "a" axpby {{ x {{ variable: "v" }} y {{ number: 1 }} }} {} }}
      steps {{ id: "b" axpby {{ x {{ step: "a" }} y {{ number: 1 }} }} }}
      steps {{ axpby {{ x {{ step: "b" }} y {{ number: 1 }} }} }} {})",
                               outputs, kVector))
        .peak_bytes();
  };
  EXPECT_EQ(chain(""), 3 * 8000);
  EXPECT_EQ(chain("outputs { keep: true }"), 4 * 8000);
  EXPECT_EQ(Prepare("steps { spmv { a { name: 'A' } x { name: 'x' } } }").peak_bytes(), 3 * 8);
}

TEST_P(EstimateTest, StopsShortOfOverflow) {
  const std::string step = "steps { fill { shape: 72057594037927936 } outputs { keep: true } }";
  std::string steps;
  for (int i = 0; i < 20; ++i) steps += step;
  EXPECT_EQ(Prepare(steps).peak_bytes(), int64_t{1} << 62);
}

TEST(EstimateOfASilentOperationTest, FailsIfASizeIsUnknownAndNoneIsLikely) {
  const auto request = test::Parse<v1::PrepareRequest>("steps { fill {} }");
  ASSERT_OK_AND_ASSIGN(Program program, Link(request.steps(), {}));
  const Operation silent{{"result"}, [](const google::protobuf::Message&, const Operands&) {
                           return Kernel{{ValueType::Dense(DType::kF64, {kUnknown})}};
                         }};
  program.block[0].operation = &silent;
  ASSERT_OK_AND_ASSIGN(const Checked checked, Check(program, {}, {}));
  EXPECT_THAT(Estimate(program, checked, {}),
              test::Fails(absl::StatusCode::kInternal, "no likely size for \"result\""));
}

SPARSED_ON_EACH_BACKEND(EstimateTest);

}  // namespace
}  // namespace sparsed
