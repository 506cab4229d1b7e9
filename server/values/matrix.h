// A resident sparse or block-sparse matrix, and what has been worked out about it.
#pragma once

#include <memory>
#include <mutex>

#include "kernels/blocksparse/plan.h"
#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"
#include "server/values/analysis_cache.h"

namespace sparsed {

class ProductCache;

// How the entries of an upload relate to the stored ones.
struct UploadOrder {
  bool reordered = false;
  // If it reordered: whether the map was kept, and how many entries were uploaded.
  bool mapped = false;
  int64_t entries = 0;
  bool computed = false;  // There was no upload: a step made the pattern.

  bool operator==(const UploadOrder&) const = default;
};

// Shared by all the matrices that differ only in their values. Thread-safe.
class Pattern {
 public:
  explicit Pattern(const CsrPattern& csr, UploadOrder order = {.computed = true},
                   EntryMap upload_map = {}, SpmvPlanOptions spmv = {})
      : Pattern(BsrPattern{csr.rows, csr.columns, 0, csr}, order, std::move(upload_map), spmv) {}
  explicit Pattern(BsrPattern bsr, UploadOrder order = {.computed = true}, EntryMap upload_map = {},
                   SpmvPlanOptions spmv = {})
      : layout_(std::move(bsr)), order_(order), upload_map_(std::move(upload_map)), spmv_(spmv) {}

  ~Pattern();

  Shape shape() const { return {layout_.rows, layout_.columns}; }
  // Zero unless it is block-sparse.
  int block_size() const { return layout_.block_size; }
  // Where its entries are, or its blocks.
  const CsrPattern& csr() const { return layout_.blocks; }
  const BsrPattern& bsr() const { return layout_; }
  const UploadOrder& upload_order() const { return order_; }
  const EntryMap& upload_map() const { return upload_map_; }
  const SpmvPlanOptions& spmv_options() const { return spmv_; }

  absl::StatusOr<std::shared_ptr<const SpmvPlan>> Plan(bool vendor, Stream& stream,
                                                       CacheClaims& claims) const;
  // Our own, or null if nothing has needed it yet.
  std::shared_ptr<const SpmvPlan> known_plan() const { return analyses_.Peek<SpmvPlan>(); }

  absl::StatusOr<std::shared_ptr<const BlockSparsePlan>> BlockPlan(bool vendor, Stream& stream,
                                                                   CacheClaims& claims) const;

  // Builds and keeps our own plan of whichever kind it takes.
  absl::Status Analyse(Stream& stream) const;
  bool is_analysed() const {
    return known_plan() != nullptr || analyses_.Peek<BlockSparsePlan>() != nullptr;
  }

  // Holds those plans, the transpose, and whatever else depends on the pattern alone.
  const AnalysisCache& analyses() const { return analyses_; }

  struct Transposed {
    int64_t bytes() const { return pattern->bytes() + map.bytes(); }

    std::shared_ptr<const Pattern> pattern;
    EntryMap map;
  };
  absl::StatusOr<std::shared_ptr<const Transposed>> Transpose(Stream& stream,
                                                              CacheClaims& claims) const;

  // The destructor evicts this pattern's SpGEMM results from `cache`. Only the first call has an
  // effect.
  void EvictOnDestruction(const std::weak_ptr<ProductCache>& cache) const;

  int64_t bytes() const;
  // Those of them that WithoutCaches leaves out: all that was worked out but our own plan.
  int64_t cache_bytes() const;
  std::shared_ptr<const Pattern> WithoutCaches() const;

 private:
  const BsrPattern layout_;
  const UploadOrder order_;
  const EntryMap upload_map_;
  const SpmvPlanOptions spmv_;
  AnalysisCache analyses_;
  mutable std::once_flag products_set_;
  mutable std::weak_ptr<ProductCache> products_;
};

// Thread-safe.
class Matrix {
 public:
  Matrix(std::shared_ptr<const Pattern> pattern, DeviceArray values)
      : pattern_(std::move(pattern)), values_(std::move(values)) {}
  explicit Matrix(const Csr& csr) : Matrix(std::make_shared<Pattern>(csr.pattern), csr.values) {}
  explicit Matrix(const Bsr& bsr) : Matrix(std::make_shared<Pattern>(bsr.pattern), bsr.values) {}

  const std::shared_ptr<const Pattern>& pattern() const { return pattern_; }
  const DeviceArray& values() const { return values_; }
  Csr csr() const { return {pattern_->csr(), values_}; }
  Bsr bsr() const { return {pattern_->bsr(), values_}; }

  // Of a sparse matrix. Built once, and kept for as long as this matrix lives.
  absl::StatusOr<std::shared_ptr<const Matrix>> Transpose(Stream& stream,
                                                          CacheClaims& claims) const;
  // Null until then.
  std::shared_ptr<const Matrix> known_transpose() const;
  bool has_transpose() const { return known_transpose() != nullptr; }

  // Holds that transpose, and whatever else depends on the values: preconditioners, say.
  const AnalysisCache& analyses() const { return analyses_; }

  // Whether nothing else has its pattern just now.
  bool owns_pattern() const { return pattern_.use_count() == 1; }

  int64_t bytes() const;
  // As for a Pattern. One that other matrices have too keeps its caches.
  int64_t cache_bytes() const;
  std::shared_ptr<const Matrix> WithoutCaches() const;

 private:
  const std::shared_ptr<const Pattern> pattern_;
  const DeviceArray values_;
  AnalysisCache analyses_;
};

}  // namespace sparsed
