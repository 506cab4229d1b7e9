// The cg-real suite: the wall-clock time of a whole solve with Jacobi through the C++ client and
// loopback TCP, beside a plain loop on one core. The matrix is resident, b = A * 1 goes in, and x
// comes back. benchmarks/cg_real.py adds SciPy and CuPy.
#include <chrono>
#include <cmath>

#include "benchmarks/gpu_timer.h"
#include "benchmarks/suite.h"
#include "client/cpp/client.h"
#include "client/cpp/private_server.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::bench {
namespace {

absl::StatusOr<double> WallTime(int runs, const Call& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const Clock::time_point start = Clock::now();
    SPARSED_RETURN_IF_ERROR(call());
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  return Quantile(times, 0.5);
}

// Three fused loops an iteration, on sorted CSR with i32 indices.
template <typename T>
std::vector<T> SolveOnOneCore(const HostSparse& a, std::span<const T> b, double tolerance) {
  const std::span offsets = a.offsets.As<int32_t>();
  const std::span columns = a.column_indices.As<int32_t>();
  const std::span values = a.values.As<T>();
  std::vector<T> x(a.rows), p(a.rows), q(a.rows), inverse(a.rows), r(b.begin(), b.end());
  double squares = 0;
  double rho = 0;
  for (int i = 0; i < a.rows; ++i) {
    const auto row = columns.subspan(offsets[i], offsets[i + 1] - offsets[i]);
    inverse[i] = 1 / values[offsets[i] + (std::ranges::lower_bound(row, i) - row.begin())];
    p[i] = inverse[i] * r[i];
    squares += r[i] * r[i];
    rho += r[i] * p[i];
  }
  const double aim = tolerance * tolerance * squares;
  for (int64_t left = 10 * a.rows; squares > aim && left > 0; --left) {
    double curvature = 0;
    for (int i = 0; i < a.rows; ++i) {
      T sum = 0;
      for (int at = offsets[i]; at < offsets[i + 1]; ++at) sum += values[at] * p[columns[at]];
      q[i] = sum;
      curvature += p[i] * sum;
    }
    const T alpha = rho / curvature;
    const double last_rho = std::exchange(rho, 0);
    squares = 0;
    for (int i = 0; i < a.rows; ++i) {
      r[i] -= alpha * q[i];
      squares += r[i] * r[i];
      rho += r[i] * r[i] * inverse[i];
    }
    const T beta = rho / last_rho;
    for (int i = 0; i < a.rows; ++i) {
      x[i] += alpha * p[i];
      p[i] = inverse[i] * r[i] + beta * p[i];
    }
  }
  return x;
}

// Of the two solutions, whose elements are all near 1.
absl::Status CheckAlike(const HostArray& ours, const HostArray& theirs) {
  const auto near = [](double x, double y) { return std::abs(x - y) <= 1e-2; };
  if (std::ranges::equal(ours.ToDoubles(), theirs.ToDoubles(), near)) return absl::OkStatus();
  return absl::InternalError("the solution differs from that of the plain loop");
}

absl::Status Measure(const std::filesystem::path& path, const Client& client, const Bench& bench) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject read, formats::ReadFile(path));
  if (!std::holds_alternative<HostSparse>(read)) return Invalid("it is not sparse");
  SPARSED_ASSIGN_OR_RETURN(RemoteObject a, client.Upload(read));
  SPARSED_ASSIGN_OR_RETURN(const HostObject csr, client.Download(a.ref()));
  Row row{path.stem().string(), ValuesOf(csr).dtype()};

  BatchBuilder product;
  const Operand ones = product.Fill({a.info().shape(1)}, row.dtype, 1);
  const OutputKey b_key = product.Fetch(product.Spmv(Resident(a), ones));
  SPARSED_ASSIGN_OR_RETURN(const Results multiplied, client.Execute(product));
  SPARSED_ASSIGN_OR_RETURN(const HostObject b, multiplied.Fetched(b_key));

  HostObject x;
  const auto solve = [&]() -> absl::Status {
    BatchBuilder batch;
    const OutputKey key = batch.Fetch(
        batch.Solve(Resident(a), Inline(b), {.preconditioner = v1::PRECONDITIONER_JACOBI}));
    batch.RequireSuccess();
    SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
    SPARSED_ASSIGN_OR_RETURN(x, results.Fetched(key));
    return absl::OkStatus();
  };
  SPARSED_ASSIGN_OR_RETURN(row.ours_us, WallTime(31, solve));
  SPARSED_ASSIGN_OR_RETURN(a, client.Upload(read));
  SPARSED_ASSIGN_OR_RETURN(const double first, WallTime(1, solve));
  row.analysis_us = first - row.ours_us;

  const auto on_one_core = [&]<typename T>(T) {
    const double tolerance = row.dtype == DType::kF64 ? 1e-8 : 1e-5;
    return HostArray::From(
        SolveOnOneCore(std::get<HostSparse>(csr), ValuesOf(b).As<T>(), tolerance));
  };
  SPARSED_RETURN_IF_ERROR(CheckAlike(ValuesOf(x), VisitReal(row.dtype, on_one_core)));
  HostArray solution;
  SPARSED_ASSIGN_OR_RETURN(row.peers_us["one_core"], WallTime(5, [&] {
                             solution = VisitReal(row.dtype, on_one_core);
                             return absl::OkStatus();
                           }));
  bench.report(row);
  return absl::OkStatus();
}

}  // namespace

absl::Status CgRealSuite(const Bench& bench) {
  SPARSED_ASSIGN_OR_RETURN(const auto server, PrivateServer::Start({.listen = "127.0.0.1:0",
                                                                    .flags = {"--backend=cuda"}}));
  SPARSED_ASSIGN_OR_RETURN(const Client client, server->Connect());
  for (const std::filesystem::path& path : bench.matrices) {
    SPARSED_RETURN_IF_ERROR(WithContext(Measure(path, client, bench), Escaped(path.string())));
  }
  return absl::OkStatus();
}

}  // namespace sparsed::bench
