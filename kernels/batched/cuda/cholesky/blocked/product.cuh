// C -= A * B^T on blocks, by one warp. This is nearly all of the blocked kernel's arithmetic.
#pragma once

#include "kernels/batched/cuda/cholesky/blocked/block.cuh"
#include "kernels/batched/cuda/mma.cuh"

namespace sparsed::cuda {

// Shared memory's bandwidth bounds the product, so a warp holds B in registers while it goes down a
// column of blocks. Each further block costs a read of A, and a read and a write of C.
//
// The whole warp calls each function. `transposed` is about A, and known at compile time. With
// `from_zero`, C counts as zero.
template <typename T>
class BlockProduct;

// On the tensor cores. Lane 4 g + t has chunks t and t + 4 of rows g and g + 8 of all three blocks.
// That is not the instruction's order along the depth, but it is the same for A and B.
template <>
class BlockProduct<double> {
 public:
  __device__ void Hold(Block<double> b) { Read(b, false, b_); }

  __device__ void Subtract(Block<double> a, bool transposed, Block<double> c,
                           bool from_zero) const {
    Share sums = {};
    if (!from_zero) Read(c, false, sums);
    Share left;
    Read(a, transposed, left);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const double2 column = {-left[0][k / 2].values[k % 2], -left[1][k / 2].values[k % 2]};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        MultiplyAdd16x8x4(column, b_[half][k / 2].values[k % 2], sums[0][half].values,
                          sums[1][half].values);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) c.ChunkAt(Row(i / 2), Column(i % 2)) = sums[i / 2][i % 2];
  }

 private:
  using Share = Chunk<double>[2][2];

  __device__ static Coordinate Row(int half) { return {Lane() / 4, 8 * half}; }
  __device__ static Coordinate Column(int half) { return {Lane() % 4 * 2, 8 * half}; }

  __device__ static void Read(Block<double> block, bool transposed, Share& share) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      share[i / 2][i % 2] = block.Read(Row(i / 2), Column(i % 2), transposed);
    }
  }

  Share b_;
};

// In true f32. A lane sums one chunk of each of two rows of C. Lanes follow the Z curve, because a
// load of 16 bytes takes half the time when pairs of neighbours read the same ones.
template <>
class BlockProduct<float> {
 public:
  __device__ void Hold(Block<float> b) {
#pragma unroll
    for (int j = 0; j < 4; ++j) b.ReadRow(Column(j), false, b_[j]);
  }

  __device__ void Subtract(Block<float> a, bool transposed, Block<float> c, bool from_zero) const {
    Chunk<float> sums[2] = {};
    if (!from_zero) {
#pragma unroll
      for (int half = 0; half < 2; ++half) sums[half] = c.ChunkAt(Row(half), Column());
    }
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      const Chunk<float> left[] = {a.Read(Row(0), {0, 4 * chunk}, transposed),
                                   a.Read(Row(1), {0, 4 * chunk}, transposed)};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& sum = sums[i / 4].values[i % 4];
          sum = fmaf(-left[i / 4].values[k], b_[i % 4][4 * chunk + k], sum);
        }
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) c.ChunkAt(Row(half), Column()) = sums[half];
  }

 private:
  __device__ static Coordinate Row(int half) {
    return {(Lane() >> 1 & 1) + (Lane() >> 2 & 6), 8 * half};
  }
  __device__ static Coordinate Column(int j = 0) {
    return {4 * ((Lane() & 1) + (Lane() >> 1 & 2)), j};
  }

  Line<float> b_[4];
};

}  // namespace sparsed::cuda
