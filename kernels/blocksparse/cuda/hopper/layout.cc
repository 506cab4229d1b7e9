#include "kernels/blocksparse/cuda/hopper/layout.h"

#include <bit>

#include "kernels/core/text.h"
#include "kernels/runtime/cuda/driver.h"

namespace sparsed::cuda::hopper {
namespace {

// wgmma reads squares of this side, and a line this short is not swizzled.
constexpr int kCoreSide = 8;

using Encoder = decltype(&cuTensorMapEncodeTiled);

// 0 for none, then 1, 2 and 3 for a swizzle over 32, 64 and 128 bytes: CUtensorMapSwizzle's values.
int SwizzleOf(int line) { return std::countr_zero(static_cast<unsigned>(line / kCoreSide)); }

// The PTX manual's "matrix descriptor". Its three offsets are given in values.
uint64_t Descriptor(int line, uint64_t start, uint64_t leading, uint64_t stride) {
  const uint64_t mode = (4 - SwizzleOf(line)) % 4;
  return start / kCoreSide | leading / kCoreSide << 16 | stride / kCoreSide << 32 | mode << 62;
}

}  // namespace

absl::StatusOr<CUtensorMap> MapOf(const Tensor& tensor, const std::array<int, 3>& box) {
  static const Encoder encode = reinterpret_cast<Encoder>(FindInDriver("cuTensorMapEncodeTiled"));
  if (encode == nullptr) return absl::InternalError("the driver has no cuTensorMapEncodeTiled");
  const std::array<cuuint64_t, 2> strides = {tensor.strides[0] * kValueBytes,
                                             tensor.strides[1] * kValueBytes};
  std::array<cuuint32_t, 3> sides;
  std::ranges::copy(box, sides.begin());
  constexpr std::array<cuuint32_t, 3> kEveryValue = {1, 1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, box.size(), tensor.data, tensor.extents.data(),
             strides.data(), sides.data(), kEveryValue.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             static_cast<CUtensorMapSwizzle>(SwizzleOf(box[0])), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return map;
  return absl::InternalError(
      fmt::format("cuTensorMapEncodeTiled: error {}", static_cast<int>(result)));
}

absl::StatusOr<CUtensorMap> MapOf(const AlignedMatrix& matrix, int line, int lines) {
  const uint64_t rows = matrix.rows;
  const uint64_t columns = matrix.columns;
  const uint64_t pitch = matrix.pitch;
  return MapOf({matrix.array.data(), {columns, rows, 1}, {pitch, pitch}}, {line, lines, 1});
}

OperandLayout LinesAlongDepth(int line, int extent) {
  OperandLayout layout{.transposed = false};
  for (int at = 0; at < kStepDepth; at += kWgmmaDepth) {
    // Only unswizzled lines are so short that one wgmma spans two stacks.
    const int leading = line == kCoreSide ? line * extent : kCoreSide;
    layout.descriptors[at / kWgmmaDepth] =
        Descriptor(line, at / line * line * extent + at % line, leading, kCoreSide * line);
  }
  return layout;
}

OperandLayout LinesAcrossDepth(int line, int extent, int depth) {
  OperandLayout layout{.transposed = true};
  const int next_box = depth * line;
  const int next_core = kCoreSide * (depth == kCoreSide ? extent : line);  // Along the depth.
  for (int at = 0; at < kStepDepth; at += kWgmmaDepth) {
    const int start = at / depth * depth * extent + at % depth * line;
    // Without a swizzle the two offsets change places.
    layout.descriptors[at / kWgmmaDepth] = line == kCoreSide
                                               ? Descriptor(line, start, next_core, next_box)
                                               : Descriptor(line, start, next_box, next_core);
  }
  return layout;
}

}  // namespace sparsed::cuda::hopper
