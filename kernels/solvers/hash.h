// Fixed pseudo-random numbers, which give the same bits on every run.
#pragma once

#include <cstdint>

#include "kernels/core/host_device.h"

namespace sparsed {

// For each seed, a permutation of the 31-bit numbers.
SPARSED_HOST_DEVICE inline uint32_t Hash31(int64_t index, uint32_t seed) {
  constexpr uint32_t kMask = 0x7fffffff;
  uint32_t x = (static_cast<uint32_t>(index) + seed * 0x9e3779b9) & kMask;
  x = (x ^ x >> 15) * 0x2c1b3c6d & kMask;
  x = (x ^ x >> 12) * 0x297a2d39 & kMask;
  return x ^ x >> 15;
}

// The finaliser of SplitMix64.
SPARSED_HOST_DEVICE inline uint64_t Mix64(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace sparsed
