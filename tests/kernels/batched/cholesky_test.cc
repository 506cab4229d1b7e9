#include "kernels/ops/cholesky.h"

#include <cmath>

#include "tests/kernels/batched/cholesky_fixture.h"

namespace sparsed {
namespace {

using test::DenseRoute;
using test::IsInvalid;
using test::kMaxRatio;
using testing::Each;
using testing::IsNan;

class CholeskyTest : public test::CholeskyFixture {
 protected:
  // Both sides of each change of team, and of those to the blocked kernel and to cuSOLVER. The CPU
  // has no such changes, and is slow at the last.
  static std::vector<int> EdgeOrders() {
    std::vector<int> orders = {1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 64, 65, 96, 97, 128, 129};
    if (route() == DenseRoute::kCuda) orders.insert(orders.end(), {256, 257});
    return orders;
  }
};

TEST_P(CholeskyTest, GivesTheKnownResultsOfASmallMatrix) {
  const Numbers a = {4, 2, 2, 5};
  EXPECT_EQ(Get(Run(kFactor, {2}, a).result), (Numbers{2, 0, 1, 2}));
  EXPECT_EQ(Get(Run(kInverse, {2}, a).result), (Numbers{0.3125, -0.125, -0.125, 0.25}));
  EXPECT_EQ(Get(Run(kSolve, {2}, a, {8, 12}).result), (Numbers{1, 2}));
}

TEST_P(CholeskyTest, PassesLapacksRatiosAtEveryOrder) {
  for (int order = 1; order <= 130; ++order) {
    const Numbers a = Matrices(order, 1, single() ? 1e5 : 1e12, order);
    for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, a);
  }
}

// Reaches every instance of the kernel in few launches, which suits the slow racecheck.
TEST_P(CholeskyTest, RunsEveryShapeOfTeam) {
  for (const int order :
       {1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 19, 23, 31, 39, 47, 55, 63, 79, 95, 111, 119, 127}) {
    const Numbers a = Matrices(order, order < 64 ? 3 : 1);
    for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, a, 1);
    ExpectAccurate(kSolve, order, a, 17);
  }
}

TEST_P(CholeskyTest, SolvesAndInvertsFromAFactorInEveryLayout) {
  constexpr int kCount = 3;
  constexpr int kWidth = 2;
  for (const int order : EdgeOrders()) {
    const Numbers a = Matrices(order, kCount);
    const Numbers b = Fractions(kCount * order * kWidth);
    for (const Triangle triangle : {Triangle::kLower, Triangle::kUpper}) {
      for (const bool packed : {false, true}) {
        const TriangleLayout layout{order, triangle, packed};
        const Numbers factor = Get(Run(kFactor, {order, triangle}, a).result);
        for (const CholeskyJob job : {kInverse, kSolve}) {
          CholeskyOperands operands = Run(job, layout, InLayout(a, layout, kNan), b);
          const Numbers result = Get(operands.result);
          const Numbers logarithms = Get(operands.log_determinant);
          operands.a = Put(InLayout(factor, layout, kNan), dtype());
          operands.factored = true;
          operands = Run(operands);
          // The condition is 100, and the inverse's entries are up to that large.
          const auto near = testing::DoubleNear(1e4 * order * epsilon());
          ASSERT_THAT(Get(operands.info), Each(0)) << order;
          ASSERT_THAT(Get(operands.result), testing::Pointwise(near, result)) << order;
          ASSERT_THAT(Get(operands.log_determinant), testing::Pointwise(near, logarithms)) << order;
        }
      }
    }
  }
}

TEST_P(CholeskyTest, ReportsTheFirstBadRowOfAFactor) {
  for (const int order : {3, 9, 33, 128, 129, 257}) {
    const int size = order * order;
    Numbers factors = Get(Run(kFactor, {order}, Matrices(order, 5)).result);
    factors[size + order + 1] *= -1;
    factors[2 * size] = 0;
    factors[3 * size + 2 * order] = INFINITY;
    factors[4 * size + (order - 1) * order + 1] = kNan;
    for (const CholeskyJob job : {kInverse, kSolve}) {
      const CholeskyOperands done = Run({.job = job,
                                         .count = 5,
                                         .layout = {order},
                                         .width = 1,
                                         .a = Put(factors, dtype()),
                                         .b = Put(Fractions(5 * order), dtype()),
                                         .factored = true});
      EXPECT_THAT(Get(done.info), testing::ElementsAre(0, 2, 1, 3, order));
      const Numbers result = Get(done.result);
      const auto second = result.begin() + done.result_size();
      EXPECT_THAT(Numbers(result.begin(), second), Each(testing::Not(IsNan())));
      EXPECT_TRUE(std::all_of(second, result.end(), [](double x) { return std::isnan(x); }));
    }
  }
}

