// op(W) * X for a few samples in f16 or bf16, where the time goes into reading W.
//
// W goes from global memory straight into mma.sync's registers, each byte once, in loads as wide as
// its blocks allow. X is small, so it is first packed to suit those loads, and comes from the
// caches. The unit of depth is the octet: eight neighbouring inputs.
#include <bit>
#include <utility>

#include "kernels/blocksparse/cuda/epilogue.cuh"
#include "kernels/blocksparse/cuda/mma/arithmetic.cuh"
#include "kernels/blocksparse/cuda/mma/products.h"

namespace sparsed::cuda::mma {
namespace {

constexpr int kOctet = 8;
constexpr int kTileSamples = 16;
constexpr int kOctetValues = kOctet * kTileSamples;  // Of X.

struct FewSamplesJob {
  const int32_t* offsets;
  const int32_t* indices;
  const int32_t* order;  // Null for 0, 1, 2...
  const uint16_t* values;
  const uint16_t* x;  // As Pack leaves it.
  int64_t x_tile_values;
  Epilogue epilogue;
  int block_shift;
  unsigned sample_tiles;
};

// For each tile of samples and each octet, 2 x 8 x 2 x 2 x 2 values: by input / 4, sample % 8,
// input / 2 % 2, sample / 8 and input % 2. The last three make a left factor of mma.sync.
absl::Status Pack(const BsmmOperands& operands, int64_t tile_values, const DeviceArray& packed,
                  Stream& stream) {
  static_assert(kFewSamples <= 2 * kTileSamples);
  const uint16_t* from = operands.x.data<uint16_t>();
  uint16_t* to = packed.data<uint16_t>();
  const int64_t samples = operands.samples;
  const int64_t inputs = operands.x.size() / samples;
  const bool rows = operands.features == FeatureAxis::kRows;
  return ForEach(packed.size(), stream, [=] __device__(uint64_t at) {
    const int tile = at >= tile_values;
    const int64_t sample = tile * kTileSamples + at / 2 % 2 * 8 + at / 8 % 8;
    const int64_t input = (at - tile * tile_values) / 64 * 4 + at / 4 % 2 * 2 + at % 2;
    const bool present = sample < samples && input < inputs;
    to[at] = present ? from[rows ? input * samples + sample : sample * inputs + input] : 0;
  });
}

template <int kCount>
struct alignas(4 * std::min(kCount, 4)) Pairs {
  uint32_t pair[kCount];
};

// Each gives zeros unless `present`.

template <int kCount>
__device__ Pairs<kCount> LoadInput(const uint16_t* from, bool present) {
  using Word = std::conditional_t<kCount == 2, uint2, uint4>;
  return std::bit_cast<Pairs<kCount>>(present ? __ldg(reinterpret_cast<const Word*>(from))
                                              : Word{});
}

// Leaves L1 to X, and has L2 fetch the neighbouring weights, which some warp is about to want.
template <int kCount>
__device__ Pairs<kCount> LoadWeights(const uint16_t* from, bool present) {
#define SPARSED_LOAD "ld.global.nc.L1::no_allocate.L2::256B"
  Pairs<kCount> loaded{};
  uint32_t* to = loaded.pair;
  if (!present) return loaded;
  if constexpr (kCount == 1) {
    asm volatile(SPARSED_LOAD ".u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (kCount == 2) {
    asm volatile(SPARSED_LOAD ".v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else {
    asm volatile(SPARSED_LOAD ".v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
  return loaded;
#undef SPARSED_LOAD
}

// Transposes the 8x8 matrix of which each lane holds a pair.
__device__ uint32_t TransposePairs(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Keeps the compiler from taking a lane's address apart again, at several instructions a load.
__device__ const uint16_t* Opaque(const uint16_t* address) {
  asm("" : "+l"(address));
  return address;
}

struct Octet {
  int block;  // Negative past the row's end.
  int index;  // Among the octets of X.
};

// One strip of rows of op(W), as a warp sees it. Lane l brings octet l of each round.
template <Arithmetic kArithmetic, int kStrip>
struct StripSums {
  static constexpr int kFragments = kStrip / 8;
  static constexpr int kRound = OctetsPerRound(kStrip);

  __device__ static Octet From(const Octet& octets, int lane) {
    return {__shfl_sync(kFullWarp, octets.block, lane), __shfl_sync(kFullWarp, octets.index, lane)};
  }

  // `first` is this lane's place in block 0 for the block's first octet, and `step` leads to the
  // next.
  __device__ const uint16_t* Weights(const uint16_t* first, int step, const Octet& octet) const {
    return first + int64_t{octet.block} * (1 << 2 * shift) +
           (octet.index & (size() / kOctet - 1)) * step;
  }
  __device__ int size() const { return 1 << shift; }

  // The order within the depth is free, so each of four neighbouring lanes takes a whole octet.
  __device__ void Add(const Octet& octets) {
    const int lane = threadIdx.x % kWarpSize;
    const uint16_t* weights = Opaque(values + (top + lane / 4) * size());
    const uint16_t* inputs = Opaque(x + lane / 4 * 8);
    Pairs<4> w[kRound / 4][kFragments];
    Pairs<4> a[kRound / 4][2];
#pragma unroll
    for (int i = 0; i < kRound / 4; ++i) {
      const Octet octet = From(octets, 4 * i + lane % 4);
#pragma unroll
      for (int n = 0; n < kFragments; ++n) {
        w[i][n] =
            LoadWeights<4>(Weights(weights, kOctet, octet) + 8 * n * size(), octet.block >= 0);
      }
      const uint16_t* from = inputs + int64_t{octet.index} * kOctetValues;
      a[i][0] = LoadInput<4>(from, octet.block >= 0);
      a[i][1] = LoadInput<4>(from + kOctetValues / 2, octet.block >= 0);
    }
    __syncwarp();  // Keeps the compiler from waiting for the first loads before it issues the last.
#pragma unroll
    for (int i = 0; i < kRound / 2; ++i) {
#pragma unroll
      for (int n = 0; n < kFragments; ++n) {
        const uint32_t* right = &w[i / 2][n].pair[i % 2 * 2];
        MultiplyAdd<kArithmetic>(a[i / 2][i % 2].pair, right[0], right[1], sums[n]);
      }
    }
  }

  // Here the blocks' rows are inputs. Four lanes read the strip's part of one such row, so each
  // fragment gets every fourth lane's share of the outputs: see Row.
  __device__ void AddTransposed(const Octet& octets) {
    const int lane = threadIdx.x % kWarpSize;
    const uint16_t* weights = Opaque(values + lane / 4 * size() + top + lane % 4 * 2 * kFragments);
    const uint16_t* inputs =
        Opaque(x + lane / 2 % 2 * (kOctetValues / 2) + lane / 4 * 8 + lane % 2 * 4);
    Pairs<kFragments> w[kRound];
    Pairs<2> a[kRound];
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
      const Octet octet = From(octets, i);
      w[i] = LoadWeights<kFragments>(Weights(weights, kOctet * size(), octet), octet.block >= 0);
      a[i] = LoadInput<2>(inputs + int64_t{octet.index} * kOctetValues, octet.block >= 0);
    }
    __syncwarp();  // As in Add.
#pragma unroll
    for (int i = 0; i < kRound; i += 2) {
#pragma unroll
      for (int n = 0; n < kFragments; ++n) {
        MultiplyAdd<kArithmetic>({a[i].pair[0], a[i].pair[1], a[i + 1].pair[0], a[i + 1].pair[1]},
                                 TransposePairs(w[i].pair[n]), TransposePairs(w[i + 1].pair[n]),
                                 sums[n]);
      }
    }
  }

  // The row of the strip that this lane's sums[n][0] and [2] belong to. [1] and [3] have the next.
  __device__ static int Row(int n, bool transposed) {
    return transposed ? 2 * (threadIdx.x % 4 * kFragments + n) : 8 * n + threadIdx.x % 4 * 2;
  }

  const uint16_t* values;
  const uint16_t* x;
  int shift;
  int top;  // Within its blocks.
  float sums[kFragments][4] = {};
};

template <int kStrip>
using WarpSums = float[kStrip][kTileSamples + 1];

// A thread block takes one strip for one tile of samples. Its warps take every n-th round.
template <Arithmetic kArithmetic, int kStrip, bool kTransposed>
__global__ void __launch_bounds__(kMaxFewSamplesWarps* kWarpSize, 2)
    FewSamplesKernel(const FewSamplesJob job) {
  using Strip = StripSums<kArithmetic, kStrip>;
  const int shift =
      kStrip < kTallestFewSamplesStrip ? std::countr_zero(unsigned{kStrip}) : job.block_shift;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int tile = blockIdx.x % job.sample_tiles;
  const int top = blockIdx.x / job.sample_tiles * kStrip;
  const int begin = job.offsets[top >> shift];
  const int octets = (job.offsets[(top >> shift) + 1] - begin) << (shift - 3);
  const auto look = [&](int first) {
    const int octet = first + lane;
    if (lane >= Strip::kRound || octet >= octets) return Octet{-1, 0};
    const int at = begin + (octet >> (shift - 3));
    return Octet{kTransposed && job.order != nullptr ? job.order[at] : at,
                 (job.indices[at] << (shift - 3)) + (octet & ((1 << (shift - 3)) - 1))};
  };

  Strip strip{job.values, job.x + tile * job.x_tile_values, shift, top & ((1 << shift) - 1)};
  const int warps = blockDim.x / kWarpSize;
  const int stride = warps * Strip::kRound;
  Octet next = look(warp * Strip::kRound);
#pragma unroll 1
  for (int first = warp * Strip::kRound; first < octets; first += stride) {
    const Octet round = std::exchange(next, look(first + stride));
    kTransposed ? strip.AddTransposed(round) : strip.Add(round);
  }

  extern __shared__ float shared_sums[];
  auto* by_warp = reinterpret_cast<WarpSums<kStrip>*>(shared_sums);
#pragma unroll
  for (int i = 0; i < 4 * Strip::kFragments; ++i) {
    by_warp[warp][Strip::Row(i / 4, kTransposed) + i % 2][i / 2 % 2 * 8 + lane / 4] =
        strip.sums[i / 4][i % 4];
  }
  __syncthreads();  // Every warp's sums are there.
  const Epilogue& epilogue = job.epilogue;
#pragma unroll 1
  for (int i = threadIdx.x; i < kStrip * kTileSamples; i += blockDim.x) {
    const int64_t output = top + i / kTileSamples;
    const int64_t sample = tile * kTileSamples + i % kTileSamples;
    if (output >= epilogue.outputs || sample >= epilogue.samples) continue;
    float sum = 0;
    for (int w = 0; w < warps; ++w) sum += by_warp[w][i / kTileSamples][i % kTileSamples];
    FinishSum(epilogue, output, sample, sum);
  }
}

template <int kStrip>
absl::Status LaunchStrips(const FewSamplesJob& job, bool transpose, Stream& stream) {
  using enum Arithmetic;
  const auto kernel = job.epilogue.dtype == DType::kF16
                          ? (transpose ? FewSamplesKernel<kF16, kStrip, true>
                                       : FewSamplesKernel<kF16, kStrip, false>)
                          : (transpose ? FewSamplesKernel<kBF16, kStrip, true>
                                       : FewSamplesKernel<kBF16, kStrip, false>);
  const int64_t blocks = CeilDiv(job.epilogue.outputs, kStrip) * job.sample_tiles;
  const int64_t warps =
      std::clamp<int64_t>(FewSamplesWarps(kStrip) / blocks, 1, kMaxFewSamplesWarps);
  kernel<<<blocks, warps * kWarpSize, warps * sizeof(WarpSums<kStrip>), Native(stream)>>>(job);
  return Check(cudaGetLastError(), "FewSamplesKernel");
}

}  // namespace

absl::Status BsmmOfFewSamples(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                              Stream& stream) {
  const int64_t tiles = CeilDiv(operands.samples, kTileSamples);
  const int64_t tile_values = blocks.pattern.columns * block_size * kTileSamples;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray packed,
                           stream.Allocate(operands.x.dtype(), tiles * tile_values));
  SPARSED_RETURN_IF_ERROR(Pack(operands, tile_values, packed, stream));
  const FewSamplesJob job{.offsets = blocks.pattern.offsets.data<int32_t>(),
                          .indices = blocks.pattern.indices.data<int32_t>(),
                          .order = blocks.map.order.data<int32_t>(),
                          .values = operands.values.data<uint16_t>(),
                          .x = packed.data<uint16_t>(),
                          .x_tile_values = tile_values,
                          .epilogue = Epilogue(operands),
                          .block_shift = std::countr_zero(static_cast<unsigned>(block_size)),
                          .sample_tiles = static_cast<unsigned>(tiles)};
  if (block_size == 8) return LaunchStrips<8>(job, operands.transpose, stream);
  if (block_size == 16) return LaunchStrips<16>(job, operands.transpose, stream);
  return LaunchStrips<kTallestFewSamplesStrip>(job, operands.transpose, stream);
}

}  // namespace sparsed::cuda::mma
