// One block-sparse product, checked and timed beside its peers.
#pragma once

#include <string>

#include "benchmarks/suite.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::bench {

enum class BlockProduct { kForward, kTransposed, kGradient };

struct BlockCase {
  BlockProduct product = BlockProduct::kForward;
  int block_size = 0;
  int percent = 0;  // Of all blocks. Each block row has as many, at random places.
  // Around the name, for a case that changes any of the following.
  std::string suffix;
  std::string prefix;
  int64_t rows = 8192;
  int64_t columns = 8192;
  int64_t samples = 4096;
  bool skewed = false;  // A tenth of the block rows hold half the blocks.
  BlockSparsePath path = BlockSparsePath::kAuto;
  FeatureAxis features = FeatureAxis::kRows;
  DType dtype = DType::kF16;
  bool gelu = false;  // We add a bias and apply GELU. The peers still only multiply.
  // Timed as the layers of a model: in a graph, each with a weight (or gradient) of its own that is
  // not in L2. The only peer is cuBLAS, with the fastest of the kernels that cuBLASLt offers.
  bool layers = false;

  std::string name() const;
};

// Enough f16 values from [-1, 1) for any operand of a case.
absl::StatusOr<DeviceArray> BlockCaseValues(Stream& stream);

// The floor is the time of cuBLAS on a full weight, times the density; under 64 samples, it is the
// time to move the operands once. The peer "cublas" gets the weight with its zeros, on which the
// card draws less power and runs faster. Row::scratch_bytes is the size of the plan.
absl::StatusOr<Row> MeasureBlockCase(const Bench& bench, const BlockCase& which,
                                     const DeviceArray& values);

}  // namespace sparsed::bench
