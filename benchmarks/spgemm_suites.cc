#include <limits>
#include <numeric>

#include "benchmarks/gpu_timer.h"
#include "benchmarks/matrices.h"
#include "benchmarks/same_product.h"
#include "benchmarks/suite.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/spgemm.h"
#include "kernels/spgemm/vendor/spgemm.h"

namespace sparsed::bench {
namespace {

using vendor::SpgemmAlgorithm;

constexpr auto kCases = std::to_array<std::pair<std::string_view, Generated>>({
    {"poisson2d", {"poisson2d", 2048}},
    {"stencil27", {"stencil27", 80}},
    {"fem3", {"fem3", 28}},
    {"road", {"road", 4096}},
    {"rmat", {"rmat", 17, 8}},
    {"uniform", {"uniform", 1 << 20, 8}},
    {"big27", {"stencil27", 160}},
});

constexpr auto kPeers = std::to_array<std::pair<const char*, SpgemmAlgorithm>>({
    {"alg1", SpgemmAlgorithm::kAlg1},
    {"alg2", SpgemmAlgorithm::kAlg2},
    {"alg3", SpgemmAlgorithm::kAlg3},
});

int64_t BytesOf(const Csr& matrix) { return matrix.pattern.bytes() + matrix.values.bytes(); }

absl::StatusOr<Csr> WithRandomValues(absl::StatusOr<CsrPattern> pattern, Stream& stream) {
  if (!pattern.ok()) return pattern.status();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values,
                           RandomArray(DType::kF64, pattern->entries(), 1, stream));
  return Csr{*pattern, values};
}

// No term is negative, so each side is within (terms) * epsilon / 2 of the true sum.
absl::Status CheckAgreement(const Csr& ours, const Csr& theirs, int64_t terms, Stream& stream) {
  const double tolerance = (terms + 1) * std::numeric_limits<double>::epsilon();
  SPARSED_ASSIGN_OR_RETURN(const bool same, AreSameProduct(ours, theirs, tolerance, stream));
  return same ? absl::OkStatus() : absl::InternalError("its result differs from ours");
}

absl::StatusOr<int64_t> LongestRow(const CsrPattern& a, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, stream.ToHost(a.offsets));
  const std::span at = offsets.As<int32_t>();
  int32_t longest = 0;
  for (int64_t row = 0; row < a.rows; ++row) longest = std::max(longest, at[row + 1] - at[row]);
  return longest;
}

// Of A * A.
absl::StatusOr<int64_t> CountProducts(const CsrPattern& a, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, stream.ToHost(a.offsets));
  SPARSED_ASSIGN_OR_RETURN(const HostArray indices, stream.ToHost(a.indices));
  const std::span at = offsets.As<int32_t>();
  int64_t products = 0;
  for (const int32_t inner : indices.As<int32_t>()) products += at[inner + 1] - at[inner];
  return products;
}

absl::StatusOr<Row> Measure(const Bench& bench, const Csr& a, const Csr& b) {
  Stream& stream = bench.stream;
  MemoryBudget& budget = stream.device().budget();
  const int64_t before = budget.used();
  budget.ResetPeak();
  SPARSED_ASSIGN_OR_RETURN(const Csr c, Spgemm(a, b, stream));
  Row row{.scratch_bytes = budget.peak() - before - BytesOf(c), .result_bytes = BytesOf(c)};
  row.floor_us = (BytesOf(a) + BytesOf(b) + BytesOf(c)) / bench.copy_bytes_per_us;

  SPARSED_ASSIGN_OR_RETURN(const int64_t terms, LongestRow(a.pattern, stream));
  for (const auto& [name, algorithm] : kPeers) {
    const auto peer = [&, algorithm = algorithm] { return SpgemmBy(algorithm, a, b, stream); };
    if (const absl::StatusOr<Csr> theirs = peer(); theirs.ok()) {
      SPARSED_RETURN_IF_ERROR(WithContext(CheckAgreement(c, *theirs, terms, stream), name));
    } else if (absl::IsResourceExhausted(theirs.status())) {
      continue;
    } else {
      return WithContext(theirs.status(), name);
    }
    SPARSED_ASSIGN_OR_RETURN(row.peers_us[name],
                             TimeCalls(stream, 1, [&] { return peer().status(); }));
  }
  if (row.peers_us.empty()) return absl::InternalError("no peer can check the result");
  SPARSED_ASSIGN_OR_RETURN(row.ours_us,
                           TimeCalls(stream, 3, [&] { return Spgemm(a, b, stream).status(); }));
  return row;
}

// New values on a known pattern, against a first product of them.
absl::StatusOr<Row> MeasureReuse(const Bench& bench, const Csr& old) {
  Stream& stream = bench.stream;
  SPARSED_ASSIGN_OR_RETURN(Csr c, Spgemm(old, old, stream));
  Csr a = old;
  SPARSED_ASSIGN_OR_RETURN(a.values, RandomArray(DType::kF64, a.values.size(), 2, stream));
  const auto again = [&] { return SpgemmValues(a, a, c.pattern, Target::kProduct, stream); };
  c.values = {};
  MemoryBudget& budget = stream.device().budget();
  const int64_t before = budget.used();
  budget.ResetPeak();
  SPARSED_ASSIGN_OR_RETURN(c.values, again());
  Row row{.floor_us = (2 * BytesOf(a) + BytesOf(c)) / bench.copy_bytes_per_us,
          .scratch_bytes = budget.peak() - before - c.values.bytes(),
          .result_bytes = c.values.bytes()};
  SPARSED_ASSIGN_OR_RETURN(const Csr first, Spgemm(a, a, stream));
  SPARSED_RETURN_IF_ERROR(CheckAgreement(c, first, /*terms=*/0, stream));
  SPARSED_ASSIGN_OR_RETURN(row.peers_us["first"],
                           TimeCalls(stream, 3, [&] { return Spgemm(a, a, stream).status(); }));
  SPARSED_ASSIGN_OR_RETURN(row.ours_us, TimeCalls(stream, 3, [&] { return again().status(); }));
  return row;
}

