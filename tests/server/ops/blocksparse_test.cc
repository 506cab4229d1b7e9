#include <cmath>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::IsInvalid;
using test::IsMismatch;
using test::Numbers;
using testing::ElementsAre;

std::string Bsr(const Shape& shape, const std::vector<int>& offsets,
                const std::vector<int>& columns, const Numbers& values,
                const std::string& more = "block_size: 8") {
  return fmt::format(
      "sparse {{ format: SPARSE_FORMAT_BSR rows: {} columns: {} offsets {{ numbers: {} }} "
      "column_indices {{ numbers: {} }} values {{ dtype: D_TYPE_F16 numbers: {} }} {} }}",
      shape[0], shape[1], offsets, columns, values, more);
}

// A block of 8 for each number, full of it.
Numbers Blocks(const Numbers& numbers) {
  Numbers values;
  for (const double number : numbers) values.insert(values.end(), 64, number);
  return values;
}

Numbers Runs(const std::vector<std::pair<int, double>>& runs) {
  Numbers values;
  for (const auto& [count, number] : runs) values.insert(values.end(), count, number);
  return values;
}

std::string Ones(const Shape& shape) {
  return Dense(shape, Numbers(ElementCount(shape), 1), "F16");
}

// "W" is 10 x 19, in blocks that are full of  | 2  .  3 |
//                                             | . -1  . |
class BlockSparseStepTest : public test::ServerTest {
 protected:
  void SetUp() override {
    ServerTest::SetUp();
    if (!IsSkipped()) Upload("W", Bsr({10, 19}, {0, 2, 3}, {0, 2, 1}, Blocks({2, 3, -1}))).value();
  }

  Numbers RowSums(const std::string& w, const std::string& steps = "") {
    return Compute("bsmm { w { " + w + " } x { " + Ones({19}) + " } }", steps);
  }
};
SPARSED_ON_EACH_BACKEND(BlockSparseStepTest);

TEST_P(BlockSparseStepTest, AnUploadIsSortedSummedAndPaddedWithZeros) {
  ASSERT_OK(Upload(
      "U", Bsr({8, 12}, {0, 3}, {1, 0, 1}, Blocks({1, 5, 2}), "block_size: 8 keep_mapping: true")));
  const auto stored = [&](const std::string& operation) {
    return Evaluate(operation).value().sparse();
  };
  const v1::Sparse u = stored("cast { x { name: 'U' } dtype: D_TYPE_F32 }");
  EXPECT_EQ(u.format(), v1::SPARSE_FORMAT_BSR);
  EXPECT_EQ(u.block_size(), 8);
  EXPECT_THAT(u.column_indices().numbers(), ElementsAre(0, 1));
  const auto expected = [](double first, double second) {
    Numbers values = Blocks({first, second});
    for (int i = 64; i < 128; ++i) values[i] *= i % 8 < 4;
    return testing::ElementsAreArray(values);
  };
  EXPECT_THAT(u.values().numbers(), expected(5, 3));

  const std::string values = "values { " + Dense({192}, Blocks({2, 7, 4}), "BF16") + " }";
  EXPECT_THAT(
      stored("with_values { a { name: 'U' } order: VALUE_ORDER_AS_UPLOADED " + values + " }")
          .values()
          .numbers(),
      expected(7, 6));
  EXPECT_THAT(Evaluate("with_values { a { name: 'U' } " + values + " }"), IsInvalid("reordered"));
}

