// Makes, improves and recognises the vectors of the near null space.
#include <cstring>

#include "kernels/primitives/rows.h"
#include "kernels/solvers/hash.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"

namespace sparsed::SPARSED_BACKEND {

absl::Status RelaxCandidates(const amg::LevelMatrix& level, const DeviceArray& product,
                             double weight, Stream& stream) {
  double* candidates = level.candidates.data<double>();
  const double* scales = level.scales.data<double>();
  const double* defects = product.data<double>();
  const int width = level.width;
  return ForEach(
      product.size(), stream, SPARSED_LAMBDA(int64_t at) {
        const double scale = scales[width == 1 ? at : at / width];
        candidates[at] = scale == 0 ? 0 : candidates[at] - weight * scale * defects[at] * scale;
      });
}

absl::StatusOr<DeviceArray> RigidBodyModes(const DeviceArray& coordinates, int dimensions,
                                           std::array<double, 3> centre, Stream& stream) {
  const int width = dimensions * (dimensions + 1) / 2;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                           stream.Allocate(DType::kF64, coordinates.size() * width));
  const double* points = coordinates.data<double>();
  double* modes = result.data<double>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      coordinates.size(), stream, SPARSED_LAMBDA(int64_t row) {
        const auto axis = static_cast<int>(row % dimensions);
        const auto along = [&](int other) { return points[row - axis + other] - centre[other]; };
        double* mode = modes + row * width;
        for (int i = 0; i < dimensions; ++i) *mode++ = i == axis;
        for (int i = 0; i < dimensions; ++i) {
          for (int j = 0; j < i; ++j) *mode++ = axis == i ? along(j) : axis == j ? -along(i) : 0;
        }
      }));
  return result;
}

absl::StatusOr<uint64_t> HashElements(const DeviceArray& array, Stream& stream) {
  constexpr int64_t kPiece = 1024;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.Allocate(DType::kI64, 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(result.data(), result.bytes()));
  int64_t* total = result.data<int64_t>();
  const double* elements = array.data<double>();
  const int64_t size = array.size();
  SPARSED_RETURN_IF_ERROR(ReduceRows<uint64_t>(
      EqualRows{CeilDiv(size, kPiece), kPiece}, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t, int64_t at)->uint64_t {
        if (at >= size) return 0;
        uint64_t bits = 0;
        memcpy(&bits, elements + at, sizeof(bits));
        return Mix64(bits + Mix64(at + 1));
      },
      Plus(),
      SPARSED_LAMBDA(int64_t, uint64_t sum) { AddAtomically(*total, static_cast<int64_t>(sum)); }));
  return stream.ReadIndex(result, 0);
}

}  // namespace sparsed::SPARSED_BACKEND
