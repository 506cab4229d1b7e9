#include "benchmarks/difference.h"

#include <cmath>

#include "kernels/core/text.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/runtime/vendor/cublas.h"

namespace sparsed::bench {

using vendor::ForType;

absl::Status Poison(const DeviceArray& array, Stream& stream) {
  return cuda::Check(cudaMemsetAsync(array.data(), 0xff, array.bytes(), cuda::Native(stream)),
                     "cudaMemsetAsync");
}

absl::Status CheckDifference(const DeviceArray& ours, const DeviceArray& theirs, double tolerance,
                             Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream));
  return VisitReal(ours.dtype(), [&]<typename T>(T) -> absl::Status {
    const auto axpy = ForType<T>(cublasSaxpy, cublasDaxpy);
    const auto asum = ForType<T>(cublasSasum, cublasDasum);
    const auto amax = ForType<T>(cublasIsamax, cublasIdamax);
    const int size = static_cast<int>(ours.size());
    const T minus_one = -1;
    T* differences = theirs.data<T>();
    SPARSED_CUBLAS_TRY(axpy(cublas.handle, size, &minus_one, ours.data<T>(), 1, differences, 1));
    // The search for the largest may pass over NaN, but a sum cannot.
    T sum = 0;
    SPARSED_CUBLAS_TRY(asum(cublas.handle, size, differences, 1, &sum));
    if (std::isnan(sum)) return absl::InternalError("a result holds NaN");
    int place = 0;  // Counts from 1.
    SPARSED_CUBLAS_TRY(amax(cublas.handle, size, differences, 1, &place));
    T largest = 0;
    SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&largest, differences + place - 1, sizeof(T)));
    if (std::abs(largest) <= tolerance) return absl::OkStatus();
    return absl::InternalError(fmt::format("value {} differs from ours by {}", place - 1, largest));
  });
}

}  // namespace sparsed::bench