absl::Status Report(const Bench& bench, std::string_view name, absl::StatusOr<Row> row) {
  if (!row.ok()) return WithContext(row.status(), Escaped(name));
  row->name = name;
  bench.report(*row);
  return absl::OkStatus();
}

// Row i has `length` columns in a row, from column i / `stride`.
absl::StatusOr<Csr> Staircase(int32_t rows, int32_t length, int32_t stride, Stream& stream) {
  std::vector<int32_t> offsets(rows + 1);
  std::vector<int32_t> indices(int64_t{rows} * length);
  for (int32_t row = 0; row < rows; ++row) {
    offsets[row + 1] = offsets[row] + length;
    std::iota(indices.begin() + offsets[row], indices.begin() + offsets[row + 1], row / stride);
  }
  CsrPattern pattern{rows, indices.back() + 1};
  SPARSED_ASSIGN_OR_RETURN(pattern.offsets, stream.ToDevice(HostArray::From(std::move(offsets))));
  SPARSED_ASSIGN_OR_RETURN(pattern.indices, stream.ToDevice(HostArray::From(std::move(indices))));
  return WithRandomValues(pattern, stream);
}

}  // namespace

absl::Status SpgemmSuite(const Bench& bench) {
  for (const auto& [name, generated] : kCases) {
    SPARSED_ASSIGN_OR_RETURN(
        const Csr a, WithRandomValues(GeneratePattern(generated, bench.stream), bench.stream));
    SPARSED_RETURN_IF_ERROR(Report(bench, name, Measure(bench, a, a)));
  }
  return absl::OkStatus();
}

absl::Status SpgemmReuseSuite(const Bench& bench) {
  for (const auto& [name, generated] : kCases) {
    SPARSED_ASSIGN_OR_RETURN(
        const Csr a, WithRandomValues(GeneratePattern(generated, bench.stream), bench.stream));
    SPARSED_RETURN_IF_ERROR(Report(bench, name, MeasureReuse(bench, a)));
  }
  return absl::OkStatus();
}

absl::Status SpgemmRealSuite(const Bench& bench) {
  constexpr int64_t kProducts = 100'000'000;
  Stream& stream = bench.stream;
  if (bench.matrices.empty()) return Invalid("this suite needs at least one --matrix");
  for (const std::filesystem::path& path : bench.matrices) {
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern once, ReadPattern(path, stream));
    if (once.rows != once.columns) continue;
    SPARSED_ASSIGN_OR_RETURN(const int64_t products, CountProducts(once, stream));
    if (products == 0) continue;
    SPARSED_ASSIGN_OR_RETURN(
        const Csr a, WithRandomValues(Repeated(once, kProducts / products, stream), stream));
    SPARSED_RETURN_IF_ERROR(Report(bench, formats::Stem(path), Measure(bench, a, a)));
  }
  return absl::OkStatus();
}

absl::Status SpgemmShapesSuite(const Bench& bench) {
  constexpr int32_t kMillion = 1 << 20;
  Stream& stream = bench.stream;
  SPARSED_ASSIGN_OR_RETURN(const Csr row, Staircase(1, kMillion, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr column, Staircase(kMillion, 1, kMillion, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr band, Staircase(kMillion, 8, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr short_column, Staircase(8192, 1, 8192, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr short_row, Staircase(1, 8192, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr aggregates, Staircase(4 * kMillion, 1, 8, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr grid,
                           WithRandomValues(GeneratePattern({"poisson2d", 2048}, stream), stream));
  SPARSED_ASSIGN_OR_RETURN(
      const Csr hubs, WithRandomValues(GeneratePattern({"circuit", kMillion}, stream), stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr small,
                           WithRandomValues(GeneratePattern({"poisson2d", 80}, stream), stream));
  SPARSED_RETURN_IF_ERROR(Report(bench, "row-column", Measure(bench, row, column)));
  SPARSED_RETURN_IF_ERROR(Report(bench, "row-band", Measure(bench, row, band)));
  SPARSED_ASSIGN_OR_RETURN(
      const Csr scatter,
      WithRandomValues(GeneratePattern({"uniform", 4 * kMillion, 8}, stream), stream));
  Csr heavy_row = short_row;
  heavy_row.pattern.columns = scatter.pattern.rows;
  SPARSED_RETURN_IF_ERROR(Report(bench, "row-scatter", Measure(bench, heavy_row, scatter)));
  SPARSED_RETURN_IF_ERROR(Report(bench, "column-row", Measure(bench, short_column, short_row)));
  SPARSED_RETURN_IF_ERROR(Report(bench, "hubs-band", Measure(bench, hubs, band)));
  SPARSED_RETURN_IF_ERROR(Report(bench, "grid-aggregates", Measure(bench, grid, aggregates)));
  return Report(bench, "small-grid", Measure(bench, small, small));
}

}  // namespace sparsed::bench
