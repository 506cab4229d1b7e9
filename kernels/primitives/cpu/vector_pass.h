// One pass over the vectors of a CgGroup, on the host.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/solvers/cg/group.h"

namespace sparsed::cpu {

// For each column whose state the pass Takes, calls Apply(row, column, state, Load(row, column)) on
// every row. Unless Pass::kSums is zero, Apply returns that many terms. They are added in an order
// that the shape alone fixes, and then Finish(column, state, sums) is called for every column.
template <typename Pass>
absl::Status Sweep(int64_t rows, const Pass& pass, Stream&) {
  constexpr int64_t kPiece = 1 << 10;
  constexpr int kSums = Pass::kSums;
  const int width = pass.v.columns.width;
  const int64_t pieces = CeilDiv(rows, kPiece);
  std::vector<Sums<kSums>> partial(pieces * width);
  ParallelFor(pieces, CeilDiv(32, width), [&](int64_t first, int64_t last) {
    for (int64_t at = first * width; at < last * width; ++at) {
      const int64_t begin = at / width * kPiece;
      const auto column = static_cast<int>(at % width);
      const CgState state = pass.v.states[column];
      if (!pass.Takes(state)) continue;
      Sums<kSums> sums{};
      for (int64_t row = begin; row < std::min(rows, begin + kPiece); ++row) {
        const Sums<kSums> terms = pass.Apply(row, column, state, pass.Load(row, column));
        for (int i = 0; i < kSums; ++i) sums[i] += terms[i];
      }
      partial[at] = sums;
    }
  });
  if constexpr (kSums > 0) {
    for (int column = 0; column < width; ++column) {
      Sums<kSums> sums{};
      for (int64_t piece = 0; piece < pieces; ++piece) {
        for (int i = 0; i < kSums; ++i) sums[i] += partial[piece * width + column][i];
      }
      pass.Finish(column, pass.v.states[column], sums);
    }
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
