// What each implementation of the block-sparse products provides.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "kernels/dense/activation.h"
#include "kernels/runtime/device.h"
#include "kernels/sparse/bsr.h"

namespace sparsed {

// How the dense operands of one product lie in memory. All are row-major.
enum class FeatureAxis {
  kRows,     // features x samples: Y = W * X.
  kColumns,  // samples x features: Y = X * transpose(W), as torch.nn.Linear computes it.
};

// How a GPU's kernels cut a product up. A zero leaves the choice to the plan; tests and benchmarks
// force others. A route that has no such choice ignores it.
struct Tiling {
  int width = 0;   // Of a Hopper tile: 64, 128 or 256.
  int splits = 0;  // Each sum is split into this many parts, which are added in order.
};

inline constexpr int kMaxSplits = 32;

// The most parts that a plan chooses for `sums` sums of `terms` terms each. The parts are f32, and
// take up to 32 MiB of scratch.
inline int MaxSplits(int64_t sums, int64_t terms) {
  constexpr int64_t kMaxPartialSums = 8 << 20;
  constexpr int64_t kMinTerms = 128;
  if (sums <= 0) return 1;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(kMaxPartialSums / sums, terms / kMinTerms), 1, kMaxSplits));
}

// result = activation(op(W) * x + bias), where op(W) is outputs x inputs. The arrays share one
// type: f16 or bf16, which are summed in f32 and rounded once, or f32. The outputs overlap nothing.
// A NaN or an infinity in `x` reaches only the outputs that a block connects it to.
struct BsmmOperands {
  DeviceArray values;  // W's, as in Bsr.
  DeviceArray x;       // `inputs` features of each sample.
  DeviceArray bias;    // One for each of the outputs, or empty for none.

  DeviceArray result;          // `outputs` features of each sample.
  DeviceArray pre_activation;  // Like `result`, or empty if it is not wanted.

  int64_t samples = 0;  // From 0 to kMaxDimension.
  bool transpose = false;
  FeatureAxis features = FeatureAxis::kRows;
  Activation activation = Activation::kNone;
  bool allow_tf32 = false;  // Lets a GPU round f32 factors to 11 significant bits.
  Tiling tiling;
};

// result = dy * transpose(x) on W's blocks, summed in f32 over the samples: the gradient of W.
// `dy` and `x` share one type: f16, bf16 or f32.
struct SddmmOperands {
  DeviceArray dy;  // One feature for each row of W.
  DeviceArray x;   // One feature for each column of W.

  // Values for W's pattern, in the type of `x` or in f32. The padding is set to zero.
  DeviceArray result;

  int64_t samples = 0;  // From 0 to kMaxDimension.
  FeatureAxis features = FeatureAxis::kRows;
  bool allow_tf32 = false;
  Tiling tiling;
};

// What is worked out once for a pattern, and serves any values of any type on it. It keeps the
// pattern alive. Any number of streams may use a plan at once.
//
// A product is queued on `stream`, and may take scratch from it. With our own kernels it neither
// waits nor copies to or from the host, so it can be recorded, and the same inputs give the same
// bits. Arrays start on a multiple of 16 bytes. One of the wrong type or size is INVALID_ARGUMENT.
class BlockSparsePlan {
 public:
  virtual ~BlockSparsePlan() = default;

  // These make the checks for every implementation, in kernels/ops/blocksparse.cc.
  absl::Status Bsmm(const BsmmOperands& operands, Stream& stream) const;
  absl::Status Sddmm(const SddmmOperands& operands, Stream& stream) const;

  // A short name, for people, of the algorithm that the call would run. Of the arrays, only the
  // type of `x` is read. The choice depends on the pattern, the shapes, the type and the card
  // alone.
  virtual const char* BsmmAlgorithm(const BsmmOperands& operands) const = 0;
  virtual const char* SddmmAlgorithm(const SddmmOperands& operands) const = 0;

  // The device memory that the plan holds beside the pattern.
  virtual int64_t bytes() const = 0;

  const BsrPattern& pattern() const { return pattern_; }

 protected:
  explicit BlockSparsePlan(BsrPattern pattern) : pattern_(std::move(pattern)) {}

  // The operands have passed every check, the result is not empty, and there are samples.
  virtual absl::Status RunBsmm(const BsmmOperands& operands, Stream& stream) const = 0;
  virtual absl::Status RunSddmm(const SddmmOperands& operands, Stream& stream) const = 0;

 private:
  const BsrPattern pattern_;
};

// Which GPU kernels a plan uses. Tests and benchmarks force one; the CPU backend ignores it.
enum class BlockSparsePath {
  kAuto,      // The fastest for the card and the case.
  kHopper,    // wgmma for f16 and bf16, and never cuBLAS. Needs an sm_90 card.
  kPortable,  // Our kernels for cards without wgmma, and never cuBLAS.
  kDense,     // cuBLAS on the whole weight, zeros included.
};

}  // namespace sparsed
