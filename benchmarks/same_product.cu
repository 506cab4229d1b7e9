#include <limits>

#include "benchmarks/same_product.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::bench {
namespace {

struct Arrays {
  explicit Arrays(const Csr& c)
      : offsets(c.pattern.offsets.data<int32_t>()),
        indices(c.pattern.indices.data<int32_t>()),
        values(c.values.data<double>()) {}

  const int32_t* offsets;
  const int32_t* indices;
  const double* values;
};

// Each side is within (row length) * epsilon / 2 of the true sum.
template <typename T>
absl::Status CheckSums(const CsrPattern& a, const T* ours, const T* theirs, int64_t size,
                       Stream& stream) {
  const int32_t* offsets = a.offsets.data<int32_t>();
  const int64_t width = size / a.rows;
  const auto differs = [=] __device__(int64_t i) {
    const int64_t terms = offsets[i / width + 1] - offsets[i / width] + 1;
    return !(fabs(ours[i] - theirs[i]) <= terms * std::numeric_limits<T>::epsilon() * theirs[i]);
  };
  SPARSED_ASSIGN_OR_RETURN(const int64_t first, cuda::FindFirst(size, stream, differs));
  if (first == size) return absl::OkStatus();
  return absl::InternalError("row " + std::to_string(first / width) + " differs from ours");
}

}  // namespace

absl::Status CheckSameSums(const CsrPattern& a, const DeviceArray& ours, const DeviceArray& theirs,
                           Stream& stream) {
  return VisitReal(ours.dtype(), [&]<typename T>(T) {
    return CheckSums(a, ours.data<T>(), theirs.data<T>(), ours.size(), stream);
  });
}

absl::StatusOr<bool> AreSameProduct(const Csr& ours, const Csr& theirs, double tolerance,
                                    Stream& stream) {
  const int64_t rows = ours.pattern.rows;
  const int64_t entries = ours.pattern.entries();
  if (theirs.pattern.rows != rows || theirs.pattern.entries() != entries) return false;
  const Arrays x(ours);
  const Arrays y(theirs);
  const auto differs = [=] __device__(int64_t i) {
    if (i <= rows && x.offsets[i] != y.offsets[i]) return true;
    return i < entries && (x.indices[i] != y.indices[i] ||
                           !(fabs(x.values[i] - y.values[i]) <= tolerance * y.values[i]));
  };
  const int64_t count = std::max(rows + 1, entries);
  SPARSED_ASSIGN_OR_RETURN(const int64_t first, cuda::FindFirst(count, stream, differs));
  return first == count;
}

}  // namespace sparsed::bench
