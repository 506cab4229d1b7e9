#include "server/values/matrix.h"

#include "kernels/ops/assemble.h"
#include "kernels/ops/blocksparse.h"
#include "kernels/ops/spmv.h"
#include "kernels/solvers/linear_system.h"
#include "server/values/product_cache.h"

namespace sparsed {
namespace {

template <typename T>
absl::StatusOr<std::shared_ptr<const T>> Shared(absl::StatusOr<T> built) {
  if (!built.ok()) return built.status();
  return std::make_shared<T>(*std::move(built));
}

template <typename T>
int64_t BytesOf(const Cached<T>& cached) {
  const auto built = cached.Peek();
  return built != nullptr ? built->bytes() : 0;
}

}  // namespace

Pattern::~Pattern() {
  if (const std::shared_ptr<ProductCache> cache = products_.lock()) cache->Forget(this);
}

void Pattern::TellAtEnd(const std::weak_ptr<ProductCache>& cache) const {
  std::call_once(told_, [&] { products_ = cache; });
}

absl::StatusOr<std::shared_ptr<const SpmvPlan>> Pattern::Plan(bool vendor, Stream& stream,
                                                              CacheClaims& claims) const {
  if (vendor) return vendor_plan_.Get(claims, [&] { return PlanVendorSpmv(csr(), stream); });
  return plan_.Get(claims, [&] { return PlanSpmv(csr(), stream, spmv_); });
}

absl::StatusOr<std::shared_ptr<const BlockSparsePlan>> Pattern::BlockPlan(
    bool vendor, Stream& stream, CacheClaims& claims) const {
  if (vendor)
    return vendor_block_plan_.Get(claims, [&] { return PlanVendorBlockSparse(layout_, stream); });
  return block_plan_.Get(claims, [&] { return PlanBlockSparse(layout_, stream); });
}

absl::Status Pattern::Analyse(Stream& stream) const {
  CacheClaims claims;
  SPARSED_RETURN_IF_ERROR(block_size() == 0 ? Plan(/*vendor=*/false, stream, claims).status()
                                            : BlockPlan(/*vendor=*/false, stream, claims).status());
  claims.Confirm();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const OnChipPlan>> Pattern::OnChip(DType dtype, int block_size,
                                                                  Stream& stream,
                                                                  CacheClaims& claims) const {
  return on_chip_plans_[{dtype, block_size}].Get(
      claims, [&] { return Shared(PlanOnChip(csr(), dtype, block_size, stream)); });
}

absl::StatusOr<std::shared_ptr<const Pattern::Transposed>> Pattern::Transpose(
    Stream& stream, CacheClaims& claims) const {
  return transposed_.Get(claims, [&]() -> absl::StatusOr<std::shared_ptr<const Transposed>> {
    SPARSED_ASSIGN_OR_RETURN(const Assembly assembly, sparsed::Transpose(csr(), stream));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    return std::make_shared<Transposed>(
        Transposed{std::make_shared<Pattern>(assembly.pattern), assembly.map});
  });
}

int64_t Pattern::bytes() const {
  return csr().bytes() + upload_map_.bytes() + BytesOf(plan_) + BytesOf(block_plan_) +
         cache_bytes();
}

std::shared_ptr<const Pattern> Pattern::WithoutCaches() const {
  const auto bare = std::make_shared<Pattern>(layout_, order_, upload_map_, spmv_);
  bare->plan_ = plan_;
  bare->block_plan_ = block_plan_;
  return bare;
}

int64_t Pattern::cache_bytes() const {
  int64_t bytes = on_chip_plans_.bytes() + BytesOf(vendor_plan_) + BytesOf(vendor_block_plan_);
  if (const auto transposed = transposed_.Peek()) {
    bytes += transposed->pattern->bytes() + transposed->map.bytes();
  }
  return bytes;
}

absl::StatusOr<std::shared_ptr<const Matrix>> Matrix::Transpose(Stream& stream,
                                                                CacheClaims& claims) const {
  SPARSED_ASSIGN_OR_RETURN(const auto transposed, pattern_->Transpose(stream, claims));
  return transposed_.Get(claims, [&]() -> absl::StatusOr<std::shared_ptr<const Matrix>> {
    SPARSED_ASSIGN_OR_RETURN(DeviceArray values, MapValues(transposed->map, values_, stream));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    return std::make_shared<Matrix>(transposed->pattern, std::move(values));
  });
}

absl::StatusOr<std::optional<Asymmetry>> Matrix::FindAsymmetry(Stream& stream,
                                                               CacheClaims& claims) const {
  const auto find = [&] { return Shared(sparsed::FindAsymmetry(csr(), stream)); };
  SPARSED_ASSIGN_OR_RETURN(const auto found, asymmetry_.Get(claims, find));
  return *found;
}

absl::StatusOr<Preconditioner> Matrix::InvertDiagonalBlocks(int block_size, Stream& stream,
                                                            CacheClaims& claims) const {
  const auto invert = [&] {
    return Shared(sparsed::InvertDiagonalBlocks(csr(), block_size, stream));
  };
  SPARSED_ASSIGN_OR_RETURN(const auto inverted, preconditioners_[block_size].Get(claims, invert));
  return *inverted;
}

int64_t Matrix::bytes() const { return pattern_->bytes() + values_.bytes() + own_cache_bytes(); }

int64_t Matrix::cache_bytes() const {
  return own_cache_bytes() + (owns_pattern() ? pattern_->cache_bytes() : 0);
}

std::shared_ptr<const Matrix> Matrix::WithoutCaches() const {
  const bool renew = owns_pattern() && pattern_->cache_bytes() > 0;
  return std::make_shared<Matrix>(renew ? pattern_->WithoutCaches() : pattern_, values_);
}

int64_t Matrix::own_cache_bytes() const {
  const auto transposed = transposed_.Peek();
  const bool copied = transposed != nullptr && transposed->values_.data() != values_.data();
  return (copied ? values_.bytes() : 0) + preconditioners_.bytes();
}

}  // namespace sparsed