TEST_P(CholeskyTest, PassesLapacksRatiosAtEveryCondition) {
  for (const int order : {2, 3, 4, 5, 6, 7, 8, 11, 16, 21, 32, 45}) {
    for (double condition = 1; condition <= (single() ? 1e5 : 1e12); condition *= 10) {
      const Numbers a = Matrices(order, order <= 8 ? 40 : 2, condition, order);
      for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, a);
    }
  }
}

TEST_P(CholeskyTest, HandlesAnOrderPastOurKernels) {
  const Numbers a = Matrices(301, 1, 1e4);
  for (const CholeskyJob job : kJobs) ExpectAccurate(job, 301, a);
}

TEST_P(CholeskyTest, NeitherOverflowsNorFailsOnHugeOrTinyEntries) {
  for (const int order : EdgeOrders()) {
    const Numbers a = Matrices(order, 1);
    for (const double scale : {single() ? 1e30 : 1e150, single() ? 1e-30 : 1e-150}) {
      Numbers scaled = a;
      for (double& entry : scaled) entry = Rounded(entry * scale);
      for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, scaled);
      // The eigenvalues' logarithms average -log(100) / 2.
      const double expected = order * (std::log(scale) - (order > 1 ? std::log(10) : 0));
      for (const CholeskyJob job : kJobs) {
        EXPECT_NEAR(Get(Run(job, {order}, scaled).log_determinant)[0], expected,
                    (200 + 4 * std::abs(expected)) * order * epsilon());
      }
    }
  }
}

TEST_P(CholeskyTest, InvertsHugeAndTinyEntriesInOneMatrix) {
  // Scaling rows and columns by powers of two changes no rounding.
  const int exponent = single() ? 40 : 249;
  for (const int order : EdgeOrders()) {
    const auto scaled = [&](Numbers matrix, int by) {
      for (int at = 0; at < order * order; ++at) {
        matrix[at] = std::ldexp(matrix[at], by * (at / order % 3 + at % order % 3 - 2));
      }
      return matrix;
    };
    const Numbers a = Matrices(order, 1);
    const Numbers inverse = Get(Run(kInverse, {order}, scaled(a, exponent)).result);
    EXPECT_LT(test::InverseRatio(a.data(), scaled(inverse, exponent).data(), order, epsilon()),
              kMaxRatio)
        << order;
  }
}

TEST_P(CholeskyTest, TakesTheLogDeterminantAtEveryOrder) {
  for (int order = 2; order <= 130; ++order) {
    const CholeskyOperands done = Run(kJobs[order % 3], {order}, Matrices(order, 2));
    EXPECT_THAT(Get(done.log_determinant),
                Each(testing::DoubleNear(-order * std::log(10), 200 * order * epsilon())));
  }
}

TEST_P(CholeskyTest, GivesTheSameResultWithoutALogDeterminant) {
  for (const int order : EdgeOrders()) {
    const CholeskyOperands with = Run(kInverse, {order}, Matrices(order, 2));
    CholeskyOperands without = with;
    without.result = Poisoned(dtype(), with.result.size());
    without.log_determinant = {};
    ASSERT_OK(Queue(without));
    EXPECT_TRUE(Repeats(without.result, with.result)) << order;
  }
}

