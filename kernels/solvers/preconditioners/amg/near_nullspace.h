// The vectors that a matrix nearly annihilates, which the coarse levels of multigrid must hold.
#pragma once

#include <cstdint>

#include "kernels/sharded/ranks.h"

namespace sparsed {

// With `ranks`, the arrays have one rank's rows, and each call is a collective.
struct NearNullspace {
  // The rigid-body modes of nodes with 2 or 3 `dimensions`, whose displacements are the unknowns.
  static absl::StatusOr<NearNullspace> OfCoordinates(const DeviceArray& coordinates, int dimensions,
                                                     Stream& stream, Ranks* ranks = nullptr);
  // Row-major, f32 or f64, with 1 to amg::kMaxCandidates columns. Three or six that begin with the
  // translations of the first node are taken for rigid-body modes. May wait for the stream.
  static absl::StatusOr<NearNullspace> OfVectors(const DeviceArray& vectors, int64_t rows,
                                                 Stream& stream, Ranks* ranks = nullptr);

  // A hash of all of it. Waits, unless it has no vectors.
  absl::StatusOr<uint64_t> Fingerprint(Stream& stream, Ranks* ranks = nullptr) const;

  // Row-major, in f64. If it is empty, a constant vector is found from the matrix.
  DeviceArray vectors;
  int count = 1;
  int node_size = 1;  // Neighbouring rows that belong together.
};

}  // namespace sparsed
