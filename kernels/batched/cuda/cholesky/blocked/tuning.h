// How the blocked kernel shares out a multiprocessor and a matrix. Tuned on an H200. Nothing here
// changes the arithmetic.
#pragma once

namespace sparsed::cuda {

inline constexpr int kMaxBlockedOrder = 256;

// The warps on a multiprocessor, however many matrices they work on. Each thread gets 128
// registers.
inline constexpr int kBlockedWarps = 16;

// The most matrices that share a multiprocessor. One's products then fill the waits of another.
constexpr int MaxResidentMatrices(int order) { return order <= 64 ? 8 : 4; }

// They share it only if each can keep this part of its memory in shared memory. The rest spills to
// scratch, which small orders promise not to take.
constexpr double LeastResidentPart(int order) { return order <= 128 ? 1 : 0.7; }

// A multiprocessor deals a thread block's warps to this many schedulers in turn.
inline constexpr int kSchedulers = 4;

// Who updates the blocks while warp 0 factors the next diagonal one.
struct UpdateShares {
  // The warps of warp 0's scheduler take none.
  bool reserve_scheduler;
  // Otherwise warp 0 takes this many fewer than the others.
  int diagonal_cost;
};

// In f64 the diagonal block takes longest, and each step of its chain would queue behind products
// on the tensor cores. Only a matrix that has the multiprocessor to itself needs every scheduler.
constexpr UpdateShares UpdateSharesFor(int value_bytes, int resident_matrices) {
  if (value_bytes == sizeof(float)) return {false, 5};
  return {resident_matrices > 1, 16};
}

}  // namespace sparsed::cuda
