// Kernels that move values into and out of blocks, one value at a time.
#include "kernels/blocksparse/kernels.h"

#include <bit>

#include "kernels/primitives/portable.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// An array of any floating-point type. None of these kernels is worth compiling once for each.
class Values {
 public:
  explicit Values(const DeviceArray& array) : data_(array.data()), dtype_(array.dtype()) {}

  SPARSED_HOST_DEVICE double Get(int64_t at) const {
    if (dtype_ == DType::kF16) return static_cast<double>(As<Half>(at));
    if (dtype_ == DType::kBF16) return static_cast<double>(As<BFloat16>(at));
    return dtype_ == DType::kF32 ? As<float>(at) : As<double>(at);
  }

  // The rest are for the types that blocks hold.

  SPARSED_HOST_DEVICE void Set(int64_t at, double value) const {
    if (dtype_ == DType::kF16) As<Half>(at) = Half(value);
    if (dtype_ == DType::kBF16) As<BFloat16>(at) = BFloat16(value);
    if (dtype_ == DType::kF32) As<float>(at) = static_cast<float>(value);
  }

  SPARSED_HOST_DEVICE void Copy(int64_t at, const Values& from, int64_t from_at) const {
    if (from.dtype_ != dtype_) {
      Set(at, from.Get(from_at));
    } else if (dtype_ == DType::kF32) {
      As<uint32_t>(at) = from.As<uint32_t>(from_at);
    } else {
      As<uint16_t>(at) = from.As<uint16_t>(from_at);
    }
  }

  // Of either sign.
  SPARSED_HOST_DEVICE bool IsZero(int64_t at) const {
    return dtype_ == DType::kF32 ? As<float>(at) == 0 : (As<uint16_t>(at) & 0x7fff) == 0;
  }

 private:
  template <typename T>
  SPARSED_HOST_DEVICE T& As(int64_t at) const {
    return static_cast<T*>(data_)[at];
  }

  void* data_;
  DType dtype_;
};

// Where each stored value of a pattern lies.
class Layout {
 public:
  explicit Layout(const BsrPattern& pattern)
      : rows_(pattern.rows),
        columns_(pattern.columns),
        block_rows_(pattern.blocks.rows),
        offsets_(pattern.blocks.offsets.data<int32_t>()),
        indices_(pattern.blocks.indices.data<int32_t>()),
        shift_(std::countr_zero(static_cast<unsigned>(pattern.block_size))) {}

  SPARSED_HOST_DEVICE int64_t Block(int64_t at) const { return at >> 2 * shift_; }
  SPARSED_HOST_DEVICE int64_t RowInBlock(int64_t at) const { return Within(at >> shift_); }
  SPARSED_HOST_DEVICE int64_t ColumnInBlock(int64_t at) const { return Within(at); }
  SPARSED_HOST_DEVICE int64_t Place(int64_t block, int64_t row, int64_t column) const {
    return (((block << shift_) + Within(row)) << shift_) + Within(column);
  }

  SPARSED_HOST_DEVICE bool IsPadding(int64_t at) const {
    const bool last_row = Block(at) >= offsets_[block_rows_ - 1];
    return Column(at) >= columns_ ||
           (last_row && ((block_rows_ - 1) << shift_) + RowInBlock(at) >= rows_);
  }

  // For a value that is not padding.
  SPARSED_HOST_DEVICE int64_t PlaceInDense(int64_t at) const {
    const int64_t row = (RowOf(offsets_, block_rows_, Block(at)) << shift_) + RowInBlock(at);
    return row * columns_ + Column(at);
  }

  // For a row and column that a block covers.
  SPARSED_HOST_DEVICE int64_t Find(int64_t row, int64_t column) const {
    const int64_t begin = offsets_[row >> shift_];
    const int64_t before = PartitionPoint(offsets_[(row >> shift_) + 1] - begin, [&](int64_t i) {
      return indices_[begin + i] < (column >> shift_);
    });
    return Place(begin + before, row, column);
  }

 private:
  SPARSED_HOST_DEVICE int64_t Within(int64_t index) const { return index & ((1 << shift_) - 1); }
  SPARSED_HOST_DEVICE int64_t Column(int64_t at) const {
    return (int64_t{indices_[Block(at)]} << shift_) + ColumnInBlock(at);
  }

  int64_t rows_;
  int64_t columns_;
  int64_t block_rows_;
  const int32_t* offsets_;
  const int32_t* indices_;
  int shift_;
};

// An array of i32 or i64. An empty one stands for 0, 1, 2...
class Positions {
 public:
  explicit Positions(const DeviceArray& array)
      : data_(array.data()), wide_(array.dtype() == DType::kI64) {}

  SPARSED_HOST_DEVICE int64_t operator[](int64_t at) const {
    if (data_ == nullptr) return at;
    return wide_ ? static_cast<int64_t*>(data_)[at] : static_cast<int32_t*>(data_)[at];
  }

  // As the offsets of a CSR pattern.
  SPARSED_HOST_DEVICE int64_t RowOf(int64_t rows, int64_t entry) const {
    return PartitionPoint(rows, [&](int64_t row) { return (*this)[row + 1] <= entry; });
  }

 private:
  void* data_;
  bool wide_;
};

}  // namespace

