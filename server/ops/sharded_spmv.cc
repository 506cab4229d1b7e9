// Rank 0 scatters x, every rank multiplies by its shard, and rank 0 gathers the result.
#include "server/ops/group_step.h"
#include "server/ops/sharded.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

// The parts of a shard as matrices that keep their transposes. Each has a Pattern of its own, since
// one that is shared through with_values would not give its caches up.
struct ShardParts {
  int64_t bytes() const { return own->cache_bytes() + border->cache_bytes(); }

  std::shared_ptr<const Matrix> own, border;
};

absl::Status MultiplyTransposed(const Matrix& a, const DeviceArray& x, const DeviceArray& y,
                                const DeviceArray& result, double alpha, double beta, int64_t width,
                                CacheClaims& claims, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const auto transpose, a.Transpose(stream, claims));
  SPARSED_ASSIGN_OR_RETURN(const auto plan, transpose->pattern()->Plan(false, stream, claims));
  return plan->Multiply({transpose->values(), x, y, result, alpha, beta, width}, stream);
}

struct Multiply {
  struct Local {
    DeviceArray x, y, result;
  };

  absl::Status Run(Rank& rank, Local& local) const {
    Ranks& ranks = rank.ranks;
    Stream& stream = rank.stream;
    const Matrix& a = *rank.Get<ResidentShard>(matrix).matrix;
    const Shard shard = ShardOf(a);
    const Partition& inner = transpose ? shard.rows : shard.halo.items();
    const Partition& outer = transpose ? shard.halo.items() : shard.rows;
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray x,
                             ranks.Scatter(OrEmpty(local.x, dtype), inner, width, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray result,
                             stream.Allocate(dtype, outer.count(ranks.rank()) * width));
    SPARSED_ASSIGN_OR_RETURN(
        const DeviceArray y,
        beta == 0 ? result : ranks.Scatter(OrEmpty(local.y, dtype), outer, width, stream));
    CacheClaims claims;
    if (transpose) {
      SPARSED_RETURN_IF_ERROR(ByTranspose(a, shard, x, y, result, claims, stream));
    } else {
      SPARSED_ASSIGN_OR_RETURN(const auto plan, PlanOf(a, /*vendor=*/false, stream, claims));
      SPARSED_RETURN_IF_ERROR(
          plan->Multiply({shard.values, x, y, result, alpha, beta, width}, stream));
    }
    SPARSED_ASSIGN_OR_RETURN(local.result, ranks.Gather(result, outer, width, stream));
    claims.Confirm();
    return absl::OkStatus();
  }

  // The border's terms belong to other ranks, and travel while the own columns are multiplied.
  absl::Status ByTranspose(const Matrix& a, const Shard& shard, const DeviceArray& x,
                           const DeviceArray& y, const DeviceArray& result, CacheClaims& claims,
                           Stream& stream) const {
    const auto make = [&] {
      return Shared<ShardParts>(
          ShardParts{std::make_shared<Matrix>(a.pattern()->WithoutCaches(), a.values()),
                     std::make_shared<Matrix>(shard.border)});
    };
    SPARSED_ASSIGN_OR_RETURN(const auto parts, a.analyses().Get<ShardParts>(0, claims, make));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray terms,
                             stream.Allocate(dtype, shard.halo.ghosts().size() * width));
    SPARSED_RETURN_IF_ERROR(
        MultiplyTransposed(*parts->border, x, terms, terms, alpha, 0, width, claims, stream));
    return shard.halo.AddToOwners(terms, result, width, stream, [&] {
      return MultiplyTransposed(*parts->own, x, y, result, alpha, beta, width, claims, stream);
    });
  }

  int64_t matrix;
  bool transpose;
  DType dtype;
  int64_t width;
  double alpha, beta;
};

}  // namespace

Kernel ShardedSpmv(const v1::Spmv& op, const Argument& a, const Argument& x, const Argument& y,
                   const Shape& shape) {
  const auto run = [&op, a = a.slot, x = x.slot, y = y.slot, shape](StepContext& step) {
    const ShardedMatrix& matrix = *step[a].sharded();
    const Multiply command{matrix.id(),
                           op.transpose(),
                           step[x].values().dtype(),
                           shape.size() == 2 ? shape[1] : 1,
                           op.has_alpha() ? op.alpha() : 1,
                           op.beta()};
    const auto local = std::make_shared<Multiply::Local>(
        Multiply::Local{step[x].values(), y == kNoSlot ? DeviceArray() : step[y].values()});
    return RunOnGroup(matrix.group(), command, local, step, [=](StepContext& done) {
      done.algorithm = "sharded";
      return done.Return(shape, local->result);
    });
  };
  return GroupKernel({ValueType::Dense(x.dtype, shape)}, run);
}

}  // namespace sparsed
