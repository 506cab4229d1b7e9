// Sorts the rows of a square matrix into kinds, and makes what follows from those.
#include <limits>

#include "kernels/primitives/rows.h"
#include "kernels/solvers/kernels.h"
#include "kernels/solvers/portable/square_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// A diagonal entry with less than this share of the Schur complement's only regularises.
constexpr double kNegligibleShare = 1e-3;

struct RowExtremes {
  SPARSED_HOST_DEVICE RowExtremes operator+(const RowExtremes& other) const {
    return {diagonal + other.diagonal, fmax(beside, other.beside)};
  }

  double diagonal = 0;
  double beside = 0;  // The largest magnitude of another entry.
};

struct RowCounts {
  double sign_votes, identity, constraint, unlike_first, first, column_margin;
};

// Never infinite. Zero for zero.
template <typename T>
SPARSED_HOST_DEVICE T InverseOf(double value) {
  constexpr double kLeast = std::numeric_limits<T>::min();
  return value == 0 ? 0 : static_cast<T>(copysign(1 / fmax(std::fabs(value), kLeast), value));
}

template <typename Term>
absl::Status StoreSum(int64_t rows, double* sum, Stream& stream, Term term) {
  return FoldAll(rows, stream, term, Plus(), SPARSED_LAMBDA(double total) { *sum = total; });
}

// Leaves the diagonal in `diagonal`, and calls every row with other entries a constraint.
template <typename T>
absl::Status MeasureRows(const SquareView<T>& a, T* diagonal, T* weights, RowKind* kinds,
                         Stream& stream) {
  return ReduceRows<RowExtremes>(
      a, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t row, int64_t entry)->RowExtremes {
        const auto [column, place] = a.At(row, entry);
        const double value = a.values[place];
        return column == row ? RowExtremes{value, 0} : RowExtremes{0, std::fabs(value)};
      },
      Plus(),
      SPARSED_LAMBDA(int64_t row, const RowExtremes& own) {
        diagonal[row] = static_cast<T>(own.diagonal);
        weights[row] = InverseOf<T>(fmax(std::fabs(own.diagonal), own.beside));
        kinds[row] = own.beside != 0     ? RowKind::kConstraint
                     : own.diagonal != 0 ? RowKind::kIdentity
                                         : RowKind::kEmpty;
      });
}

// Row i's entry of the Schur complement is a_ii less the sum of a_ij a_ji / a_jj over leading j.
template <typename T>
absl::Status InvertConstraints(const SquareView<T>& a, const RowKind* kinds, const T* diagonal,
                               const T* weights, T* inverses, Stream& stream) {
  return ReduceRows<double>(
      a, stream, SPARSED_LAMBDA(int64_t row)->bool { return kinds[row] == RowKind::kConstraint; },
      SPARSED_LAMBDA(int64_t row, int64_t entry)->double {
        const auto [other, place] = a.At(row, entry);
        if (kinds[other] != RowKind::kLeading) return 0;
        const double mirrored = a.Mirrored(row, other);
        return mirrored == 0 ? 0 : double{a.values[place]} / diagonal[other] * mirrored;
      },
      Plus(),
      SPARSED_LAMBDA(int64_t row, double sum) {
        const double own = diagonal[row];
        if (std::fabs(own) > kNegligibleShare * std::fabs(sum)) return;
        inverses[row] = sum != 0 && std::isfinite(sum) ? InverseOf<T>(own - sum) : weights[row];
      });
}

