#include "kernels/solvers/preconditioners/amg/near_nullspace.h"

#include <array>

#include "kernels/core/status.h"
#include "kernels/ops/dense.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"

namespace sparsed {

absl::StatusOr<NearNullspace> NearNullspace::OfCoordinates(const DeviceArray& coordinates,
                                                           int dimensions, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray wide, Cast(coordinates, DType::kF64, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray modes,
                           SPARSED_DISPATCH(stream, RigidBodyModes(wide, dimensions, stream)));
  return NearNullspace{modes, dimensions * (dimensions + 1) / 2, dimensions};
}

absl::StatusOr<NearNullspace> NearNullspace::OfVectors(const DeviceArray& vectors, int64_t rows,
                                                       Stream& stream) {
  if (rows == 0) return NearNullspace();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray wide, Cast(vectors, DType::kF64, stream));
  const auto count = static_cast<int>(wide.size() / rows);
  const int dimensions = count == 3 ? 2 : count == 6 ? 3 : 1;
  if (dimensions == 1 || rows % dimensions != 0) return NearNullspace{wide, count};
  std::array<double, 18> first_node{};
  SPARSED_RETURN_IF_ERROR(
      stream.CopyToHost(first_node.data(), wide.data(), sizeof(double) * dimensions * count));
  bool translates = true;
  for (int i = 0; i < dimensions; ++i) {
    for (int j = 0; j < dimensions; ++j) translates &= (first_node[i * count + j] != 0) == (i == j);
  }
  return NearNullspace{wide, count, translates ? dimensions : 1};
}

absl::StatusOr<uint64_t> NearNullspace::Fingerprint(Stream& stream) const {
  if (vectors.empty()) return 0;
  return SPARSED_DISPATCH(stream, HashElements(vectors, stream));
}

}  // namespace sparsed