absl::StatusOr<CsrPattern> NonzeroBlocks(const DeviceArray& dense, int64_t rows, int64_t columns,
                                         int block_size, Stream& stream) {
  const int64_t down = CeilDiv(rows, block_size);
  const int64_t across = CeilDiv(columns, block_size);
  const int64_t cells = down * across;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, stream.Allocate(DType::kI64, cells + 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(counts.data(), counts.bytes()));
  int64_t* before = counts.data<int64_t>();
  const Values values(dense);
  SPARSED_RETURN_IF_ERROR(ForEach(
      cells, stream, SPARSED_LAMBDA(int64_t cell) {
        const int64_t top = cell / across * block_size;
        const int64_t left = cell % across * block_size;
        for (int64_t row = top; row < std::min(rows, top + block_size); ++row) {
          for (int64_t column = left; column < std::min(columns, left + block_size); ++column) {
            if (values.IsZero(row * columns + column)) continue;
            before[cell] = 1;
            return;
          }
        }
      }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(before, cells + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const int64_t kept, stream.ReadIndex(counts, cells));

  CsrPattern blocks{down, across};
  SPARSED_ASSIGN_OR_RETURN(blocks.offsets, stream.Allocate(DType::kI32, down + 1));
  SPARSED_ASSIGN_OR_RETURN(blocks.indices, stream.Allocate(DType::kI32, kept));
  auto* offsets = blocks.offsets.data<int32_t>();
  auto* indices = blocks.indices.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      std::max(cells, down + 1), stream, SPARSED_LAMBDA(int64_t i) {
        if (i <= down) offsets[i] = static_cast<int32_t>(before[i * across]);
        if (i < cells && before[i + 1] > before[i]) indices[before[i]] = i % across;
      }));
  return blocks;
}

absl::Status BlocksOfEntries(const CsrPattern& pattern, int block_size, const DeviceArray& rows,
                             const DeviceArray& columns, Stream& stream) {
  const Positions offsets(pattern.offsets);
  const int64_t row_count = pattern.rows;
  const auto* indices = pattern.indices.data<int32_t>();
  auto* block_rows = rows.data<int32_t>();
  auto* block_columns = columns.data<int32_t>();
  return ForEach(
      pattern.entries(), stream, SPARSED_LAMBDA(int64_t entry) {
        block_rows[entry] = static_cast<int32_t>(offsets.RowOf(row_count, entry)) / block_size;
        block_columns[entry] = indices[entry] / block_size;
      });
}

absl::Status CopyEntries(const Csr& from, const Bsr& to, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(stream.Zero(to.values.data(), to.values.bytes()));
  const Positions offsets(from.pattern.offsets);
  const int64_t rows = from.pattern.rows;
  const auto* indices = from.pattern.indices.data<int32_t>();
  const Values source(from.values);
  const Values target(to.values);
  const Layout layout(to.pattern);
  return ForEach(
      from.pattern.entries(), stream, SPARSED_LAMBDA(int64_t entry) {
        target.Copy(layout.Find(offsets.RowOf(rows, entry), indices[entry]), source, entry);
      });
}

absl::Status CopyFromDense(const DeviceArray& dense, const Bsr& to, Stream& stream) {
  const Values source(dense);
  const Values target(to.values);
  const Layout layout(to.pattern);
  return ForEach(
      to.values.size(), stream, SPARSED_LAMBDA(int64_t at) {
        layout.IsPadding(at) ? target.Set(at, 0) : target.Copy(at, source, layout.PlaceInDense(at));
      });
}

absl::Status CopyToDense(const Bsr& from, const DeviceArray& dense, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(stream.Zero(dense.data(), dense.bytes()));
  const Values source(from.values);
  const Values target(dense);
  const Layout layout(from.pattern);
  return ForEach(
      from.values.size(), stream, SPARSED_LAMBDA(int64_t at) {
        if (!layout.IsPadding(at)) target.Copy(layout.PlaceInDense(at), source, at);
      });
}

absl::Status MapBlocks(const EntryMap& map, const DeviceArray& raw_values, bool transpose,
                       const Bsr& to, Stream& stream) {
  const Positions order(map.order);
  const Positions starts(map.starts);
  const Values source(raw_values);
  const Values target(to.values);
  const Layout layout(to.pattern);
  return ForEach(
      to.values.size(), stream, SPARSED_LAMBDA(int64_t at) {
        if (layout.IsPadding(at)) return target.Set(at, 0);
        const int64_t row = transpose ? layout.ColumnInBlock(at) : layout.RowInBlock(at);
        const int64_t column = transpose ? layout.RowInBlock(at) : layout.ColumnInBlock(at);
        const int64_t begin = starts[layout.Block(at)];
        const int64_t end = starts[layout.Block(at) + 1];
        const int64_t first = layout.Place(order[begin], row, column);
        if (begin + 1 == end) return target.Copy(at, source, first);
        auto sum = static_cast<float>(source.Get(first));
        for (int64_t i = begin + 1; i < end; ++i) {
          sum += static_cast<float>(source.Get(layout.Place(order[i], row, column)));
        }
        target.Set(at, sum);
      });
}

absl::Status ZeroPadding(const BsrPattern& pattern, const DeviceArray& values, Stream& stream) {
  if (!pattern.padded()) return absl::OkStatus();
  const Values target(values);
  const Layout layout(pattern);
  return ForEach(
      values.size(), stream, SPARSED_LAMBDA(int64_t at) {
        if (layout.IsPadding(at)) target.Set(at, 0);
      });
}

}  // namespace sparsed::SPARSED_BACKEND
