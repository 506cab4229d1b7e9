#include <cmath>
#include <numeric>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::IsInvalid;
using test::IsMismatch;
using test::Numbers;
using testing::ElementsAre;
using testing::IsNan;

constexpr double kInfinity = INFINITY;
constexpr double kNan = NAN;

std::string MapOf(const std::string& function, const std::vector<std::string>& operands) {
  return fmt::format("map {{ function: FUNCTION_{} operands {{ {} }} }}", function,
                     fmt::join(operands, " } operands { "));
}

std::string On(const std::string& operation, const std::string& x, const std::string& more = "") {
  return operation + " { x { " + x + " } " + more + " }";
}

Numbers Counting(int count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

class DenseTest : public test::ServerTest {};

TEST_P(DenseTest, MapAppliesEachFunction) {
  using Expected = double (*)(double, double);
  const std::vector<std::pair<std::string, Expected>> functions = {
      {"NEGATE", [](double a, double) { return -a; }},
      {"ABS", [](double a, double) { return std::abs(a); }},
      {"SIGN", [](double a, double) { return a == 0 ? 0 : a / std::abs(a); }},
      {"FLOOR", [](double a, double) { return std::floor(a); }},
      {"CEIL", [](double a, double) { return std::ceil(a); }},
      {"ROUND", [](double a, double) { return a - std::remainder(a, 1); }},
      {"IS_FINITE", [](double a, double) { return 1.0 * std::isfinite(a); }},
      {"SQRT", [](double a, double) { return std::sqrt(a); }},
      {"EXP", [](double a, double) { return std::exp(a); }},
      {"LOG", [](double a, double) { return std::log(a); }},
      {"SIN", [](double a, double) { return std::sin(a); }},
      {"COS", [](double a, double) { return std::cos(a); }},
      {"TANH", [](double a, double) { return std::tanh(a); }},
      {"SIGMOID", [](double a, double) { return std::exp(a) / (1 + std::exp(a)); }},
      {"ADD", [](double a, double b) { return a + b; }},
      {"SUBTRACT", [](double a, double b) { return a - b; }},
      {"MULTIPLY", [](double a, double b) { return a * b; }},
      {"DIVIDE", [](double a, double b) { return a / b; }},
      {"POWER", [](double a, double b) { return std::pow(a, b); }},
      {"ATAN2", [](double a, double b) { return std::atan2(a, b); }},
      {"MINIMUM", [](double a, double b) { return std::isnan(a + b) ? kNan : std::min(a, b); }},
      {"MAXIMUM", [](double a, double b) { return std::isnan(a + b) ? kNan : std::max(a, b); }},
      {"EQUAL", [](double a, double b) { return 1.0 * (a == b); }},
      {"NOT_EQUAL", [](double a, double b) { return 1.0 * (a != b); }},
      {"LESS", [](double a, double b) { return 1.0 * (a < b); }},
      {"LESS_EQUAL", [](double a, double b) { return 1.0 * (a <= b); }},
      {"GREATER", [](double a, double b) { return 1.0 * (a > b); }},
      {"GREATER_EQUAL", [](double a, double b) { return 1.0 * (a >= b); }}};
  const Numbers a = {-1.5, 0, 2.5, 3, 0.75, kNan, 1};
  const Numbers b = {2, 1, 0.5, 3, -2, 1, kNan};
  for (int number = 1; const auto& [name, expected] : functions) {
    for (const auto& [dtype, epsilon] :
         {std::pair{"F64", 0x1p-50}, {"F32", 0x1p-21}, {"F16", 0x1p-10}, {"BF16", 0x1p-7}}) {
      std::vector<std::string> operands = {Dense({7}, a, dtype), Dense({7}, b, dtype)};
      operands.resize(number < v1::FUNCTION_ADD ? 1 : 2);
      const Numbers got = Compute(MapOf(name, operands));
      for (size_t i = 0; i < a.size(); ++i) {
        const double wanted = expected(a[i], b[i]);
        const double tolerance = std::isfinite(wanted) ? epsilon * std::abs(wanted) : 0;
        EXPECT_THAT(got.at(i), testing::NanSensitiveDoubleNear(wanted, tolerance))
            << name << dtype << i;
      }
    }
    ++number;
  }
}

TEST_P(DenseTest, MapBroadcastsAsNumPyDoes) {
  EXPECT_THAT(Compute(MapOf("ADD", {Dense({2, 1}, {10, 20}), "name: 'x'"})),
              ElementsAre(11, 12, 13, 21, 22, 23));
  EXPECT_THAT(Compute(MapOf("WHERE", {Dense({2, 1, 1}, {0, 2}), Dense({2, 1}, {1, 2}),
                                      Dense({2}, {kNan, 4})})),
              ElementsAre(IsNan(), 4, IsNan(), 4, 1, 1, 2, 2));
  EXPECT_THAT(Compute(MapOf("DIVIDE", {"number: 6", "name: 'x'"})), ElementsAre(6, 3, 2));
  EXPECT_THAT(Compute(MapOf("ADD", {Dense({0, 1}, {}), "name: 'x'"})), ElementsAre());
  EXPECT_THAT(Evaluate(MapOf("ADD", {"name: 'x'", Dense({2}, {1, 2})})),
              IsMismatch("the shape 2, which does not broadcast with 3"));
  EXPECT_THAT(Evaluate(MapOf("ADD", {"name: 'x'"})), IsInvalid("takes 2 operands, not 1"));
  EXPECT_THAT(Evaluate(MapOf("ABS", {"number: 1"})), IsMismatch("must be an array"));
}

TEST_P(DenseTest, IntegersAreExactAndWrapAround) {
  const std::string big = Dense({2}, {2147483647, -16777217}, "I32");
  EXPECT_THAT(Compute(MapOf("ADD", {big, "number: 1"})), ElementsAre(-2147483648.0, -16777216));
  EXPECT_THAT(Compute(MapOf("ABS", {big})), ElementsAre(2147483647, 16777217));
  EXPECT_THAT(Evaluate(On("dot", big, "y { " + big + " }")), IsMismatch("cast it first"));
  EXPECT_THAT(Evaluate(MapOf("SQRT", {big})), IsMismatch("needs floating-point"));
  EXPECT_THAT(Evaluate(MapOf("ADD", {big, "number: 0.5"})), IsMismatch("0.5 is not an i32"));
}

TEST_P(DenseTest, AxpbyTakesScalarsFromTheDeviceAndIgnoresYWhenBetaIsZero) {
  EXPECT_THAT(
      Compute("axpby { alpha { step: 's' } x { name: 'x' } beta { number: -1 } y { name: 'x' } }",
              "steps { id: 's' sum { x { name: 'x' } } }"),
      ElementsAre(5, 10, 15));
  EXPECT_THAT(Compute("axpby { x { name: 'x' } beta { number: 0 } y { number: nan } }"),
              ElementsAre(1, 2, 3));
}

TEST_P(DenseTest, CastRoundsAndSaturates) {
  EXPECT_THAT(
      Compute(On("cast", Dense({5}, {-1.9, 1.9, 1e10, -kInfinity, kNan}), "dtype: D_TYPE_I32")),
      ElementsAre(-1, 1, 2147483647, -2147483648.0, 0));
  EXPECT_THAT(Compute(On("cast", Dense({3}, {2049, 2051, 1e6}), "dtype: D_TYPE_F16")),
              ElementsAre(2048, 2052, kInfinity));
  EXPECT_EQ(Evaluate("cast { x { name: 'A' } dtype: D_TYPE_F32 }")->sparse().values().dtype(),
            v1::D_TYPE_F32);
  EXPECT_THAT(Evaluate("cast { x { name: 'A' } dtype: D_TYPE_F16 }"), IsMismatch("not f16"));
}

TEST_P(DenseTest, SumsEverySizeExactlyInF64) {
  for (const int64_t size : {0, 1, 511, 513, 8193, 5'000'001}) {
    const std::string fill =
        fmt::format("steps {{ id: 'v' fill {{ dtype: D_TYPE_F32 shape: {} value: 3 }} }}", size);
    EXPECT_THAT(Compute("sum { x { step: 'v' } }", fill), ElementsAre(3.0F * size));
    EXPECT_THAT(Compute("dot { x { step: 'v' } y { step: 'v' } }", fill), ElementsAre(9.0F * size));
  }
}

TEST_P(DenseTest, SumsAlongEachAxis) {
  const Shape shape = {3, 70, 5};
  const Numbers numbers = Counting(3 * 70 * 5);
  for (const int axis : {0, 1, 2, -1}) {
    Numbers expected(numbers.size() / shape[(axis + 3) % 3]);
    for (int i = 0; i < std::ssize(numbers); ++i) {
      expected[axis == 0 ? i % 350 : axis == 1 ? i / 350 * 5 + i % 5 : i / 5] += i;
    }
    EXPECT_EQ(Compute(On("sum", Dense(shape, numbers), fmt::format("axis: {}", axis))), expected);
  }
  EXPECT_THAT(Compute("sum { x { step: 'v' } axis: 0 }",
                      "steps { id: 'v' fill { shape: [5000, 2] value: 1 } }"),
              ElementsAre(5000, 5000));
  EXPECT_THAT(Compute(On("sum", Dense({0, 2}, {}), "axis: 0")), ElementsAre(0, 0));
  EXPECT_EQ(Compute(On("sum", Dense({2, 0, 4}, {}), "axis: 1")), Numbers(8));
  EXPECT_EQ(Compute(On("sum", Dense({2, 0, 4}, {}), "axis: 2")), Numbers());
  EXPECT_THAT(Evaluate("sum { x { name: 'x' } axis: 1 }"), IsMismatch("has no axis 1"));
}

TEST_P(DenseTest, NormsNeitherOverflowNorHideNan) {
  for (const double scale : {1.0, 0x1p1020, 0x1p-1070, 0.0}) {
    const std::string x = Dense({2}, {3 * scale, -4 * scale});
    EXPECT_THAT(Compute(On("norm", x)), ElementsAre(5 * scale));
    EXPECT_THAT(Compute(On("norm", x, "kind: NORM_KIND_L1")), ElementsAre(7 * scale));
    EXPECT_THAT(Compute(On("norm", x, "kind: NORM_KIND_MAX")), ElementsAre(4 * scale));
  }
  EXPECT_THAT(Compute(On("norm", Dense({2}, {3 * 0x1p100, 4 * 0x1p100}, "F32"))),
              ElementsAre(5 * 0x1p100));
  EXPECT_THAT(Compute(On("norm", Dense({2}, {1, kInfinity}))), ElementsAre(kInfinity));
  EXPECT_THAT(Compute(On("norm", Dense({3}, {1, kNan, 2}), "kind: NORM_KIND_MAX")),
              ElementsAre(IsNan()));
}

TEST_P(DenseTest, ReshapesGathersAndTransposes) {
  const std::string x = Dense({3, 2}, Counting(6));
  EXPECT_THAT(Evaluate(On("reshape", x, "shape: [2, -1, 1]"))->dense().shape(),
              ElementsAre(2, 3, 1));
  EXPECT_THAT(Evaluate(On("reshape", x, "shape: [4, -1]")), IsMismatch("6 elements"));
  EXPECT_THAT(Evaluate(On("reshape", x, "shape: [-1, -1]")), IsInvalid("negative"));
  EXPECT_THAT(Compute(On("gather", x, "indices { " + Dense({3}, {2, 0, 2}, "I32") + " }")),
              ElementsAre(4, 5, 0, 1, 4, 5));
  EXPECT_THAT(Compute(On("gather", x, "indices { " + Dense({0}, {}, "I32") + " }")), ElementsAre());
  EXPECT_THAT(Evaluate(On("gather", x, "indices { " + Dense({}, {-1}, "I32") + " }")),
              IsInvalid("is -1"));
  EXPECT_THAT(Compute("transpose { a { " + Dense({2, 2, 3}, Counting(12)) + " } }"),
              ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
}

SPARSED_ON_EACH_BACKEND(DenseTest);

}  // namespace
}  // namespace sparsed
