// Carries part of a batch into the layout that cuSOLVER and cuBLAS work in, and back.
#pragma once

#include <cstdint>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// Scratch with `slots` column-major pairs of a matrix and its right-hand sides. The first `count`
// stand for the batch's matrices from `first` on.
template <typename T>
struct Piece {
  int64_t first;
  int64_t count;
  int64_t slots;
  int64_t width;
  int64_t a_stride;
  int64_t b_stride;
  T* a;
  T* b;
  T** a_pointers;
  T** b_pointers;
  int32_t* info;  // potrf's, unless the operands are factored already.
};

// Sets the pointers and copies the operands in. Spare slots, and the right-hand sides of an
// inverse, get the identity.
template <typename T>
absl::Status FillPiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream);

// Writes the operands' info and log-determinants from the factors in `a`. It checks the diagonal
// itself, since potrf does not promise to notice NaN or infinity.
template <typename T>
absl::Status JudgePiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream);

// Writes the operands' result: a solution from `b`, anything else from the lower triangle of `a`.
template <typename T>
absl::Status EmptyPiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream);

}  // namespace sparsed::cuda