TEST_P(CholeskyTest, SolvesForAnyNumberOfRightHandSides) {
  for (const int order : EdgeOrders()) {
    const Numbers a = Matrices(order, order <= 9 ? 67 : 2);
    for (const int width : {1, 2, 4, 7, 33, 70}) ExpectAccurate(kSolve, order, a, width);
    ExpectAccurate(kSolve, order, {a.begin(), a.begin() + order * order}, 8 * order + 261);
  }
  ExpectAccurate(kSolve, 3, Matrices(3, 2), 40'001);
}

TEST_P(CholeskyTest, UsesOnlyTheChosenTriangleInEveryLayout) {
  for (const int order : {1, 2, 3, 4, 7, 8, 11, 15, 16, 19, 31, 32, 47, 64, 90, 128, 129, 257}) {
    const Numbers a = Matrices(order, order <= 32 ? 5 : 2);
    const Numbers b = Fractions(std::ssize(a) / order * 2);
    for (const CholeskyJob job : kJobs) {
      const Numbers plain = Get(Run(job, {order}, a, b).result);
      for (const Triangle triangle : {Triangle::kLower, Triangle::kUpper}) {
        for (const bool packed : {false, true}) {
          const TriangleLayout layout{order, triangle, packed};
          Numbers expected = plain;
          if (job == kFactor && triangle == Triangle::kUpper) expected = Transposed(plain, order);
          if (job != kSolve && packed) expected = InLayout(expected, layout, 0);
          EXPECT_TRUE(Get(Run(job, layout, InLayout(a, layout, kNan), b).result) == expected)
              << "order " << order << (packed ? ", packed" : ", full");
        }
      }
    }
  }
}

TEST_P(CholeskyTest, ReportsBadMatricesAndLeavesTheirNeighboursAlone) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  struct Flaw {
    int row, column;
    double value;
  };
  for (const int order : EdgeOrders()) {
    const int last = order - 1;
    const int middle = order / 2;
    const Flaw flaws[] = {{0, 0, 0},
                          {0, 0, single() ? 1e-40 : 1e-310},
                          {middle, middle, -1},
                          {last, last, kInfinity},
                          {middle, middle, kNan},
                          {last, 0, kNan},
                          {middle, middle / 2, -kInfinity},
                          {last, last / 2, -100}};
    const int count = 2 * std::ssize(flaws) + 1;
    const Numbers good = Matrices(order, count, 10, 1);
    const Numbers b = Fractions(count * order * 2);
    Numbers bad = good;
    Numbers info(count);
    for (int index = 1; const Flaw& flaw : flaws) {
      bad[(index * order + flaw.row) * order + flaw.column] = flaw.value;
      info[index] = flaw.row + 1;
      index += 2;
    }
    for (const CholeskyJob job : kJobs) {
      const CholeskyOperands done = Run(job, {order}, bad, b);
      EXPECT_EQ(Get(done.info), info) << order;
      const CholeskyOperands clean = Run(job, {order}, good, b);
      for (const auto output : {&CholeskyOperands::result, &CholeskyOperands::log_determinant}) {
        const Numbers got = Get(done.*output);
        const Numbers expected = Get(clean.*output);
        for (size_t at = 0, size = got.size() / count; at < got.size(); ++at) {
          if (at / size % 2 == 1 ? std::isnan(got[at]) : got[at] == expected[at]) continue;
          FAIL() << "order " << order << ", matrix " << at / size << " holds " << got[at];
        }
      }
    }
  }
}

TEST_P(CholeskyTest, OverwritesAllOfAFailedResultWithNan) {
  for (const int order : EdgeOrders()) {
    for (const CholeskyJob job : kJobs) {
      CholeskyOperands operands = Run(job, {order}, Matrices(order, 1), Numbers(order));
      operands.a = Put(Numbers(order * order), dtype());
      ASSERT_OK(Queue(operands));
      EXPECT_THAT(Get(operands.result), Each(IsNan())) << order;
      EXPECT_THAT(Get(operands.log_determinant), Each(IsNan())) << order;
    }
  }
}

TEST_P(CholeskyTest, GivesAMatrixTheSameBitsAnywhereInAnyBatch) {
  for (const int order : EdgeOrders()) {
    for (const CholeskyJob job : kJobs) {
      ExpectSameInBatchOf(1, job, order);
      ExpectSameInBatchOf(order <= 17 || route() == DenseRoute::kCuda ? 601 : 15, job, order);
    }
  }
  if (route() != DenseRoute::kCuda) return;
  for (int order = 1; order <= 128; ++order) ExpectSameInBatchOf(71, kJobs[order % 3], order);
}

