// Linear systems for the tests of the solvers, and a fixture that solves them on each route.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <tuple>

#include "kernels/ops/spmv.h"
#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "kernels/solvers/restarted/restarted.h"
#include "kernels/solvers/row_structure.h"
#include "tests/support/device.h"

namespace sparsed::test {

using Numbers = std::vector<double>;

// A square matrix, row by row.
using Rows = std::vector<std::map<int32_t, double>>;

// Adds a spring between two unknowns.
inline void Couple(Rows& a, int i, int j, double weight) {
  a[i][i] += weight;
  a[j][j] += weight;
  a[i][j] -= weight;
  a[j][i] -= weight;
}

// The Laplacian of a grid, plus `shift` times the identity. It is singular without a shift.
inline Rows Grid(int width, int height, double shift) {
  Rows a(static_cast<size_t>(width) * height);
  for (int i = 0; i < std::ssize(a); ++i) {
    a[i][i] += shift;
    if (i % width > 0) Couple(a, i, i - 1, 1 + i % 3);
    if (i >= width) Couple(a, i, i - width, 1);
  }
  return a;
}

// A grid with a wind along its rows, by upwind differences, which leaks at one side.
inline Rows Windy(int side, double wind) {
  Rows a = Grid(side, side, 0);
  for (int i = 0; i < std::ssize(a); ++i) {
    a[i][i] += wind + (i < side ? 1 : 0);
    if (i % side > 0) a[i][i - 1] -= wind;
  }
  return a;
}

// D A D, for the diagonal matrix D whose elements `scale` gives.
inline Rows Scaled(Rows a, const std::function<double(int64_t)>& scale) {
  for (int i = 0; i < std::ssize(a); ++i) {
    for (auto& [j, value] : a[i]) value *= scale(i) * scale(j);
  }
  return a;
}

inline Rows Diagonal(const Numbers& diagonal) {
  Rows a(diagonal.size());
  for (int i = 0; i < std::ssize(a); ++i) a[i][i] = diagonal[i];
  return a;
}

struct CgJob {
  int64_t columns = 1;
  int block_size = 1;
  Numbers guess;
  std::optional<double> relative_tolerance;
  double absolute_tolerance = 0;
  int32_t max_iterations = 5000;
  int stretch = INT32_MAX;
  bool may_settle = false;
  bool has_heavy_rows = false;
  std::optional<DType> matrix_dtype;
  std::function<void(LinearSystem&)> change;
  std::optional<RestartedMethod> method;  // In place of conjugate gradient.
  bool negative = false;
};

struct CgResult {
  Numbers x, status, iterations, residual, history;
  SolverSummary summary;
  std::string algorithm;

