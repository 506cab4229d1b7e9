#include <algorithm>
#include <limits>
#include <vector>

#include "benchmarks/difference.h"
#include "benchmarks/gpu_timer.h"
#include "benchmarks/matrices.h"
#include "benchmarks/suite.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/matmul.h"

namespace sparsed::bench {
namespace {

// The values in a case's largest operand, far more than the cache holds.
constexpr int64_t kValues = 1 << 25;

struct Case {
  std::string name;
  MatmulOperands shape;
  bool single_a = false;
};

std::vector<Case> Cases() {
  std::vector<Case> cases;
  for (const int n : {2,  3,  4,  5,  6,  8,  12, 16, 17, 20, 24, 28, 30,
                      31, 32, 33, 36, 40, 42, 43, 44, 45, 48, 64, 128}) {
    cases.push_back({fmt::format("n{}", n), {.rows = n, .columns = n, .depth = n}});
  }
  for (const int n : {6, 16, 32}) {
    const MatmulOperands square{.rows = n, .columns = n, .depth = n};
    cases.push_back({fmt::format("n{}-vector", n), {.rows = n, .columns = 1, .depth = n}});
    cases.push_back({fmt::format("n{}-single-a", n), square, true});
    cases.push_back({fmt::format("n{}-at-b", n), square});
    cases.back().shape.transpose_a = true;
    cases.push_back({fmt::format("n{}-a-bt-c", n), square});
    cases.back().shape.transpose_b = true;
    cases.back().shape.beta = 1;
  }
  return cases;
}

// `random` holds 3 * kValues, a third for each operand.
absl::StatusOr<Row> Measure(const Bench& bench, const Case& product, const DeviceArray& random) {
  Stream& stream = bench.stream;
  const DType dtype = random.dtype();
  const auto draw = [&](int third, int64_t size) -> absl::StatusOr<DeviceArray> {
    SPARSED_ASSIGN_OR_RETURN(DeviceArray array, stream.Allocate(dtype, size));
    SPARSED_RETURN_IF_ERROR(
        stream.Copy(array.data(), random.data() + third * random.bytes() / 3, array.bytes()));
    return array;
  };
  MatmulOperands ours = product.shape;
  const int64_t depth = ours.depth;
  ours.count = kValues / (ours.rows * depth);
  const int64_t result_size = ours.count * ours.rows * ours.columns;
  SPARSED_ASSIGN_OR_RETURN(ours.a,
                           draw(0, (product.single_a ? 1 : ours.count) * ours.rows * depth));
  SPARSED_ASSIGN_OR_RETURN(ours.b, draw(1, ours.count * depth * ours.columns));
  SPARSED_ASSIGN_OR_RETURN(ours.c, draw(2, ours.beta == 0 ? 0 : result_size));
  SPARSED_ASSIGN_OR_RETURN(ours.result, stream.Allocate(dtype, result_size));
  SPARSED_RETURN_IF_ERROR(Poison(ours.result, stream));
  SPARSED_RETURN_IF_ERROR(Matmul(ours, stream));

  // cuBLAS is at its best adding to its result in place.
  MatmulOperands theirs = ours;
  SPARSED_ASSIGN_OR_RETURN(theirs.result, draw(2, result_size));
  theirs.c = theirs.result;
  const Call peer = [&] { return VendorMatmul(theirs, stream); };
  SPARSED_RETURN_IF_ERROR(peer());
  // Each side sums depth + 1 terms from [0, 1).
  const double epsilon =
      VisitReal(dtype, []<typename T>(T) -> double { return std::numeric_limits<T>::epsilon(); });
  SPARSED_RETURN_IF_ERROR(
      CheckDifference(ours.result, theirs.result, (depth + 1) * (depth + 1) * epsilon, stream));

  Row row{.name = product.name, .dtype = dtype, .result_bytes = ours.result.bytes()};
  row.floor_us = (ours.a.bytes() + ours.b.bytes() + ours.c.bytes() + ours.result.bytes()) /
                 bench.copy_bytes_per_us;
  SPARSED_ASSIGN_OR_RETURN(row.peers_us["cublas"], TimeCalls(stream, 2, peer));
  SPARSED_ASSIGN_OR_RETURN(row.ours_us, TimeCalls(stream, 5, [&] { return Matmul(ours, stream); }));
  return row;
}

}  // namespace

absl::Status MatmulSuite(const Bench& bench) {
  for (const DType dtype : {DType::kF64, DType::kF32}) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray random,
                             RandomArray(dtype, 3 * kValues, 1, bench.stream));
    for (const Case& product : Cases()) {
      const absl::StatusOr<Row> row = Measure(bench, product, random);
      if (!row.ok()) return WithContext(row.status(), product.name);
      bench.report(*row);
    }
  }
  return absl::OkStatus();
}

}  // namespace sparsed::bench
