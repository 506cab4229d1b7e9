#include <vector>

#include "benchmarks/blocksparse_case.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::bench {
namespace {

std::vector<BlockCase> Cases(BlockProduct product) {
  constexpr auto kBlockSizes = std::to_array({8, 16, 32, 64, 128});
  std::vector<BlockCase> cases;
  for (const int size : kBlockSizes) {
    for (const int percent : {5, 10, 25, 50}) cases.push_back({product, size, percent});
  }
  for (const int size : kBlockSizes) {
    const auto add = [&](int percent, const char* suffix) -> BlockCase& {
      return cases.emplace_back(BlockCase{product, size, percent, suffix});
    };
    add(10, "-portable").path = BlockSparsePath::kPortable;
    add(10, "-skewed").skewed = true;
    add(10, "-linear").features = FeatureAxis::kColumns;
    if (product == BlockProduct::kGradient) continue;
    // 128 MiB of weights, more than any L2 holds.
    BlockCase& few = add(25, "-n16");
    few.rows = few.columns = 16384;
    few.samples = 16;
  }
  if (product == BlockProduct::kForward) {
    cases.push_back({.block_size = 128, .percent = 25, .suffix = "-gelu", .gelu = true});
  }
  return cases;
}

// Those of GPT-2's and of Llama's feed-forward layers.
std::vector<BlockCase> LayerCases(BlockProduct product) {
  struct Shape {
    int64_t rows, columns, samples;
  };
  constexpr auto kShapes = std::to_array<Shape>({{3072, 768, 512},
                                                 {3072, 768, 4096},
                                                 {14336, 4096, 64},
                                                 {14336, 4096, 2048},
                                                 {4096, 14336, 256}});
  std::vector<BlockCase> cases;
  for (const auto& [rows, columns, samples] : kShapes) {
    for (const auto& [size, percent] : {std::pair(32, 10), {32, 25}, {64, 25}}) {
      cases.push_back({.product = product,
                       .block_size = size,
                       .percent = percent,
                       .prefix = fmt::format("{}x{}-n{}-", rows, columns, samples),
                       .rows = rows,
                       .columns = columns,
                       .samples = samples,
                       .features = FeatureAxis::kColumns,
                       .layers = true});
    }
  }
  return cases;
}

absl::Status RunCases(const Bench& bench, const std::vector<BlockCase>& cases) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, BlockCaseValues(bench.stream));
  for (const BlockCase& which : cases) {
    const absl::StatusOr<Row> row = MeasureBlockCase(bench, which, values);
    SPARSED_RETURN_IF_ERROR(WithContext(row.status(), which.name()));
    bench.report(*row);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status BsmmSuite(const Bench& bench) {
  return RunCases(bench, Cases(BlockProduct::kForward));
}

absl::Status BsmmTransposedSuite(const Bench& bench) {
  return RunCases(bench, Cases(BlockProduct::kTransposed));
}

absl::Status SddmmSuite(const Bench& bench) {
  return RunCases(bench, Cases(BlockProduct::kGradient));
}

absl::Status LayersSuite(const Bench& bench) {
  return RunCases(bench, LayerCases(BlockProduct::kForward));
}

absl::Status LayersGradientSuite(const Bench& bench) {
  return RunCases(bench, LayerCases(BlockProduct::kGradient));
}

}  // namespace sparsed::bench
