// The constants of multigrid. README.md has the algorithm. They were chosen on diffusion,
// anisotropic diffusion and elasticity, for the least time to a solution on an H200.
#pragma once

#include <cstdint>

namespace sparsed::amg {

// A level of at most this many rows is inverted as a dense matrix.
inline constexpr int kMaxDenseRows = 160;
// Every rank of a group gets all of a level with at most this many entries, and of those below it:
// a product with it then takes less time than the exchange of a halo.
inline constexpr int64_t kMaxReplicatedEntries = 1 << 16;
inline constexpr int kMaxLevels = 24;
// A level whose aggregates would leave more than this share of its rows is the last.
inline constexpr double kMaxCoarseShare = 0.8;
// A coarse unknown whose energy is less than this, against the diagonal of A, lies in the null
// space to within rounding. It is left out.
inline constexpr double kNullEnergy = 1e-13;

// The largest eigenvalue of a level is taken to be this much above the estimate of that many steps.
inline constexpr int kLanczosSteps = 10;
inline constexpr double kEigenvalueMargin = 1.1;

// The degree of the smoother's polynomial. Below the two finest levels a product costs little, and
// more of them keep the iterations from growing with the number of levels.
constexpr int SmootherDegree(int64_t depth) { return depth < 2 ? 2 : 4; }
// It damps the eigenvalues from this share of the largest upward.
constexpr double SmoothedShare(int degree) { return 0.8 / (degree * degree); }

// Vectors of the near null space, and the degree of the polynomial that smooths them on each level.
inline constexpr int kMaxCandidates = 12;
inline constexpr int kCandidateDegree = 2;

// A tie is strong if it has this share of the strongest of both its nodes. The norms of blocks
// differ less than single entries do.
inline constexpr double kStrongShare = 0.25;
inline constexpr double kStrongBlockShare = 0.15;
// A node whose ties add up to less than this share of its diagonal joins no aggregate.
inline constexpr double kMinTiedShare = 0.1;
// After so many rounds of the search for roots, a few nodes in a thousand are undecided.
inline constexpr int kRootRounds = 6;

// The prolongator is smoothed by one step of Jacobi, with this over the largest eigenvalue.
inline constexpr double kProlongatorWeight = 1.55;
// Convection makes eigenvalues complex, in a disc from 0 to about 2. So an unsymmetric level counts
// as reaching at least that far, and takes these two steps of Jacobi, each over that reach. Its
// coarse transfers are smoothed less, which keeps the levels below nearly diagonally dominant.
inline constexpr double kMinUnsymmetricRadius = 2;
inline constexpr double kUnsymmetricSteps[] = {1.2, 2.2};
inline constexpr double kUnsymmetricCoarseWeight = 1.3;
// The aggregates that a node is interpolated from. Each has this share of its strongest tie to any.
inline constexpr int kMaxSources = 8;
constexpr int MaxSources(int64_t depth, int node_size) {
  return node_size > 1 ? kMaxSources : depth == 0 ? 4 : 6;
}
inline constexpr float kMinSourceShare = 0.1;
// A hub with more neighbours is interpolated from its own aggregate alone.
inline constexpr int kMaxSmoothedLength = 2048;

}  // namespace sparsed::amg
