#include "kernels/solvers/preconditioners/amg/sharding.h"

#include "kernels/ops/sparse.h"
#include "kernels/ops/spmv.h"
#include "kernels/sharded/kernels.h"
#include "kernels/sparse/assemble.h"
#include "kernels/sparse/build.h"
#include "kernels/sparse/take.h"

namespace sparsed::amg {

absl::StatusOr<DeviceArray> CoarseMap::Extend(const DeviceArray& vector, int width,
                                              Stream& stream) const {
  if (!replicated) return halo.Extend(vector, width, stream);
  return SPARSED_DISPATCH(stream, TakeItems(vector, global_numbers, width, stream));
}

absl::StatusOr<DeviceArray> CoarseMap::Contract(const DeviceArray& extended, int width,
                                                Stream& stream) const {
  if (halo.ranks() == nullptr) return extended;
  DeviceArray own = extended.View(0, halo.own_count() * width);
  if (!replicated) return own;
  const Partition elements = halo.items().Times(width);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray whole, stream.Allocate(own.dtype(), elements.total()));
  SPARSED_RETURN_IF_ERROR(halo.ranks()->Replicate(own, elements, whole, stream));
  return whole;
}

absl::Status Distribute(Ranks& ranks, Csr own, const Partition& rows, LevelMatrix& level,
                        Stream& stream) {
  if (!level.symmetric) {
    SPARSED_ASSIGN_OR_RETURN(const Shard bare, SplitRows(ranks, own, rows, rows, 1, stream));
    SPARSED_ASSIGN_OR_RETURN(const Csr transpose, TransposeShard(bare, stream));
    SPARSED_ASSIGN_OR_RETURN(own, Add(1, own, 0, transpose, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(
      level.shard, SplitRows(ranks, std::exchange(own, {}), rows, rows, level.node_size, stream));
  SPARSED_ASSIGN_OR_RETURN(level.a, JoinShard(level.shard, EntryOrder::kExtended, stream));
  level.shard.DropValues();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanLevel(const LevelMatrix& level,
                                                          Stream& stream) {
  if (level.ranks() == nullptr) return PlanSpmv(level.a.pattern, stream, kPlanOptions);
  SPARSED_ASSIGN_OR_RETURN(auto own, PlanSpmv(level.shard.own.pattern, stream, kPlanOptions));
  return PlanShard(level.shard, std::move(own), kPlanOptions, stream);
}

absl::StatusOr<DeviceArray> TransposeValues(const LevelMatrix& level, const DeviceArray& values,
                                            Stream& stream) {
  const Shard& shard = level.shard;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray arranged,
                           ArrangeValues(shard, values, EntryOrder::kExtended, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr transpose, TransposeShard(shard.WithValues(arranged), stream));
  SPARSED_ASSIGN_OR_RETURN(arranged,
                           ArrangeValues(shard, transpose.values, EntryOrder::kStored, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr joined,
                           JoinShard(shard.WithValues(arranged), EntryOrder::kExtended, stream));
  return joined.values;
}

absl::StatusOr<Aggregates> NumberAggregates(const DeviceArray& roots, int64_t nodes,
                                            const Halo& halo, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray numbers,
      SPARSED_DISPATCH(stream, CountRoots(roots, halo.first(), nodes, stream)));
  Aggregates result;
  SPARSED_ASSIGN_OR_RETURN(result.count, stream.ReadIndex(numbers, nodes));
  SPARSED_ASSIGN_OR_RETURN(numbers,
                           SPARSED_DISPATCH(stream, CastIndices(numbers, DType::kI32, stream)));
  if (halo.ranks() == nullptr) {
    SPARSED_ASSIGN_OR_RETURN(result.of_node,
                             SPARSED_DISPATCH(stream, TakeItems(numbers, roots, 1, stream)));
    return result;
  }

  // A root may be several ties away from its node, and so is not always in the level's own halo.
  Ranks& ranks = *halo.ranks();
  SPARSED_ASSIGN_OR_RETURN(Partition aggregates, ranks.PartitionOf(result.count));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray own,
                           SPARSED_DISPATCH(stream, CountFrom(aggregates.first(ranks.rank()),
                                                              result.count + 1, {}, stream)));
  SPARSED_ASSIGN_OR_RETURN(
      numbers, SPARSED_DISPATCH(stream, TakeItems(own, numbers.View(0, nodes), 1, stream)));
  SPARSED_ASSIGN_OR_RETURN(const Halo of_roots, Halo::For(ranks, halo.items(), roots, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(numbers, of_roots.Extend(numbers, 1, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Renumber(roots, of_roots, stream)));
  SPARSED_ASSIGN_OR_RETURN(result.of_node,
                           SPARSED_DISPATCH(stream, TakeItems(numbers, roots, 1, stream)));

  SPARSED_ASSIGN_OR_RETURN(result.halo,
                           Halo::For(ranks, std::move(aggregates), result.of_node, 1, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Renumber(result.of_node, result.halo, stream)));
  result.count += result.halo.ghosts().size();
  return result;
}

absl::StatusOr<Csr> ExtendProlongator(const LevelMatrix& level, const Csr& prolongator,
                                      const CoarseMap& map, Stream& stream) {
  if (level.ranks() == nullptr) return prolongator;
  Csr own = prolongator;
  own.pattern.columns = map.halo.items().total();
  SPARSED_ASSIGN_OR_RETURN(
      own.pattern.indices,
      SPARSED_DISPATCH(stream, TakeItems(map.global_numbers, own.pattern.indices, 1, stream)));
  SPARSED_ASSIGN_OR_RETURN(own, SortRows(own, int64_t{kMaxSources} * level.width, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr ghosts, level.shard.halo.FetchRows(own, stream));
  const PlacedBlock blocks[] = {{own}, {ghosts, own.pattern.rows}};
  return JoinBlocks(blocks, level.a.pattern.columns, own.pattern.columns, stream);
}

absl::StatusOr<Csr> SumCoarseRows(const Csr& terms, const CoarseMap& map, Stream& stream) {
  const int64_t count = map.halo.own_count();
  SPARSED_ASSIGN_OR_RETURN(
      Csr others, TakeRows(terms, Indices::Range(count, terms.pattern.rows - count), stream));
  SPARSED_ASSIGN_OR_RETURN(others, map.halo.SumAtOwners(others, stream));
  SPARSED_ASSIGN_OR_RETURN(const Csr own, TakeRows(terms, Indices::Range(0, count), stream));
  return Add(1, own, 1, others, stream);
}

}  // namespace sparsed::amg
