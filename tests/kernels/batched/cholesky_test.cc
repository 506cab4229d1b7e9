#include "kernels/ops/cholesky.h"

#include <cmath>

#include "tests/kernels/batched/dense_fixture.h"
#include "tests/kernels/batched/residuals.h"

namespace sparsed {
namespace {

using enum CholeskyJob;
using test::DenseRoute;
using test::IsInvalid;
using test::kMaxRatio;
using testing::Each;
using testing::IsNan;

constexpr CholeskyJob kJobs[] = {kFactor, kInverse, kSolve};

// Both sides of each change of team, the last of which hands over to cuSOLVER.
constexpr int kEdgeOrders[] = {1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129};

class CholeskyTest : public test::DenseTest {
 protected:
  // Full symmetric matrices, one after another.
  Numbers Matrices(int order, int count, double condition = 100, int reflections = 2) {
    Numbers all;
    for (int index = 0; index < count; ++index) {
      const Numbers one = test::PositiveDefinite(order, condition, reflections, random_);
      all.insert(all.end(), one.begin(), one.end());
    }
    for (double& entry : all) entry = Rounded(entry);
    return all;
  }

  // The chosen triangle of full matrices in `layout`, with `other` in the other one's place.
  static Numbers InLayout(const Numbers& full, const TriangleLayout& layout, double other) {
    const int64_t order = layout.order;
    Numbers laid;
    for (int64_t at = 0; at < std::ssize(full); ++at) {
      const int64_t i = at / order % order;
      const int64_t j = at % order;
      const bool chosen = layout.triangle == Triangle::kLower ? j <= i : i <= j;
      if (chosen || !layout.packed) laid.push_back(chosen ? full[at] : other);
    }
    return laid;
  }

  static Numbers Transposed(const Numbers& full, int order) {
    Numbers turned(full.size());
    for (int64_t at = 0; at < std::ssize(full); ++at) {
      turned[at] = full[at + (at % order - at / order % order) * (order - 1)];
    }
    return turned;
  }

  absl::Status Queue(const CholeskyOperands& operands) {
    return (route() == DenseRoute::kVendor ? VendorCholesky : Cholesky)(operands, stream());
  }

  // Runs on outputs full of NaN, and returns them with the inputs.
  CholeskyOperands Run(CholeskyOperands operands) {
    operands.result = Poisoned(dtype(), operands.count * operands.result_size());
    operands.info = Poisoned(DType::kI32, operands.count);
    operands.log_determinant = Poisoned(dtype(), operands.count);
    EXPECT_OK(Queue(operands));
    return operands;
  }
  CholeskyOperands Run(CholeskyJob job, const TriangleLayout& layout, const Numbers& a,
                       const Numbers& b = {}) {
    const int64_t count = std::ssize(a) / layout.size();
    return Run({job, count, layout, std::ssize(b) / (count * layout.order), Put(a, dtype()),
                Put(b, dtype())});
  }

  void ExpectAccurate(CholeskyJob job, int order, const Numbers& a, int width = 3) {
    SCOPED_TRACE(testing::Message() << "job " << static_cast<int>(job) << ", order " << order);
    const Numbers b = Fractions(std::ssize(a) / order * width);
    const CholeskyOperands done = Run(job, {order}, a, b);
    ASSERT_THAT(Get(done.info), Each(0));
    const Numbers result = Get(done.result);
    for (int64_t index = 0; index < done.count; ++index) {
      const double* matrix = &a[index * order * order];
      const double* x = &result[index * done.result_size()];
      ASSERT_LT(job == kFactor    ? test::FactorRatio(matrix, x, order, epsilon())
                : job == kInverse ? test::InverseRatio(matrix, x, order, epsilon())
                                  : test::SolveRatio(matrix, x, &b[index * order * width], order,
                                                     width, epsilon()),
                kMaxRatio);
    }
    if (job == kSolve) return;
    EXPECT_TRUE(result ==
                (job == kInverse ? Transposed(result, order) : InLayout(result, {order}, 0)));
  }

