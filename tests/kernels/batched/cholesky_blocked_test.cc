// The orders that a GPU gives to the blocked kernel.
#include "kernels/ops/open_device.h"
#include "tests/kernels/batched/cholesky_fixture.h"

namespace sparsed {
namespace {

using test::DenseRoute;

class BlockedCholeskyTest : public test::CholeskyFixture {};

// One order for each number of blocks, each with another remainder. The largest spill out of shared
// memory.
TEST_P(BlockedCholeskyTest, PassesLapacksRatiosAtEveryNumberOfBlocks) {
  for (const int order : {143, 145, 170, 192, 195, 216, 229, 256}) {
    const Numbers a = Matrices(order, 1, single() ? 1e5 : 1e12, order / 4);
    for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, a, 19);
  }
}

// Its few launches reach all of the blocked kernel, which suits the slow racecheck.
TEST_P(BlockedCholeskyTest, AgreesWithTheCpuBackend) {
  if (route() != DenseRoute::kCuda) GTEST_SKIP() << "the CPU backend is the reference";
  const auto cpu = OpenDevice({.backend = Backend::kCpu}).value()->CreateStream().value();
  const auto on_cpu = [&](CholeskyOperands operands) {
    for (DeviceArray* array :
         {&operands.a, &operands.b, &operands.result, &operands.info, &operands.log_determinant}) {
      *array = cpu->ToDevice(stream().ToHost(*array).value()).value();
    }
    EXPECT_OK(Cholesky(operands, *cpu));
    for (DeviceArray* array : {&operands.result, &operands.log_determinant}) {
      *array = stream().ToDevice(cpu->ToHost(*array).value()).value();
    }
    return operands;
  };
  for (const TriangleLayout& layout :
       {TriangleLayout{129, Triangle::kUpper, true}, TriangleLayout{183, Triangle::kLower, true},
        TriangleLayout{250, Triangle::kUpper, false}}) {
    const int order = static_cast<int>(layout.order);
    const Numbers a = InLayout(Matrices(order, 1, 10), layout, kNan);
    const Numbers b = Fractions(order * 19);
    const auto near = testing::DoubleNear(100 * order * epsilon());
    const auto expect_same = [&](const CholeskyOperands& done) {
      const CholeskyOperands expected = on_cpu(done);
      EXPECT_THAT(Get(done.result), testing::Pointwise(near, Get(expected.result))) << order;
      EXPECT_THAT(Get(done.log_determinant),
                  testing::Pointwise(near, Get(expected.log_determinant)));
    };
    const CholeskyOperands factor = Run(kFactor, layout, a);
    expect_same(factor);
    for (const CholeskyJob job : {kInverse, kSolve}) {
      CholeskyOperands operands = Run(job, layout, a, b);
      expect_same(operands);
      operands.a = factor.result;
      operands.factored = true;
      expect_same(Run(operands));
    }
  }
}

// The batch's size decides how many threads a matrix gets, how much of it spills, and into how many
// slices its right-hand sides are cut.
TEST_P(BlockedCholeskyTest, GivesTheSameBitsHoweverTheCardIsShared) {
  if (route() != DenseRoute::kCuda) GTEST_SKIP() << "only our kernel shares a card out";
  for (const int order : {100, 131, 190, 241}) {
    for (const CholeskyJob job : kJobs) {
      for (const int count : {40, 200, 300, 900}) ExpectSameInBatchOf(count, job, order, 35);
    }
  }
}

// Enough matrices that each gets the fewest warps.
TEST_P(BlockedCholeskyTest, InvertsManySmallFactors) {
  if (route() != DenseRoute::kCuda) GTEST_SKIP() << "only our kernel shares a card out";
  constexpr int kCount = 900;
  for (const int order : {5, 40}) {
    const Numbers a = Matrices(order, 1);
    CholeskyOperands operands{
        .count = 1, .layout = {order}, .a = Run(kFactor, {order}, a).result, .factored = true};
    const DeviceArray one = Run(operands).result;
    EXPECT_LT(test::InverseRatio(a.data(), Get(one).data(), order, epsilon()), test::kMaxRatio);
    operands.count = kCount;
    operands.a = Repeated(operands.a, kCount * order * order);
    EXPECT_TRUE(Repeats(Run(operands).result, one)) << order;
  }
}

SPARSED_ON_EACH_DENSE_ROUTE(BlockedCholeskyTest);

}  // namespace
}  // namespace sparsed