TEST_P(CholeskyTest, HandlesBatchesPastTheLimitsOfAGrid) {
  for (const int64_t count : {65'536, 524'281}) {
    for (const CholeskyJob job : kJobs) {
      ExpectSameInBatchOf(count, job, 3);
      if (route() != DenseRoute::kCuda) continue;
      ExpectSameInBatchOf(count, job, 10);
      if (count == 65'536) ExpectSameInBatchOf(count, job, 33);
    }
  }
}

TEST_P(CholeskyTest, HandlesMoreThanTwoBillionValues) {
  constexpr int64_t kValues = (int64_t{1} << 31) + 100'000;
  if (route() != DenseRoute::kCuda || !HasRoomFor(5 * kValues / 2)) GTEST_SKIP() << "too large";
  // One type takes a team that goes through a tile, and the other one that does not.
  const int order = single() ? 5 : 50;
  ExpectSameInBatchOf(kValues / (order * order), kInverse, order);
}

TEST_P(CholeskyTest, NeedsNoMoreThanSixteenByteAlignment) {
  for (const int order : EdgeOrders()) {
    for (const CholeskyJob job : kJobs) {
      const CholeskyOperands aligned = Run(job, {order}, Matrices(order, 3), Fractions(3 * order));
      CholeskyOperands shifted = aligned;
      shifted.a = Misaligned(aligned.a);
      shifted.b = Misaligned(aligned.b);
      shifted.result = Misaligned(Poisoned(dtype(), aligned.result.size()));
      ASSERT_OK(Queue(shifted));
      EXPECT_TRUE(Repeats(shifted.result, aligned.result)) << order;
    }
  }
}

TEST_P(CholeskyTest, AcceptsEmptyBatchesAndMatrices) {
  for (const CholeskyJob job : kJobs) {
    const CholeskyOperands none = Run({job, 0, {5}, 2, Put({}, dtype()), Put({}, dtype())});
    ASSERT_OK_AND_ASSIGN(const CholeskyFailures failures, CountFailures(none.info, stream()));
    EXPECT_EQ(failures.count, 0);
    EXPECT_EQ(failures.first, -1);
    const CholeskyOperands hollow = Run({job, 3, {0}, 2, Put({}, dtype()), Put({}, dtype())});
    EXPECT_EQ(Get(hollow.info), Numbers(3));
    EXPECT_EQ(Get(hollow.log_determinant), Numbers(3));
  }
  EXPECT_EQ(Get(Run(kSolve, {1}, {1, -1}, {}).info), (Numbers{0, 1}));
}

TEST_P(CholeskyTest, AllocatesNothingUpToOrder128) {
  if (route() == DenseRoute::kVendor) GTEST_SKIP() << "the libraries need scratch";
  // On a GPU, enough matrices that several share each multiprocessor.
  const int count = route() == DenseRoute::kCuda ? 1000 : 1;
  const CholeskyOperands operands =
      Run({kFactor, count, {128}, 0, Repeated(Put(Matrices(128, 1), dtype()), count * 128 * 128)});
  device_->budget().ResetPeak();
  ASSERT_OK(Queue(operands));
  EXPECT_EQ(device_->budget().peak(), device_->budget().used());
}

TEST_P(CholeskyTest, RefusesArraysOfTheWrongSizeOrType) {
  const CholeskyOperands good = Run(kSolve, {2}, Matrices(2, 3), Fractions(6));
  const auto with = [&](DeviceArray CholeskyOperands::* member, DType type, int size) {
    CholeskyOperands operands = good;
    operands.*member = Poisoned(type, size);
    return Queue(operands);
  };
  EXPECT_THAT(with(&CholeskyOperands::a, dtype(), 11), IsInvalid("a has 11 values, not 12"));
  EXPECT_THAT(with(&CholeskyOperands::a, DType::kF16, 12), IsInvalid("a is f16"));
  EXPECT_THAT(with(&CholeskyOperands::b, DType::kI32, 6), IsInvalid("b is i32"));
  EXPECT_THAT(with(&CholeskyOperands::result, dtype(), 12), IsInvalid("result has 12"));
  EXPECT_THAT(with(&CholeskyOperands::info, DType::kI32, 0), IsInvalid("info has 0"));
  EXPECT_THAT(with(&CholeskyOperands::log_determinant, dtype(), 2), IsInvalid("has 2 values"));
  EXPECT_THAT(Queue({kInverse, -1, {2}}), IsInvalid("negative"));
  if (route() != DenseRoute::kCpu) return;
  EXPECT_THAT(VendorCholesky(good, stream()),
              test::Fails(absl::StatusCode::kFailedPrecondition, "CUDA backend"));
}

SPARSED_ON_EACH_DENSE_ROUTE(CholeskyTest);

}  // namespace
}  // namespace sparsed
