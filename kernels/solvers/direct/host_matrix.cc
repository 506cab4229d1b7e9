#include "kernels/solvers/direct/host_matrix.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/solvers/linear_system.h"

namespace sparsed::direct {

absl::StatusOr<HostMatrix> HostMatrix::Of(const Csr& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  if (a.pattern.rows + a.pattern.entries() >= INT32_MAX) {
    return absl::ResourceExhaustedError(
        fmt::format("a matrix of {} entries is too large to factor", a.pattern.entries()));
  }
  const auto copy = [&](const DeviceArray& array, DType dtype) -> absl::StatusOr<HostArray> {
    SPARSED_ASSIGN_OR_RETURN(const HostArray host, stream.ToHost(array));
    return host.Cast(dtype);
  };
  HostMatrix result;
  result.dtype_ = a.values.dtype();
  SPARSED_ASSIGN_OR_RETURN(result.offsets_, copy(a.pattern.offsets, DType::kI32));
  SPARSED_ASSIGN_OR_RETURN(result.indices_, copy(a.pattern.indices, DType::kI32));
  SPARSED_ASSIGN_OR_RETURN(result.values_, copy(a.values, DType::kF64));
  return result;
}

}  // namespace sparsed::direct
