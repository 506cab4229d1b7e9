// A model of the Hopper kernels' time, which picks the width of their tiles and the number of
// parts.
//
// Wide tiles load the least, but a small product has too few of them to fill the card. Narrow tiles
// and split sums make more, and the latter pay for their scratch and for one more kernel.
#pragma once

#include "kernels/blocksparse/cuda/hopper/panels.h"

namespace sparsed::cuda::hopper {

struct Choice {
  Tiling tiling;
  double microseconds;
};

// The fastest that agrees with the operands' own tiling. None of their arrays is read.
Choice ChooseTiling(const BsrPattern& pattern, const Panels& panels, const BsmmOperands& operands,
                    int multiprocessors);
Choice ChooseTiling(const BsrPattern& pattern, const Panels& panels, const SddmmOperands& operands,
                    int multiprocessors);

}  // namespace sparsed::cuda::hopper
