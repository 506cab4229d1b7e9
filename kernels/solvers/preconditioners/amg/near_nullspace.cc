#include "kernels/solvers/preconditioners/amg/near_nullspace.h"

#include <array>

#include "kernels/core/status.h"
#include "kernels/ops/dense.h"
#include "kernels/solvers/hash.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"

namespace sparsed {

namespace {

// The first elements of an f64 array, as rank 0 has them.
template <size_t kMax>
absl::StatusOr<std::array<double, kMax>> FirstElements(const DeviceArray& array, Stream& stream,
                                                       Ranks* ranks) {
  std::array<double, kMax> first{};
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(first.data(), array.data(),
                                            std::min<int64_t>(sizeof(first), array.bytes())));
  SPARSED_ASSIGN_OR_RETURN(const auto all, FromEveryRank(ranks, first));
  return all[0];
}

}  // namespace

absl::StatusOr<NearNullspace> NearNullspace::OfCoordinates(const DeviceArray& coordinates,
                                                           int dimensions, Stream& stream,
                                                           Ranks* ranks) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray wide, Cast(coordinates, DType::kF64, stream));
  // The rotations are about the first node, so that a far origin costs no digits.
  SPARSED_ASSIGN_OR_RETURN(const auto centre, FirstElements<3>(wide, stream, ranks));
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray modes,
      SPARSED_DISPATCH(stream, RigidBodyModes(wide, dimensions, centre, stream)));
  return NearNullspace{modes, dimensions * (dimensions + 1) / 2, dimensions};
}

absl::StatusOr<NearNullspace> NearNullspace::OfVectors(const DeviceArray& vectors, int64_t rows,
                                                       Stream& stream, Ranks* ranks) {
  if (rows == 0) return NearNullspace();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray wide, Cast(vectors, DType::kF64, stream));
  const auto count = static_cast<int>(wide.size() / rows);
  const int dimensions = count == 3 ? 2 : count == 6 ? 3 : 1;
  SPARSED_ASSIGN_OR_RETURN(const auto spare_rows, FromEveryRank(ranks, rows % dimensions));
  if (dimensions == 1 || spare_rows.back() != 0) return NearNullspace{wide, count};
  SPARSED_ASSIGN_OR_RETURN(const auto first_node, FirstElements<18>(wide, stream, ranks));
  bool translates = true;
  for (int i = 0; i < dimensions; ++i) {
    for (int j = 0; j < dimensions; ++j) translates &= (first_node[i * count + j] != 0) == (i == j);
  }
  return NearNullspace{wide, count, translates ? dimensions : 1};
}

absl::StatusOr<uint64_t> NearNullspace::Fingerprint(Stream& stream, Ranks* ranks) const {
  if (vectors.empty()) return 0;
  SPARSED_ASSIGN_OR_RETURN(const uint64_t own,
                           SPARSED_DISPATCH(stream, HashElements(vectors, stream)));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<uint64_t> parts, FromEveryRank(ranks, own));
  uint64_t hash = 0;
  for (const uint64_t part : parts) hash = Mix64(hash + part);
  return hash;
}

}  // namespace sparsed
