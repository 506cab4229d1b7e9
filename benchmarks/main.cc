// sparsed_bench: times our kernels and their peers side by side in one run.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "absl/synchronization/mutex.h"
#include "benchmarks/commit.h"
#include "benchmarks/gpu_timer.h"
#include "benchmarks/suite.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/open_device.h"

namespace sparsed::bench {
namespace {

const std::map<std::string, absl::Status (*)(const Bench&)> kSuites = {
    {"bsmm", BsmmSuite},
    {"bsmm-transposed", BsmmTransposedSuite},
    {"cg", CgSuite},
    {"cg-real", CgRealSuite},
    {"cg-service", CgServiceSuite},
    {"cholesky", CholeskySuite},
    {"cholesky-orders", CholeskyOrdersSuite},
    {"coalesced", CoalescedSuite},
    {"layers", LayersSuite},
    {"layers-gradient", LayersGradientSuite},
    {"matmul", MatmulSuite},
    {"sddmm", SddmmSuite},
    {"service", ServiceSuite},
    {"spgemm", SpgemmSuite},
    {"spgemm-real", SpgemmRealSuite},
    {"spgemm-reuse", SpgemmReuseSuite},
    {"spgemm-shapes", SpgemmShapesSuite},
    {"spmm", SpmmSuite},
    {"spmv", SpmvSuite},
    {"spmv-meshes", SpmvMeshesSuite},
    {"spmv-real", SpmvRealSuite},
    {"spmv-remote", SpmvRemoteSuite},
    {"spmv-small", SpmvSmallSuite},
};

struct Arguments {
  std::vector<std::string> suites;
  std::vector<std::string> matrices;
  bool json = false;
};

double Rounded(double microseconds) { return std::round(microseconds * 100) / 100; }

void PrintJson(const std::string& suite, const Row& row, const std::string& gpu) {
  nlohmann::ordered_json peers = nlohmann::ordered_json::object();
  for (const auto& [name, time] : row.peers_us) peers[name] = Rounded(time);
  nlohmann::ordered_json line = {
      {"suite", suite},
      {"case", row.name},
      {"dtype", DTypeName(row.dtype)},
      {"ours_us", Rounded(row.ours_us)},
      {"peers_us", peers},
      {"floor_us", Rounded(row.floor_us)},
      {"analysis_us", Rounded(row.analysis_us)},
      {"scratch_bytes", row.scratch_bytes},
      {"result_bytes", row.result_bytes},
      {"gpu", gpu},
      {"commit", SPARSED_COMMIT},
  };
  if (!row.layout.empty()) line["layout"] = row.layout;
  fmt::print("{}\n", line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void PrintText(const std::string& suite, const Row& row) {
  fmt::print("{:<11} {:<15} {}  ours {:9.1f} us", suite, Escaped(row.name), DTypeName(row.dtype),
             row.ours_us);
  if (row.floor_us > 0) fmt::print("  floor {:7.1f}", row.floor_us);
  for (const auto& [name, time] : row.peers_us) {
    fmt::print("  {} {:7.1f} ({:.2f}x)", name, time, time / row.ours_us);
  }
  fmt::print("\n");
}

absl::Status Run(const Arguments& arguments) {
  SPARSED_ASSIGN_OR_RETURN(const auto device, OpenDevice({.backend = Backend::kCuda}));
  SPARSED_ASSIGN_OR_RETURN(const auto stream, device->CreateStream());
  SPARSED_ASSIGN_OR_RETURN(const double bandwidth, CopyBandwidth(*stream));
  fmt::print(stderr, "{}, copy {:.0f} GB/s\n", device->name(), bandwidth / 1e3);
  for (const std::string& suite : arguments.suites) {
    // Its rows are the service's, but it runs apart, since it starts servers of its own.
    const std::string name = suite == "coalesced" ? "service" : suite;
    const auto report = [&](const Row& row) {
      arguments.json ? PrintJson(name, row, device->name()) : PrintText(name, row);
      std::fflush(stdout);
    };
    const Bench bench{
        *stream, bandwidth, {arguments.matrices.begin(), arguments.matrices.end()}, report};
    SPARSED_RETURN_IF_ERROR(WithContext(kSuites.at(suite)(bench), suite));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sparsed::bench

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  sparsed::bench::Arguments arguments;
  CLI::App app("Times sparsed's kernels and their peers on the GPU.");
  app.add_option("SUITE", arguments.suites, "Suites to run")
      ->required()
      ->check(CLI::IsMember(sparsed::bench::kSuites));
  app.add_option("--matrix", arguments.matrices,
                 "Matrix files for the suites named -meshes, -real and -small")
      ->check(CLI::ExistingFile);
  app.add_flag("--json", arguments.json, "Print one JSON object a line");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const absl::Status status = sparsed::bench::Run(arguments);
  if (!status.ok()) fmt::print(stderr, "sparsed_bench: {}\n", std::string(status.message()));
  return status.ok() ? 0 : 1;
}
