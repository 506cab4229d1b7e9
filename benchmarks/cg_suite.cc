// The cg suite: the time of an iteration on Poisson's equation, beside a loop over cuSPARSE and
// cuBLAS that keeps its scalars on the device and is replayed as a CUDA graph.
#include "benchmarks/difference.h"
#include "benchmarks/divide.h"
#include "benchmarks/matrices.h"
#include "benchmarks/spmv_peers.h"
#include "benchmarks/suite.h"
#include "kernels/core/parallel.h"
#include "kernels/ops/spmv.h"
#include "kernels/runtime/vendor/cublas.h"
#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/linear_system.h"

namespace sparsed::bench {
namespace {

// Too few for even the smallest case to converge.
constexpr int kIterations = 200;

absl::StatusOr<Csr> Poisson(int64_t side, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const CsrPattern pattern, GeneratePattern({"poisson2d", side}, stream));
  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, stream.ToHost(pattern.offsets));
  SPARSED_ASSIGN_OR_RETURN(const HostArray indices, stream.ToHost(pattern.indices));
  std::vector<double> values(pattern.entries());
  ParallelForEach(pattern.rows, [&](int64_t row) {
    for (int i = offsets.As<int32_t>()[row]; i < offsets.As<int32_t>()[row + 1]; ++i) {
      values[i] = indices.As<int32_t>()[i] == row ? 4 : -1;
    }
  });
  SPARSED_ASSIGN_OR_RETURN(DeviceArray on_device,
                           stream.ToDevice(HostArray::From(std::move(values))));
  return Csr{pattern, std::move(on_device)};
}

class VendorLoop {
 public:
  VendorLoop(DeviceArray b, Stream& stream) : b_(std::move(b)), stream_(stream) {}

  absl::Status Allocate() {
    for (DeviceArray* vector : {&x, &p, &q, &r_}) {
      SPARSED_ASSIGN_OR_RETURN(*vector, stream_.Allocate(DType::kF64, b_.size()));
    }
    SPARSED_ASSIGN_OR_RETURN(scalars_, stream_.ToDevice(HostArray::From(std::vector(6, 1.0))));
    SPARSED_ASSIGN_OR_RETURN(cublas_, vendor::CublasOn(stream_));
    return absl::OkStatus();
  }

  // Queues a whole solve from zero. `multiply` queues q = A p.
  absl::Status Solve(const Call& multiply) const {
    SPARSED_RETURN_IF_ERROR(stream_.Zero(x.data(), x.bytes()));
    SPARSED_RETURN_IF_ERROR(stream_.Copy(r_.data(), b_.data(), b_.bytes()));
    SPARSED_RETURN_IF_ERROR(stream_.Copy(p.data(), b_.data(), b_.bytes()));
    cublasHandle_t handle = cublas_.handle;
    const auto n = static_cast<int>(b_.size());
    const auto of = [](const DeviceArray& vector) { return vector.data<double>(); };
    double* const one = of(scalars_);
    double* const curvature = one + 1;
    double* const ratio = one + 2;  // And then its negative.
    double* rho = one + 4;
    double* next_rho = one + 5;
    SPARSED_CUBLAS_TRY(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    SPARSED_CUBLAS_TRY(cublasDdot(handle, n, of(r_), 1, of(r_), 1, rho));
    for (int i = 0; i < kIterations; ++i, std::swap(rho, next_rho)) {
      SPARSED_RETURN_IF_ERROR(multiply());
      SPARSED_CUBLAS_TRY(cublasDdot(handle, n, of(p), 1, of(q), 1, curvature));
      SPARSED_RETURN_IF_ERROR(Divide(rho, curvature, ratio, stream_));
      SPARSED_CUBLAS_TRY(cublasDaxpy(handle, n, ratio, of(p), 1, of(x), 1));
      SPARSED_CUBLAS_TRY(cublasDaxpy(handle, n, ratio + 1, of(q), 1, of(r_), 1));
      SPARSED_CUBLAS_TRY(cublasDdot(handle, n, of(r_), 1, of(r_), 1, next_rho));
      SPARSED_RETURN_IF_ERROR(Divide(next_rho, rho, ratio, stream_));
      if (with_geam) {
        SPARSED_CUBLAS_TRY(cublasDgeam(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, 1, ratio, of(p), n, one,
                                       of(r_), n, of(p), n));
      } else {
        SPARSED_CUBLAS_TRY(cublasDscal(handle, n, ratio, of(p), 1));
        SPARSED_CUBLAS_TRY(cublasDaxpy(handle, n, one, of(r_), 1, of(p), 1));
      }
    }
    return vendor::Check(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST), "pointer mode");
  }

