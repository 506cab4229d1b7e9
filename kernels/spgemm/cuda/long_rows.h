// Rows of A too long for one warp to walk. Cut into segments, they are the rows of a matrix A'.
// Then their rows of C are S * (A' * B), where S is ones that add up each row's segments: two
// products without long rows. A' * B is made in pieces that fit the free memory, and a sum goes on
// from piece to piece, so the size of a piece does not change it.
#pragma once

#include <span>
#include <vector>

#include "kernels/spgemm/cuda/launch.h"

namespace sparsed::cuda::spgemm {

class LongRows {
 public:
  // `listed` is in device memory. `a` and `b` outlive the result.
  static absl::StatusOr<LongRows> Cut(const Rows& a, const CsrPattern& b, const LongRow* listed,
                                      int64_t count, Stream& stream);

  ProductSize LeastSize() const;

  // Gives `check` the entries found so far, after each piece.
  absl::StatusOr<std::vector<FoundRows>> Pattern(SizeCheck check, Stream& stream) const;

  absl::Status Sum(const NumericJob& job, Stream& stream) const;

 private:
  // The segments [first, end): those of some whole rows, or some of one row's.
  struct Piece {
    int64_t first;
    int64_t end;
    std::span<const LongRow> rows;
    // Where each row's segments start, counted from `first`, and where the last one's end.
    std::vector<int32_t> starts;
    bool resumes;   // Its row began in an earlier piece.
    bool finishes;  // No row goes on in a later one.
  };

  LongRows(const Rows& a, const CsrPattern& b) : a_(a), b_(b) {}

  Rows Segments(int64_t first, int64_t end) const;
  // The piece that starts at segment `first`, as large as `stream`'s memory now allows.
  Piece PieceFrom(int64_t first, Stream& stream) const;

  const Rows& a_;
  const CsrPattern& b_;
  std::vector<LongRow> rows_;
  std::vector<int64_t> first_segments_ = {0};  // Of each row, and the number of all.
  DeviceArray begins_;                         // Of each segment.
  DeviceArray ends_;
  std::vector<RowExtent> extents_;
};

}  // namespace sparsed::cuda::spgemm
