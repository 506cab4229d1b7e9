#include "kernels/ops/spgemm.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/spgemm/cpu/spgemm.h"
#include "kernels/spgemm/cuda/spgemm.h"
#include "kernels/spgemm/kernels.h"
#include "kernels/spgemm/vendor/spgemm.h"

namespace sparsed {
namespace {

absl::Status CheckShapes(const CsrPattern& a, const CsrPattern& b) {
  if (a.columns == b.rows) return absl::OkStatus();
  return Invalid("A has {} columns but B has {} rows", a.columns, b.rows);
}

absl::Status CheckOperands(const Csr& a, const Csr& b) {
  const DType dtype = a.values.dtype();
  if (!IsReal(dtype) || b.values.dtype() != dtype) {
    return Invalid("A and B must both be f32 or both f64, not {} and {}", DTypeName(dtype),
                   DTypeName(b.values.dtype()));
  }
  return CheckShapes(a.pattern, b.pattern);
}

bool HasNoProducts(const CsrPattern& a, const CsrPattern& b) {
  return a.entries() == 0 || b.entries() == 0;
}

}  // namespace

absl::Status CheckProductFits(const ProductSize& size, int64_t rows, DType dtype, Stream& stream) {
  const int64_t bytes = std::min(size.entries, kMaxElements) * (4 + SizeOf(dtype)) +
                        (rows + 1) * SizeOf(IndexTypeFor(size.entries));
  MemoryBudget& budget = stream.device().budget();
  if (const absl::Status status = budget.Reserve(bytes); !status.ok()) {
    return WithContext(status, fmt::format("the product has {}{} entries",
                                           size.exact ? "" : "at least ", size.entries));
  }
  budget.Release(bytes);
  return absl::OkStatus();
}

absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckShapes(a, b));
  if (!HasNoProducts(a, b)) return SPARSED_DISPATCH(stream, SpgemmPattern(a, b, check, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray offsets, stream.Allocate(DType::kI32, a.rows + 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(offsets.data(), offsets.bytes()));
  return CsrPattern{a.rows, b.columns, offsets, DeviceArray(DType::kI32, 0, nullptr)};
}

absl::StatusOr<DeviceArray> SpgemmValues(const Csr& a, const Csr& b, const CsrPattern& c,
                                         Target target, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckOperands(a, b));
  if (c.rows != a.pattern.rows || c.columns != b.pattern.columns) {
    return Invalid("the product is {} by {} but its pattern is {} by {}", a.pattern.rows,
                   b.pattern.columns, c.rows, c.columns);
  }
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values, stream.Allocate(a.values.dtype(), c.entries()));
  if (values.empty()) return values;
  SPARSED_RETURN_IF_ERROR(
      HasNoProducts(a.pattern, b.pattern)
          ? stream.Zero(values.data(), values.bytes())
          : SPARSED_DISPATCH(stream, SpgemmValues(a, b, {c, values}, target, stream)));
  return values;
}

absl::StatusOr<Csr> Spgemm(const Csr& a, const Csr& b, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckOperands(a, b));
  const auto fits = [&](const ProductSize& size) {
    return CheckProductFits(size, a.pattern.rows, a.values.dtype(), stream);
  };
  Csr c;
  SPARSED_ASSIGN_OR_RETURN(c.pattern, SpgemmPattern(a.pattern, b.pattern, fits, stream));
  SPARSED_ASSIGN_OR_RETURN(c.values, SpgemmValues(a, b, c.pattern, Target::kProduct, stream));
  return c;
}

absl::StatusOr<double> CountMaskedProducts(const CsrPattern& a, const CsrPattern& b,
                                           const CsrPattern& mask, Stream& stream) {
  return SPARSED_DISPATCH(stream, CountMaskedProducts(a, b, mask, stream));
}

absl::StatusOr<Csr> VendorSpgemm(const Csr& a, const Csr& b, [[maybe_unused]] Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckOperands(a, b));
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    // A matrix without entries has null arrays, which cuSPARSE refuses, and nothing to compare.
    return HasNoProducts(a.pattern, b.pattern) ? Spgemm(a, b, stream)
                                               : vendor::Spgemm(a, b, stream);
  }
#endif
  return absl::FailedPreconditionError("cuSPARSE needs the CUDA backend");
}

}  // namespace sparsed
