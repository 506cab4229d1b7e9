// Shares the rows of a square pattern out among thread blocks, each of which keeps its part of the
// matrix and of the vectors in shared memory.
#pragma once

#include "kernels/core/cg_group.h"
#include "kernels/core/csr.h"

namespace sparsed::cuda {

// An element of OnChipPlan::part_table. A part numbers its own rows from 0, and then its ghosts:
// the other parts' rows in whose columns it has entries. OnChipPlan::local_columns has that number,
// as a uint16_t, for each entry. OnChipPlan::ghosts has the ghosts' rows, as int32_t.
struct Part {
  int32_t first_row, rows;
  int32_t first_entry, entries;
  int32_t first_ghost, ghosts;
  int32_t lanes;  // That sum a row together; a power of two.
};

// An element of OnChipPlan::row_table.
struct alignas(4) PartRow {
  uint16_t begin;  // Of its entries, within the part.
  uint16_t length : 15;
  uint16_t is_ghost : 1;  // Of any other part.
};

// Where a part's arrays lie in shared memory, in bytes. Those with the widest elements come first.
struct PartLayout {
  SPARSED_HOST_DEVICE PartLayout(const Part& part, int64_t value_bytes, int64_t block_size)
      : p(part.entries * value_bytes),
        z(p + (part.rows + part.ghosts) * value_bytes),
        r(z + (part.rows + part.ghosts) * value_bytes),
        x(r + part.rows * value_bytes),
        inverses(x + part.rows * value_bytes),
        ghosts(inverses + InverseCount(part, block_size) * value_bytes),
        rows(ghosts + part.ghosts * int64_t{sizeof(int32_t)}),
        columns(rows + part.rows * int64_t{sizeof(PartRow)}),
        bytes(columns + part.entries * int64_t{sizeof(uint16_t)}) {}

  SPARSED_HOST_DEVICE static int64_t InverseCount(const Part& part, int64_t block_size) {
    return block_size == 0 ? 0 : CeilDiv(part.rows, block_size) * block_size * block_size;
  }

  int64_t values = 0;
  int64_t p, z, r, x, inverses, ghosts, rows, columns, bytes;
};

// Waits for the stream. A pattern that is far too large is turned away without being read.
absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, DType dtype, int block_size,
                                      Stream& stream);

}  // namespace sparsed::cuda