TEST_P(BlockSparseStepTest, ABadUploadIsRefusedWithItsCause) {
  const std::string before = Snapshot();
  EXPECT_THAT(Upload("", Bsr({8, 8}, {0, 1}, {0}, Blocks({1}), "block_size: 7")), IsInvalid("7"));
  EXPECT_THAT(Upload("", Bsr({8, 8}, {0, 1}, {0}, {1, 2})), IsInvalid("values has 2 elements"));
  EXPECT_THAT(Upload("", Bsr({9, 8}, {0, 1}, {0}, Blocks({1}))),
              IsInvalid("offsets has 2 elements"));
  EXPECT_THAT(Upload("", Bsr({8, 8}, {0, 1}, {1}, Blocks({1}))), IsInvalid("out of range"));
  EXPECT_THAT(
      Upload("", "sparse { format: SPARSE_FORMAT_BSR block_size: 8 offsets { numbers: 0 } }"),
      IsInvalid("not f64"));
  EXPECT_THAT(Upload("", "sparse { block_size: 8 offsets { numbers: 0 } }"),
              IsInvalid("only SPARSE_FORMAT_BSR"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(BlockSparseStepTest, BsmmTakesVectorsMatricesAndBatchesAlongEitherAxis) {
  const Numbers sums = Runs({{8, 25}, {2, -8}});
  EXPECT_EQ(RowSums("name: 'W'"), sums);
  EXPECT_EQ(Compute("bsmm { w { name: 'W' } transpose: true x { " + Ones({10, 2}) + " } }"),
            Runs({{16, 16}, {16, -2}, {6, 24}}));
  const std::string linear =
      "bsmm { w { name: 'W' } features: FEATURE_AXIS_COLUMNS x { " + Ones({2, 1, 19}) + " } }";
  EXPECT_THAT(Evaluate(linear).value().dense().shape(), ElementsAre(2, 1, 10));
  EXPECT_EQ(Compute(linear), Runs({{8, 25}, {2, -8}, {8, 25}, {2, -8}}));
}

TEST_P(BlockSparseStepTest, BsmmGivesWhatTheBackwardPassNeeds) {
  const std::string layer = "steps { id: 'y' bsmm { w { name: 'W' } x { " + Ones({19}) +
                            " } bias { " + Ones({10}) + " } activation: ACTIVATION_RELU } }";
  const auto map = [&](const std::string& function, const std::string& output) {
    return Compute(fmt::format("map {{ function: {} operands {{ step: 'y' output: '{}' }} }}",
                               function, output),
                   layer);
  };
  EXPECT_EQ(map("FUNCTION_ROUND", "y"), Runs({{8, 26}, {2, 0}}));
  EXPECT_EQ(map("FUNCTION_ROUND", "pre_activation"), Runs({{8, 26}, {2, -7}}));
  EXPECT_EQ(map("FUNCTION_RELU_DERIVATIVE", "pre_activation"), Runs({{8, 1}, {2, 0}}));
}

TEST_P(BlockSparseStepTest, MapHasTheActivationsAndTheirDerivatives) {
  const Numbers x = {-3, -0.5, 0, 1.25};
  const auto map = [&](const std::string& name, const Numbers& at,
                       const std::string& dtype = "F64") {
    return "map { function: FUNCTION_" + name + " operands { " + Dense({4}, at, dtype) + " } }";
  };
  EXPECT_THAT(Compute(map("RELU", x)), ElementsAre(0, 0, 0, 1.25));
  EXPECT_THAT(Compute(map("RELU_DERIVATIVE", x)), ElementsAre(0, 0, 0, 1));
  const auto gelu = [](double at) { return at * (1 + std::erf(at / std::sqrt(2))) / 2; };
  const Numbers values = Compute(map("GELU", x));
  const Numbers slopes = Compute(map("GELU_DERIVATIVE", x));
  for (size_t i = 0; i < x.size(); ++i) {
    EXPECT_NEAR(values.at(i), gelu(x[i]), 1e-15);
    EXPECT_NEAR(slopes.at(i), (gelu(x[i] + 1e-6) - gelu(x[i] - 1e-6)) / 2e-6, 1e-9);
  }
  EXPECT_THAT(Evaluate(map("GELU", {1, 2, 3, 4}, "I32")), IsMismatch("floating-point"));
}

TEST_P(BlockSparseStepTest, AGradientSharesTheWeightsPatternAndCanBeF32) {
  ASSERT_OK(Execute("steps { outputs { name: 'G' } sddmm { w { name: 'W' } f32_result: true dy { " +
                    Ones({10, 3}) + " } x { " + Ones({19, 3}) + " } } }"));
  const Value gradient = Find("G").value().value;
  EXPECT_EQ(gradient.matrix()->pattern(), Find("W").value().value.matrix()->pattern());
  EXPECT_EQ(gradient.values().dtype(), DType::kF32);
  EXPECT_EQ(RowSums("step: 'g'", "steps { id: 'g' cast { x { name: 'G' } dtype: D_TYPE_F16 } }"),
            Runs({{8, 33}, {2, 24}}));
}

TEST_P(BlockSparseStepTest, ALoopCarriesAWeight) {
  const std::string loop = R"(steps { id: "trained" repeat { max_turns: 3
    carried { name: "w" initial { name: "W" } next { step: "next" } }
    steps { id: "old" values { a { variable: "w" } } }
    steps { id: "new" map { function: FUNCTION_ADD operands { step: "old" } operands { number: 1 } } }
    steps { id: "next" with_values { a { variable: "w" } values { step: "new" } } } } })";
  EXPECT_EQ(RowSums("step: 'trained'", loop), Runs({{8, 58}, {2, 16}}));
}

