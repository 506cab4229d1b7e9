#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::Numbers;

class UntypedNumbersTest : public test::ServerTest {
 protected:
  static std::string Typed(const std::string& numbers) {
    return fmt::format("dense {{ shape: 3 values {{ numbers: [{}] }} }}", numbers);
  }

  void Expect(const std::string& operation, v1::DType dtype, const Numbers& numbers) {
    const std::string narrow = "steps { id: 'a' cast { x { name: 'A' } dtype: D_TYPE_F32 } }";
    ASSERT_OK_AND_ASSIGN(const v1::Contents result, Evaluate(operation, narrow));
    const v1::Array& values =
        (result.has_dense() ? result.dense().values() : result.sparse().values());
    EXPECT_EQ(values.dtype(), dtype) << operation;
    EXPECT_EQ(Numbers(values.numbers().begin(), values.numbers().end()), numbers) << operation;
  }
};

TEST_P(UntypedNumbersTest, TakeTheTypeOfTheOtherOperands) {
  const std::string x = Typed("1, 2, 3");
  Expect("spmv { a { step: 'a' } x {" + x + "} }", v1::D_TYPE_F32, {7, 6, 19});
  Expect("spmv { a { step: 'a' } x {" + x + "} y { name: 'x' } beta: 1 }", v1::D_TYPE_F64,
         {8, 8, 22});
  Expect("map { function: FUNCTION_ADD operands {" + x + "} operands {" + Dense({}, {1}, "I32") +
             "} }",
         v1::D_TYPE_I32, {2, 3, 4});
  Expect(R"(add { a { step: 'a' } b { sparse { rows: 3 columns: 3 offsets { numbers: [0, 1, 1, 1] }
            column_indices { numbers: 0 } values { numbers: 9 } } } })",
         v1::D_TYPE_F32, {10, 2, 3, 4, 5});
}

TEST_P(UntypedNumbersTest, KeepTheirTypeInEveryTurnOfALoop) {
  Expect("repeat { max_turns: 3 carried { name: 'v' initial {" + Dense({3}, {1, 1, 1}, "F32") +
             "} next { step: 'y' } } steps { id: 'y' axpby { x { variable: 'v' } y {" +
             Typed("1, 2, 3") + "} } } }",
         v1::D_TYPE_F32, {4, 7, 10});
}

TEST_P(UntypedNumbersTest, StayF64WhereNoOperandMustShareTheirType) {
  const std::string halves = Typed("0.5, 1.5, 2.5");
  Expect("gather { x {" + halves + "} indices {" + Dense({1}, {2}, "I32") + "} }", v1::D_TYPE_F64,
         {2.5});
  Expect("map { function: FUNCTION_MULTIPLY operands {" + halves + "} operands {" +
             Dense({3}, {1, 0, 1}, "BOOL") + "} }",
         v1::D_TYPE_F64, {0.5, 0, 2.5});
  Expect(
      "with_values { a { step: 'a' } values { dense { shape: 5 values { numbers: [5, 4, 3, 2, 1] } "
      "} } }",
      v1::D_TYPE_F64, {5, 4, 3, 2, 1});
}

TEST_P(UntypedNumbersTest, AreIntegersAsIndicesAndAreNeverTruncated) {
  Expect("gather { x { name: 'x' } indices {" + Typed("2, 0, 0") + "} }", v1::D_TYPE_F64,
         {3, 1, 1});
  EXPECT_THAT(Evaluate("gather { x { name: 'x' } indices {" + Typed("2, 0.5, 0") + "} }"),
              test::FailsFor(v1::ERROR_REASON_INVALID_REQUEST, "indices: "));
}

TEST_P(UntypedNumbersTest, NeverBecomeInfinite) {
  const std::string halves =
      "map { function: FUNCTION_ADD operands {" + Dense({}, {1}, "F16") + "} ";
  Expect(halves + "operands {" + Typed("1, inf, 3") + "} }", v1::D_TYPE_F16, {2, INFINITY, 4});
  EXPECT_THAT(Evaluate(halves + "operands {" + Typed("1, 70000, 3") + "} }"),
              test::IsInvalid("70000, which f16 cannot hold"));
}

SPARSED_ON_EACH_BACKEND(UntypedNumbersTest);

}  // namespace
}  // namespace sparsed