// The sums are of integers, so their order does not matter.
template <typename T>
absl::Status StoreColumnMargin(const SquareView<T>& a, const DeviceArray& diagonals,
                               const GhostExchange& halo, double* margin, Stream& stream) {
  constexpr double kOne = 0x1p30;
  const T* diagonal = diagonals.data<T>();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kI64, diagonals.size()));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  int64_t* shares = memory.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEachEntry(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const auto [column, place] = a.At(row, entry);
        if (column == row || a.values[place] == 0) return;
        const double share = fmin(std::fabs(double{a.values[place]} / diagonal[column]), 1.0);
        AddAtomically(shares[column], static_cast<int64_t>(share * kOne));
      }));
  SPARSED_RETURN_IF_ERROR(halo.Accumulate(memory, stream));
  return FoldAll(
      a.rows, stream, SPARSED_LAMBDA(int64_t column)->double { return shares[column] / kOne; },
      Larger(), SPARSED_LAMBDA(double largest) { *margin = fmax(1 - largest, 0.0); });
}

template <typename T>
absl::Status ClassifyAs(const SquareView<T>& a, const GhostExchange& halo, Communicator* ranks,
                        const RowStructure& result, const DeviceArray& memory, Stream& stream) {
  const int64_t rows = a.rows;
  auto* counts = memory.data<RowCounts>();
  auto* kinds = result.kinds.data<RowKind>();
  T* weights = result.weights.weights.data<T>();
  T* inverses = result.inverse_diagonal.data<T>();
  T* magnitudes = result.inverse_magnitudes.data<T>();
  T* diagonal = magnitudes;  // Until the last pass.
  SPARSED_RETURN_IF_ERROR(MeasureRows(a, diagonal, weights, kinds, stream));
  SPARSED_RETURN_IF_ERROR(halo.Update(result.inverse_magnitudes, stream));
  SPARSED_RETURN_IF_ERROR(
      StoreColumnMargin(a, result.inverse_magnitudes, halo, &counts->column_margin, stream));
  SPARSED_RETURN_IF_ERROR(StoreSum(
      rows, &counts->sign_votes, stream, SPARSED_LAMBDA(int64_t row)->double {
        return kinds[row] == RowKind::kConstraint ? (diagonal[row] > 0) - (diagonal[row] < 0) : 0;
      }));
  if (ranks != nullptr) SPARSED_RETURN_IF_ERROR(ranks->AllReduce(memory.View(0, 1), stream));
  SPARSED_RETURN_IF_ERROR(ForEach(
      rows, stream, SPARSED_LAMBDA(int64_t row) {
        const bool leads = counts->sign_votes < 0 ? diagonal[row] < 0 : diagonal[row] > 0;
        if (kinds[row] == RowKind::kConstraint && leads) kinds[row] = RowKind::kLeading;
        inverses[row] = InverseOf<T>(diagonal[row]);
      }));
  SPARSED_RETURN_IF_ERROR(halo.Update(result.kinds, stream));
  SPARSED_RETURN_IF_ERROR(InvertConstraints(a, kinds, diagonal, weights, inverses, stream));
  SPARSED_RETURN_IF_ERROR(ForEach(
      rows, stream, SPARSED_LAMBDA(int64_t row) {
        magnitudes[row] = std::fabs(inverses[row]);
        if (row == 0) counts->first = weights[0];
      }));
  SPARSED_RETURN_IF_ERROR(StoreSum(
      rows, &counts->identity, stream,
      SPARSED_LAMBDA(int64_t row)->double { return kinds[row] == RowKind::kIdentity; }));
  SPARSED_RETURN_IF_ERROR(StoreSum(
      rows, &counts->constraint, stream,
      SPARSED_LAMBDA(int64_t row)->double { return kinds[row] == RowKind::kConstraint; }));
  return StoreSum(
      rows, &counts->unlike_first, stream, SPARSED_LAMBDA(int64_t row)->double {
        return weights[row] != weights[0] || weights[row] == 0;
      });
}

template <typename T, typename Value>
absl::Status MeetAs(const PatternView& a, const Value* values, const RowKind* kinds, const T* b,
                    T* x, int64_t columns, Stream& stream) {
  return ForEach(
      a.rows * columns, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t row = at / columns;
        if (kinds[row] == RowKind::kIdentity) x[at] = b[at] / values[a.Find(row, row).entry];
      });
}

