#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "benchmarks/difference.h"
#include "benchmarks/gpu_timer.h"
#include "benchmarks/matrices.h"
#include "benchmarks/suite.h"
#include "kernels/core/text.h"
#include "kernels/ops/cholesky.h"
#include "kernels/ops/matmul.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/runtime/vendor/cublas.h"
#include "kernels/runtime/vendor/cusolver.h"

namespace sparsed::bench {
namespace {

using vendor::ForType;

struct Case {
  int order;
  int count;
  CholeskyJob job = CholeskyJob::kInverse;
  int width = 0;  // Of a solve. At most `order`.

  int64_t values() const { return int64_t{count} * order * order; }

  std::string Name() const {
    if (job == CholeskyJob::kSolve) return fmt::format("n{}-solve{}", order, width);
    return fmt::format("n{}{}", order, job == CholeskyJob::kFactor ? "-factor" : "");
  }
};

absl::StatusOr<DeviceArray> Identity(int order, DType dtype, Stream& stream) {
  std::vector<double> identity(order * order);
  for (int i = 0; i < order; ++i) identity[i * order + i] = 1;
  SPARSED_ASSIGN_OR_RETURN(const HostArray cast, HostArray::From(identity).Cast(dtype));
  return stream.ToDevice(cast);
}

// Writes weight * G * G^T + shift * I for each matrix G at the start of `random`.
absl::Status FillGram(const Case& batch, const DeviceArray& random, double weight, double shift,
                      const DeviceArray& result, Stream& stream) {
  const int order = batch.order;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray c, Identity(order, result.dtype(), stream));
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

// The libraries' form of a batch of matrices with `width` columns.
absl::StatusOr<DeviceArray> ColumnMajor(const Case& batch, const DeviceArray& array,
                                        Stream& stream) {
  const int order = batch.order;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray identity, Identity(order, array.dtype(), stream));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(array.dtype(), array.size()));
  SPARSED_RETURN_IF_ERROR(Matmul(
      {batch.count, batch.width, order, order, true, false, 1, 0, array, identity, {}, result},
      stream));
  return result;
}

// Checks and times the bare library calls. Their arrays of addresses, the change to column-major,
// and the copies that they need because they work in place, are left out of their times.
template <typename T>
class Peers {
 public:
  Peers(const Case& batch, const CholeskyOperands& ours, Row& row, Stream& stream)
      : batch_(batch), ours_(ours), row_(row), stream_(stream) {}

  absl::Status Measure() {
    SPARSED_ASSIGN_OR_RETURN(factor_, stream_.Allocate(ours_.a.dtype(), ours_.a.size()));
    SPARSED_ASSIGN_OR_RETURN(factor_addresses_, Addresses(batch_, factor_, stream_));
    if (batch_.job == CholeskyJob::kFactor) return MeasureFactor();
    SPARSED_ASSIGN_OR_RETURN(x_, stream_.Allocate(ours_.a.dtype(), ours_.result.size()));
    SPARSED_ASSIGN_OR_RETURN(x_addresses_, Addresses(batch_, x_, stream_));
    return batch_.job == CholeskyJob::kSolve ? MeasureSolve() : MeasureInverse();
  }

 private:
  // The inverse's norm is at most 1 / order, and the condition number at most order + 1.
  static constexpr double kInverseTolerance = 8 * std::numeric_limits<T>::epsilon();

  absl::Status MeasureFactor() {
    const int order = batch_.order;
    SPARSED_RETURN_IF_ERROR(Reset());
    SPARSED_RETURN_IF_ERROR(Potrf());
    // It leaves the other triangle as it was.
    for (int row = 1; row < order; ++row) {
      SPARSED_CUDA_TRY(cudaMemset2DAsync(factor_.data<T>() + row * order, sizeof(T) * order * order,
                                         0, sizeof(T) * row, batch_.count, cuda::Native(stream_)));
    }
    SPARSED_RETURN_IF_ERROR(
        CheckDifference(ours_.result, factor_, kInverseTolerance * order, stream_));
    return Time("potrf", [&] { return Potrf(); });
  }

  absl::Status MeasureSolve() {
    SPARSED_ASSIGN_OR_RETURN(b_, ColumnMajor(batch_, ours_.b, stream_));
    SPARSED_ASSIGN_OR_RETURN(expected_, ColumnMajor(batch_, ours_.result, stream_));
    tolerance_ = kInverseTolerance * std::sqrt(batch_.order);
    SPARSED_RETURN_IF_ERROR(CheckAndTime("potrf_trsm", x_, [&] { return PotrfTrsm(); }));
    // potrsBatched takes only one right-hand side.
    if (batch_.width > 1) return absl::OkStatus();
    return CheckAndTime("potrf_potrs", x_, [&] { return PotrfPotrs(); });
  }

