// The kernels of multigrid. None waits for the stream unless it says so.
#pragma once

#include <array>

#include "kernels/runtime/dispatch.h"
#include "kernels/sharded/shard.h"
#include "kernels/solvers/preconditioners/amg/tuning.h"
#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"

namespace sparsed {
namespace amg {

// The matrix A of one level while the hierarchy is built. A node is `node_size` neighbouring rows,
// which go into one aggregate.
//
// Of a sharded level, `a` has one rank's rows, and its columns are the extended numbers of the
// halo. What a kernel reads by column is then extended too: scales, candidates, heights and
// aggregates.
struct LevelMatrix {
  int64_t rows() const { return a.pattern.rows; }
  // Null if the level is whole.
  Ranks* ranks() const { return shard.ranks(); }
  int64_t all_rows() const { return ranks() == nullptr ? rows() : shard.rows.total(); }

  Csr a;  // f64.
  std::shared_ptr<const SpmvPlan> plan;
  int node_size = 1;
  bool is_finest = false;
  bool symmetric = true;
  // The near null space: f64, a row for each of A's, and `width` columns.
  DeviceArray candidates;
  int width = 1;

  DeviceArray
      scales;  // S, in f64: one over the root of each diagonal entry, or zero to leave it out.
  DeviceArray scaled;  // The values of S A S, in f32.
  Shard shard;         // The pattern as `plan` reads it, if the level is sharded.
};

// How strongly each pair of nodes is tied. With `heights`, `graph` is S A S and its entry (i, j)
// ties by -graph_ij * heights_i * heights_j. Without, an entry is the square of the strength.
struct Couplings {
  Csr graph;            // f32.
  DeviceArray heights;  // f64: the candidate, divided by S.
  Halo halo;            // Of the nodes.
};

// An aggregate belongs to the rank of its root, and may have nodes of others.
struct Aggregates {
  int64_t all() const { return halo.ranks() == nullptr ? count : halo.items().total(); }

  int64_t count = 0;    // With the ghosts.
  DeviceArray of_node;  // i32, and -1 for a node that smoothing alone resolves.
  Halo halo;            // Of the aggregates.
};

struct TransferValues {
  DeviceArray prolongator, restrictor;
};

// What the rows of S A S say of it.
struct RowBounds {
  double gershgorin;  // No eigenvalue is larger.
  // How far from the null space lie the constant vector, and the one that S scales to it: the mean
  // over the rows of |A v| / |D v|, each at most 1.
  double constant_defect;
  double scaled_defect;
};

// The tridiagonal matrix that Lanczos' method makes.
struct Tridiagonal {
  int32_t steps;
  std::array<double, kLanczosSteps> diagonal;
  std::array<double, kLanczosSteps + 1> norms;  // Element i, from 1, lies beside diagonal[i - 1].
};

}  // namespace amg

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// portable/scale.cc

// Sets level.scales and level.scaled. The bounds are of the rank's own rows. Waits.
absl::StatusOr<amg::RowBounds> ScaleLevel(amg::LevelMatrix& level, const GhostExchange& halo,
                                          Stream& stream);
// On S A S, from a fixed random vector. Here level.scaled is in the plan's order. Waits.
absl::StatusOr<amg::Tridiagonal> RunLanczos(const amg::LevelMatrix& level, Communicator* ranks,
                                            Stream& stream);

// portable/candidates.cc

// candidates -= weight * S^2 * product.
absl::Status RelaxCandidates(const amg::LevelMatrix& level, const DeviceArray& product,
                             double weight, Stream& stream);
// The translations and rotations of nodes with `dimensions` f64 coordinates each.
absl::StatusOr<DeviceArray> RigidBodyModes(const DeviceArray& coordinates, int dimensions,
                                           std::array<double, 3> centre, Stream& stream);
// Of the bits and places of f64 elements. Waits.
absl::StatusOr<uint64_t> HashElements(const DeviceArray& array, Stream& stream);

// portable/aggregate.cc

// Rows by nodes, with a one where the node has the row, in f32. Or its transpose.
absl::StatusOr<Csr> NodeMembership(int64_t rows, int node_size, bool transposed, Stream& stream);
// For each node, the global number of the root of its aggregate, or -1. An entry ties strongly if
// it has `threshold` of the strongest tie of either of its nodes.
absl::StatusOr<DeviceArray> FindRoots(const amg::Couplings& couplings, const GhostExchange& halo,
                                      double threshold, Stream& stream);
// For each of the `nodes` from the global number `first` on, and one past them: how many roots are
// before it, in i64.
absl::StatusOr<DeviceArray> CountRoots(const DeviceArray& roots, int64_t first, int64_t nodes,
                                       Stream& stream);
// The pattern of the prolongator. Each node takes its own aggregate and those that it is most
// strongly tied to, `max_sources` in all. Waits.
absl::StatusOr<CsrPattern> ChooseSources(const amg::LevelMatrix& level,
                                         const amg::Couplings& couplings,
                                         const amg::Aggregates& aggregates, int max_sources,
                                         Stream& stream);

// portable/prolongator.cc

// The next level's candidates: for each aggregate, the triangular factor of the QR decomposition of
// its rows of this level's. `restrictor` is the transpose of the prolongator's pattern.
absl::StatusOr<DeviceArray> FactorCandidates(const amg::LevelMatrix& level,
                                             const amg::Aggregates& aggregates,
                                             const GhostExchange& coarse_halo,
                                             const CsrPattern& restrictor, Stream& stream);
// The f64 values of (I - weight * S^2 A) T on `pattern`, where T * factors is the candidates.
absl::StatusOr<DeviceArray> SmoothProlongator(const amg::LevelMatrix& level,
                                              const amg::Aggregates& aggregates,
                                              const DeviceArray& factors, const CsrPattern& pattern,
                                              double weight, Stream& stream);
// The f32 values of P and R between the scaled unknowns of two levels. `p_transposed` has the values
// of P's transpose on the pattern of `r`, and `map` takes P's own to those.
absl::StatusOr<amg::TransferValues> ScaleTransfer(const Csr& r, const DeviceArray& p_transposed,
                                                  const EntryMap& map,
                                                  const DeviceArray& fine_scales,
                                                  const DeviceArray& coarse_scales, Stream& stream);

// portable/cycle.cc

// Of S A S, in f64, with zeros for the unknowns that its null space leaves open.
absl::StatusOr<DeviceArray> InvertCoarsest(const amg::LevelMatrix& level, Stream& stream);
absl::Status ApplyInverse(const DeviceArray& inverse, const DeviceArray& b, const DeviceArray& x,
                          int width, Stream& stream);
// b = S r, in f32.
absl::Status ScaleIn(const DeviceArray& scales, const DeviceArray& r, const DeviceArray& b,
                     int width, Stream& stream);
// z = S x, from f32. Returns b . x for each column, in f64.
absl::StatusOr<DeviceArray> ScaleOut(const DeviceArray& scales, const DeviceArray& b,
                                     const DeviceArray& x, const DeviceArray& z, int width,
                                     Stream& stream);

)
// clang-format on

}  // namespace sparsed
