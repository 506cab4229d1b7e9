// What a benchmark suite is given and what it reports.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/runtime/device.h"

namespace sparsed::bench {

// One line of results. docs/performance.md says how each figure is measured.
struct Row {
  std::string name;
  DType dtype = DType::kF64;
  double ours_us = 0;
  std::map<std::string, double> peers_us;
  double floor_us = 0;
  double analysis_us = 0;
  int64_t scratch_bytes = 0;
  int64_t result_bytes = 0;
  std::string layout;  // Of an SpMV.
};

struct Bench {
  Stream& stream;
  double copy_bytes_per_us;
  std::vector<std::filesystem::path> matrices;
  std::function<void(const Row&)> report;
};

// A result that differs from a peer's fails the suite.
absl::Status BsmmSuite(const Bench& bench);
absl::Status BsmmTransposedSuite(const Bench& bench);
absl::Status CgSuite(const Bench& bench);
absl::Status CgRealSuite(const Bench& bench);
absl::Status CgServiceSuite(const Bench& bench);
absl::Status CholeskySuite(const Bench& bench);
absl::Status CholeskyOrdersSuite(const Bench& bench);
absl::Status CoalescedSuite(const Bench& bench);
absl::Status LayersSuite(const Bench& bench);
absl::Status LayersGradientSuite(const Bench& bench);
absl::Status MatmulSuite(const Bench& bench);
absl::Status SddmmSuite(const Bench& bench);
absl::Status ServiceSuite(const Bench& bench);
absl::Status SpgemmSuite(const Bench& bench);
absl::Status SpgemmRealSuite(const Bench& bench);
absl::Status SpgemmReuseSuite(const Bench& bench);
absl::Status SpgemmShapesSuite(const Bench& bench);
absl::Status SpmmSuite(const Bench& bench);
absl::Status SpmvSuite(const Bench& bench);
absl::Status SpmvMeshesSuite(const Bench& bench);
absl::Status SpmvRealSuite(const Bench& bench);
absl::Status SpmvRemoteSuite(const Bench& bench);
absl::Status SpmvSmallSuite(const Bench& bench);

}  // namespace sparsed::bench
