// Loops over rows whose time follows the number of entries, however unevenly the rows share them.
// For the files of a portable folder. `Rows` is as in kernels/primitives/rows.h.
#pragma once

#include "kernels/primitives/rows.h"

namespace sparsed::SPARSED_BACKEND {

// The rows that a prefix sum of their lengths describes.
struct ScannedRows {
  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const { return offsets[row]; }
  int64_t entries() const { return total; }

  int64_t rows;
  const int64_t* offsets;
  int64_t total;
};

// The row that holds `entry`, given that it is from `first` to `last`.
template <typename Rows>
SPARSED_HOST_DEVICE int64_t RowHolding(const Rows& a, int64_t entry, int64_t first, int64_t last) {
  return first +
         PartitionPoint(last - first, [&](int64_t i) { return a.Offset(first + i + 1) <= entry; });
}

// Finds an entry's row in a step or two, from a table of the row of every kStride-th entry.
template <typename Rows>
struct RowFinder {
  static constexpr int64_t kStride = 64;

  SPARSED_HOST_DEVICE int64_t operator()(int64_t entry) const {
    return RowHolding(a, entry, table[entry / kStride], table[entry / kStride + 1]);
  }

  Rows a;
  const int64_t* table;
};

// `memory` gets the table.
template <typename Rows>
absl::StatusOr<RowFinder<Rows>> FindRows(const Rows& a, DeviceArray& memory, Stream& stream) {
  constexpr int64_t kStride = RowFinder<Rows>::kStride;
  SPARSED_ASSIGN_OR_RETURN(memory, stream.Allocate(DType::kI64, CeilDiv(a.entries(), kStride) + 1));
  int64_t* table = memory.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      memory.size(), stream,
      SPARSED_LAMBDA(int64_t i) { table[i] = RowHolding(a, i * kStride, 0, a.rows); }));
  return RowFinder<Rows>{a, table};
}

// Calls body(row, entry) for each entry.
template <typename Rows, typename Body>
absl::Status ForEachEntryBalanced(const Rows& a, Stream& stream, Body body) {
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<Rows> row_of, FindRows(a, table, stream));
  return ForEach(a.entries(), stream, SPARSED_LAMBDA(int64_t i) { body(row_of(i), i); });
}

// A row of more than `size` entries is cut at the multiples of `size`, and its first piece also
// takes the entries before it. So its pieces are those from CeilDiv(Offset(row), size) on, without
// any table. The pieces that fall in shorter rows are empty.
struct Piece {
  int64_t row;
  int64_t begin;
  int64_t end;
};

template <typename Rows>
SPARSED_HOST_DEVICE Piece PieceOf(const Rows& a, int64_t piece, int64_t size) {
  const int64_t cut = piece * size;
  const int64_t row = RowHolding(a, cut, 0, a.rows);
  if (row == a.rows) return {row, a.Offset(row), 0};
  const int64_t begin = a.Offset(row);
  const int64_t end = a.Offset(row + 1);
  if (end - begin <= size) return {row, cut, cut};
  return {row, cut - begin < size ? begin : cut, std::min(end, cut + size)};
}

inline constexpr int64_t kReducedPiece = 2048;

// The pieces as rows. Each runs on to the next one's beginning.
struct PiecesAsRows {
  SPARSED_HOST_DEVICE int64_t Offset(int64_t piece) const { return pieces[piece].begin; }
  int64_t entries() const { return rows * kReducedPiece; }

  int64_t rows;
  const Piece* pieces;
};

// The rows, with their pieces as entries.
template <typename Rows>
struct RowsOfPieces {
  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const {
    return CeilDiv(a.Offset(row), kReducedPiece);
  }
  int64_t entries() const { return CeilDiv(a.entries(), kReducedPiece); }

  int64_t rows;
  Rows a;
};

// ReduceRows on every row. The pieces of long rows are reduced first, and then their totals.
template <typename Total, typename Rows, typename Term, typename Combine, typename Finish>
absl::Status ReduceRowsBalanced(const Rows& a, Stream& stream, Term term, Combine combine,
                                Finish finish) {
  const auto is_short = SPARSED_LAMBDA(int64_t row)->bool {
    return a.Offset(row + 1) - a.Offset(row) <= kReducedPiece;
  };
  SPARSED_RETURN_IF_ERROR(ReduceRows<Total>(a, stream, is_short, term, combine, finish));
  if (a.entries() <= kReducedPiece) return absl::OkStatus();

  const int64_t count = CeilDiv(a.entries(), kReducedPiece);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch((count + 1) * (sizeof(Piece) + sizeof(Total))));
  Piece* pieces = memory.data<Piece>();
  auto* totals = reinterpret_cast<Total*>(pieces + count + 1);
  SPARSED_RETURN_IF_ERROR(ForEach(
      count + 1, stream, SPARSED_LAMBDA(int64_t i) { pieces[i] = PieceOf(a, i, kReducedPiece); }));
  SPARSED_RETURN_IF_ERROR(ReduceRows<Total>(
      PiecesAsRows{count, pieces}, stream,
      SPARSED_LAMBDA(int64_t i)->bool { return pieces[i].begin < pieces[i].end; },
      SPARSED_LAMBDA(int64_t i, int64_t entry)->Total {
        return entry < pieces[i].end ? term(pieces[i].row, entry) : Total{};
      },
      combine, SPARSED_LAMBDA(int64_t i, Total total) { totals[i] = total; }));
  return ReduceRows<Total>(
      RowsOfPieces<Rows>{a.rows, a}, stream,
      SPARSED_LAMBDA(int64_t row)->bool { return !is_short(row); },
      SPARSED_LAMBDA(int64_t, int64_t i)->Total { return totals[i]; }, combine, finish);
}

}  // namespace sparsed::SPARSED_BACKEND
