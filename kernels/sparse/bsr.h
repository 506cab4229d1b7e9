// Block-sparse matrices in a device's memory.
#pragma once

#include <cstdint>

#include "kernels/sparse/csr.h"

namespace sparsed {

constexpr bool IsBlockSize(int64_t size) {
  return size == 8 || size == 16 || size == 32 || size == 64 || size == 128;
}

// True for the types that block-sparse matrices hold.
constexpr bool IsBlockType(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF32;
}

template <typename Visitor>
constexpr decltype(auto) VisitBlockType(DType dtype, Visitor&& visit) {
  return VisitOneOf<float, Half, BFloat16>(dtype, visit);
}

// The most blocks of one matrix.
inline constexpr int64_t kMaxBlocks = int64_t{1} << 27;

// Where a matrix's square blocks are. Kernels trust it, so a pattern from outside must come through
// kernels/ops/bsr.h.
struct BsrPattern {
  // Of the matrix. They need be no multiple of the block size: the last blocks are then padded.
  int64_t rows = 0;
  int64_t columns = 0;
  int block_size = 0;
  // One entry a block, CeilDiv(rows, block_size) by CeilDiv(columns, block_size), with i32 offsets.
  CsrPattern blocks;

  int64_t block_count() const { return blocks.entries(); }
  int64_t value_count() const { return block_count() * block_size * block_size; }
  bool padded() const { return rows % block_size != 0 || columns % block_size != 0; }
  int64_t bytes() const { return blocks.bytes(); }
};

struct Bsr {
  BsrPattern pattern;
  // Row-major blocks in the pattern's order: f16, bf16 or f32. The padding is zero.
  DeviceArray values;
};

// Blocks as they arrive: unchecked, in any order, perhaps with duplicates.
struct RawBsrPattern {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block_size = 0;
  DeviceArray offsets;         // CeilDiv(rows, block_size) + 1 of them, i32 or i64.
  DeviceArray column_indices;  // The block column of each block, i32 or i64.
};

struct BsrAssembly {
  BsrPattern pattern;
  EntryMap map;  // Its entries are whole blocks.
};

}  // namespace sparsed
