// Turns the places that RankRows finds into values and indices, or into a matrix.
#include "kernels/primitives/ordered_key.h"
#include "kernels/sparse/new_matrix.h"
#include "kernels/sparse/take.h"
#include "kernels/topk/kernels.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// `k` places for each row, of which a shorter row leaves some unset.
absl::StatusOr<DeviceArray> Rank(const AnyRows& rows, const DeviceArray& values, int64_t k,
                                 bool smallest, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray places, stream.Allocate(DType::kI32, rows.rows * k));
  if (places.empty() || values.empty()) return places;
  SPARSED_RETURN_IF_ERROR(SPARSED_BACKEND::RankRows(
      {rows, values, k, smallest, AnyRows(rows.rows, k), places.data<int32_t>()}, stream));
  return places;
}

template <typename Word>
absl::Status PickElements(const Word* x, int64_t length, int64_t k, const int32_t* places,
                          const Picked& picked, Stream& stream) {
  Word* values = picked.values.data<Word>();
  int64_t* indices = picked.indices.data<int64_t>();
  return ForEach(
      picked.values.size(), stream, SPARSED_LAMBDA(int64_t i) {
        values[i] = x[i / k * length + places[i]];
        indices[i] = places[i];
      });
}

template <typename T>
absl::Status PickEntries(const Csr& matrix, int64_t k, T filler, const int32_t* places,
                         const Picked& picked, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* stored = matrix.values.data<T>();
  T* values = picked.values.data<T>();
  int64_t* indices = picked.indices.data<int64_t>();
  return ForEach(
      picked.values.size(), stream, SPARSED_LAMBDA(int64_t i) {
        const int64_t row = i / k;
        const bool found = i - row * k < a.Length(row);
        values[i] = found ? stored[a.Offset(row) + places[i]] : filler;
        indices[i] = found ? a.indices[a.Offset(row) + places[i]] : -1;
      });
}

}  // namespace

absl::StatusOr<Picked> TopK(const DeviceArray& x, int64_t rows, int64_t length, int64_t k,
                            bool smallest, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Picked best, Picked::Allocate(x.dtype(), rows * k, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray places, Rank({rows, length}, x, k, smallest, stream));
  const absl::Status status = VisitDType(x.dtype(), [&]<typename T>(T) {
    return PickElements(x.data<const WordOf<T>>(), length, k, places.data<int32_t>(), best, stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return best;
}

absl::StatusOr<Picked> TopK(const Csr& a, int64_t k, bool smallest, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Picked best,
                           Picked::Allocate(a.values.dtype(), a.pattern.rows * k, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray places,
                           Rank(AnyRows(a.pattern), a.values, k, smallest, stream));
  const absl::Status status = VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return PickEntries<T>(a, k, smallest ? INFINITY : -INFINITY, places.data<int32_t>(), best,
                          stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return best;
}

absl::StatusOr<Csr> KeepLargest(const Csr& matrix, int64_t k, Stream& stream) {
  const PatternView a(matrix.pattern);
  const auto length_of = SPARSED_LAMBDA(int64_t row)->int64_t {
    return a.Length(row) < k ? a.Length(row) : k;
  };
  SPARSED_ASSIGN_OR_RETURN(Csr best, NewMatrixOfLengths(a.rows, matrix.pattern.columns,
                                                        matrix.values.dtype(), stream, length_of));
  if (best.values.empty()) return best;
  // Each place waits in the result's indices until its column takes over.
  const PatternView c(best.pattern);
  SPARSED_RETURN_IF_ERROR(SPARSED_BACKEND::RankRows(
      {AnyRows(matrix.pattern), matrix.values, k, false, AnyRows(best.pattern), c.indices},
      stream));
  const EntryCopier copy(matrix, best);
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      c, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const int64_t from = a.Offset(row) + c.indices[entry];
        copy(from, entry, a.indices[from]);
      }));
  return SPARSED_BACKEND::SortRows(best, k, stream);
}

}  // namespace sparsed::SPARSED_BACKEND
