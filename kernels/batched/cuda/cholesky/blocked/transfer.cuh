// Moves a triangle between its layout in global memory and a Workplace, a block to a warp.
#pragma once

#include "kernels/batched/cuda/cholesky/blocked/block.cuh"

namespace sparsed::cuda {

// One lane's entries of block (i, j), or for the upper triangle of its mirror image. Rows and
// columns are those of global memory, so that each half of a warp takes consecutive values.
class BlockTransfer {
 public:
  static constexpr int kEntries = kBlockValues / kWarpSize;

  __device__ BlockTransfer(int order, bool upper, bool packed, bool with_diagonal, int i, int j)
      : upper_(upper) {
    const int row = (upper ? j : i) * kBlockOrder + Lane() / kBlockOrder;
    const int column = (upper ? i : j) * kBlockOrder + threadIdx.x % kBlockOrder;
    // The lane's entries are in every other row from `row` on.
    const auto above = [&](int end) { return (1 << min(max(end - row + 1, 0) / 2, kEntries)) - 1; };
    real_ = upper ? (column < order ? above(column + with_diagonal) : 0)
                  : above(order) & ~above(column + !with_diagonal);

    // TriangleLayout::At is (quadratic * row + linear) * row / 2 + column.
    const int quadratic = packed ? (upper ? -1 : 1) : 0;
    const int linear = (packed && !upper ? 0 : 2 * order) + quadratic;
    offset_ = ((quadratic * row + linear) * row >> 1) + column;
    step_ = 2 * quadratic * (row + 1) + linear;
    growth_ = 4 * quadratic;
  }

  // Whether the entry is in the triangle, and within the order.
  __device__ bool IsReal(int entry) const { return (real_ >> entry & 1) != 0; }

  __device__ int InMemory(int entry) const {
    return offset_ + entry * step_ + entry * (entry - 1) / 2 * growth_;
  }

  // Calls visit(entry, its value in the block).
  template <typename T, typename Visit>
  __device__ void ForEachEntry(Block<T> block, Visit visit) const {
    const auto row = [](int entry) { return Coordinate{Lane() / kBlockOrder, 2 * entry}; };
    const Coordinate column{Lane() % kBlockOrder};
    if (upper_) {
#pragma unroll
      for (int entry = 0; entry < kEntries; ++entry) visit(entry, block.At(column, row(entry)));
    } else {
#pragma unroll
      for (int entry = 0; entry < kEntries; ++entry) visit(entry, block.At(row(entry), column));
    }
  }

 private:
  bool upper_;
  int real_;  // A bit for each entry.
  int offset_;
  int step_;
  int growth_;
};

// Calls visit(i, j) for this warp's blocks of the triangle.
template <typename T, typename Visit>
__device__ void ForEachBlock(const Workplace<T>& place, Visit visit) {
  for (int i = 0, j = place.warp();; j += blockDim.x / kWarpSize) {
    while (j > i) j -= ++i;
    if (i >= place.side()) return;
    visit(i, j);
  }
}

// What is not in the triangle is filled in from the identity.
template <typename T>
__device__ void LoadBlocks(const Workplace<T>& place, const T* matrix, int order, bool upper,
                           bool packed) {
  ForEachBlock(place, [&](int i, int j) {
    const BlockTransfer transfer(order, upper, packed, true, i, j);
    T values[BlockTransfer::kEntries];
#pragma unroll
    for (int entry = 0; entry < BlockTransfer::kEntries; ++entry) {
      values[entry] = transfer.IsReal(entry) ? __ldg(matrix + transfer.InMemory(entry)) : 0;
    }
    const Block<T> block = place.Matrix(i, j);
    transfer.ForEachEntry(block, [&](int entry, T& to) { to = values[entry]; });
    if (j < place.side() - 1) return;
    __syncwarp();  // Other lanes have zeroed the diagonal past the order.
    const int r = Lane();
    if (r < kBlockOrder && j * kBlockOrder + r >= order) block.At({r}, {r}) = 1;
  });
}

// Starts to fetch the triangle's i-th kBlockOrder rows into L2. All warps but the first call it.
template <typename T>
__device__ void PrefetchRows(const T* matrix, int i, int order, bool upper, bool packed) {
  constexpr int kSectorValues = 32 / sizeof(T);
  const int row = i * kBlockOrder + threadIdx.x % kBlockOrder;
  if (row >= order) return;
  const TriangleLayout layout{order, upper ? Triangle::kUpper : Triangle::kLower, packed};
  const T* const start = matrix + static_cast<int>(layout.At(row, upper ? row : 0));
  const int length = upper ? order - row : row + 1;
#pragma unroll 1
  for (int at = (threadIdx.x - kWarpSize) / kBlockOrder * kSectorValues; at < length;
       at += (blockDim.x - kWarpSize) / kBlockOrder * kSectorValues) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
  }
}

// Stores the triangle times `scale`. Adding zero keeps a zero from turning negative.
template <typename T>
__device__ void StoreBlocks(const Workplace<T>& place, T scale, T* matrix, int order, bool upper,
                            bool packed, bool with_diagonal) {
  ForEachBlock(place, [&](int i, int j) {
    const BlockTransfer transfer(order, upper, packed, with_diagonal, i, j);
    const Block<T> block = place.Matrix(i, j);
    T values[BlockTransfer::kEntries];
    transfer.ForEachEntry(block, [&](int entry, T from) { values[entry] = from; });
#pragma unroll
    for (int entry = 0; entry < BlockTransfer::kEntries; ++entry) {
      if (transfer.IsReal(entry))
        __stwb(matrix + transfer.InMemory(entry), fma(values[entry], scale, T{0}));
    }
  });
}

}  // namespace sparsed::cuda
