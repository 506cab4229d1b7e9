#include <cmath>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::IsMismatch;
using testing::ElementsAre;
using testing::IsNan;

// Its factor is (2, 0; 1, 1), and 99 stands in the triangle that is not read.
const std::string kLower = Dense({2, 2}, {4, 99, 2, 2});

class BatchedTest : public test::ServerTest {};

TEST_P(BatchedTest, FactorsInvertsAndSolvesInEachLayout) {
  EXPECT_THAT(Compute("cholesky { a { " + kLower + " } }"), ElementsAre(2, 0, 1, 1));
  EXPECT_THAT(Compute("cholesky { triangle: TRIANGLE_UPPER a { " + Dense({1, 2, 2}, {4, 2, 99, 2}) +
                      " } }"),
              ElementsAre(2, 1, 0, 1));
  EXPECT_THAT(Compute("cholesky_inverse { a { " + kLower + " } }"),
              ElementsAre(0.5, -0.5, -0.5, 1));
  EXPECT_THAT(Compute("cholesky_inverse { packed: true a { " + Dense({3}, {4, 2, 2}) + " } }"),
              ElementsAre(0.5, -0.5, 1));
  EXPECT_THAT(Compute("cholesky_solve { a { " + kLower + " } b { " + Dense({2}, {8, 6}) + " } }"),
              ElementsAre(1, 2));
  EXPECT_THAT(Compute("cholesky_solve { a { " + Dense({2, 1, 1}, {4, 16}) + " } b { " +
                      Dense({2, 1, 2}, {4, 8, 4, 8}) + " } }"),
              ElementsAre(1, 2, 0.25, 0.5));
  EXPECT_THAT(Compute("reshape { x { step: 'c' output: 'log_determinant' } }",
                      "steps { id: 'c' cholesky { a { " + kLower + " } } }"),
              ElementsAre(testing::DoubleEq(std::log(4))));
  EXPECT_THAT(Compute("cholesky_inverse { a { " + Dense({0, 2, 2}, {}) + " } }"), ElementsAre());
}

TEST_P(BatchedTest, AFactorStandsForItsMatrix) {
  const std::string factor = "steps { id: 'L' cholesky { a { " + kLower + " } } }";
  EXPECT_THAT(
      Compute("cholesky_solve { factored: true a { step: 'L' } b { " + Dense({2}, {8, 6}) + " } }",
              factor),
      ElementsAre(1, 2));
  EXPECT_THAT(Compute("cholesky_inverse { factored: true a { step: 'L' } }", factor),
              ElementsAre(0.5, -0.5, -0.5, 1));
}

TEST_P(BatchedTest, AnAddendWithoutBetaIsRefused) {
  EXPECT_THAT(Evaluate(fmt::format("matmul {{ a {{ {0} }} b {{ {0} }} c {{ {0} }} }}", kLower)),
              test::IsInvalid("C is given but beta is zero or unset"));
  EXPECT_THAT(Evaluate("spmv { a { name: 'A' } x { name: 'x' } y { name: 'x' } }"),
              test::IsInvalid("y is given but beta is zero or unset"));
}

TEST_P(BatchedTest, CountsTheFailuresAndNamesTheFirst) {
  const std::string step =
      "steps { outputs { output: 'info' name: 'x' } outputs { encoding: ENCODING_NUMBERS } "
      "cholesky_inverse { a { " +
      Dense({4, 1, 1}, {4, -1, 16, NAN}) + " } }";
  const std::string before = Snapshot();
  EXPECT_THAT(Execute(step + " require_success: true }"),
              test::FailsFor(v1::ERROR_REASON_NUMERICAL_FAILURE,
                             "2 of 4 matrices failed; the first is matrix 1"));
  EXPECT_EQ(Snapshot(), before);

  const Reply reply = Execute(step + "}");
  EXPECT_THAT(test::LastNumbers(reply), ElementsAre(0.25, IsNan(), 0.0625, IsNan()));
  EXPECT_THAT(Read("x"), ElementsAre(0, 1, 0, 1));
  EXPECT_EQ(reply->steps(0).cholesky().failures(), 2);
  EXPECT_EQ(reply->steps(0).cholesky().first_failure(), 1);
}

TEST_P(BatchedTest, MatmulBroadcastsAndTransposes) {
  const std::string rows = Dense({2, 1, 2}, {1, 2, 3, 4});
  EXPECT_THAT(
      Compute("matmul { a { " + rows + " } b { " + Dense({2, 2}, {1, 10, 100, 1000}) + " } }"),
      ElementsAre(201, 2010, 403, 4030));
  EXPECT_THAT(Compute("matmul { transpose_b: true alpha: 2 beta: -1 a { " + rows + " } b { " +
                      rows + " } c { " + Dense({1, 1, 1}, {1}) + " } }"),
              ElementsAre(9, 49));
  EXPECT_THAT(Compute("matmul { a { " + Dense({0, 1, 2}, {}) + " } b { " + kLower + " } }"),
              ElementsAre());
  EXPECT_THAT(Compute("matmul { a { " + Dense({1, 0}, {}) + " } b { " + Dense({0, 2}, {}) + " } }"),
              ElementsAre(0, 0));
}

TEST_P(BatchedTest, RefusesAStepThatNoCancelCouldShorten) {
  if (GetParam() == Backend::kCuda) GTEST_SKIP() << "its operands would take many gigabytes";
  const std::string fill = "steps { id: 'M' fill { shape: [6000, 6000] dtype: D_TYPE_F32 } }";
  for (const char* operation :
       {"matmul { a { step: 'M' } b { step: 'M' } }", "cholesky { a { step: 'M' } }"}) {
    EXPECT_THAT(Evaluate("sum { x { step: 'r' } }", fill + "steps { id: 'r' " + operation + " }"),
                test::FailsFor(v1::ERROR_REASON_REQUEST_TOO_LARGE, "multiply-adds"));
  }
}

TEST_P(BatchedTest, RefusesShapesThatDoNotFit) {
  const std::string two = Dense({2, 1, 1}, {1, 1});
  for (const auto& [operation, cause] : std::vector<std::pair<std::string, std::string>>{
           {"cholesky { a { name: 'x' } }", "must be a square matrix"},
           {"cholesky { a { " + Dense({1, 2}, {1, 1}) + " } }", "must be a square matrix"},
           {"cholesky { a { " + Dense({1, 1}, {1}, "F16") + " } }", "of f32 or f64"},
           {"cholesky { a { " + Dense({5, 0, 0}, {}) + " } }", "are empty"},
           {"cholesky { packed: true a { " + kLower + " } }", "2 values a matrix"},
           {"cholesky_solve { a { " + kLower + " } b { name: 'x' } }",
            "has the shape 3 but A needs 2"},
           {"matmul { a { name: 'x' } b { name: 'x' } }", "must be a matrix"},
           {"matmul { a { " + two + " } b { " + kLower + " } }",
            "A has 1 columns but B has 2 rows"},
           {"matmul { a { " + two + " } b { " + Dense({3, 1, 1}, {1, 1, 1}) + " } }",
            "B has 3 matrices"},
           {"matmul { a { " + two + " } b { " + two + " } beta: 1 c { " + kLower + " } }",
            "C has matrices of 2x2"}}) {
    EXPECT_THAT(Evaluate(operation), IsMismatch(cause)) << operation;
  }
}

SPARSED_ON_EACH_BACKEND(BatchedTest);

}  // namespace
}  // namespace sparsed