template <typename T>
absl::Status LeadingBlockAs(const SquareView<T>& a, const RowKind* kinds, T sign, T* result,
                            Stream& stream) {
  return ForEachEntry(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const auto [column, place] = a.At(row, entry);
        const bool leads = kinds[row] == RowKind::kLeading && kinds[column] == RowKind::kLeading;
        result[place] = leads ? sign * a.values[place] : 0;
      });
}

template <typename T, typename Value>
absl::Status CompleteAs(const RowKind* kinds, const Value* inverses, T sign, const T* r, T* z,
                        int64_t size, int width, Stream& stream) {
  return ForEach(
      size, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t row = width == 1 ? at : at / width;
        if (kinds[row] != RowKind::kLeading) {
          z[at] = inverses[row] * r[at];
        } else if (sign < 0) {
          z[at] = -z[at];
        }
      });
}

}  // namespace

absl::StatusOr<RowStructure> ClassifyRows(const Shard& a, const Csr& mirror,
                                          const GhostExchange& halo, Stream& stream) {
  const int64_t rows = a.own.pattern.rows;
  const DType dtype = a.values.dtype();
  RowStructure result;
  SPARSED_ASSIGN_OR_RETURN(result.kinds, stream.Allocate(DType::kBool, a.extended_columns()));
  SPARSED_ASSIGN_OR_RETURN(result.weights.weights, stream.Allocate(dtype, rows));
  SPARSED_ASSIGN_OR_RETURN(result.inverse_diagonal, stream.Allocate(dtype, rows));
  SPARSED_ASSIGN_OR_RETURN(result.inverse_magnitudes, stream.Allocate(dtype, a.extended_columns()));
  if (rows == 0) return result;
  RowCounts counts{};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kF64, sizeof(counts) / sizeof(double)));
  SPARSED_RETURN_IF_ERROR(VisitReal(dtype, [&]<typename T>(T) {
    return ClassifyAs(SquareView<T>(a, mirror), halo, a.ranks(), result, memory, stream);
  }));
  result.inverse_magnitudes = result.inverse_magnitudes.View(0, rows);
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&counts, memory.data(), sizeof(counts)));
  result.sign = counts.sign_votes < 0 ? -1 : 1;
  result.identity_rows = static_cast<int64_t>(counts.identity);
  result.constraint_rows = static_cast<int64_t>(counts.constraint);
  result.column_margin = counts.column_margin;
  result.weights.uniform = counts.unlike_first == 0;
  result.weights.first = counts.first;
  return result;
}

absl::Status MeetIdentityRows(const Csr& a, const RowStructure& rows, const DeviceArray& b,
                              const DeviceArray& x, Stream& stream) {
  return VisitPrecisions(b, a.values, [&]<typename T, typename Value>(T, Value) {
    return MeetAs(PatternView(a.pattern), a.values.data<const Value>(), rows.kinds.data<RowKind>(),
                  b.data<const T>(), x.data<T>(), b.size() / a.pattern.rows, stream);
  });
}

absl::StatusOr<DeviceArray> LeadingBlock(const Shard& a, const RowStructure& rows, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), a.values.size()));
  SPARSED_RETURN_IF_ERROR(VisitReal(result.dtype(), [&]<typename T>(T) {
    return LeadingBlockAs(SquareView<T>(a), rows.kinds.data<RowKind>(), static_cast<T>(rows.sign),
                          result.data<T>(), stream);
  }));
  return result;
}

absl::Status CompleteOtherRows(const DeviceArray& kinds, const DeviceArray& inverse_diagonal,
                               int sign, const DeviceArray& r, const DeviceArray& z, int width,
                               Stream& stream) {
  return VisitPrecisions(r, inverse_diagonal, [&]<typename T, typename Value>(T, Value) {
    return CompleteAs(kinds.data<RowKind>(), inverse_diagonal.data<const Value>(),
                      static_cast<T>(sign), r.data<const T>(), z.data<T>(), r.size(), width,
                      stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
