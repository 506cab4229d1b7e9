// A fixture that makes positive definite matrices, runs the Cholesky jobs and judges their results.
#pragma once

#include <cmath>

#include "kernels/ops/cholesky.h"
#include "tests/kernels/batched/dense_fixture.h"
#include "tests/kernels/batched/residuals.h"

namespace sparsed::test {

class CholeskyFixture : public DenseTest {
 protected:
  using enum CholeskyJob;
  static constexpr CholeskyJob kJobs[] = {kFactor, kInverse, kSolve};

  // Full symmetric matrices, one after another.
  Numbers Matrices(int order, int count, double condition = 100, int reflections = 2) {
    Numbers all;
    for (int index = 0; index < count; ++index) {
      const Numbers one = PositiveDefinite(order, condition, reflections, random_);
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
    ASSERT_THAT(Get(done.info), testing::Each(0));
    const Numbers result = Get(done.result);
    for (int64_t index = 0; index < done.count; ++index) {
      const double* matrix = &a[index * order * order];
      const double* x = &result[index * done.result_size()];
      ASSERT_LT(job == kFactor ? FactorRatio(matrix, x, order, epsilon())
                : job == kInverse
                    ? InverseRatio(matrix, x, order, epsilon())
                    : SolveRatio(matrix, x, &b[index * order * width], order, width, epsilon()),
                kMaxRatio);
    }
    if (job == kSolve) return;
    EXPECT_TRUE(result ==
                (job == kInverse ? Transposed(result, order) : InLayout(result, {order}, 0)));
  }

  // A few matrices, the last of which fails, repeat until there are `count`. Each must come out as
  // it does among those few.
  void ExpectSameInBatchOf(int64_t count, CholeskyJob job, int order, int width = 3) {
    SCOPED_TRACE(testing::Message() << count << " of order " << order);
    constexpr int kPeriod = 7;
    Numbers a = Matrices(order, kPeriod);
    a.back() = -1;
    const CholeskyOperands few = Run(job, {order}, a, Fractions(kPeriod * order * width));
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

}  // namespace sparsed::test
