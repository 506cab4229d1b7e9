// The entries of a square matrix, or of one rank's shard of it, with their mirror images.
#pragma once

#include "kernels/sharded/shard_view.h"

namespace sparsed {

template <typename T>
class SquareView : public ShardView {
 public:
  // `mirror` is the shard's MirrorBorder. Only Mirrored needs it, and only for a ghost.
  explicit SquareView(const Shard& shard, const Csr& mirror = {})
      : ShardView(shard),
        values(shard.values.data<T>()),
        mirror_(mirror.pattern),
        mirror_values_(mirror.values.data<T>()) {}

  // Of entry (row, column), or zero.
  SPARSED_HOST_DEVICE double ValueAt(int64_t row, int64_t column) const {
    const PatternView::Place place = Find(row, column);
    return place.found ? values[place.entry] : 0;
  }
  // Of entry (column, row), or zero.
  SPARSED_HOST_DEVICE double Mirrored(int64_t row, int64_t column) const {
    if (column < rows) return ValueAt(column, row);
    const PatternView::Place place = mirror_.Find(row, halo.Global(column));
    return place.found ? mirror_values_[place.entry] : 0;
  }

  const T* values;

 private:
  PatternView mirror_;
  const T* mirror_values_;
};

}  // namespace sparsed
