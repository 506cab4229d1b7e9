#include "kernels/ops/spgemm.h"

#include "server/ops/step_length.h"
#include "server/values/product_cache.h"

namespace sparsed {
namespace {

using MatrixPointer = std::shared_ptr<const Matrix>;

absl::StatusOr<Shape> ResultShape(const v1::Spgemm& op, const Argument& a, const Argument& b) {
  SPARSED_RETURN_IF_ERROR(CheckSameDType(a, b));
  const Shape left = op.transpose_a() ? Shape{a.shape[1], a.shape[0]} : a.shape;
  const Shape right = op.transpose_b() ? Shape{b.shape[1], b.shape[0]} : b.shape;
  if (left[1] == right[0]) return Shape{left[0], right[1]};
  return Mismatch("{}{} has {} columns but {}{} has {} rows",
                  op.transpose_a() ? "the transpose of " : "", a.label(), left[1],
                  op.transpose_b() ? "the transpose of " : "", b.label(), right[0]);
}

absl::StatusOr<MatrixPointer> Factor(Slot slot, bool transpose, StepContext& step) {
  const MatrixPointer& matrix = step[slot].matrix();
  return transpose ? matrix->Transpose(step.stream, step.claims) : matrix;
}

absl::StatusOr<MatrixPointer> OnPattern(const Matrix& a, const Matrix& b,
                                        std::shared_ptr<const Pattern> c, Target target,
                                        Stream& stream) {
  absl::StatusOr<DeviceArray> values = SpgemmValues(a.csr(), b.csr(), c->csr(), target, stream);
  if (values.ok()) return std::make_shared<Matrix>(std::move(c), *std::move(values));
  stream.Synchronize().IgnoreError();  // Kernels that were queued may still read `c`.
  return WithContext(values.status(),
                     fmt::format("the values of its {} entries", c->csr().entries()));
}

absl::StatusOr<MatrixPointer> Multiply(const Matrix& a, const Matrix& b, StepContext& step) {
  const CsrPattern& left = a.pattern()->csr();
  const auto check = [&](const ProductSize& size) {
    SPARSED_RETURN_IF_ERROR(CheckProductFits(size, left.rows, a.values().dtype(), step.stream));
    return CheckSparseProducts(static_cast<double>(size.products), step.stream);
  };
  const auto find = [&]() -> absl::StatusOr<ProductCache::Pointer> {
    step.algorithm = "adaptive";
    SPARSED_ASSIGN_OR_RETURN(CsrPattern c,
                             SpgemmPattern(left, b.pattern()->csr(), check, step.stream));
    SPARSED_RETURN_IF_ERROR(step.stream.Synchronize());
    return std::make_shared<Pattern>(std::move(c));
  };
  step.algorithm = "known-pattern";
  step.shares_pattern = true;
  SPARSED_ASSIGN_OR_RETURN(ProductCache::Pointer c,
                           step.products->Get(*a.pattern(), *b.pattern(), step.claims, find));
  return OnPattern(a, b, std::move(c), Target::kProduct, step.stream);
}

absl::StatusOr<MatrixPointer> MultiplyMasked(const Matrix& a, const Matrix& b, const Matrix& mask,
                                             StepContext& step) {
  const CsrPattern& left = a.pattern()->csr();
  const CsrPattern& right = b.pattern()->csr();
  // Only operands that could be past the limit are worth counting.
  if (!CheckSparseProducts(1.0 * left.entries() * right.columns, step.stream).ok()) {
    SPARSED_ASSIGN_OR_RETURN(const double products,
                             CountMaskedProducts(left, right, mask.pattern()->csr(), step.stream));
    SPARSED_RETURN_IF_ERROR(CheckSparseProducts(products, step.stream));
  }
  step.algorithm = "masked";
  return OnPattern(a, b, mask.pattern(), Target::kMask, step.stream);
}

absl::StatusOr<MatrixPointer> MultiplyByVendor(const Matrix& a, const Matrix& b,
                                               StepContext& step) {
  step.algorithm = "cusparse";
  SPARSED_ASSIGN_OR_RETURN(const Csr c, VendorSpgemm(a.csr(), b.csr(), step.stream));
  return std::make_shared<Matrix>(c);
}

absl::StatusOr<Kernel> Check(const v1::Spgemm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.Sparse(op.b(), "B"));
  SPARSED_ASSIGN_OR_RETURN(const Shape shape, ResultShape(op, a, b));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  ValueType type = ValueType::Sparse(a.dtype, shape, kUnknown);
  Argument mask;
  if (op.has_mask()) {
    SPARSED_ASSIGN_OR_RETURN(mask, operands.Sparse(op.mask(), "the mask"));
    if (vendor) return Invalid("cuSPARSE takes no mask");
    if (mask.shape != shape) {
      return Mismatch("{} has the shape {} but the product has {}", mask.label(),
                      FormatShape(mask.shape), FormatShape(shape));
    }
    type.entries = mask.entries;
    type.order = mask.order;
  }

  const auto run = [&op, a = a.slot, b = b.slot, mask = mask.slot,
                    vendor](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const MatrixPointer left, Factor(a, op.transpose_a(), step));
    SPARSED_ASSIGN_OR_RETURN(const MatrixPointer right, Factor(b, op.transpose_b(), step));
    SPARSED_ASSIGN_OR_RETURN(MatrixPointer c,
                             vendor ? MultiplyByVendor(*left, *right, step)
                             : mask == kNoSlot
                                 ? Multiply(*left, *right, step)
                                 : MultiplyMasked(*left, *right, *step[mask].matrix(), step));
    step.outputs[0] = Value(std::move(c));
    return absl::OkStatus();
  };
  Kernel kernel{{type}, run, /*recordable=*/false};
  // As if the entries were spread evenly, and no two products fell on one entry.
  const int64_t inner = std::max<int64_t>(a.shape[op.transpose_a() ? 0 : 1], 1);
  kernel.memory.likely_size =
      std::min(1.0 * a.entries * b.entries / inner, 1.0 * shape[0] * shape[1]);
  if (op.transpose_a()) kernel.memory.transposes.push_back(a.slot);
  if (op.transpose_b()) kernel.memory.transposes.push_back(b.slot);
  return kernel;
}

const Registration<v1::Spgemm> kSpgemm({"c"}, Check);

}  // namespace
}  // namespace sparsed
