#include "benchmarks/difference.h"
#include "benchmarks/matrices.h"
#include "benchmarks/same_product.h"
#include "benchmarks/spmv_peers.h"
#include "benchmarks/suite.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/spmv.h"

namespace sparsed::bench {
namespace {

using Timer = absl::StatusOr<double> (*)(Stream&, const Call&);

absl::StatusOr<double> OneByOne(Stream& stream, const Call& call) {
  return TimeCalls(stream, 20, call);
}

absl::StatusOr<double> AsGraph(Stream& stream, const Call& call) {
  return TimeGraph(stream, 100, call);
}

absl::StatusOr<double> AFew(Stream& stream, const Call& call) { return TimeCalls(stream, 1, call); }

struct Variant {
  DType dtype;
  int64_t width = 1;
};

absl::StatusOr<Row> Measure(const Bench& bench, const CsrPattern& a, Variant variant, Timer time) {
  Stream& stream = bench.stream;
  const DType dtype = variant.dtype;
  const int64_t width = variant.width;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, RandomArray(dtype, a.entries(), 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray x, RandomArray(dtype, a.columns * width, 2, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray ours, stream.Allocate(dtype, a.rows * width));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray theirs, stream.Allocate(dtype, ours.size()));
  Row row{.dtype = dtype, .result_bytes = ours.bytes()};
  row.floor_us = (a.bytes() + values.bytes() + x.bytes() + ours.bytes()) / bench.copy_bytes_per_us;
  SPARSED_ASSIGN_OR_RETURN(row.analysis_us,
                           TimeCalls(stream, 1, [&] { return PlanSpmv(a, stream).status(); }));

  MemoryBudget& budget = stream.device().budget();
  const int64_t before = budget.used();
  budget.ResetPeak();
  SPARSED_ASSIGN_OR_RETURN(const auto plan, PlanSpmv(a, stream));
  const Call multiply = [&] { return plan->Multiply({values, x, {}, ours, 1, 0, width}, stream); };
  SPARSED_RETURN_IF_ERROR(Poison(ours, stream));
  SPARSED_RETURN_IF_ERROR(multiply());
  row.scratch_bytes = budget.peak() - before;
  const SpmvLayout layout = plan->layout();
  row.layout = fmt::format("{}; {:.2f}", layout.summary, 1.0 * layout.index_bytes / a.entries());

  SPARSED_ASSIGN_OR_RETURN(const auto peers, width == 1
                                                 ? SpmvPeers(a, values, x, theirs, stream)
                                                 : SpmmPeers(a, values, x, theirs, width, stream));
  for (const auto& [name, peer] : peers) {
    SPARSED_RETURN_IF_ERROR(Poison(theirs, stream));
    SPARSED_RETURN_IF_ERROR(peer());
    SPARSED_RETURN_IF_ERROR(WithContext(CheckSameSums(a, ours, theirs, stream), name));
    SPARSED_ASSIGN_OR_RETURN(row.peers_us[name], time(stream, peer));
  }
  SPARSED_ASSIGN_OR_RETURN(row.ours_us, time(stream, multiply));
  return row;
}

absl::Status Report(const Bench& bench, std::string_view name, const CsrPattern& a, Timer time,
                    const std::vector<Variant>& variants = {{DType::kF64}, {DType::kF32}}) {
  for (const Variant variant : variants) {
    absl::StatusOr<Row> row = Measure(bench, a, variant, time);
    if (!row.ok()) return WithContext(row.status(), Escaped(name));
    row->name = variant.width == 1 ? std::string(name) : fmt::format("{}-k{}", name, variant.width);
    bench.report(*row);
  }
  return absl::OkStatus();
}

absl::Status ReportFiles(const Bench& bench, int64_t entries, Timer time) {
  if (bench.matrices.empty()) return Invalid("this suite needs at least one --matrix");
  for (const std::filesystem::path& path : bench.matrices) {
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern once, ReadPattern(path, bench.stream));
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern a,
                             Repeated(once, entries / once.entries(), bench.stream));
    SPARSED_RETURN_IF_ERROR(Report(bench, formats::Stem(path), a, time));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SpmvSuite(const Bench& bench) {
  for (const Generated& generated : kSpmvCases) {
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern a, GeneratePattern(generated, bench.stream));
    SPARSED_RETURN_IF_ERROR(Report(bench, generated.kind, a, OneByOne));
  }
  return absl::OkStatus();
}

absl::Status SpmmSuite(const Bench& bench) {
  for (const Generated& generated : kSpmvCases) {
    SPARSED_ASSIGN_OR_RETURN(const CsrPattern a, GeneratePattern(generated, bench.stream));
    std::vector<Variant> variants = {{DType::kF32, 8}, {DType::kF32, 32}};
    // The other widths are shown on one matrix.
    if (generated.kind == "fem3") {
      for (const int64_t width : {2, 3, 128, 512}) variants.push_back({DType::kF32, width});
    }
    SPARSED_RETURN_IF_ERROR(Report(bench, generated.kind, a, AFew, variants));
  }
  return absl::OkStatus();
}

absl::Status SpmvMeshesSuite(const Bench& bench) { return ReportFiles(bench, 0, OneByOne); }

absl::Status SpmvRealSuite(const Bench& bench) { return ReportFiles(bench, 50'000'000, OneByOne); }

absl::Status SpmvSmallSuite(const Bench& bench) { return ReportFiles(bench, 0, AsGraph); }

}  // namespace sparsed::bench
