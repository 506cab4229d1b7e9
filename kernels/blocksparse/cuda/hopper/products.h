// The block-sparse products on Hopper, in f16 and bf16.
#pragma once

#include <array>

#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/blocksparse/cuda/hopper/model.h"
#include "kernels/blocksparse/cuda/hopper/panels.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda::hopper {

// Readies the kernels for the stream's card. False if the program holds no form that it runs.
absl::StatusOr<bool> Prepare(Stream& stream);

// One pattern's products. It has blocks, and no extent of a product is above kLongestExtent.
class Products {
 public:
  // `transposed` is the transpose of the pattern's blocks. Waits for the stream.
  static absl::StatusOr<Products> Analyse(const BsrPattern& pattern, const Assembly& transposed,
                                          Stream& stream);

  // Of the operands' arrays, none is read.
  Choice Choose(const BsmmOperands& operands) const;
  Choice Choose(const SddmmOperands& operands) const;

  // `x` is the operands', aligned.
  absl::Status Bsmm(const BsmmOperands& operands, const AlignedMatrix& x, Tiling tiling,
                    Stream& stream) const;
  // Smaller blocks share a warpgroup with their neighbours, with zeros in the gaps.
  bool FillsGaps() const { return pattern_.block_size < kHalfRows; }
  // Whether mma::Repair must follow Bsmm.
  bool NeedsRepair(const BsmmOperands& operands, Tiling tiling) const;

  // Leaves the padding to the caller.
  absl::Status Sddmm(const SddmmOperands& operands, Tiling tiling, Stream& stream) const;

  int64_t bytes() const { return bytes_; }

 private:
  using ForEachAxis = std::array<Panels, 2>;  // They share their arrays where they can.

  absl::StatusOr<ForEachAxis> Find(const Assembly& blocks, PanelUse use, Stream& stream);

  const Panels& PanelsOf(const BsmmOperands& operands) const {
    return (operands.transpose ? transposed_ : forward_)[static_cast<int>(operands.features)];
  }
  const Panels& PanelsOf(const SddmmOperands& operands) const {
    return gradient_[static_cast<int>(operands.features)];
  }
  int64_t StepsPerMultiprocessor(const BsmmOperands& operands, Tiling tiling) const;

  BsrPattern pattern_;
  ForEachAxis forward_;
  ForEachAxis transposed_;
  ForEachAxis gradient_;
  int multiprocessors_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace sparsed::cuda::hopper
