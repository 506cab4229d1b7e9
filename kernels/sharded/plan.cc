// The product of a sharded matrix with vectors that are split like its columns:
//   result = alpha * own * x + beta * y       while the ghosts of x are on their way
//   result += alpha * border * ghosts         on the rows that have entries in the border
#include "kernels/ops/spmv.h"
#include "kernels/ops/take.h"
#include "kernels/sharded/kernels.h"

namespace sparsed {
namespace {

class ShardPlan final : public SpmvPlan {
 public:
  ShardPlan(const Shard& shard, std::shared_ptr<const SpmvPlan> own, FilledRows filled,
            std::unique_ptr<SpmvPlan> border)
      : shard_(shard),
        own_(std::move(own)),
        filled_(std::move(filled)),
        border_(std::move(border)) {
    shard_.DropValues();
  }

  absl::Status Multiply(const SpmvOperands& p, Stream& stream) const override {
    const DeviceArray own = p.values.View(0, shard_.own.pattern.entries());
    const auto multiply_own = [&] {
      return own_->Multiply({own, p.x, p.y, p.result, p.alpha, p.beta, p.width, p.gamma}, stream);
    };
    return AddBorder(p, stream, multiply_own).status();
  }

  absl::Status MultiplyTogether(std::span<const SpmvOperands> products,
                                Stream& stream) const override {
    for (const SpmvOperands& product : products) SPARSED_RETURN_IF_ERROR(Multiply(product, stream));
    return absl::OkStatus();
  }

  // The numbers add up to this rank's part of the dot product.
  absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray& values, const DeviceArray& x,
                                             const DeviceArray& result,
                                             Stream& stream) const override {
    const DeviceArray own = values.View(0, shard_.own.pattern.entries());
    DeviceArray terms[2];
    const auto multiply_own = [&]() -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(terms[0], own_->MultiplyAndDot(own, x, result, stream));
      return absl::OkStatus();
    };
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray added,
                             AddBorder({values, x, result, result}, stream, multiply_own));
    SPARSED_ASSIGN_OR_RETURN(terms[1],
                             SPARSED_DISPATCH(stream, DotItems(added, filled_.rows, x, stream)));
    return Concatenate(terms, 1, stream);
  }

  int64_t bytes() const override {
    return filled_.rows.bytes() + filled_.pattern.offsets.bytes() + border_->bytes();
  }
  const char* name() const override { return "sharded"; }
  SpmvLayout layout() const override { return own_->layout(); }

 private:
  // Returns what it has added to the filled rows.
  absl::StatusOr<DeviceArray> AddBorder(const SpmvOperands& p, Stream& stream,
                                        absl::FunctionRef<absl::Status()> multiply_own) const {
    const Halo& halo = shard_.halo;
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray ghosts,
                             stream.Allocate(p.x.dtype(), halo.ghosts().size() * p.width));
    SPARSED_RETURN_IF_ERROR(halo.Fetch(p.x, ghosts, p.width, stream, multiply_own));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray sums,
                             stream.Allocate(p.x.dtype(), filled_.rows.size() * p.width));
    const DeviceArray values = p.values.View(shard_.border_start(), filled_.pattern.entries());
    SPARSED_RETURN_IF_ERROR(
        border_->Multiply({values, ghosts, sums, sums, p.alpha, 0, p.width}, stream));
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, AddItems(sums, filled_.rows, p.result, stream)));
    return sums;
  }

  Shard shard_;  // Without values.
  const std::shared_ptr<const SpmvPlan> own_;
  const FilledRows filled_;  // Of the border, which in most rows has no entry.
  const std::unique_ptr<SpmvPlan> border_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanShard(const Shard& shard,
                                                          std::shared_ptr<const SpmvPlan> own,
                                                          const SpmvPlanOptions& options,
                                                          Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(FilledRows filled,
                           SPARSED_DISPATCH(stream, DropEmptyRows(shard.border.pattern, stream)));
  SPARSED_ASSIGN_OR_RETURN(auto border, PlanSpmv(filled.pattern, stream, options));
  return std::make_shared<ShardPlan>(shard, std::move(own), std::move(filled), std::move(border));
}

}  // namespace sparsed
