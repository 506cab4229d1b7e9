// One factor of one stage in shared memory, and how it gets there.
#pragma once

#include <algorithm>

#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/blocksparse/cuda/mma/tuning.h"
#include "kernels/runtime/cuda/async_copy.cuh"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda::mma {

inline constexpr int kThreads = kWarps * kWarpSize;

struct Chunk {
  const std::byte* from;
  bool present;  // Otherwise it stands for zeros.
};

// Activations as a source of chunks, with zeros all around them.
struct ActivationView {
  ActivationView(const AlignedMatrix& matrix, FeatureAxis axis)
      : data(matrix.array.data()),
        pitch_bytes(matrix.pitch * SizeOf(matrix.array.dtype())),
        features(axis == FeatureAxis::kRows ? matrix.rows : matrix.columns),
        samples(axis == FeatureAxis::kRows ? matrix.columns : matrix.rows),
        along_samples(axis == FeatureAxis::kRows) {}

  // `feature` and `sample` may be anything: a negative one is a large one here.
  template <int kValueBytes>
  __device__ Chunk At(uint32_t feature, uint32_t sample, bool lines_along_samples) const {
    const uint32_t row = lines_along_samples ? feature : sample;
    const uint32_t column = lines_along_samples ? sample : feature;
    const bool present = feature < features && sample < samples;
    return {present ? data + row * pitch_bytes + uint64_t{column} * kValueBytes : data, present};
  }

  const std::byte* data;
  uint64_t pitch_bytes;
  uint32_t features;
  uint32_t samples;
  bool along_samples;  // Whether neighbours in memory are samples.
};

// kExtent x kDepth values, in lines that run the way they do in global memory.
template <int kValueBytes, int kExtent, int kDepth>
struct Operand {
  static constexpr int kChunkValues = kChunkBytes / kValueBytes;

  // An odd number of chunks puts eight neighbouring lines in different banks.
  __host__ __device__ static constexpr int Pitch(int line) {
    return (line / kChunkValues | 1) * kChunkBytes;
  }
  static constexpr int kBytes = std::max(kExtent * Pitch(kDepth), kDepth* Pitch(kExtent));

  // Bytes from one value to the next.
  __device__ int extent_step() const { return along_depth ? Pitch(kDepth) : kValueBytes; }
  __device__ int depth_step() const { return along_depth ? kValueBytes : Pitch(kExtent); }
  __device__ const std::byte* At(int i, int k) const {
    return data + i * extent_step() + k * depth_step();
  }

  // Starts to copy the chunk that source(i, k, along_depth) gives for each chunk's first value.
  // Whole warps call `source`.
  template <typename Source>
  __device__ void Fill(Source source) const {
    if (along_depth) {
      FillLines<kExtent, kDepth>([&](int line, int at) { return source(line, at, true); });
    } else {
      FillLines<kDepth, kExtent>([&](int line, int at) { return source(at, line, false); });
    }
  }

  template <int kLines, int kLine, typename Source>
  __device__ void FillLines(Source source) const {
    constexpr int kLineChunks = kLine / kChunkValues;
    constexpr int kChunks = kLines * kLineChunks;
    static_assert(kChunks % kWarpSize == 0 && kThreads % kLineChunks == 0);
    const int chunk = threadIdx.x % kLineChunks;
#pragma unroll
    for (int first = 0; first < kChunks; first += kThreads) {
      if (kChunks < kThreads && threadIdx.x >= kChunks) break;
      const int line = first / kLineChunks + threadIdx.x / kLineChunks;
      const auto [from, present] = source(line, chunk * kChunkValues);
      CopyChunkOrZeros(SharedAddress(data) + line * Pitch(kLine) + chunk * kChunkBytes, from,
                       present);
    }
  }

  std::byte* data;
  bool along_depth;
};

}  // namespace sparsed::cuda::mma
