// Prints how fast large text files are written and read. The files stay in the page cache, so the
// reading figures measure parsing and not the disk. Run under `taskset -c 0` for one core.
// Usage: sparsed_read_bench [EDGES]
// The graph has 5 million edges by default. Each takes 32 bytes in the temporary folder.
#include <fmt/compile.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "client/formats/file.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed {
namespace {

constexpr int64_t kValues = 5'000'000;
constexpr int64_t kRowLength = 10;
constexpr int kReads = 5;

// Values that need all 17 digits, or short ones, which cost more for each byte.
HostArray RandomValues(bool full_precision) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal;
  std::vector<double> values(kValues);
  for (double& value : values) {
    value = full_precision ? normal(random) : std::round(normal(random) * 100) / 100;
  }
  return HostArray::From(std::move(values));
}

HostSparse RandomMatrix(const HostArray& values) {
  constexpr int64_t kRows = kValues / kRowLength;
  std::mt19937_64 random(2);
  std::vector<int32_t> rows(kValues);
  std::vector<int32_t> columns(kValues);
  for (int64_t i = 0; i < kValues; ++i) {
    rows[i] = static_cast<int32_t>(i / kRowLength);
    columns[i] = static_cast<int32_t>(random() % kRows);
  }
  return {.format = SparseFormat::kCoo,
          .rows = kRows,
          .columns = kRows,
          .row_indices = HostArray::From(std::move(rows)),
          .column_indices = HostArray::From(std::move(columns)),
          .values = values};
}

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::StatusOr<double> SecondsToRead(const std::filesystem::path& path) {
  const auto start = std::chrono::steady_clock::now();
  SPARSED_RETURN_IF_ERROR(formats::ReadFile(path).status());
  return SecondsSince(start);
}

absl::Status Measure(const std::filesystem::path& path, const HostObject& object) {
  const auto start = std::chrono::steady_clock::now();
  SPARSED_RETURN_IF_ERROR(formats::WriteFile(path, object));
  const double write_seconds = SecondsSince(start);
  double read_seconds = INFINITY;
  for (int i = 0; i < kReads; ++i) {
    SPARSED_ASSIGN_OR_RETURN(const double seconds, SecondsToRead(path));
    read_seconds = std::min(read_seconds, seconds);
  }
  const double megabytes = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
  fmt::print("{:<18}{:>6.0f}{:>12.0f}{:>12.0f}\n", path.filename().string(), megabytes,
             megabytes / read_seconds, megabytes / write_seconds);
  return absl::OkStatus();
}

// Writes one random graph as SNAP does, and as a Matrix Market pattern.
absl::Status WriteGraph(const std::filesystem::path& snap, const std::filesystem::path& pattern,
                        int64_t nodes) {
  std::ofstream edges(snap);
  std::ofstream entries(pattern);
  edges << fmt::format("# Nodes: {} Edges: {}\n", nodes, nodes * kRowLength);
  entries << fmt::format("%%MatrixMarket matrix coordinate pattern general\n{0} {0} {1}\n", nodes,
                         nodes * kRowLength);
  std::mt19937_64 random(3);
  for (int64_t node = 0; node < nodes; ++node) {
    std::array<char, kRowLength * 24> from_zero;
    std::array<char, kRowLength * 24> from_one;
    char* zero_end = from_zero.data();
    char* one_end = from_one.data();
    for (int64_t i = 0; i < kRowLength; ++i) {
      const uint64_t to = random() % nodes;
      zero_end = fmt::format_to(zero_end, FMT_COMPILE("{}\t{}\n"), node, to);
      one_end = fmt::format_to(one_end, FMT_COMPILE("{} {}\n"), node + 1, to + 1);
    }
    edges.write(from_zero.data(), zero_end - from_zero.data());
    entries.write(from_one.data(), one_end - from_one.data());
  }
  if (edges.flush() && entries.flush()) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write the graph");
}

// The two files take turns, so that a busy machine slows both alike.
absl::Status MeasureGraph(const std::filesystem::path& folder, int64_t edges) {
  const std::array paths = {folder / "graph.txt", folder / "graph.mtx"};
  SPARSED_RETURN_IF_ERROR(WriteGraph(paths[0], paths[1], edges / kRowLength));
  std::array<double, 2> best = {INFINITY, INFINITY};
  for (int i = 0; i < 2 * kReads; ++i) {
    SPARSED_ASSIGN_OR_RETURN(const double seconds, SecondsToRead(paths[i % 2]));
    best[i % 2] = std::min(best[i % 2], seconds);
  }
  for (int i = 0; i < 2; ++i) {
    const double megabytes = static_cast<double>(std::filesystem::file_size(paths[i])) / 1e6;
    fmt::print("{:<18}{:>6.0f}{:>12.0f}\n", paths[i].filename().string(), megabytes,
               megabytes / best[i]);
  }
  return absl::OkStatus();
}

absl::Status MeasureAll(const std::filesystem::path& folder, int64_t edges) {
  fmt::print("cores: {}; best of {} reads; one write, flushed to disk\n", CoreCount(), kReads);
  fmt::print("{:<18}{:>6}{:>12}{:>12}\n", "file", "MB", "read MB/s", "write MB/s");
  for (const bool full_precision : {true, false}) {
    const std::string stem = full_precision ? "17_digits" : "3_digits";
    const HostArray values = RandomValues(full_precision);
    SPARSED_RETURN_IF_ERROR(Measure(folder / (stem + ".mtx"), RandomMatrix(values)));
    SPARSED_RETURN_IF_ERROR(
        Measure(folder / (stem + ".csv"), HostDense{{kValues / kRowLength, kRowLength}, values}));
  }
  return MeasureGraph(folder, edges);
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  int32_t edges = sparsed::kValues;
  if (argc > 2 ||
      (argc == 2 && (!absl::SimpleAtoi(argv[1], &edges) || edges < sparsed::kRowLength))) {
    fmt::print(stderr, "usage: sparsed_read_bench [EDGES]\n");
    return 2;
  }
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("sparsed-read-bench-{}", getpid());
  if (!std::filesystem::create_directory(folder)) {
    fmt::print(stderr, "{} exists already\n", folder.string());
    return 1;
  }
  const absl::Status status = sparsed::MeasureAll(folder, edges);
  std::filesystem::remove_all(folder);
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
