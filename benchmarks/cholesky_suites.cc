#include <algorithm>
#include <limits>
#include <vector>

#include "benchmarks/difference.h"
#include "benchmarks/gpu_timer.h"
#include "benchmarks/matrices.h"
#include "benchmarks/suite.h"
#include "kernels/core/text.h"
#include "kernels/ops/cholesky.h"
#include "kernels/ops/matmul.h"
#include "kernels/runtime/vendor/cublas.h"
#include "kernels/runtime/vendor/cusolver.h"

namespace sparsed::bench {
namespace {

using vendor::ForType;

struct Case {
  int order;
  int count;

  int64_t values() const { return int64_t{count} * order * order; }
};

// Writes weight * G * G^T + shift * I for each matrix G at the start of `random`.
absl::Status FillGram(const Case& batch, const DeviceArray& random, double weight, double shift,
                      const DeviceArray& result, Stream& stream) {
  const int order = batch.order;
  std::vector<double> identity(order * order);
  for (int i = 0; i < order; ++i) identity[i * order + i] = 1;
  SPARSED_ASSIGN_OR_RETURN(const HostArray cast, HostArray::From(identity).Cast(result.dtype()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray c, stream.ToDevice(cast));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray g, stream.Allocate(result.dtype(), result.size()));
  SPARSED_RETURN_IF_ERROR(stream.Copy(g.data(), random.data(), g.bytes()));
  return Matmul({batch.count, order, order, order, false, true, weight, shift, g, g, c, result},
                stream);
}

// Where each matrix starts, as the batched routines want it.
absl::StatusOr<DeviceArray> Addresses(const Case& batch, const DeviceArray& array, Stream& stream) {
  const int64_t step = array.bytes() / batch.count;
  std::vector<int64_t> addresses(batch.count);
  for (int i = 0; i < batch.count; ++i) {
    addresses[i] = reinterpret_cast<int64_t>(array.data() + i * step);
  }
  return stream.ToDevice(HostArray::From(std::move(addresses)));
}

// Checks and times the bare library calls. Their arrays of addresses, and the copies that they need
// because they work in place, are left out of their times.
template <typename T>
absl::Status MeasurePeers(const Case& batch, const CholeskyOperands& ours, Row& row,
                          Stream& stream) {
  constexpr int kMaxMatinvOrder = 32;
  const int order = batch.order;
  const DeviceArray& a = ours.a;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray factor, stream.Allocate(a.dtype(), a.size()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray inverse, stream.Allocate(a.dtype(), a.size()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray identity, stream.Allocate(a.dtype(), a.size()));
  SPARSED_RETURN_IF_ERROR(FillGram(batch, a, 0, 1, identity, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray factor_addresses, Addresses(batch, factor, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray inverse_addresses, Addresses(batch, inverse, stream));
  T** factors = factor_addresses.data<T*>();
  T** inverses = inverse_addresses.data<T*>();
  int* info = ours.info.data<int>();

  const Call reset = [&] {
    SPARSED_RETURN_IF_ERROR(stream.Copy(factor.data(), a.data(), a.bytes()));
    return stream.Copy(inverse.data(), identity.data(), a.bytes());
  };
  const Call potrf_trsm = [&] {
    SPARSED_RETURN_IF_ERROR(reset());
    SPARSED_ASSIGN_OR_RETURN(cusolverDnHandle_t cusolver, vendor::CusolverOn(stream));
    SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream));
    const auto potrf = ForType<T>(cusolverDnSpotrfBatched, cusolverDnDpotrfBatched);
    const auto trsm = ForType<T>(cublasStrsmBatched, cublasDtrsmBatched);
    const T one = 1;
    SPARSED_RETURN_IF_ERROR(vendor::Check(
        potrf(cusolver, CUBLAS_FILL_MODE_LOWER, order, factors, order, info, batch.count),
        "potrfBatched"));
    for (const cublasOperation_t operation : {CUBLAS_OP_N, CUBLAS_OP_T}) {
      SPARSED_CUBLAS_TRY(trsm(cublas.handle, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, operation,
                              CUBLAS_DIAG_NON_UNIT, order, order, &one, factors, order, inverses,
                              order, batch.count));
    }
    return absl::OkStatus();
  };
  const Call matinv = [&] {
    SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream));
    const auto invert = ForType<T>(cublasSmatinvBatched, cublasDmatinvBatched);
    return vendor::Check(
        invert(cublas.handle, order, factors, order, inverses, order, info, batch.count),
        "matinvBatched");
  };
  // The inverse's norm is at most 1 / order, and the condition number at most order + 1.
  const double tolerance = 8 * std::numeric_limits<T>::epsilon();
  const auto measure = [&](const char* name, const Call& peer) {
    SPARSED_RETURN_IF_ERROR(reset());
    SPARSED_RETURN_IF_ERROR(peer());
    SPARSED_RETURN_IF_ERROR(
        WithContext(CheckDifference(ours.result, inverse, tolerance, stream), name));
    SPARSED_ASSIGN_OR_RETURN(row.peers_us[name], TimeCalls(stream, 1, peer));
    return absl::OkStatus();
  };

