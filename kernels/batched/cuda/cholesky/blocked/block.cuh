// Where a thread block keeps its matrix, and how one block of that lies in memory.
#pragma once

#include "kernels/batched/cuda/cholesky/blocked/launch.h"
#include "kernels/batched/cuda/tile.cuh"

namespace sparsed::cuda {

// For a value that all lanes share. The assembler cannot see through a shuffle, so it keeps the
// result in a register. It would otherwise work an address out again, from special registers and
// the kernel's parameters, at every use.
template <typename T>
__device__ T Pinned(T value) {
  return __shfl_sync(kFullWarp, value, 0);
}
template <typename T>
__device__ T* Pinned(T* pointer) {
  return reinterpret_cast<T*>(Pinned(reinterpret_cast<uintptr_t>(pointer)));
}

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }

// One row or column of a block, in a thread's registers.
template <typename T>
using Line = T[kBlockOrder];

// A row or column of a block as the sum of two parts that share no bit. The second is known at
// compile time, and so becomes an instruction's constant offset.
struct Coordinate {
  int varying;
  int fixed = 0;
};

// A view of a block, which holds the first chunk of every row, then the second, and so on. So a
// lane for each row reads consecutive chunks. Rows are swizzled by their chunk's number, which puts
// the lanes of a BlockProduct in different banks too.
template <typename T>
class Block {
 public:
  __device__ explicit Block(T* values) : bytes_(reinterpret_cast<char*>(values)) {}

  __device__ T& At(Coordinate row, Coordinate column) const {
    constexpr unsigned kSwizzledBits = 6;
    const auto place = [](unsigned r, unsigned c) {
      return (c / kValues * kBlockOrder + r) * kValues + c % kValues;
    };
    const unsigned chunk = static_cast<unsigned>(column.varying ^ column.fixed) / kValues;
    const unsigned swizzled = row.varying ^ ((row.fixed ^ 2 * chunk) & kSwizzledBits);
    T* const varying =
        reinterpret_cast<T*>(bytes_ + Settled(place(swizzled, column.varying) * sizeof(T)));
    return varying[place(row.fixed & ~kSwizzledBits, column.fixed)];
  }

  // The chunk that starts at `column`.
  __device__ Chunk<T>& ChunkAt(Coordinate row, Coordinate column) const {
    return reinterpret_cast<Chunk<T>&>(At(row, column));
  }

  // The same of the block or of its transpose.
  __device__ Chunk<T> Read(Coordinate row, Coordinate column, bool transposed) const {
    if (!transposed) return ChunkAt(row, column);
    Chunk<T> gathered;
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      gathered.values[i] = At({column.varying, column.fixed + i}, row);
    return gathered;
  }

  __device__ void ReadRow(Coordinate row, bool transposed, Line<T>& line) const {
#pragma unroll
    for (int first = 0; first < kBlockOrder; first += kValues) {
      const Chunk<T> chunk = Read(row, {0, first}, transposed);
#pragma unroll
      for (int i = 0; i < kValues; ++i) line[first + i] = chunk.values[i];
    }
  }

  __device__ void WriteRow(Coordinate row, const Line<T>& line) const {
#pragma unroll
    for (int first = 0; first < kBlockOrder; first += kValues) {
      Chunk<T> chunk;
#pragma unroll
      for (int i = 0; i < kValues; ++i) chunk.values[i] = line[first + i];
      ChunkAt(row, {0, first}) = chunk;
    }
  }

 private:
  static constexpr int kValues = Chunk<T>::kValues;

  char* bytes_;
};

// A thread block's memory. The triangle's blocks are numbered row by row, and the first ones spill
// to global memory: a factorisation is done with those soonest.
template <typename T>
class Workplace {
 public:
  // `spills` is known at compile time. Without it, all addresses are known to be in shared memory.
  __device__ Workplace(const BlockedBatch<T>& batch, bool spills)
      : spills_(spills),
        side_(batch.side),
        spilled_blocks_(batch.spilled_blocks),
        warp_(Pinned(threadIdx.x / kWarpSize)),
        shared_(Pinned(static_cast<unsigned>(__cvta_generic_to_shared(SharedMemory<T>())))),
        spill_(Pinned(batch.spill +
                      (blockIdx.y * gridDim.x + blockIdx.x) * spilled_blocks_ * kBlockValues)),
        resident_(Pinned(Shared(BlocksBesideMatrix(side_))) - spilled_blocks_ * kBlockValues) {}

  __device__ int warp() const { return warp_; }
  __device__ int side() const { return side_; }

  // Block (i, j) of the matrix, for j <= i.
  __device__ Block<T> Matrix(int i, int j) const {
    const int index = BlocksInTriangle(i) + j;
    if (!spills_) return Block<T>(Shared(BlocksBesideMatrix(side_) + index));
    return Block<T>((index < spilled_blocks_ ? spill_ : resident_) + index * kBlockValues);
  }

  // The transpose of the current diagonal block of L, with reciprocals on its diagonal. In a
  // substitution, the transpose of the block of X that was just solved.
  __device__ Block<T> Diagonal() const { return Block<T>(Shared(0)); }

  // The squares of L's diagonal.
  __device__ T& Pivot(int row) const { return Shared(1)[row]; }
  static_assert(kMaxBlockedOrder <= kBlockValues);

  // Block i of the panel: one column of blocks, of W or of the right-hand sides.
  __device__ Block<T> Panel(int i) const { return Block<T>(Shared(2 + i)); }

 private:
  __device__ T* Shared(int block) const {
    return static_cast<T*>(__cvta_shared_to_generic(shared_)) + block * kBlockValues;
  }

  bool spills_;
  int side_;
  int spilled_blocks_;
  int warp_;
  unsigned shared_;
  T* spill_;
  T* resident_;  // Where block 0 would be if it were in shared memory.
};

}  // namespace sparsed::cuda
