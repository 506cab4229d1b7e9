// Reads the two parts of a shard as one matrix, on either backend.
#pragma once

#include "kernels/sharded/shard.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed {

// Turns the extended numbers of a halo into global ones, and back.
class HaloView {
 public:
  HaloView(const Halo& halo, int64_t own_count)
      : first_(halo.first()),
        own_count_(own_count),
        ghosts_(halo.ghosts().data<int32_t>()),
        ghost_count_(halo.ghosts().size()) {}

  SPARSED_HOST_DEVICE bool IsOwn(int64_t global) const {
    return global >= first_ && global < first_ + own_count_;
  }
  SPARSED_HOST_DEVICE int32_t Global(int64_t extended) const {
    return extended < own_count_ ? static_cast<int32_t>(first_ + extended)
                                 : ghosts_[extended - own_count_];
  }
  // It is an own item or a ghost.
  SPARSED_HOST_DEVICE int32_t Extended(int64_t global) const {
    if (IsOwn(global)) return static_cast<int32_t>(global - first_);
    return static_cast<int32_t>(
        own_count_ + PartitionPoint(ghost_count_, [&](int64_t i) { return ghosts_[i] < global; }));
  }

 private:
  int64_t first_;
  int64_t own_count_;
  const int32_t* ghosts_;
  int64_t ghost_count_;
};

// It serves as the rows of ReduceRows. A row's entries are numbered from Offset(row) on.
class ShardView {
 public:
  explicit ShardView(const Shard& shard)
      : rows(shard.own.pattern.rows),
        own(shard.own.pattern),
        halo(shard.halo, shard.own.pattern.columns),
        border_(shard.border.pattern),
        has_border_(shard.border.pattern.entries() > 0),
        own_columns_(static_cast<int32_t>(shard.own.pattern.columns)),
        ghosts_below_(shard.halo.ghosts_below()),
        border_start_(shard.border_start()) {}

  int64_t entries() const { return own.entries() + border_.entries(); }
  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const {
    return own.Offset(row) + (has_border_ ? border_.Offset(row) : 0);
  }
  SPARSED_HOST_DEVICE int64_t RowOf(int64_t entry) const {
    return PartitionPoint(rows, [&](int64_t row) { return Offset(row + 1) <= entry; });
  }

  struct Entry {
    int32_t column;  // Its extended number.
    int64_t place;   // In Shard::values.
  };
  SPARSED_HOST_DEVICE Entry At(int64_t row, int64_t entry,
                               EntryOrder order = EntryOrder::kExtended) const {
    if (!has_border_) return {own.indices[entry], entry};
    // The border's entries that are listed before the row's own, in this row and all above it.
    const int64_t before =
        order == EntryOrder::kStored ? border_.Find(row, ghosts_below_).entry : border_.Offset(row);
    const int64_t begin = own.Offset(row);
    const int64_t end = own.Offset(row + 1);
    const int64_t place = entry - before;
    if (place >= begin && place < end) return {own.indices[place], place};
    const int64_t in_border = entry - (place < begin ? begin : end);
    return {own_columns_ + border_.indices[in_border], border_start_ + in_border};
  }

  // Where in Shard::values the entry in this extended column is.
  SPARSED_HOST_DEVICE PatternView::Place Find(int64_t row, int64_t column) const {
    if (column < own_columns_) return own.Find(row, column);
    const PatternView::Place place = border_.Find(row, column - own_columns_);
    return {border_start_ + place.entry, place.found};
  }

  int64_t rows;
  PatternView own;
  HaloView halo;

 private:
  PatternView border_;
  bool has_border_;
  int32_t own_columns_;
  int64_t ghosts_below_;
  int64_t border_start_;
};

}  // namespace sparsed
