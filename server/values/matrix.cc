#include "server/values/matrix.h"

#include "kernels/ops/assemble.h"
#include "kernels/ops/blocksparse.h"
#include "kernels/ops/spmv.h"
#include "server/values/product_cache.h"

namespace sparsed {
namespace {

using enum AnalysisCache::Retention;

// The variants of a plan. Ours is built at the upload, and stays with its pattern.
constexpr int64_t kOurs = 0;
constexpr int64_t kVendor = 1;

// The pattern's transpose is counted with the pattern.
struct TransposedMatrix {
  int64_t bytes() const { return own_values ? matrix->values().bytes() : 0; }

  std::shared_ptr<const Matrix> matrix;
  bool own_values;
};

}  // namespace

Pattern::~Pattern() {
  if (const std::shared_ptr<ProductCache> cache = products_.lock()) cache->Forget(this);
}

void Pattern::EvictOnDestruction(const std::weak_ptr<ProductCache>& cache) const {
  std::call_once(products_set_, [&] { products_ = cache; });
}

absl::StatusOr<std::shared_ptr<const SpmvPlan>> Pattern::Plan(bool vendor, Stream& stream,
                                                              CacheClaims& claims) const {
  if (vendor) {
    return analyses_.Get<SpmvPlan>(kVendor, claims, [&] { return PlanVendorSpmv(csr(), stream); });
  }
  return analyses_.Get<SpmvPlan>(
      kOurs, claims, [&] { return PlanSpmv(csr(), stream, spmv_); }, kPermanent);
}

absl::StatusOr<std::shared_ptr<const BlockSparsePlan>> Pattern::BlockPlan(
    bool vendor, Stream& stream, CacheClaims& claims) const {
  if (vendor) {
    return analyses_.Get<BlockSparsePlan>(kVendor, claims,
                                          [&] { return PlanVendorBlockSparse(layout_, stream); });
  }
  return analyses_.Get<BlockSparsePlan>(
      kOurs, claims, [&] { return PlanBlockSparse(layout_, stream); }, kPermanent);
}

absl::Status Pattern::Analyse(Stream& stream) const {
  CacheClaims claims;
  SPARSED_RETURN_IF_ERROR(block_size() == 0 ? Plan(/*vendor=*/false, stream, claims).status()
                                            : BlockPlan(/*vendor=*/false, stream, claims).status());
  claims.Confirm();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Pattern::Transposed>> Pattern::Transpose(
    Stream& stream, CacheClaims& claims) const {
  const auto build = [&]() -> absl::StatusOr<Transposed> {
    SPARSED_ASSIGN_OR_RETURN(const Assembly assembly, sparsed::Transpose(csr(), stream));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    return Transposed{std::make_shared<Pattern>(assembly.pattern), assembly.map};
  };
  return analyses_.Get<Transposed>(0, claims, [&] { return Shared(build()); });
}

int64_t Pattern::bytes() const {
  return csr().bytes() + upload_map_.bytes() + analyses_.bytes(kPermanent) + cache_bytes();
}

int64_t Pattern::cache_bytes() const { return analyses_.bytes(kEvictable); }

std::shared_ptr<const Pattern> Pattern::WithoutCaches() const {
  const auto bare = std::make_shared<Pattern>(layout_, order_, upload_map_, spmv_);
  bare->analyses_.SharePermanent(analyses_);
  return bare;
}

absl::StatusOr<std::shared_ptr<const Matrix>> Matrix::Transpose(Stream& stream,
                                                                CacheClaims& claims) const {
  SPARSED_ASSIGN_OR_RETURN(const auto pattern, pattern_->Transpose(stream, claims));
  const auto build = [&]() -> absl::StatusOr<TransposedMatrix> {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, MapValues(pattern->map, values_, stream));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    return TransposedMatrix{std::make_shared<Matrix>(pattern->pattern, values),
                            values.data() != values_.data()};
  };
  SPARSED_ASSIGN_OR_RETURN(const auto transposed, analyses_.Get<TransposedMatrix>(
                                                      0, claims, [&] { return Shared(build()); }));
  return transposed->matrix;
}

std::shared_ptr<const Matrix> Matrix::known_transpose() const {
  const auto transposed = analyses_.Peek<TransposedMatrix>();
  return transposed == nullptr ? nullptr : transposed->matrix;
}

int64_t Matrix::bytes() const {
  return pattern_->bytes() + values_.bytes() + analyses_.bytes(kPermanent) +
         analyses_.bytes(kEvictable);
}

int64_t Matrix::cache_bytes() const {
  return analyses_.bytes(kEvictable) + (owns_pattern() ? pattern_->cache_bytes() : 0);
}

std::shared_ptr<const Matrix> Matrix::WithoutCaches() const {
  const bool renew = owns_pattern() && pattern_->cache_bytes() > 0;
  const auto bare = std::make_shared<Matrix>(renew ? pattern_->WithoutCaches() : pattern_, values_);
  bare->analyses_.SharePermanent(analyses_);
  return bare;
}

}  // namespace sparsed
