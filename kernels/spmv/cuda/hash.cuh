// Fibonacci hashing, for the analysis.
#pragma once

namespace sparsed::cuda::spmv {

inline constexpr unsigned kInverseGoldenRatio = 2654435761u;  // Times 2^32.

// A number of `bits` bits, from 1 to 32. Neighbouring keys land far apart.
__device__ inline unsigned HashToBits(unsigned key, int bits) {
  return key * kInverseGoldenRatio >> (32 - bits);
}

// A bijection whose low bits, too, depend on all of the key.
__device__ inline unsigned Scramble(unsigned key) {
  const unsigned hash = HashToBits(key, 32);
  return hash ^ hash >> 15;
}

}  // namespace sparsed::cuda::spmv
