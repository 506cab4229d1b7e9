// Test matrices, and the ratios by which LAPACK's own tests judge a result (LAPACK Working Note
// 41). Matrices are row-major.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace sparsed::test {

// The ratio that LAPACK's tests pass.
inline constexpr double kMaxRatio = 30;

// Q * D * Q^T, with eigenvalues that fall evenly on a logarithmic scale from 1 to 1 / condition and
// a Q made of random reflections.
inline std::vector<double> PositiveDefinite(int order, double condition, int reflections,
                                            std::mt19937& random) {
  std::vector<double> matrix(order * order);
  std::vector<double> scratch(2 * order);
  double* const a = matrix.data();
  double* const v = scratch.data();
  double* const w = v + order;
  for (int i = 0; i < order; ++i) {
    a[i * order + i] = std::pow(condition, -i / std::max(1.0, order - 1.0));
  }
  for (int turn = 0; turn < reflections; ++turn) {
    double length = 0;
    for (int i = 0; i < order; ++i) {
      v[i] = (random() + 0.5) / 0x1p31 - 1;
      length += v[i] * v[i];
    }
    // With H = I - 2 v v^T / length, H A H = A - v w^T - w v^T.
    double along = 0;
    for (int i = 0; i < order; ++i) {
      double sum = 0;
      for (int j = 0; j < order; ++j) sum += a[i * order + j] * v[j];
      w[i] = 2 * sum / length;
      along += v[i] * w[i] / length;
    }
    for (int i = 0; i < order; ++i) w[i] -= along * v[i];
    for (int i = 0; i < order; ++i) {
      for (int j = 0; j <= i; ++j) a[j * order + i] = a[i * order + j] -= v[i] * w[j] + w[i] * v[j];
    }
  }
  return matrix;
}

// The largest sum of magnitudes in a column, or NaN if there is one.
inline double OneNorm(const double* a, int rows, int columns) {
  double largest = 0;
  for (int j = 0; j < columns; ++j) {
    double sum = 0;
    for (int i = 0; i < rows; ++i) sum += std::abs(a[i * columns + j]);
    if (std::isnan(sum)) return sum;
    largest = std::max(largest, sum);
  }
  return largest;
}

// |B - A X| for a square A.
inline double ResidualNorm(std::vector<double> b, const double* a, const double* x, int order,
                           int width) {
  for (int i = 0; i < order; ++i) {
    double* const row = b.data() + i * width;
    for (int k = 0; k < order; ++k) {
      const double left = a[i * order + k];
      const double* const right = x + k * width;
      for (int j = 0; left != 0 && j < width; ++j) row[j] -= left * right[j];
    }
  }
  return OneNorm(b.data(), order, width);
}

// |B - A X| / (|A| |X| epsilon), as in xPOT02.
inline double SolveRatio(const double* a, const double* x, const double* b, int order, int width,
                         double epsilon) {
  return ResidualNorm({b, b + order * width}, a, x, order, width) / OneNorm(a, order, order) /
         OneNorm(x, order, width) / epsilon;
}

// |I - A X| / (order |A| |X| epsilon), as in xPOT03.
inline double InverseRatio(const double* a, const double* x, int order, double epsilon) {
  std::vector<double> identity(order * order);
  for (int i = 0; i < order; ++i) identity[i * order + i] = 1;
  return SolveRatio(a, x, identity.data(), order, order, epsilon) / order;
}

// |A - L L^T| / (order |A| epsilon), as in xPOT01.
inline double FactorRatio(const double* a, const double* l, int order, double epsilon) {
  std::vector<double> transposed(order * order);
  for (int i = 0; i < order * order; ++i) transposed[i] = l[i % order * order + i / order];
  return ResidualNorm({a, a + order * order}, l, transposed.data(), order, order) /
         OneNorm(a, order, order) / order / epsilon;
}

}  // namespace sparsed::test