  DeviceArray x, p, q;
  bool with_geam = false;  // Whether p = r + beta * p is one call, or a scaling and then a sum.

 private:
  const DeviceArray b_;
  Stream& stream_;
  DeviceArray r_;
  DeviceArray scalars_;
  vendor::Cublas cublas_{};
};

absl::Status Measure(const char* name, int64_t side, const Bench& bench) {
  Stream& stream = bench.stream;
  SPARSED_ASSIGN_OR_RETURN(const Csr a, Poisson(side, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray b, RandomArray(DType::kF64, side * side, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<const SpmvPlan> plan, PlanSpmv(a.pattern, stream));
  CgSystem system{{OperatorOf(a, std::move(plan))}, {}, a.values};
  Row row{name};
  SPARSED_ASSIGN_OR_RETURN(row.analysis_us, TimeCalls(stream, 1, [&] {
                             SPARSED_ASSIGN_OR_RETURN(
                                 system.on_chip, PlanOnChip(a.pattern, DType::kF64, 0, stream));
                             SPARSED_ASSIGN_OR_RETURN(system.weights, WeighRows(a, stream));
                             return FindAsymmetry(a, stream).status();
                           }));

  DeviceArray x;
  const auto solve = [&]() -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(
        const auto solver,
        StartConjugateGradient(system, b, {}, 1, {.max_iterations = kIterations}, stream));
    while (!solver->done()) SPARSED_RETURN_IF_ERROR(solver->Advance(stream));
    x = solver->outputs().x;
    return solver->summary().iterations == kIterations ? absl::OkStatus()
                                                       : absl::InternalError("it stopped early");
  };
  SPARSED_ASSIGN_OR_RETURN(const double ours, TimeCalls(stream, 1, solve));
  row.ours_us = ours / kIterations;

  VendorLoop loop(b, stream);
  SPARSED_RETURN_IF_ERROR(loop.Allocate());
  SPARSED_ASSIGN_OR_RETURN(const auto products,
                           SpmvPeers(a.pattern, a.values, loop.p, loop.q, stream));
  for (const auto& [algorithm, multiply] : products) {
    if (!algorithm.starts_with("csr")) continue;
    for (const bool with_geam : {false, true}) {
      loop.with_geam = with_geam;
      const Call peer = [&loop, &call = multiply] { return loop.Solve(call); };
      SPARSED_RETURN_IF_ERROR(peer());
      // The elements of x reach side^2 / 25, and the two round differently in every iteration.
      SPARSED_RETURN_IF_ERROR(CheckDifference(x, loop.x, 1e-10 * side * side, stream));
      SPARSED_ASSIGN_OR_RETURN(const auto graph, GraphOf(stream, 1, peer));
      SPARSED_ASSIGN_OR_RETURN(const double time, TimeCalls(stream, 1, graph));
      row.peers_us[algorithm + (with_geam ? "_geam" : "_axpy")] = time / kIterations;
    }
  }
  bench.report(row);
  return absl::OkStatus();
}

}  // namespace

absl::Status CgSuite(const Bench& bench) {
  SPARSED_RETURN_IF_ERROR(Measure("small", 80, bench));
  SPARSED_RETURN_IF_ERROR(Measure("medium", 512, bench));
  return Measure("large", 4096, bench);
}

}  // namespace sparsed::bench