  absl::Status MeasureInverse() {
    constexpr int kMaxMatinvOrder = 32;
    SPARSED_ASSIGN_OR_RETURN(b_, stream_.Allocate(x_.dtype(), x_.size()));
    SPARSED_RETURN_IF_ERROR(FillGram(batch_, ours_.a, 0, 1, b_, stream_));
    expected_ = ours_.result;
    SPARSED_RETURN_IF_ERROR(CheckAndTime("potrf_trsm", x_, [&] { return PotrfTrsm(); }));
    // Below this order cuBLAS's product is slower than the substitution that it replaces.
    constexpr int kMinGemmOrder = 8;
    if (batch_.order >= kMinGemmOrder) {
      SPARSED_RETURN_IF_ERROR(
          CheckAndTime("potrf_trsm_gemm", factor_, [&] { return PotrfTrsmGemm(); }));
    }
    if (batch_.order > kMaxMatinvOrder) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(Reset());
    SPARSED_RETURN_IF_ERROR(Matinv());
    SPARSED_RETURN_IF_ERROR(
        WithContext(CheckDifference(expected_, x_, tolerance_, stream_), "matinv"));
    SPARSED_ASSIGN_OR_RETURN(row_.peers_us["matinv"],
                             TimeCalls(stream_, 1, [&] { return Matinv(); }));
    return absl::OkStatus();
  }

  absl::Status CheckAndTime(const char* name, const DeviceArray& result, const Call& peer) {
    SPARSED_RETURN_IF_ERROR(Reset());
    SPARSED_RETURN_IF_ERROR(peer());
    SPARSED_RETURN_IF_ERROR(
        WithContext(CheckDifference(expected_, result, tolerance_, stream_), name));
    return Time(name, peer);
  }

  // For a peer that overwrites its operands.
  absl::Status Time(const char* name, const Call& peer) {
    SPARSED_ASSIGN_OR_RETURN(const double reset_us, TimeCalls(stream_, 1, [&] { return Reset(); }));
    SPARSED_ASSIGN_OR_RETURN(const double both_us, TimeCalls(stream_, 1, [&] {
                               SPARSED_RETURN_IF_ERROR(Reset());
                               return peer();
                             }));
    row_.peers_us[name] = both_us - reset_us;
    return absl::OkStatus();
  }

  absl::Status Reset() {
    SPARSED_RETURN_IF_ERROR(stream_.Copy(factor_.data(), ours_.a.data(), factor_.bytes()));
    return x_.empty() ? absl::OkStatus() : stream_.Copy(x_.data(), b_.data(), x_.bytes());
  }

  absl::Status Potrf() {
    SPARSED_ASSIGN_OR_RETURN(cusolverDnHandle_t cusolver, vendor::CusolverOn(stream_));
    const auto potrf = ForType<T>(cusolverDnSpotrfBatched, cusolverDnDpotrfBatched);
    return vendor::Check(potrf(cusolver, CUBLAS_FILL_MODE_LOWER, batch_.order, factors(),
                               batch_.order, info(), batch_.count),
                         "potrfBatched");
  }

  absl::Status Trsm(cublasOperation_t operation) {
    SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream_));
    const auto trsm = ForType<T>(cublasStrsmBatched, cublasDtrsmBatched);
    const int order = batch_.order;
    const int width = batch_.job == CholeskyJob::kSolve ? batch_.width : order;
    const T one = 1;
    return vendor::Check(
        trsm(cublas.handle, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, operation,
             CUBLAS_DIAG_NON_UNIT, order, width, &one, factors(), order, xs(), order, batch_.count),
        "trsmBatched");
  }

  absl::Status PotrfTrsm() {
    SPARSED_RETURN_IF_ERROR(Potrf());
    SPARSED_RETURN_IF_ERROR(Trsm(CUBLAS_OP_N));
    return Trsm(CUBLAS_OP_T);
  }

  // L^-T * L^-1 takes the factor's place.
  absl::Status PotrfTrsmGemm() {
    SPARSED_RETURN_IF_ERROR(Potrf());
    SPARSED_RETURN_IF_ERROR(Trsm(CUBLAS_OP_N));
    const int order = batch_.order;
    return VendorMatmul({batch_.count, order, order, order, false, true, 1, 0, x_, x_, {}, factor_},
                        stream_);
  }

  absl::Status PotrfPotrs() {
    SPARSED_RETURN_IF_ERROR(Potrf());
    SPARSED_ASSIGN_OR_RETURN(cusolverDnHandle_t cusolver, vendor::CusolverOn(stream_));
    const auto potrs = ForType<T>(cusolverDnSpotrsBatched, cusolverDnDpotrsBatched);
    const int order = batch_.order;
    return vendor::Check(potrs(cusolver, CUBLAS_FILL_MODE_LOWER, order, 1, factors(), order, xs(),
                               order, info(), batch_.count),
                         "potrsBatched");
  }

  absl::Status Matinv() {
    SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream_));
    const auto invert = ForType<T>(cublasSmatinvBatched, cublasDmatinvBatched);
    const int order = batch_.order;
    return vendor::Check(
        invert(cublas.handle, order, factors(), order, xs(), order, info(), batch_.count),
        "matinvBatched");
  }

  T** factors() const { return factor_addresses_.data<T*>(); }
  T** xs() const { return x_addresses_.data<T*>(); }
  int* info() const { return ours_.info.data<int>(); }

  const Case& batch_;
  const CholeskyOperands& ours_;
  Row& row_;
  Stream& stream_;
  DeviceArray factor_;
  DeviceArray factor_addresses_;
  DeviceArray b_;  // The right-hand sides, or for an inverse identities.
  DeviceArray x_;
  DeviceArray x_addresses_;
  DeviceArray expected_;
  double tolerance_ = kInverseTolerance;
};

