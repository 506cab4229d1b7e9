// Each entry reads a row of V that it shares with no neighbour, so the bound is the bandwidth of
// L2, or of memory if V is larger. Neighbouring entries share their row of U, which stays in L1.
#include "kernels/primitives/balanced_rows.h"
#include "kernels/sparse/pattern_view.h"
#include "kernels/sparse/sddmm.h"

namespace sparsed::cuda {
namespace {

constexpr int kThreads = 128;
// Eight lanes of 16 bytes read one cache line.
constexpr int kTeam = 8;

template <typename T>
struct alignas(16) Chunk {
  static constexpr int kSize = 16 / sizeof(T);
  T elements[kSize];
};

// Zeros stand for what lies past the row's end.
template <bool kAligned, typename T>
__device__ Chunk<T> LoadChunk(const T* row, int64_t at, int64_t width) {
  if constexpr (kAligned) {
    return *reinterpret_cast<const Chunk<T>*>(row + at);
  } else {
    Chunk<T> chunk;
#pragma unroll
    for (int i = 0; i < Chunk<T>::kSize; ++i) chunk.elements[i] = at + i < width ? row[at + i] : 0;
    return chunk;
  }
}

// A team of lanes takes as many entries. Each lane sums its chunks of all of them, which keeps that
// many loads under way, and the team then adds up and transposes the sums in one butterfly.
template <bool kAligned, typename T>
__global__ void __launch_bounds__(kThreads)
    SampleKernel(RowFinder<PatternView> row_of, int64_t entries, const T* __restrict__ u,
                 const T* __restrict__ v, int64_t width, T* __restrict__ values) {
  const int64_t entry = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int member = threadIdx.x % kTeam;
  const int64_t read = min(entry, entries - 1);
  const int own_column = row_of.a.indices[read];
  const auto own_row = static_cast<int>(row_of(read));
  int rows[kTeam];
  int columns[kTeam];
#pragma unroll
  for (int j = 0; j < kTeam; ++j) {
    rows[j] = __shfl_sync(kFullWarp, own_row, j, kTeam);
    columns[j] = __shfl_sync(kFullWarp, own_column, j, kTeam);
  }

  T sums[kTeam] = {};
  for (int64_t at = member * Chunk<T>::kSize; at < width; at += kTeam * Chunk<T>::kSize) {
    Chunk<T> right[kTeam];
#pragma unroll
    for (int j = 0; j < kTeam; ++j) {
      right[j] = LoadChunk<kAligned>(v + columns[j] * width, at, width);
    }
    Chunk<T> left;
#pragma unroll
    for (int j = 0; j < kTeam; ++j) {
      if (j == 0 || rows[j] != rows[j - 1]) {
        left = LoadChunk<kAligned>(u + rows[j] * width, at, width);
      }
#pragma unroll
      for (int i = 0; i < Chunk<T>::kSize; ++i) {
        sums[j] = fma(left.elements[i], right[j].elements[i], sums[j]);
      }
    }
  }

#pragma unroll
  for (int half = kTeam / 2; half > 0; half /= 2) {
    const bool upper = (member & half) != 0;
#pragma unroll
    for (int j = 0; j < half; ++j) {
      const T kept = upper ? sums[j + half] : sums[j];
      sums[j] = kept + __shfl_xor_sync(kFullWarp, upper ? sums[j] : sums[j + half], half);
    }
  }
  if (entry < entries) values[entry] = sums[0];
}

template <typename T>
absl::Status Launch(const RowFinder<PatternView>& row_of, const T* u, const T* v, int64_t width,
                    T* values, Stream& stream) {
  const auto address = [](const T* data) { return reinterpret_cast<uintptr_t>(data); };
  const bool aligned = (address(u) | address(v) | width * sizeof(T)) % sizeof(Chunk<T>) == 0;
  const auto kernel = aligned ? SampleKernel<true, T> : SampleKernel<false, T>;
  const int64_t entries = row_of.a.entries();
  kernel<<<static_cast<unsigned>(CeilDiv(entries, kThreads)), kThreads, 0, Native(stream)>>>(
      row_of, entries, u, v, width, values);
  return Check(cudaGetLastError(), "SampleKernel");
}

}  // namespace

absl::Status SampleProduct(const CsrPattern& pattern, const DeviceArray& u, const DeviceArray& v,
                           int64_t width, const DeviceArray& values, Stream& stream) {
  if (values.empty()) return absl::OkStatus();
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<PatternView> row_of,
                           FindRows(PatternView(pattern), table, stream));
  return VisitReal(values.dtype(), [&]<typename T>(T) {
    return Launch<T>(row_of, u.data<T>(), v.data<T>(), width, values.data<T>(), stream);
  });
}

}  // namespace sparsed::cuda
