// Checks and conversions of the index arrays of an upload. None of them follows an index, so they
// are safe on any bytes.
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/sparse/assemble.h"

namespace sparsed::cuda {
namespace {

template <typename Offset>
absl::StatusOr<int64_t> FindFallIn(const Offset* offsets, int64_t count, Stream& stream) {
  return FindFirst(count - 1, stream,
                   [=] __device__(int64_t i) { return offsets[i] > offsets[i + 1]; });
}

template <typename Index>
absl::StatusOr<int64_t> FindOutsideIn(const Index* indices, int64_t count, int64_t extent,
                                      Stream& stream) {
  return FindFirst(count, stream,
                   [=] __device__(int64_t i) { return indices[i] < 0 || indices[i] >= extent; });
}

template <typename To, typename From>
absl::Status Convert(To* to, const From* from, int64_t count, Stream& stream) {
  return ForEach(count, stream, [=] __device__(int64_t i) { to[i] = static_cast<To>(from[i]); });
}

// A column that does not rise is in order only where a row begins.
template <typename Offset>
absl::StatusOr<int64_t> FindDisorder(const Offset* offsets, const int32_t* indices, int64_t rows,
                                     int64_t entries, Stream& stream) {
  return FindFirst(entries, stream, [=] __device__(int64_t i) {
    return i > 0 && indices[i] <= indices[i - 1] && offsets[RowOf(offsets, rows, i)] != i;
  });
}

}  // namespace

absl::StatusOr<int64_t> FindFall(const DeviceArray& offsets, Stream& stream) {
  return VisitIndex(offsets.dtype(), [&]<typename Offset>(Offset) {
    return FindFallIn(offsets.data<Offset>(), offsets.size(), stream);
  });
}

absl::StatusOr<int64_t> FindOutside(const DeviceArray& indices, int64_t extent, Stream& stream) {
  return VisitIndex(indices.dtype(), [&]<typename Index>(Index) {
    return FindOutsideIn(indices.data<Index>(), indices.size(), extent, stream);
  });
}

absl::StatusOr<DeviceArray> CastIndices(const DeviceArray& indices, DType dtype, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, indices.size()));
  SPARSED_RETURN_IF_ERROR(VisitIndex(indices.dtype(), [&]<typename From>(From) {
    return VisitIndex(dtype, [&]<typename To>(To) {
      return Convert(result.data<To>(), indices.data<From>(), indices.size(), stream);
    });
  }));
  return result;
}

absl::StatusOr<bool> RowsRiseStrictly(const CsrPattern& pattern, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      const int64_t first, VisitIndex(pattern.offsets.dtype(), [&]<typename Offset>(Offset) {
        return FindDisorder(pattern.offsets.data<Offset>(), pattern.indices.data<int32_t>(),
                            pattern.rows, pattern.entries(), stream);
      }));
  return first == pattern.entries();
}

}  // namespace sparsed::cuda
