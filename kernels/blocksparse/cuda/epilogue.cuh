// The epilogue one value or one short run at a time, where it does not go through TMA.
#pragma once

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/epilogue.h"

namespace sparsed::cuda {

// One copy of GELU serves all places of a kernel, which keeps the build short.
__device__ __noinline__ inline float CallGelu(float x) { return Gelu(x); }

__device__ inline float Activate(const Epilogue& epilogue, float sum) {
  if (epilogue.activation == Activation::kGelu) return CallGelu(sum);
  return epilogue.activation == Activation::kRelu ? Relu(sum) : sum;
}

__device__ inline int64_t PlaceOf(const Epilogue& epilogue, int64_t output, int64_t sample) {
  return epilogue.features == FeatureAxis::kRows ? output * epilogue.samples + sample
                                                 : sample * epilogue.outputs + output;
}

__device__ inline void FinishSum(const Epilogue& epilogue, int64_t output, int64_t sample,
                                 float sum) {
  const int64_t at = PlaceOf(epilogue, output, sample);
  if (epilogue.bias != nullptr) sum += LoadValue(epilogue.bias, output, epilogue.dtype);
  if (epilogue.pre_activation != nullptr) {
    StoreValue(epilogue.pre_activation, at, epilogue.dtype, sum);
  }
  StoreValue(epilogue.result, at, epilogue.dtype, Activate(epilogue, sum));
}

inline constexpr int kRunValues = 8;

// `at` is a multiple of kRunValues.
__device__ inline void StoreRun(void* array, int64_t at, DType dtype,
                                const float (&run)[kRunValues]) {
  if (dtype == DType::kF32) {
    static_cast<float4*>(array)[at / 4] = {run[0], run[1], run[2], run[3]};
    static_cast<float4*>(array)[at / 4 + 1] = {run[4], run[5], run[6], run[7]};
  } else {
    static_cast<uint4*>(array)[at / 8] = {
        PackPair(run[0], run[1], dtype), PackPair(run[2], run[3], dtype),
        PackPair(run[4], run[5], dtype), PackPair(run[6], run[7], dtype)};
  }
}

// For a run within a result whose rows are whole runs.
__device__ inline void FinishWholeRun(const Epilogue& epilogue, int64_t row, int64_t column,
                                      float (&run)[kRunValues]) {
  const bool rows = epilogue.features == FeatureAxis::kRows;
  if (epilogue.bias != nullptr) {
#pragma unroll
    for (int i = 0; i < kRunValues; ++i) {
      run[i] += LoadValue(epilogue.bias, rows ? row : column + i, epilogue.dtype);
    }
  }
  const int64_t at = row * (rows ? epilogue.samples : epilogue.outputs) + column;
  if (epilogue.pre_activation != nullptr) {
    StoreRun(epilogue.pre_activation, at, epilogue.dtype, run);
  }
  if (epilogue.activation != Activation::kNone) {
#pragma unroll
    for (float& sum : run) sum = Activate(epilogue, sum);
  }
  StoreRun(epilogue.result, at, epilogue.dtype, run);
}

// For up to kRunValues neighbours in the result, from a column that is a multiple of that. The i-th
// has the sum sum_at(i). Those outside the result are dropped.
template <typename SumAt>
__device__ void FinishRun(const Epilogue& epilogue, int64_t row, int64_t column, SumAt sum_at) {
  const bool rows = epilogue.features == FeatureAxis::kRows;
  const int64_t columns = rows ? epilogue.samples : epilogue.outputs;
  if (row >= (rows ? epilogue.outputs : epilogue.samples) || column >= columns) return;
  if (columns % kRunValues != 0) {
#pragma unroll 1
    for (int i = 0; i < kRunValues && column + i < columns; ++i) {
      FinishSum(epilogue, rows ? row : column + i, rows ? column + i : row, sum_at(i));
    }
    return;
  }
  float run[kRunValues];
#pragma unroll
  for (int i = 0; i < kRunValues; ++i) run[i] = sum_at(i);
  FinishWholeRun(epilogue, row, column, run);
}

}  // namespace sparsed::cuda
