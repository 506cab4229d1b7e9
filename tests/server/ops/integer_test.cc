// Arrays of i32, i64 and bool.
#include <numeric>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::IsInvalid;
using test::IsMismatch;
using testing::ElementsAre;
using Integers = std::vector<int64_t>;

std::string I64(const Integers& integers) {
  return fmt::format("dense {{ shape: {} values {{ dtype: D_TYPE_I64 integers: {} }} }}",
                     integers.size(), integers);
}

std::string Mask(const Shape& shape, const test::Numbers& truths) {
  return Dense(shape, truths, "BOOL");
}

std::string MapOf(const std::string& function, const std::vector<std::string>& operands,
                  const std::string& more = "") {
  return fmt::format("map {{ function: FUNCTION_{} operands {{ {} }} {} }}", function,
                     fmt::join(operands, " } operands { "), more);
}

class IntegerTest : public test::ServerTest {
 protected:
  v1::Array ValuesOf(const std::string& operation, const std::string& steps = "") {
    return Evaluate(operation, steps).value().dense().values();
  }
  Integers IntegersOf(const std::string& operation, const std::string& steps = "") {
    const v1::Array values = ValuesOf(operation, steps);
    return {values.integers().begin(), values.integers().end()};
  }
};

TEST_P(IntegerTest, I64IsExactOverItsWholeRangeAndModular) {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  const std::string x = I64({kOdd, INT64_MAX, INT64_MIN, 70'000});
  EXPECT_THAT(IntegersOf(MapOf("ADD", {x, "number: 2"})),
              ElementsAre(kOdd + 2, INT64_MIN + 1, INT64_MIN + 2, 70'002));
  EXPECT_THAT(IntegersOf(MapOf("MULTIPLY", {x, I64({3, 2, -1, 69'999})})),
              ElementsAre(3 * kOdd, -2, INT64_MIN, 4'899'930'000));
  EXPECT_THAT(IntegersOf(MapOf("ABS", {I64({-kOdd, INT64_MIN})})), ElementsAre(kOdd, INT64_MIN));
  EXPECT_THAT(IntegersOf(MapOf("EQUAL", {I64({kOdd, kOdd - 1}), I64({kOdd})})), ElementsAre(1, 0));
  EXPECT_THAT(IntegersOf(MapOf("MAXIMUM", {I64({kOdd, -4}), I64({kOdd - 1, -3})})),
              ElementsAre(kOdd, -3));
}

TEST_P(IntegerTest, ADoubleThatMayBeARoundedIntegerIsRefused) {
  EXPECT_THAT(Evaluate(MapOf("ADD", {I64({1}), "number: 9007199254740993"})),
              IsMismatch("rounded"));
  EXPECT_THAT(Evaluate("fill { dtype: D_TYPE_I64 value: -1e18 }"), IsMismatch("rounded"));
  EXPECT_THAT(Evaluate(MapOf("ABS", {Dense({1}, {0x1p53}, "I64")})), IsInvalid("in integers"));
  EXPECT_THAT(Evaluate(MapOf("ABS", {Mask({1}, {2})})), IsInvalid("bool cannot hold"));
}

TEST_P(IntegerTest, AComparisonKeepsItsOperandsTypeUnlessBoolIsAskedFor) {
  const std::vector<std::string> operands = {"name: 'x'", "number: 1.5"};
  EXPECT_EQ(ValuesOf(MapOf("GREATER", operands)).dtype(), v1::D_TYPE_F64);
  const v1::Array truths = ValuesOf(MapOf("GREATER", operands, "bool_result: true"));
  EXPECT_EQ(truths.dtype(), v1::D_TYPE_BOOL);
  EXPECT_THAT(truths.numbers(), ElementsAre(0, 1, 1));
}

TEST_P(IntegerTest, BitwiseFunctionsAreLogicalOnBool) {
  // Any byte but zero is true.
  const std::string a = R"(dense { shape: 4 values { dtype: D_TYPE_BOOL data: "\0\0\2\377" } })";
  const std::string b = Mask({4}, {0, 1, 0, 1});
  EXPECT_THAT(Compute(MapOf("AND", {a, b})), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(Compute(MapOf("OR", {a, b})), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(Compute(MapOf("XOR", {a, b})), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(Compute(MapOf("NOT", {a})), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(Compute(MapOf("ADD", {a, b})), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(IntegersOf(MapOf("XOR", {I64({12, -1}), "number: 10"})), ElementsAre(6, -11));
  EXPECT_THAT(Compute(MapOf("NOT", {Dense({2}, {0, 5}, "I32")})), ElementsAre(-1, -6));
  EXPECT_THAT(Evaluate(MapOf("AND", {"name: 'x'", "number: 1"})), IsMismatch("integer or bool"));
  EXPECT_THAT(Evaluate(MapOf("SUBTRACT", {a, b})), IsMismatch("is bool"));
}

TEST_P(IntegerTest, ABoolStandsBesideAnyType) {
  const std::string mask = Mask({3}, {1, 0, 1});
  EXPECT_THAT(Compute(MapOf("WHERE", {mask, "name: 'x'", "number: -0.5"})),
              ElementsAre(1, -0.5, 3));
  EXPECT_THAT(Compute(MapOf("MULTIPLY", {mask, Dense({2, 1}, {0.5, 4}, "F16")})),
              ElementsAre(0.5, 0, 0.5, 4, 0, 4));
  EXPECT_THAT(Evaluate(MapOf("ADD", {"name: 'x'", I64({1})})), IsMismatch("is i64"));
}

TEST_P(IntegerTest, CastsRoundOnce) {
  const auto cast = [](const std::string& x, const std::string& dtype) {
    return "cast { x { " + x + " } dtype: D_TYPE_" + dtype + " }";
  };
  // By way of a double, this would become a tie and round down.
  EXPECT_THAT(Compute(cast(I64({(int64_t{1} << 60) + (int64_t{1} << 36) + 1}), "F32")),
              ElementsAre(0x1p60 + 0x1p37));
  EXPECT_THAT(IntegersOf(cast(Dense({4}, {-1.9, 1e30, -INFINITY, NAN}), "I64")),
              ElementsAre(-1, INT64_MAX, INT64_MIN, 0));
  EXPECT_THAT(Compute(cast(I64({(int64_t{1} << 32) + 5}), "I32")), ElementsAre(5));
  EXPECT_THAT(Compute(cast(Dense({4}, {-0.0, 1e-300, NAN, 256}), "BOOL")), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(Evaluate(cast("name: 'A'", "BOOL")), IsMismatch("f32 or f64, not bool"));
}

TEST_P(IntegerTest, ASumIsExactOrAnError) {
  const std::string large = "x { " + Dense({3}, {0x1p30, 0x1p30, 0x1p30}, "I32") + " }";
  EXPECT_THAT(Evaluate("sum { " + large + " }"), IsInvalid("does not fit in i32"));
  EXPECT_THAT(IntegersOf("sum { dtype: D_TYPE_I64 " + large + " }"), ElementsAre(int64_t{3} << 30));
  EXPECT_THAT(Compute("sum { axis: 0 x { " + Dense({2, 2}, {1, 2, 3, -4}, "I32") + " } }"),
              ElementsAre(4, -2));
  EXPECT_THAT(IntegersOf("sum { x { " + I64({INT64_MAX, 2, -3}) + " } }"),
              ElementsAre(INT64_MAX - 1));
  EXPECT_THAT(Evaluate("sum { x { " + I64({INT64_MIN, -1}) + " } }"), IsInvalid("fit in i64"));
  EXPECT_THAT(Evaluate("sum { dtype: D_TYPE_I64 x { name: 'x' } }"), IsMismatch("cast it first"));
  for (const int64_t size : {0, 1, 64, 65, 300'001}) {
    const std::string fill = fmt::format(
        "steps {{ id: 'v' fill {{ dtype: D_TYPE_BOOL shape: [{}, 2] value: 1 }} }}", size);
    EXPECT_THAT(IntegersOf("sum { x { step: 'v' } }", fill), ElementsAre(2 * size));
    EXPECT_THAT(IntegersOf("sum { x { step: 'v' } axis: 0 }", fill), ElementsAre(size, size));
  }
}

TEST_P(IntegerTest, AMaskSelectsAndIntegersIndex) {
  const auto gather = [](const std::string& indices) {
    return "gather { x { " + Dense({3, 2}, {0, 1, 2, 3, 4, 5}) + " } indices { " + indices + " } }";
  };
  EXPECT_THAT(Compute(gather(I64({1, 0, 1}))), ElementsAre(2, 3, 0, 1, 2, 3));
  EXPECT_THAT(Compute(gather(Mask({3}, {1, 0, 1}))), ElementsAre(0, 1, 4, 5));
  EXPECT_THAT(Compute(gather(Mask({3, 2}, {0, 1, 1, 0, 0, 1}))), ElementsAre(1, 2, 5));
  EXPECT_THAT(Evaluate(gather(Mask({3}, {0, 0, 0})))->dense().shape(), ElementsAre(0, 2));
  EXPECT_THAT(Evaluate(gather(Mask({2}, {1, 1}))), IsMismatch("is a mask of the shape 2"));
  EXPECT_THAT(Evaluate(gather(I64({int64_t{1} << 32}))), IsInvalid("is 4294967296"));
}

TEST_P(IntegerTest, LaterStepsUseWhatALongMaskSelects) {
  Integers counting(20'001);
  std::iota(counting.begin(), counting.end(), 0);
  ASSERT_OK(Upload("n", I64(counting)));
  const std::string steps =
      "steps { id: 'odd' " + MapOf("AND", {"name: 'n'", "number: 1"}, "bool_result: true") +
      " } steps { id: 'kept' gather { x { name: 'n' } indices { step: 'odd' } } }";
  EXPECT_THAT(IntegersOf("sum { x { step: 'kept' } }", steps), ElementsAre(10'000 * 10'000));
}

SPARSED_ON_EACH_BACKEND(IntegerTest);

}  // namespace
}  // namespace sparsed
