#include "kernels/ops/spgemm.h"

#include "server/ops/pruning.h"
#include "server/ops/shapes.h"
#include "server/ops/step_length.h"
#include "server/values/product_cache.h"

namespace sparsed {
namespace {

using MatrixPointer = std::shared_ptr<const Matrix>;

absl::StatusOr<Shape> ResultShape(const v1::Spgemm& op, const Argument& a, const Argument& b) {
  SPARSED_RETURN_IF_ERROR(CheckSameDType(a, b));
  const Shape left = op.transpose_a() ? Shape{a.shape[1], a.shape[0]} : a.shape;
  const Shape right = op.transpose_b() ? Shape{b.shape[1], b.shape[0]} : b.shape;
  if (MayEqual(left[1], right[0])) return Shape{left[0], right[1]};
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

// A block of rows, and then the end of the step or its progress.
absl::Status AdvancePruned(const std::shared_ptr<PrunedProduct>& product, StepContext& step) {
  SPARSED_RETURN_IF_ERROR(product->Advance(step.stream));
  if (product->done()) {
    step.algorithm = product->algorithm();
    return step.Return(product->Finish(step.stream));
  }
  v1::SpgemmProgress& progress = *step.progress.emplace().mutable_spgemm();
  progress.set_finished_rows(product->finished_rows());
  progress.set_rows(product->rows());
  progress.set_entries(product->entries());
  step.resume = std::bind_front(AdvancePruned, product);
  return absl::OkStatus();
}

absl::StatusOr<Kernel> Check(const v1::Spgemm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Sparse(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.Sparse(op.b(), "B"));
  SPARSED_ASSIGN_OR_RETURN(const Shape shape, ResultShape(op, a, b));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  SPARSED_ASSIGN_OR_RETURN(const Pruning pruning, PruningOf(op));
  if (vendor && pruning.any()) return Invalid("cuSPARSE takes neither top_k nor larger_than");
  ValueType type = ValueType::Sparse(a.dtype, shape, kUnknown);
  Argument mask;
  if (op.has_mask()) {
    SPARSED_ASSIGN_OR_RETURN(mask, operands.Sparse(op.mask(), "the mask"));
    if (vendor) return Invalid("cuSPARSE takes no mask");
    if (!MayEqual(mask.shape, shape)) {
      return Mismatch("{} has the shape {} but the product has {}", mask.label(),
                      FormatShape(mask.shape), FormatShape(shape));
    }
    if (!pruning.any()) {
      type.entries = mask.entries;
      type.order = mask.order;
    }
  }

  const auto run = [&op, a = a.slot, b = b.slot, mask = mask.slot, vendor,
                    pruning](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const MatrixPointer left, Factor(a, op.transpose_a(), step));
    SPARSED_ASSIGN_OR_RETURN(const MatrixPointer right, Factor(b, op.transpose_b(), step));
    if (pruning.any() && mask == kNoSlot) {
      return AdvancePruned(std::make_shared<PrunedProduct>(left->csr(), right->csr(), pruning),
                           step);
    }
    SPARSED_ASSIGN_OR_RETURN(MatrixPointer c,
                             vendor ? MultiplyByVendor(*left, *right, step)
                             : mask == kNoSlot
                                 ? Multiply(*left, *right, step)
                                 : MultiplyMasked(*left, *right, *step[mask].matrix(), step));
    if (pruning.any()) return step.Return(Prune(c->csr(), pruning, step.stream));
    step.outputs[0] = Value(std::move(c));
    return absl::OkStatus();
  };
  // As if the entries were spread evenly, and no two products fell on one entry.
  const int64_t inner = std::max<int64_t>(a.shape[op.transpose_a() ? 0 : 1], 1);
  const double products = op.has_mask() ? mask.entries : 1.0 * a.entries * b.entries / inner;
  SPARSED_ASSIGN_OR_RETURN(Kernel kernel,
                           SparseKernel(type, LikelyKept(products, shape[0], pruning), run));
  if (pruning.any()) {
    kernel.iterates = true;
    kernel.memory.scratch_bytes = 12 * kernel.memory.likely_size.value_or(0) +
                                  std::min<double>(12 * products, PrunedProduct::kScratchBytes);
  }
  if (op.transpose_a()) kernel.memory.transposes.push_back(a.slot);
  if (op.transpose_b()) kernel.memory.transposes.push_back(b.slot);
  return kernel;
}

const Registration<v1::Spgemm> kSpgemm({"c"}, Check, {"mask"});

}  // namespace
}  // namespace sparsed