TEST_P(BlockSparseStepTest, BlocksComeFromSparseAndDenseMatricesAndTransposes) {
  const std::string x = Dense({3}, {1, 2, 3}, "BF16");
  for (const std::string& a :
       {std::string("name: 'A'"), Dense({3, 3}, {1, 0, 2, 0, 3, 0, 4, 0, 5})}) {
    const std::string steps = "steps { id: 'w' to_blocks { a { " + a +
                              " } block_size: 16 dtype: D_TYPE_BF16 } }"
                              "steps { id: 't' transpose { a { step: 'w' } } }";
    EXPECT_THAT(Compute("bsmm { w { step: 'w' } x { " + x + " } }", steps), ElementsAre(7, 6, 19));
    EXPECT_THAT(Compute("bsmm { w { step: 't' } x { " + x + " } }", steps), ElementsAre(13, 6, 17));
  }
}

TEST_P(BlockSparseStepTest, APreparedLayerIsReplayedWithNewInputs) {
  const std::string prepared = executor_
                                   ->Prepare(test::Parse<v1::PrepareRequest>(R"(
    steps { id: "h" bsmm { w { name: "W" } x { variable: "x" } activation: ACTIVATION_RELU } }
    steps { bsmm { w { name: "W" } x { step: "h" } transpose: true }
            outputs { encoding: ENCODING_NUMBERS } }
    inputs { key: "x" value { dense { shape: 19 values { dtype: D_TYPE_F16 } } } })"),
                                             {store_})
                                   .value()
                                   .prepared();
  for (const double scale : {1, 2, 4}) {
    const Reply reply = Execute(fmt::format("prepared: '{}' inputs {{ key: 'x' value {{ {} }} }}",
                                            prepared, Dense({19}, Numbers(19, scale), "F16")));
    ASSERT_OK(reply);
    EXPECT_EQ(test::LastNumbers(reply), Runs({{8, 400 * scale}, {8, 0}, {3, 600 * scale}}));
    EXPECT_EQ(reply->ran_as_graph(), scale > 1 && GetParam() == Backend::kCuda);
  }
}

TEST_P(BlockSparseStepTest, NamesTheOperandsThatDoNotFit) {
  const auto bsmm = [&](const std::string& rest) {
    return Evaluate("bsmm { w { name: 'W' } " + rest + " }");
  };
  EXPECT_THAT(bsmm("x { " + Ones({10}) + " }"),
              IsMismatch(R"(X has 10 rows but W "W" has 19 columns)"));
  EXPECT_THAT(bsmm("x { name: 'x' }"), IsMismatch("is f64 but W"));
  EXPECT_THAT(bsmm("x { " + Ones({19, 1, 1}) + " }"), IsMismatch("a vector or a matrix"));
  EXPECT_THAT(bsmm("x { " + Ones({19}) + " } bias { " + Ones({19}) + " }"),
              IsMismatch("10 elements"));
  EXPECT_THAT(Evaluate("bsmm { w { name: 'A' } x { name: 'x' } }"),
              IsMismatch("must be block-sparse"));
  EXPECT_THAT(Evaluate("sddmm { w { name: 'W' } dy { " + Ones({10, 2}) + " } x { " + Ones({19, 3}) +
                       " } }"),
              IsMismatch("samples differ"));
  EXPECT_THAT(Evaluate("to_blocks { a { name: 'A' } block_size: 8 }"), IsMismatch("not f64"));
  EXPECT_THAT(Evaluate("cast { x { name: 'W' } dtype: D_TYPE_F64 }"), IsMismatch("not f64"));
  for (const char* operation :
       {"spmv { a { name: 'W' } x { name: 'x' } }", "diagonal { a { name: 'W' } }",
        "spgemm { a { name: 'W' } b { name: 'W' } }", "select { a { name: 'W' } }"}) {
    EXPECT_THAT(Evaluate(operation), IsMismatch("is block-sparse f16 10x19 in blocks of 8"));
  }
}

}  // namespace
}  // namespace sparsed
