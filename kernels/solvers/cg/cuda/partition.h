// Shares the rows of a square pattern out among thread blocks, each of which keeps its part of the
// matrix and of the vectors in shared memory.
#pragma once

#include "kernels/solvers/cg/on_chip_plan.h"
#include "kernels/sparse/csr.h"

namespace sparsed::cuda {

// An element of OnChipPlan::subdomain_table. A subdomain numbers its own rows from 0, and then its
// ghosts: the other subdomains' rows in whose columns it has entries. OnChipPlan::local_columns has
// that number, as a uint16_t, for each entry. OnChipPlan::ghosts has the ghosts' rows, as int32_t.
struct Subdomain {
  int32_t first_row, rows;
  int32_t first_entry, entries;
  int32_t first_ghost, ghosts;
  int32_t lanes;  // That sum a row together; a power of two.
};

// An element of OnChipPlan::row_table.
struct alignas(4) SubdomainRow {
  uint16_t begin;  // Of its entries, within the subdomain.
  uint16_t length : 15;
  uint16_t is_ghost : 1;  // Of any other subdomain.
};

// Where a subdomain's arrays lie in shared memory, in bytes. Those with the widest elements come
// first.
struct SubdomainLayout {
  SPARSED_HOST_DEVICE SubdomainLayout(const Subdomain& subdomain, int64_t value_bytes,
                                      int64_t block_size)
      : p(subdomain.entries * value_bytes),
        z(p + (subdomain.rows + subdomain.ghosts) * value_bytes),
        r(z + (subdomain.rows + subdomain.ghosts) * value_bytes),
        x(r + subdomain.rows * value_bytes),
        inverses(x + subdomain.rows * value_bytes),
        ghosts(inverses + InverseCount(subdomain, block_size) * value_bytes),
        rows(ghosts + subdomain.ghosts * int64_t{sizeof(int32_t)}),
        columns(rows + subdomain.rows * int64_t{sizeof(SubdomainRow)}),
        bytes(columns + subdomain.entries * int64_t{sizeof(uint16_t)}) {}

  SPARSED_HOST_DEVICE static int64_t InverseCount(const Subdomain& subdomain, int64_t block_size) {
    return block_size == 0 ? 0 : CeilDiv(subdomain.rows, block_size) * block_size * block_size;
  }

  int64_t values = 0;
  int64_t p, z, r, x, inverses, ghosts, rows, columns, bytes;
};

// Waits for the stream. A pattern that is far too large is turned away without being read.
absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, DType dtype, int block_size,
                                      Stream& stream);

}  // namespace sparsed::cuda
