// Each rank gives its shard new values. The result shares the patterns, the halo and the plans.
#include "kernels/ops/assemble.h"
#include "kernels/ops/sparse.h"
#include "server/ops/group_step.h"
#include "server/ops/sharded.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

// Onto rank 0's device.
absl::StatusOr<DeviceArray> Collect(const SpreadArray& array, Rank& rank) {
  if (array.elements.total() == 0) return DeviceArray();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray all,
                           rank.ranks.Gather(array.own, array.elements, 1, rank.ranks.host()));
  return CopyToDevice(all, rank.stream);
}

struct ReplaceValues {
  enum Source { kStoredOrder, kUploadOrder, kWholeMatrix, kShardedMatrix };
  struct Local {
    Csr given;  // A vector has only values.
    bool patterns_differ = false;
    std::vector<ShardSize> shards;
  };

  absl::Status Run(Rank& rank, Local& local) const {
    const auto& old = rank.Get<ResidentShard>(matrix);
    ShardAnalysis analysis = *old.matrix->analyses().Peek<ShardAnalysis>();
    SPARSED_ASSIGN_OR_RETURN(const bool same, HasSamePattern(old, analysis.shard, rank, local));
    local.patterns_differ = !same;
    if (!same) return absl::OkStatus();
    SPARSED_ASSIGN_OR_RETURN(DeviceArray values, ValuesFor(old, analysis.shard, rank, local));
    analysis.shard = analysis.shard.WithValues(std::move(values));
    const auto resident = std::make_shared<ResidentShard>(old);
    SPARSED_ASSIGN_OR_RETURN(local.shards, resident->Hold(old.matrix->pattern(), analysis));
    rank.states[result] = resident;
    return absl::OkStatus();
  }

  absl::StatusOr<bool> HasSamePattern(const ResidentShard& old, const Shard& shard, Rank& rank,
                                      const Local& local) const {
    Ranks& ranks = rank.ranks;
    if (source == kShardedMatrix) {
      return HaveSamePattern(shard, ShardOf(*rank.Get<ResidentShard>(other).matrix), rank.stream);
    }
    if (source != kWholeMatrix) return true;
    // The other fits on rank 0, and so does this pattern.
    const int self = ranks.rank();
    const Partition rows = shard.rows.WithEnd();
    CsrPattern own{shard.rows.total(), shard.halo.items().total()};
    SPARSED_ASSIGN_OR_RETURN(own.offsets,
                             ListOffsets(shard, 0, rows.count(self), old.entries.first(self),
                                         IndexTypeFor(old.entries.total()), rank.stream));
    SPARSED_ASSIGN_OR_RETURN(own.offsets, ranks.Gather(own.offsets, rows, 1, rank.stream));
    SPARSED_ASSIGN_OR_RETURN(
        const ListedEntries entries,
        ListEntries(shard, 0, shard.entries(), EntryOrder::kStored, rank.stream));
    SPARSED_ASSIGN_OR_RETURN(own.indices,
                             ranks.Gather(entries.indices, old.entries, 1, rank.stream));
    SPARSED_ASSIGN_OR_RETURN(
        const int64_t row,
        self == 0 ? FindDifferentRow(own, local.given.pattern, rank.stream) : own.rows);
    SPARSED_ASSIGN_OR_RETURN(const bool differ, ranks.Any(row < own.rows));
    return !differ;
  }

  absl::StatusOr<DeviceArray> ValuesFor(const ResidentShard& old, const Shard& shard, Rank& rank,
                                        const Local& local) const {
    if (source == kShardedMatrix) return ShardOf(*rank.Get<ResidentShard>(other).matrix).values;
    DeviceArray values = OrEmpty(local.given.values, dtype);
    if (source == kUploadOrder) {
      EntryMap map;
      SPARSED_ASSIGN_OR_RETURN(map.order, Collect(old.upload_map.order, rank));
      SPARSED_ASSIGN_OR_RETURN(map.starts, Collect(old.upload_map.starts, rank));
      SPARSED_ASSIGN_OR_RETURN(values, MapValues(map, values, rank.stream));
    }
    SPARSED_ASSIGN_OR_RETURN(values, rank.ranks.Scatter(values, old.entries, 1, rank.stream));
    return ArrangeValues(shard, values, EntryOrder::kStored, rank.stream);
  }

  int64_t matrix, other, result;
  Source source;
  DType dtype;
};

absl::Status Start(const Argument& a, const Argument& values, bool mapped, StepContext& step) {
  const auto differ = [=] {
    return Mismatch("{} has another pattern than {}: put it as a new matrix", values.label(),
                    a.label());
  };
  const ShardedMatrix& matrix = *step[a.slot].sharded();
  const Value& given = step[values.slot];
  ValueLayout layout = matrix.layout();
  layout.type.dtype = layout.arrays[kValues].dtype = values.dtype;
  if (values.kind != Kind::kDense && given.type().entries != layout.type.entries) return differ();

  const auto object = matrix.group().NewObject();
  ReplaceValues command{matrix.id(), 0, object->id(),
                        mapped ? ReplaceValues::kUploadOrder : ReplaceValues::kStoredOrder,
                        values.dtype};
  const auto local = std::make_shared<ReplaceValues::Local>();
  local->given.values = given.values();
  if (given.sharded() != nullptr) {
    command.source = ReplaceValues::kShardedMatrix;
    command.other = given.sharded()->id();
  } else if (given.matrix() != nullptr) {
    command.source = ReplaceValues::kWholeMatrix;
    local->given = given.matrix()->csr();
  }
  return RunOnGroup(matrix.group(), command, local, step, [=](StepContext& done) {
    if (local->patterns_differ) return differ();
    done.outputs[0] = Value(std::make_shared<ShardedMatrix>(object, layout, local->shards));
    return absl::OkStatus();
  });
}

}  // namespace

Kernel ShardedWithValues(const Argument& a, const Argument& values, bool mapped) {
  ValueType type = a;
  type.dtype = values.dtype;
  return GroupKernel({type}, std::bind_front(Start, a, values, mapped));
}

}  // namespace sparsed