  SolveStatus StatusOf(int column = 0) const { return static_cast<SolveStatus>(status.at(column)); }
};

enum class CgRoute { kCpu, kFused, kOnChip };

class CgTest : public DeviceFixture,
               public testing::WithParamInterface<std::tuple<CgRoute, DType>> {
 public:
  static std::string NameOf(const testing::TestParamInfo<ParamType>& test) {
    const char* route =
        std::array{"cpu_", "cuda_fused_", "cuda_on_chip_"}[static_cast<int>(get<0>(test.param))];
    return route + std::string(DTypeName(get<1>(test.param)));
  }

 protected:
  static CgRoute route() { return std::get<CgRoute>(GetParam()); }
  static DType dtype() { return std::get<DType>(GetParam()); }
  static bool single() { return dtype() == DType::kF32; }
  static double tolerance() { return single() ? 1e-4 : 1e-10; }
  static double Rounded(double number) { return single() ? static_cast<float>(number) : number; }

  void SetUp() override { Open(route() == CgRoute::kCpu ? Backend::kCpu : Backend::kCuda); }

  // From [-scale, scale).
  Numbers Random(size_t count, double scale = 1) {
    Numbers numbers(count);
    for (double& number : numbers) number = Rounded(scale * (random_() / 0x1p31 - 1));
    return numbers;
  }

  Csr ToCsr(const Rows& a, DType type = dtype()) const {
    std::vector<int32_t> offsets = {0};
    std::vector<int32_t> indices;
    Numbers values;
    for (const auto& row : a) {
      for (const auto& [column, value] : row) {
        indices.push_back(column);
        values.push_back(value);
      }
      offsets.push_back(static_cast<int32_t>(indices.size()));
    }
    return {{std::ssize(a), std::ssize(a), Put(offsets), Put(indices)}, Put(values, type)};
  }

  BlockJacobi BlocksOf(const Csr& a, int block_size) const {
    return BlockJacobi::Invert(a, WeighRows(a, stream()).value(), block_size, stream()).value();
  }

  absl::StatusOr<std::unique_ptr<Solver>> Start(const Rows& a, const Numbers& b,
                                                const CgJob& job) const {
    const Csr csr = ToCsr(a, job.matrix_dtype.value_or(dtype()));
    CgSystem system{{.a = OperatorOf(csr, PlanSpmv(csr.pattern, stream()).value()),
                     .weights = WeighRows(csr, stream()).value()},
                    {},
                    csr.values};
    system.negative = job.negative;
    if (job.method || job.negative) {
      const RowStructure rows = ClassifyRows(csr, stream()).value();
      const bool positive = job.method && job.method->kind == RestartedMethod::kMinres;
      if (job.method) system.weights = rows.weights;
      if (job.block_size > 0) {
        system.preconditioner = std::make_shared<BlockJacobi>(
            job.block_size == 1
                ? BlockJacobi::OfDiagonal(positive ? rows.inverse_magnitudes
                                                   : rows.inverse_diagonal)
                : BlockJacobi::InvertAny(csr, rows.inverse_diagonal, job.block_size, stream())
                      .value());
      }
    } else if (job.block_size > 0) {
      system.preconditioner = std::make_shared<BlockJacobi>(BlocksOf(csr, job.block_size));
    }
    if (job.change) job.change(system);
    const SolverOptions options{job.relative_tolerance.value_or(tolerance()),
                                job.absolute_tolerance, job.max_iterations, /*keep_history=*/true,
                                job.may_settle};
    if (job.method) {
      return StartRestarted(*job.method, system, Put(b, dtype()), Put(job.guess, dtype()),
                            job.columns, options, stream());
    }
    if (route() == CgRoute::kOnChip) {
      system.on_chip = PlanOnChip(csr.pattern, dtype(), job.block_size, stream()).value();
    }
    return StartConjugateGradient(system, Put(b, dtype()), Put(job.guess, dtype()), job.columns,
                                  options, stream());
  }

  // Whatever the outcome, it checks that the residuals are true, and that only those which meet the
  // tolerance count as converged.
  CgResult Solve(const Rows& a, const Numbers& b, const CgJob& job = {}) const {
    const auto solver = Start(a, b, job).value();
    absl::Status status;
    while (status.ok() && !solver->done()) status = solver->Advance(stream(), job.stretch);
    EXPECT_OK(status);
    const SolverOutputs& outputs = solver->outputs();
    CgResult result{Get(outputs.x),        Get(outputs.status),  Get(outputs.iterations),
                    Get(outputs.residual), Get(outputs.history), solver->summary(),
                    solver->name()};
    for (int column = 0; column < job.columns; ++column) ExpectHonest(a, b, job, result, column);
    return result;
  }

  std::mt19937 random_{8};

 private:
  static void ExpectHonest(const Rows& a, const Numbers& b, const CgJob& job,
                           const CgResult& result, int column) {
    long double squares = 0;
    long double b_squares = 0;
    long double rounding = 0;
    for (size_t row = 0; row < a.size(); ++row) {
      long double r = Rounded(b[row * job.columns + column]);
      long double size = std::abs(r);
      b_squares += r * r;
      for (const auto& [j, value] : a[row]) {
        const long double term = 1.0L * Rounded(value) * result.x[j * job.columns + column];
        r -= term;
        size += std::abs(term);
      }
      squares += r * r;
      rounding += std::pow(size * (a[row].size() + 1) * 0x1p-52, 2);
    }
    const auto truth = static_cast<double>(std::sqrt(squares));
    const bool converged = result.StatusOf(column) == SolveStatus::kConverged;
    if (!std::isfinite(truth)) {
      EXPECT_EQ(result.StatusOf(column), SolveStatus::kNotFinite);
      return;
    }
    EXPECT_NEAR(result.residual[column], truth, std::sqrt(rounding) + 1e-12 * truth);
    const double target =
        std::max<double>(job.relative_tolerance.value_or(tolerance()) * std::sqrt(b_squares),
                         job.absolute_tolerance);
    if (job.may_settle) return;
    // Where the diagonal varies, a residual that meets the tolerance may still hide some rows.
    const bool meets = result.residual[column] <= target;
    EXPECT_TRUE(job.has_heavy_rows ? meets || !converged : meets == converged) << column;
  }
};

}  // namespace sparsed::test

#define SPARSED_ON_EACH_CG_ROUTE(suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(                                                               \
      , suite,                                                                            \
      testing::Combine(testing::Values(CgRoute::kCpu, CgRoute::kFused, CgRoute::kOnChip), \
                       testing::Values(DType::kF32, DType::kF64)),                        \
      CgTest::NameOf)

#define SPARSED_ON_EACH_ROUTE_IN_MEMORY(suite)                                               \
  INSTANTIATE_TEST_SUITE_P(, suite,                                                          \
                           testing::Combine(testing::Values(CgRoute::kCpu, CgRoute::kFused), \
                                            testing::Values(DType::kF32, DType::kF64)),      \
                           CgTest::NameOf)
