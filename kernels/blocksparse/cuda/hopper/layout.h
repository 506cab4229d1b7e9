// How the tensor copy engine (TMA) lays 16-bit operands out in shared memory, and how wgmma finds
// them there.
//
// A box is a stack of lines of 8, 16, 32 or 64 values. Its 16-byte chunks are swizzled over the
// length of a line, which is what keeps wgmma's reads free of bank conflicts.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/blocksparse/cuda/hopper/tuning.h"

namespace sparsed::cuda::hopper {

inline constexpr int kValueBytes = 2;
inline constexpr int kLongestLine = 64;

// An array of three axes, the contiguous one first. What a box has outside it is read as zeros, and
// is not written.
struct Tensor {
  void* data;
  std::array<uint64_t, 3> extents;
  std::array<uint64_t, 2> strides;  // Of the last two axes, in values.
};
absl::StatusOr<CUtensorMap> MapOf(const Tensor& tensor, const std::array<int, 3>& box);

// For boxes of `lines` rows by `line` columns.
absl::StatusOr<CUtensorMap> MapOf(const AlignedMatrix& matrix, int line, int lines);

// One operand of a step: for each wgmma, its matrix descriptor if the step began at address zero.
struct OperandLayout {
  std::array<uint64_t, kWgmmasPerStep> descriptors;
  bool transposed;
};

// Lines run along the depth. Each `line` of the depth is a stack of all `extent` rows or columns.
OperandLayout LinesAlongDepth(int line, int extent);

// Lines run across the depth. Each `depth` of it is a row of boxes that together span `extent`.
OperandLayout LinesAcrossDepth(int line, int extent, int depth);

}  // namespace sparsed::cuda::hopper
