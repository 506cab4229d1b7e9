// Queues products on a Layout. No result is empty.
#pragma once

#include <span>

#include "kernels/spmv/cuda/layout.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda::spmv {

// Whether the kernels that the current card runs were compiled for Hopper or later.
absl::StatusOr<bool> HasHopperCode();

// One column, by tiles.
absl::Status MultiplyVector(const Layout& layout, const SpmvOperands& product, Stream& stream);

// Up to kMaxVectors such products in the type of their matrix, in one launch.
absl::Status MultiplyVectors(const Layout& layout, std::span<const SpmvOperands> products,
                             Stream& stream);

// The same for one product of a square matrix without split rows. Writes each tile's part of the
// dot product of x and the result to `dots`.
absl::Status MultiplyVectorAndDot(const Layout& layout, const SpmvOperands& product,
                                  const DeviceArray& dots, Stream& stream);

// One column, on a layout that has a clustering. Unless `dots` is empty, the matrix is square, and
// each cluster's part of the dot product of x and the result is written there.
absl::Status MultiplyClustered(const Layout& layout, const SpmvOperands& product,
                               const DeviceArray& dots, Stream& stream);

// Several columns, on any layout.
absl::Status MultiplyColumns(const Layout& layout, const SpmvOperands& product, Stream& stream);

}  // namespace sparsed::cuda::spmv
