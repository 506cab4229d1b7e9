// The analysis for conjugate gradient with the whole system in a GPU's shared memory.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// How a pattern is shared out among thread blocks that each keep their rows in shared memory, for
// one type of values and one size of the preconditioner's blocks.
struct OnChipPlan {
  bool fits() const { return subdomains > 0; }
  int64_t bytes() const {
    return subdomain_table.bytes() + local_columns.bytes() + ghosts.bytes() + row_table.bytes();
  }

  int subdomains = 0;  // The thread blocks of one right-hand side.
  int teams = 0;       // How many right-hand sides the card holds at once.
  int shared_bytes = 0;
  int64_t iteration_ns = 0;  // An estimate.
  // kernels/solvers/cg/cuda/partition.h describes these.
  DeviceArray subdomain_table, local_columns, ghosts, row_table;
};

// For vectors of this type, and a BlockJacobi of this block size or with zero none. Nothing fits on
// the CPU. Waits for the stream.
absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, DType dtype, int block_size,
                                      Stream& stream);

}  // namespace sparsed
