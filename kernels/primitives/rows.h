// Reductions over the rows of a sparse matrix, for the files of a portable folder.
//
//   ReduceRows<Total>(rows, stream, takes, term, combine, finish)
//
// For each row for which takes(row) is true, calls finish(row, total), where `total` is Total{}
// combined with term(row, entry) for each of its entries, in an order that the pattern alone fixes.
// `rows` is a PatternView or an EqualRows. Total is trivially copyable, in whole 32-bit words.
#pragma once

#include "kernels/primitives/portable.h"

#ifdef __CUDACC__
#include "kernels/primitives/cuda/rows.cuh"
#else
#include "kernels/primitives/cpu/rows.h"
#endif

namespace sparsed::SPARSED_BACKEND {

// The rows of a dense matrix.
struct EqualRows {
  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const { return row * length; }
  int64_t entries() const { return rows * length; }

  int64_t rows;
  int64_t length;
};

struct EveryRow {
  SPARSED_HOST_DEVICE bool operator()(int64_t) const { return true; }
};

struct Plus {
  template <typename T>
  SPARSED_HOST_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <typename T>
  SPARSED_HOST_DEVICE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Calls body(row, entry) for each entry.
template <typename Rows, typename Body>
absl::Status ForEachEntry(const Rows& rows, Stream& stream, Body body) {
  return ReduceRows<int32_t>(
      rows, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t row, int64_t entry)->int32_t {
        body(row, entry);
        return 0;
      },
      Plus(), SPARSED_LAMBDA(int64_t, int32_t){});
}

}  // namespace sparsed::SPARSED_BACKEND
