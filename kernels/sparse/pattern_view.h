// Finds rows and entries in a CSR pattern, on either backend.
#pragma once

#include "kernels/sparse/csr.h"

namespace sparsed {

// A pattern with offsets of either width.
class PatternView {
 public:
  explicit PatternView(const CsrPattern& pattern)
      : rows(pattern.rows),
        indices(pattern.indices.data<int32_t>()),
        offsets_(pattern.offsets),
        entries_(pattern.entries()) {}

  int64_t entries() const { return entries_; }
  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const { return offsets_[row]; }
  SPARSED_HOST_DEVICE void SetOffset(int64_t row, int64_t offset) const {
    offsets_.Set(row, offset);
  }
  SPARSED_HOST_DEVICE int64_t Length(int64_t row) const { return Offset(row + 1) - Offset(row); }
  SPARSED_HOST_DEVICE int64_t RowOf(int64_t entry) const {
    return PartitionPoint(rows, [&](int64_t row) { return Offset(row + 1) <= entry; });
  }

  struct Place {
    int64_t entry;  // Where the entry is, or would be put.
    bool found;
  };
  SPARSED_HOST_DEVICE Place Find(int64_t row, int64_t column) const {
    const int64_t begin = Offset(row);
    const int64_t length = Offset(row + 1) - begin;
    const int64_t at =
        PartitionPoint(length, [&](int64_t i) { return indices[begin + i] < column; });
    return {begin + at, at < length && indices[begin + at] == column};
  }

  int64_t rows;
  int32_t* indices;

 private:
  OffsetsView offsets_;
  int64_t entries_;
};

}  // namespace sparsed
