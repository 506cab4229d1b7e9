// What the tests of SpMV share.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <random>
#include <vector>

#include "kernels/ops/spmv.h"
#include "tests/support/device.h"

namespace sparsed::test {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Matrix {
  int64_t columns = 0;
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> indices;
  std::vector<double> values;

  int64_t rows() const { return std::ssize(offsets) - 1; }
};

class SpmvFixture : public DeviceFixture {
 protected:
  CsrPattern PatternOf(const Matrix& a) {
    return {a.rows(), a.columns, Put(a.offsets), Put(a.indices)};
  }

  // Small integers, none of them zero: sums are exact in any order, and every term shows.
  std::vector<double> Integers(int64_t count) {
    std::vector<double> numbers(count);
    for (double& number : numbers) number = std::array{-2, -1, 1, 3}[random_() % 4];
    return numbers;
  }
  std::vector<double> Fractions(int64_t count) {
    std::vector<double> numbers(count);
    for (double& number : numbers) number = static_cast<float>(random_() / 0x1p31 - 1);
    return numbers;
  }

  // Each product has an x, an alpha and a beta of its own.
  void ExpectSameBitsTogether(const Matrix& a, const SpmvPlan& plan, DType dtype, int count) {
    const DeviceArray values = Put(Fractions(a.offsets.back()), dtype);
    const DeviceArray y = Put(Fractions(a.rows()), dtype);
    std::deque<DeviceArray> arrays;
    std::vector<SpmvOperands> products;
    std::vector<std::vector<double>> alone;
    for (int k = 0; k < count; ++k) {
      const DeviceArray& x = arrays.emplace_back(Put(Fractions(a.columns), dtype));
      const DeviceArray& result = arrays.emplace_back(Put(std::vector(a.rows(), kNan), dtype));
      products.push_back({values, x, y, result, 1 + 0.3 * k, 0.7 * (k % 3)});
      ASSERT_OK(plan.Multiply(products.back(), stream()));
      alone.push_back(Get(result));
      ASSERT_OK(stream().Zero(result.data(), result.bytes()));
    }
    ASSERT_OK(plan.MultiplyTogether(products, stream()));
    for (int k = 0; k < count; ++k) EXPECT_TRUE(Get(products[k].result) == alone[k]) << k;
  }

  std::mt19937 random_{7};
};

}  // namespace sparsed::test