  // A few matrices, the last of which fails, repeat until there are `count`. Each must come out as
  // it does among those few.
  void ExpectSameInBatchOf(int64_t count, CholeskyJob job, int order) {
    SCOPED_TRACE(testing::Message() << count << " of order " << order);
    constexpr int kPeriod = 7;
    Numbers a = Matrices(order, kPeriod);
    a.back() = -1;
    const CholeskyOperands few = Run(job, {order}, a, Fractions(kPeriod * order * 3));
    const CholeskyOperands all =
        Run({job,
             count,
             {order},
             few.width,
             Repeated(few.a, count * order * order),
             Repeated(few.b, job == kSolve ? count * order * few.width : 0)});
    EXPECT_TRUE(Repeats(all.info, few.info));
    ASSERT_OK_AND_ASSIGN(const CholeskyFailures failures, CountFailures(all.info, stream()));
    EXPECT_EQ(failures.count, count / kPeriod);
    EXPECT_EQ(failures.first, count < kPeriod ? -1 : kPeriod - 1);
    if (route() != DenseRoute::kVendor) {
      EXPECT_TRUE(Repeats(all.result, few.result));
      EXPECT_TRUE(Repeats(all.log_determinant, few.log_determinant));
      return;
    }
    const Numbers expected = Get(few.result);
    const Numbers got = Get(all.result);
    for (size_t at = 0; at < got.size(); ++at) {
      const double wanted = expected[at % expected.size()];
      if (std::isnan(wanted) && std::isnan(got[at])) continue;
      if (!(std::abs(got[at] - wanted) < 1e5 * epsilon())) FAIL() << "value " << at;
    }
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
       {1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 19, 23, 31, 39, 47, 55, 63, 79, 95, 111, 127}) {
    const Numbers a = Matrices(order, order < 64 ? 3 : 1);
    for (const CholeskyJob job : kJobs) ExpectAccurate(job, order, a, 1);
    ExpectAccurate(kSolve, order, a, 17);
  }
}

TEST_P(CholeskyTest, SolvesAndInvertsFromAFactorInEveryLayout) {
  constexpr int kCount = 3;
  constexpr int kWidth = 2;
  for (const int order : kEdgeOrders) {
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
  for (const int order : {3, 9, 33, 128, 129}) {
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

TEST_P(CholeskyTest, HandlesAnOrderFarPastTheFusedKernel) {
  const Numbers a = Matrices(301, 1, 1e4);
  for (const CholeskyJob job : kJobs) ExpectAccurate(job, 301, a);
}

TEST_P(CholeskyTest, NeitherOverflowsNorFailsOnHugeOrTinyEntries) {
  for (const int order : kEdgeOrders) {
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
  for (const int order : kEdgeOrders) {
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
  for (const int order : kEdgeOrders) {
    const CholeskyOperands with = Run(kInverse, {order}, Matrices(order, 2));
    CholeskyOperands without = with;
    without.result = Poisoned(dtype(), with.result.size());
    without.log_determinant = {};
    ASSERT_OK(Queue(without));
    EXPECT_TRUE(Repeats(without.result, with.result)) << order;
  }
}

TEST_P(CholeskyTest, SolvesForAnyNumberOfRightHandSides) {
  for (const int order : kEdgeOrders) {
    const Numbers a = Matrices(order, order <= 9 ? 67 : 2);
    for (const int width : {1, 2, 4, 7, 33, 70}) ExpectAccurate(kSolve, order, a, width);
    ExpectAccurate(kSolve, order, {a.begin(), a.begin() + order * order}, 8 * order + 261);
  }
  ExpectAccurate(kSolve, 3, Matrices(3, 2), 40'001);
}

TEST_P(CholeskyTest, UsesOnlyTheChosenTriangleInEveryLayout) {
  for (const int order : {1, 2, 3, 4, 7, 8, 11, 15, 16, 19, 31, 32, 47, 64, 90, 128, 129}) {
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
  for (const int order : kEdgeOrders) {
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
  for (const int order : kEdgeOrders) {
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
  for (const int order : kEdgeOrders) {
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
  for (const int order : kEdgeOrders) {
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
  const CholeskyOperands operands = Run(kSolve, {128}, Matrices(128, 1), Fractions(128));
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
