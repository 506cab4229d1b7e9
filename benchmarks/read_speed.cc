// Prints how fast large text files are written and read. The files stay in the page cache, so the
// reading figures measure parsing and not the disk. Run under `taskset -c 0` for one core.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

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

absl::Status Measure(const std::filesystem::path& path, const HostObject& object) {
  auto start = std::chrono::steady_clock::now();
  SPARSED_RETURN_IF_ERROR(formats::WriteFile(path, object));
  const double write_seconds = SecondsSince(start);
  double read_seconds = INFINITY;
  for (int i = 0; i < kReads; ++i) {
    start = std::chrono::steady_clock::now();
    SPARSED_RETURN_IF_ERROR(formats::ReadFile(path).status());
    read_seconds = std::min(read_seconds, SecondsSince(start));
  }
  const double megabytes = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
  fmt::print("{:<18}{:>6.0f}{:>12.0f}{:>12.0f}\n", path.filename().string(), megabytes,
             megabytes / read_seconds, megabytes / write_seconds);
  return absl::OkStatus();
}

absl::Status MeasureAll(const std::filesystem::path& folder) {
  fmt::print("cores: {}; best of {} reads; one write, flushed to disk\n", CoreCount(), kReads);
  fmt::print("{:<18}{:>6}{:>12}{:>12}\n", "file", "MB", "read MB/s", "write MB/s");
  for (const bool full_precision : {true, false}) {
    const std::string stem = full_precision ? "17_digits" : "3_digits";
    const HostArray values = RandomValues(full_precision);
    SPARSED_RETURN_IF_ERROR(Measure(folder / (stem + ".mtx"), RandomMatrix(values)));
    SPARSED_RETURN_IF_ERROR(
        Measure(folder / (stem + ".csv"), HostDense{{kValues / kRowLength, kRowLength}, values}));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sparsed

int main() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("sparsed-read-bench-{}", getpid());
  if (!std::filesystem::create_directory(folder)) {
    fmt::print(stderr, "{} exists already\n", folder.string());
    return 1;
  }
  const absl::Status status = sparsed::MeasureAll(folder);
  std::filesystem::remove_all(folder);
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
