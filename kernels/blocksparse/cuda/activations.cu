// Copies of dense operands whose rows are not aligned.
#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/runtime/cuda/async_copy.cuh"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {
namespace {

// Cuts each row short, or fills it up with zeros.
template <typename Bits>
absl::Status CopyRows(const DeviceArray& from, const DeviceArray& to, int64_t rows,
                      Stream& stream) {
  const Bits* source = from.data<Bits>();
  Bits* target = to.data<Bits>();
  const int64_t source_pitch = from.size() / rows;
  const int64_t target_pitch = to.size() / rows;
  // A warp takes a stretch of one row, so that one division serves many values.
  constexpr int kValuesPerLane = 8;
  const int64_t stretches = CeilDiv(target_pitch, kValuesPerLane * kWarpSize);
  return ForEach(rows * stretches * kWarpSize, stream, [=] __device__(uint64_t item) {
    const int64_t row = item / kWarpSize / stretches;
    const int64_t first =
        item / kWarpSize % stretches * kValuesPerLane * kWarpSize + item % kWarpSize;
    Bits values[kValuesPerLane];
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      const int64_t column = first + i * kWarpSize;
      values[i] = column < source_pitch ? source[row * source_pitch + column] : 0;
    }
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      const int64_t column = first + i * kWarpSize;
      if (column < target_pitch) target[row * target_pitch + column] = values[i];
    }
  });
}

absl::Status ChangePitch(const DeviceArray& from, const DeviceArray& to, int64_t rows,
                         Stream& stream) {
  if (from.data() == to.data()) return absl::OkStatus();
  return VisitBlockType(from.dtype(), [&]<typename T>(T) {
    return CopyRows<std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>(from, to, rows, stream);
  });
}

}  // namespace

absl::StatusOr<AlignedMatrix> AlignOutput(const DeviceArray& array, int64_t samples,
                                          FeatureAxis features, Stream& stream) {
  const int64_t count = array.size() / samples;
  AlignedMatrix matrix = features == FeatureAxis::kRows ? AlignedMatrix{array, count, samples}
                                                        : AlignedMatrix{array, samples, count};
  const int64_t chunk = kChunkBytes / SizeOf(array.dtype());
  matrix.pitch = CeilDiv(matrix.columns, chunk) * chunk;
  if (matrix.pitch == matrix.columns) return matrix;
  SPARSED_ASSIGN_OR_RETURN(matrix.array,
                           stream.Allocate(array.dtype(), matrix.rows * matrix.pitch));
  return matrix;
}

absl::StatusOr<AlignedMatrix> AlignInput(const DeviceArray& array, int64_t samples,
                                         FeatureAxis features, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(AlignedMatrix matrix, AlignOutput(array, samples, features, stream));
  SPARSED_RETURN_IF_ERROR(ChangePitch(array, matrix.array, matrix.rows, stream));
  return matrix;
}

absl::Status CopyBack(const AlignedMatrix& matrix, const DeviceArray& array, Stream& stream) {
  return ChangePitch(matrix.array, array, matrix.rows, stream);
}

}  // namespace sparsed::cuda
