// A sparse matrix whose rows are split over the ranks of a group.
#pragma once

#include "kernels/sharded/assemble.h"
#include "server/group/group.h"
#include "server/values/value_layout.h"

namespace sparsed {

struct ShardSize {
  int64_t first_row, rows, entries, halo, bytes;
};

// What rank 0 has for the whole. It stays on the devices for as long as this lives.
class ShardedMatrix {
 public:
  ShardedMatrix(std::shared_ptr<const GroupObject> object, ValueLayout layout,
                std::vector<ShardSize> shards)
      : object_(std::move(object)), layout_(std::move(layout)), shards_(std::move(shards)) {}

  Group& group() const { return object_->group(); }
  // Of each rank's ResidentShard.
  int64_t id() const { return object_->id(); }
  // As if it were whole.
  const ValueLayout& layout() const { return layout_; }
  const std::vector<ShardSize>& shards() const { return shards_; }

  // Some bytes of one of the layout's arrays, from `offset` on. Blocks.
  absl::Status Read(ValueArray which, int64_t offset, std::span<std::byte> to) const;

 private:
  const std::shared_ptr<const GroupObject> object_;
  const ValueLayout layout_;
  const std::vector<ShardSize> shards_;
};

// The rest is for the commands of a group.

// A rank holds its shard as the Matrix of the shard's own columns, with this as a permanent
// analysis. So what is worked out about a shard is cached as for any matrix.
struct ShardAnalysis {
  int64_t bytes() const {
    return shard.border.pattern.bytes() + shard.border.values.bytes() + shard.halo.bytes() +
           plan->bytes();
  }

  Shard shard;
  std::shared_ptr<const SpmvPlan> plan;  // From PlanShard.
};

// These two also take a matrix that is whole.
Shard ShardOf(const Matrix& matrix);
absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanOf(const Matrix& matrix, bool vendor,
                                                       Stream& stream, CacheClaims& claims);

struct ResidentShard final : RankState {
  // A collective. Sets `matrix`, whose `pattern` is that of analysis.shard.own, and returns the
  // sizes of all ranks' shards.
  absl::StatusOr<std::vector<ShardSize>> Hold(std::shared_ptr<const Pattern> pattern,
                                              ShardAnalysis analysis);
  void DropCaches() override { matrix = matrix->WithoutCaches(); }
  // A solve that is under way keeps what it uses.
  int64_t cache_bytes() const override {
    return matrix.use_count() == 1 ? matrix->cache_bytes() : 0;
  }

  std::shared_ptr<const Matrix> matrix;
  Partition entries;
  SpreadMap upload_map;
};

}  // namespace sparsed
