#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

// A piece passes through each device, which may have little room beside its shard.
constexpr int64_t kPieceElements = 1 << 17;

// Brings some elements of an array to rank 0's host.
struct ReadPiece {
  struct Local {
    DeviceArray elements;
  };

  absl::Status Run(Rank& rank, Local& local) const {
    const auto& resident = rank.Get<ResidentShard>(matrix);
    const Shard shard = ShardOf(*resident.matrix);
    const SpreadArray* map = which == kMapOrder    ? &resident.upload_map.order
                             : which == kMapStarts ? &resident.upload_map.starts
                                                   : nullptr;
    const Partition all = map != nullptr      ? map->elements
                          : which == kOffsets ? shard.rows.WithEnd()
                                              : resident.entries;
    const Partition piece = all.Window(first, count);
    const int self = rank.ranks.rank();
    const int64_t skipped = std::clamp<int64_t>(first - all.first(self), 0, all.count(self));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray own, map != nullptr
                                                        ? map->own.View(skipped, piece.count(self))
                                                        : List(shard, resident.entries.first(self),
                                                               skipped, piece.count(self), rank));
    SPARSED_ASSIGN_OR_RETURN(local.elements, rank.ranks.Gather(own, piece, 1, rank.ranks.host()));
    return absl::OkStatus();
  }

  // On the host.
  absl::StatusOr<DeviceArray> List(const Shard& shard, int64_t first_entry, int64_t skipped,
                                   int64_t length, Rank& rank) const {
    DeviceArray listed;
    if (which == kOffsets) {
      SPARSED_ASSIGN_OR_RETURN(
          listed, ListOffsets(shard, skipped, length, first_entry, dtype, rank.stream));
    } else {
      SPARSED_ASSIGN_OR_RETURN(
          const ListedEntries entries,
          ListEntries(shard, skipped, length, EntryOrder::kStored, rank.stream));
      listed = which == kValues ? entries.values : entries.indices;
    }
    SPARSED_ASSIGN_OR_RETURN(DeviceArray copy, rank.ranks.host().Allocate(dtype, length));
    SPARSED_RETURN_IF_ERROR(rank.stream.CopyToHost(copy.data(), listed.data(), copy.bytes()));
    return copy;
  }

  int64_t matrix;
  ValueArray which;
  DType dtype;
  int64_t first, count;
};

}  // namespace

absl::Status ShardedMatrix::Read(ValueArray which, int64_t offset, std::span<std::byte> to) const {
  const ChargeTo nobody(nullptr);
  const DType dtype = layout_.arrays[which].dtype;
  const int64_t size = SizeOf(dtype);
  while (!to.empty()) {
    const int64_t skipped = offset % size;
    const int64_t count = std::min(CeilDiv(skipped + std::ssize(to), size), kPieceElements);
    const auto piece = std::make_shared<ReadPiece::Local>();
    SPARSED_RETURN_IF_ERROR(
        group().Run(ReadPiece{id(), which, dtype, offset / size, count}, piece));
    const int64_t bytes = std::min(count * size - skipped, std::ssize(to));
    std::copy_n(piece->elements.data() + skipped, bytes, to.begin());
    to = to.subspan(bytes);
    offset += bytes;
  }
  return absl::OkStatus();
}

Shard ShardOf(const Matrix& matrix) {
  const auto analysis = matrix.analyses().Peek<ShardAnalysis>();
  return analysis == nullptr ? Shard(matrix.csr()) : analysis->shard;
}

absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanOf(const Matrix& matrix, bool vendor,
                                                       Stream& stream, CacheClaims& claims) {
  if (const auto analysis = matrix.analyses().Peek<ShardAnalysis>()) return analysis->plan;
  return matrix.pattern()->Plan(vendor, stream, claims);
}

absl::StatusOr<std::vector<ShardSize>> ResidentShard::Hold(std::shared_ptr<const Pattern> pattern,
                                                           ShardAnalysis analysis) {
  const Shard shard = analysis.shard;
  matrix = std::make_shared<Matrix>(std::move(pattern), shard.own.values);
  CacheClaims claims;
  const auto make = [&] { return Shared<ShardAnalysis>(std::move(analysis)); };
  SPARSED_RETURN_IF_ERROR(
      matrix->analyses().Get<ShardAnalysis>(0, claims, make, AnalysisCache::kPermanent).status());
  claims.Confirm();
  return shard.ranks()->AllGather(ShardSize{shard.first_row(), shard.own.pattern.rows,
                                            shard.entries(), shard.halo.ghosts().size(),
                                            matrix->bytes()});
}

}  // namespace sparsed
