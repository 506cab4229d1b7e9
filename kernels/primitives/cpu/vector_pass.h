// A pass of kernels/primitives/vector_pass.h on the host.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/primitives/columns.h"
#include "kernels/runtime/device.h"

namespace sparsed::cpu {

// Leaves each column's sums in `totals`, or if that is null calls Finish with them.
template <typename Pass>
absl::Status RunLocalPass(int64_t rows, const Pass& pass,
                          [[maybe_unused]] Totals<Pass::kSums>* totals, Stream&) {
  constexpr int64_t kPiece = 1 << 10;
  constexpr int kSums = Pass::kSums;
  const int width = pass.v.columns.width;
  const int64_t pieces = CeilDiv(rows, kPiece);
  std::vector<Totals<kSums>> partial(pieces * width);
  ParallelFor(pieces, CeilDiv(32, width), [&](int64_t first, int64_t last) {
    for (int64_t at = first * width; at < last * width; ++at) {
      const int64_t begin = at / width * kPiece;
      const auto column = static_cast<int>(at % width);
      const auto state = pass.v.states[column];
      if (!pass.Takes(state)) continue;
      Totals<kSums> sums{};
      for (int64_t row = begin; row < std::min(rows, begin + kPiece); ++row) {
        const Totals<kSums> terms = pass.Apply(row, column, state, pass.Load(row, column));
        for (int i = 0; i < kSums; ++i) sums[i] += terms[i];
      }
      partial[at] = sums;
    }
  });
  if constexpr (kSums > 0) {
    for (int column = 0; column < width; ++column) {
      Totals<kSums> sums{};
      for (int64_t piece = 0; piece < pieces; ++piece) {
        for (int i = 0; i < kSums; ++i) sums[i] += partial[piece * width + column][i];
      }
      if (totals == nullptr) pass.Finish(column, pass.v.states[column], sums);
      if (totals != nullptr) totals[column] = sums;
    }
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
