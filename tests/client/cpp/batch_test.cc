#include <cmath>
#include <stdexcept>

#include "tests/client/cpp/fixture.h"

namespace sparsed {
namespace {

using test::NumbersOf;
using testing::ElementsAre;

class BatchTest : public test::ClientFixture {
 protected:
  template <typename T>
  static Operand Dense(const Shape& shape, std::vector<T> values) {
    return Inline(HostDense{shape, HostArray::From(std::move(values))});
  }

  absl::StatusOr<HostObject> Evaluate(const Operand& output) {
    const OutputKey key = batch_.Fetch(output);
    SPARSED_ASSIGN_OR_RETURN(const Results results, client_->Execute(batch_));
    return results.Fetched(key);
  }

  BatchBuilder batch_;
};

TEST_F(BatchTest, AddsAnAddendThatComesWithoutBeta) {
  const Operand x = Dense<double>({2, 1}, {1, 10});
  EXPECT_THAT(NumbersOf(Evaluate(batch_.Spmv(Named("A"), x, {.y = x}))), ElementsAre(3, 40));
  const Operand two = Dense<double>({1, 1}, {2});
  EXPECT_THAT(NumbersOf(Evaluate(batch_.Matmul(x, two, {.c = x}))), ElementsAre(3, 30));
}

TEST_F(BatchTest, LeavesOutAnAddendWhoseBetaIsZero) {
  const Operand x = Dense<double>({2, 1}, {1, 10});
  const Operand nans = Dense<double>({2, 1}, {NAN, NAN});
  EXPECT_THAT(NumbersOf(Evaluate(batch_.Spmv(Named("A"), x, {.beta = 0, .y = nans}))),
              ElementsAre(2, 30));
  const Operand two = Dense<double>({1, 1}, {2});
  EXPECT_THAT(NumbersOf(Evaluate(batch_.Matmul(x, two, {.beta = 0, .c = nans}))),
              ElementsAre(2, 20));
}

TEST_F(BatchTest, SelectsByAMaskAndSumsInAWiderType) {
  const Operand x = Dense<int32_t>({3}, {INT32_MAX, -5, INT32_MAX});
  const Operand mask = batch_.Map(v1::FUNCTION_GREATER, {x, Number(0)}, {.bool_result = true});
  const Operand sum = batch_.Sum(batch_.Gather(x, mask), std::nullopt, DType::kI64);
  EXPECT_THAT(NumbersOf(Evaluate(sum)), ElementsAre(2.0 * INT32_MAX));
}

TEST_F(BatchTest, APreparedBatchTellsItsResultsTypesAndItsMemory) {
  batch_.Fill({2, 3}, DType::kI64, 0);
  ASSERT_OK_AND_ASSIGN(const PreparedBatch prepared, client_->Prepare(batch_));
  const v1::OutputType& result = prepared.info().steps(0).outputs(0);
  EXPECT_EQ(result.dtype(), v1::D_TYPE_I64);
  EXPECT_THAT(result.shape(), ElementsAre(2, 3));
  EXPECT_EQ(prepared.info().peak_bytes(), 48);
}

TEST_F(BatchTest, SolvesAndInvertsWithAFactor) {
  const Operand factor = batch_.Cholesky(Dense<double>({1, 1}, {4}));
  const Operand x = batch_.CholeskySolve(factor, Dense<double>({1}, {8}), {.factored = true});
  EXPECT_THAT(NumbersOf(Evaluate(x)), ElementsAre(2));
  EXPECT_THAT(NumbersOf(Evaluate(batch_.CholeskyInverse(factor, {.factored = true}))),
              ElementsAre(0.25));
  EXPECT_THROW(batch_.Cholesky(factor, {.factored = true}), std::invalid_argument);
}

}  // namespace
}  // namespace sparsed