absl::StatusOr<Row> Measure(const Bench& bench, const Case& batch, const DeviceArray& random) {
  Stream& stream = bench.stream;
  const DType dtype = random.dtype();
  // Our upper factor is the libraries' lower one.
  const Triangle triangle = batch.job == CholeskyJob::kFactor ? Triangle::kUpper : Triangle::kLower;
  CholeskyOperands ours{batch.job, batch.count, {batch.order, triangle}, batch.width};
  ours.b = random.View(0, int64_t{batch.count} * batch.order * batch.width);
  SPARSED_ASSIGN_OR_RETURN(ours.a, stream.Allocate(dtype, batch.values()));
  SPARSED_ASSIGN_OR_RETURN(ours.result, stream.Allocate(dtype, batch.count * ours.result_size()));
  SPARSED_ASSIGN_OR_RETURN(ours.info, stream.Allocate(DType::kI32, batch.count));
  SPARSED_RETURN_IF_ERROR(FillGram(batch, random, 1, batch.order, ours.a, stream));
  SPARSED_RETURN_IF_ERROR(Poison(ours.result, stream));
  SPARSED_RETURN_IF_ERROR(Cholesky(ours, stream));

  Row row{.name = batch.Name(), .dtype = dtype, .result_bytes = ours.result.bytes()};
  row.floor_us = (ours.a.bytes() + ours.b.bytes() + ours.result.bytes()) / bench.copy_bytes_per_us;
  SPARSED_RETURN_IF_ERROR(VisitReal(
      dtype, [&]<typename T>(T) { return Peers<T>(batch, ours, row, stream).Measure(); }));
  SPARSED_ASSIGN_OR_RETURN(row.ours_us,
                           TimeCalls(stream, 5, [&] { return Cholesky(ours, stream); }));
  return row;
}

absl::Status Report(const Bench& bench, const std::vector<Case>& cases) {
  const int64_t most = std::ranges::max(cases, {}, &Case::values).values();
  for (const DType dtype : {DType::kF64, DType::kF32}) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray random, RandomArray(dtype, most, 1, bench.stream));
    for (const Case& batch : cases) {
      const absl::StatusOr<Row> row = Measure(bench, batch, random);
      if (!row.ok()) return WithContext(row.status(), batch.Name());
      bench.report(*row);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CholeskySuite(const Bench& bench) {
  const std::vector<Case> inverses = {{3, 2'000'000}, {5, 2'000'000}, {8, 1'000'000}, {16, 250'000},
                                      {32, 60'000},   {64, 15'000},   {128, 4'000},   {129, 3'900},
                                      {192, 1'800},   {256, 1'000}};
  std::vector<Case> cases = inverses;
  for (const Case& batch : inverses) {
    cases.push_back({batch.order, batch.count, CholeskyJob::kFactor});
    for (const int width : {1, std::min(batch.order, 16)}) {
      cases.push_back({batch.order, batch.count, CholeskyJob::kSolve, width});
    }
  }
  return Report(bench, cases);
}

// Every order from 2 on has the same number of values, far more than the cache holds, so that the
// times compare along one chart.
absl::Status CholeskyOrdersSuite(const Bench& bench) {
  constexpr int kValues = 1 << 25;
  std::vector<Case> cases;
  for (int order = 1; order <= 256; ++order) {
    cases.push_back({order, kValues / std::max(order * order, 4)});
  }
  return Report(bench, cases);
}

}  // namespace sparsed::bench
