// Turns entries from outside into the shards of a group. It works in the hosts' memory, where no
// rank has much more than its share, so a device needs room only for the shard that results.
#pragma once

#include "kernels/sharded/shard.h"

namespace sparsed {

// A shard begins at a multiple of this, so that no node with 2 or 3 unknowns is split. A matrix
// needs that many rows for each rank.
inline constexpr int64_t kMinShardRows = 6;

// An array of which each rank has a run, on its host.
struct SpreadArray {
  Partition elements;
  DeviceArray own;
};

// As RawPattern, with the values. Rank 0 has all the offsets, and the indices are spread alike.
struct SpreadEntries {
  SparseFormat format = SparseFormat::kCsr;
  int64_t rows = 0;
  int64_t columns = 0;
  // Of the blocks that CSR lists in place of entries, as in AssembleFromBlocks.
  int64_t entry_rows = 1;
  int64_t entry_columns = 1;
  SpreadArray offsets, row_indices, column_indices, values;
};

// As EntryMap, of the whole matrix.
struct SpreadMap {
  SpreadArray order, starts;
};

struct ShardAssembly {
  Shard shard;  // On the host.
  Partition entries;
  bool moved = false;  // Whether any entry was moved or merged.
  SpreadMap map;       // Only if it was, and that was asked for.
};

// A collective, with the checks and the result of Assemble. The ranks get about equally many
// entries, by a rule that depends on the resulting pattern alone. The columns of a square matrix
// are split like its rows, and others evenly.
absl::StatusOr<ShardAssembly> AssembleShard(SpreadEntries raw, bool keep_map, Ranks& ranks);

}  // namespace sparsed
