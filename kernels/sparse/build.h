// Sparse matrices from blocks, and dense ones from sparse. None of these waits for the stream.
#pragma once

#include <span>

#include "kernels/runtime/portable_kernel.h"
#include "kernels/sparse/bsr.h"

namespace sparsed {

// A matrix, and where its first row and column lie in a larger one.
struct PlacedBlock {
  Csr matrix;
  int64_t row = 0;
  int64_t column = 0;
};

// There is at least one block, all have one type, and those that share a row come from left to
// right without overlap.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, JoinBlocks,
                        (std::span<const PlacedBlock> blocks, int64_t rows, int64_t columns,
                         Stream& stream),
                        (blocks, rows, columns, stream));

// The pattern of `count` full blocks of `rows` by `columns` along a diagonal. Its entries come in
// the order of a dense batch's elements.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<CsrPattern>, BlockDiagonalPattern,
                        (int64_t count, int64_t rows, int64_t columns, Stream& stream),
                        (count, rows, columns, stream));

// A pattern whose block size is zero is plain CSR.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, ToDense, (const Bsr& a, Stream& stream),
                        (a, stream));

}  // namespace sparsed