  SPARSED_RETURN_IF_ERROR(measure("potrf_trsm", potrf_trsm));
  SPARSED_ASSIGN_OR_RETURN(const double reset_us, TimeCalls(stream, 1, reset));
  row.peers_us["potrf_trsm"] -= reset_us;
  return order <= kMaxMatinvOrder ? measure("matinv", matinv) : absl::OkStatus();
}

absl::StatusOr<Row> Measure(const Bench& bench, const Case& batch, const DeviceArray& random) {
  Stream& stream = bench.stream;
  const DType dtype = random.dtype();
  CholeskyOperands ours{CholeskyJob::kInverse, batch.count, {batch.order}};
  SPARSED_ASSIGN_OR_RETURN(ours.a, stream.Allocate(dtype, batch.values()));
  SPARSED_ASSIGN_OR_RETURN(ours.result, stream.Allocate(dtype, batch.values()));
  SPARSED_ASSIGN_OR_RETURN(ours.info, stream.Allocate(DType::kI32, batch.count));
  SPARSED_RETURN_IF_ERROR(FillGram(batch, random, 1, batch.order, ours.a, stream));
  SPARSED_RETURN_IF_ERROR(Poison(ours.result, stream));
  SPARSED_RETURN_IF_ERROR(Cholesky(ours, stream));

  Row row{.dtype = dtype, .result_bytes = ours.result.bytes()};
  row.floor_us = 2 * ours.a.bytes() / bench.copy_bytes_per_us;
  SPARSED_RETURN_IF_ERROR(
      VisitReal(dtype, [&]<typename T>(T) { return MeasurePeers<T>(batch, ours, row, stream); }));
  SPARSED_ASSIGN_OR_RETURN(row.ours_us,
                           TimeCalls(stream, 5, [&] { return Cholesky(ours, stream); }));
  return row;
}

absl::Status Report(const Bench& bench, const std::vector<Case>& cases) {
  const int64_t most = std::ranges::max(cases, {}, &Case::values).values();
  for (const DType dtype : {DType::kF64, DType::kF32}) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray random, RandomArray(dtype, most, 1, bench.stream));
    for (const Case& batch : cases) {
      const std::string name = fmt::format("n{}", batch.order);
      absl::StatusOr<Row> row = Measure(bench, batch, random);
      if (!row.ok()) return WithContext(row.status(), name);
      row->name = name;
      bench.report(*row);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CholeskySuite(const Bench& bench) {
  return Report(bench, {{3, 2'000'000},
                        {5, 2'000'000},
                        {8, 1'000'000},
                        {16, 250'000},
                        {32, 60'000},
                        {64, 15'000},
                        {128, 4'000}});
}

// Every order from 2 on has the same number of values, far more than the cache holds, so that the
// times compare along one chart.
absl::Status CholeskyOrdersSuite(const Bench& bench) {
  constexpr int kValues = 1 << 25;
  std::vector<Case> cases;
  for (int order = 1; order <= 128; ++order) {
    cases.push_back({order, kValues / std::max(order * order, 4)});
  }
  return Report(bench, cases);
}

}  // namespace sparsed::bench
