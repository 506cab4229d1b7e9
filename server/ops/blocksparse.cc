// bsmm, sddmm and to_blocks.
#include <algorithm>

#include "kernels/ops/bsr.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/sparse.h"
#include "proto/cpp/arrays.h"
#include "server/ops/step_length.h"

namespace sparsed {
namespace {

constexpr int kPreActivation = 1;

static_assert(static_cast<int>(Activation::kRelu) == v1::ACTIVATION_RELU &&
              static_cast<int>(Activation::kGelu) == v1::ACTIVATION_GELU);

// A dense operand as samples of features.
struct Activations {
  int64_t features() const { return shape[feature_axis]; }
  // Not elements / features, since there may be no features.
  int64_t samples() const { return CountOf(With(1)); }
  Shape With(int64_t features) const {
    Shape result = shape;
    result[feature_axis] = features;
    return result;
  }

  Shape shape;
  size_t feature_axis;
};

absl::StatusOr<FeatureAxis> AxisOf(v1::FeatureAxis axis) {
  if (v1::FeatureAxis_IsValid(axis)) {
    return axis == v1::FEATURE_AXIS_COLUMNS ? FeatureAxis::kColumns : FeatureAxis::kRows;
  }
  return Invalid("there is no feature axis {}", static_cast<int>(axis));
}

// `x` must have one feature for each of the rows or columns of `w`.
absl::StatusOr<Activations> ActivationsOf(const Argument& x, FeatureAxis axis, const Argument& w,
                                          bool meets_rows) {
  const bool in_rows = axis == FeatureAxis::kRows;
  if (x.shape.empty() || (in_rows && x.shape.size() > 2)) {
    return Mismatch("{} must be a vector or a matrix{}, but is {}", x.label(),
                    in_rows ? "" : ", or a batch of them", Describe(x));
  }
  Activations result{x.shape, in_rows ? 0 : x.shape.size() - 1};
  if (const int64_t wanted = w.shape[meets_rows ? 0 : 1]; !MayEqual(result.features(), wanted)) {
    return Mismatch("{} has {} {} but {} has {} {}", x.label(), result.features(),
                    in_rows ? "rows" : "columns", w.label(), wanted,
                    meets_rows ? "rows" : "columns");
  }
  if (result.samples() > kMaxDimension) {
    return Mismatch("{} has more than {} samples", x.label(), kMaxDimension);
  }
  return result;
}

// In the time that it moves a byte, the card does about 8 multiply-adds in f32, and 64 on tensor
// cores.
int64_t CostOf(const Argument& w, const Argument& x, int64_t samples, int64_t other_bytes) {
  const double arithmetic = 1.0 * w.entries * samples / (x.dtype == DType::kF32 ? 8 : 64);
  return BoundedCost(arithmetic + w.bytes() + x.bytes() + other_bytes);
}

// The most scratch that a GPU takes to split `sums` sums of `terms` terms each.
double BytesOfParts(int64_t sums, int64_t terms) {
  const int splits = MaxSplits(sums, terms);
  return splits > 1 ? 1.0 * splits * sums * sizeof(float) : 0;
}

absl::StatusOr<std::shared_ptr<const BlockSparsePlan>> PlanFor(const Matrix& w, int64_t samples,
                                                               bool vendor, StepContext& step) {
  SPARSED_RETURN_IF_ERROR(CheckStepLength(1.0 * w.values().size() * samples, step.stream));
  return w.pattern()->BlockPlan(vendor, step.stream, step.claims);
}

absl::StatusOr<Argument> BiasOf(const v1::Bsmm& op, const Operands& operands, const Argument& w) {
  if (!op.has_bias()) return Argument();
  SPARSED_ASSIGN_OR_RETURN(Argument bias, operands.Dense(op.bias(), "the bias"));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(bias, w));
  const int64_t outputs = w.shape[op.transpose() ? 1 : 0];
  if (MayEqual(bias.shape, {outputs})) return bias;
  return Mismatch("{} must be a vector of {} elements, but is {}", bias.label(), outputs,
                  Describe(bias));
}

absl::StatusOr<Kernel> CheckBsmm(const v1::Bsmm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument w, operands.BlockSparse(op.w(), "W"));
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "X"));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(x, w));
  SPARSED_ASSIGN_OR_RETURN(const Argument bias, BiasOf(op, operands, w));
  SPARSED_ASSIGN_OR_RETURN(const FeatureAxis axis, AxisOf(op.features()));
  SPARSED_ASSIGN_OR_RETURN(const Activations inputs, ActivationsOf(x, axis, w, op.transpose()));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  if (!v1::Activation_IsValid(op.activation())) {
    return Invalid("there is no activation {}", static_cast<int>(op.activation()));
  }
  const ValueType y = ValueType::Dense(w.dtype, inputs.With(w.shape[op.transpose() ? 1 : 0]));
  const BsmmOperands job = {.samples = inputs.samples(),
                            .transpose = op.transpose(),
                            .features = axis,
                            .activation = static_cast<Activation>(op.activation()),
                            .allow_tf32 = op.allow_tf32()};

  const auto run = [=, w = w.slot, x = x.slot, bias = bias.slot,
                    with_pre_activation =
                        operands.IsUsed(kPreActivation)](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const auto plan,
                             PlanFor(*step[w].matrix(), job.samples, vendor, step));
    BsmmOperands filled = job;
    filled.values = step[w].values();
    filled.x = step[x].values();
    if (bias != kNoSlot) filled.bias = step[bias].values();
    SPARSED_ASSIGN_OR_RETURN(filled.result, step.AllocateOutput(0, y.dtype, ElementCount(y.shape)));
    if (with_pre_activation) {
      SPARSED_ASSIGN_OR_RETURN(filled.pre_activation,
                               step.AllocateOutput(kPreActivation, y.dtype, filled.result.size()));
    }
    SPARSED_RETURN_IF_ERROR(plan->Bsmm(filled, step.stream));
    step.algorithm = plan->BsmmAlgorithm(filled);
    if (with_pre_activation) step.outputs[kPreActivation] = Value(y.shape, filled.pre_activation);
    return step.Return(y.shape, filled.result);
  };
  SPARSED_RETURN_IF_ERROR(y.known() ? CheckedElementCount(y.shape).status() : absl::OkStatus());
  Kernel kernel{{y, y}, run, !vendor, CostOf(w, x, job.samples, y.bytes())};
  kernel.memory.scratch_bytes = BytesOfParts(y.bytes() / SizeOf(y.dtype), inputs.features());
  return InPlace(kernel);
}

// With a row for each feature, which is how the kernel for a sparse pattern reads them.
absl::StatusOr<DeviceArray> ByFeature(const Value& x, FeatureAxis axis, int64_t samples,
                                      Stream& stream) {
  if (axis == FeatureAxis::kRows) return x.values();
  return Transpose(x.values(), {samples, x.shape().back()}, stream);
}

Kernel SampleSparse(const Argument& w, const Argument& dy, const Argument& x, FeatureAxis axis,
                    int64_t samples) {
  const auto run = [=, w = w.slot, dy = dy.slot, x = x.slot](StepContext& step) -> absl::Status {
    const std::shared_ptr<const Pattern>& pattern = step[w].matrix()->pattern();
    const int64_t entries = pattern->csr().entries();
    // Each multiply-add reads an element of its own, as one of SpGEMM does.
    SPARSED_RETURN_IF_ERROR(CheckSparseProducts(1.0 * entries * samples, step.stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray u, ByFeature(step[dy], axis, samples, step.stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray v, ByFeature(step[x], axis, samples, step.stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, step.stream.Allocate(v.dtype(), entries));
    SPARSED_RETURN_IF_ERROR(SampleProduct(pattern->csr(), u, v, samples, values, step.stream));
    step.outputs[0] = Value(std::make_shared<Matrix>(pattern, values));
    return absl::OkStatus();
  };
  ValueType result = w;
  result.dtype = x.dtype;
  const double cost = 1.0 * w.entries * samples * SizeOf(x.dtype) + w.bytes() + dy.bytes();
  Kernel kernel{{result}, run, /*recordable=*/false, BoundedCost(cost)};
  if (axis != FeatureAxis::kRows) kernel.memory.scratch_bytes = 1.0 * dy.bytes() + x.bytes();
  return kernel;
}

absl::StatusOr<Kernel> CheckSddmm(const v1::Sddmm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument w, operands.AnySparse(op.w(), "W"));
  SPARSED_ASSIGN_OR_RETURN(const Argument dy, operands.Dense(op.dy(), "dY"));
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "X"));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(dy, x));
  if (!w.CanHold(x.dtype)) {
    return Mismatch("{} must be {}, but is {}", x.label(),
                    w.kind == Kind::kSparse ? "f32 or f64" : "f16, bf16 or f32",
                    DTypeName(x.dtype));
  }
  SPARSED_ASSIGN_OR_RETURN(const FeatureAxis axis, AxisOf(op.features()));
  SPARSED_ASSIGN_OR_RETURN(const Activations left, ActivationsOf(dy, axis, w, /*meets_rows=*/true));
  SPARSED_ASSIGN_OR_RETURN(const Activations right,
                           ActivationsOf(x, axis, w, /*meets_rows=*/false));
  if (!MayEqual(left.With(1), right.With(1))) {
    return Mismatch("{} has the shape {} and {} has {}, so their samples differ", dy.label(),
                    FormatShape(dy.shape), x.label(), FormatShape(x.shape));
  }
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  if (w.kind == Kind::kSparse) {
    if (vendor || op.f32_result()) {
      return Invalid("f32_result and the vendor's algorithm are for a block-sparse W");
    }
    return InPlace(SampleSparse(w, dy, x, axis, right.samples()));
  }
  ValueType gradient = w;
  gradient.dtype = op.f32_result() ? DType::kF32 : x.dtype;
  const SddmmOperands job = {
      .samples = right.samples(), .features = axis, .allow_tf32 = op.allow_tf32()};

  const auto run = [=, w = w.slot, dy = dy.slot, x = x.slot,
                    dtype = gradient.dtype](StepContext& step) -> absl::Status {
    const Matrix& weight = *step[w].matrix();
    SPARSED_ASSIGN_OR_RETURN(const auto plan, PlanFor(weight, job.samples, vendor, step));
    SddmmOperands filled = job;
    filled.dy = step[dy].values();
    filled.x = step[x].values();
    SPARSED_ASSIGN_OR_RETURN(filled.result, step.stream.Allocate(dtype, weight.values().size()));
    SPARSED_RETURN_IF_ERROR(plan->Sddmm(filled, step.stream));
    step.algorithm = plan->SddmmAlgorithm(filled);
    step.outputs[0] = Value(std::make_shared<Matrix>(weight.pattern(), filled.result));
    return absl::OkStatus();
  };
  Kernel kernel{{gradient}, run, /*recordable=*/false, CostOf(w, x, job.samples, dy.bytes())};
  kernel.memory.scratch_bytes = BytesOfParts(w.entries, job.samples);
  return InPlace(kernel);
}

absl::StatusOr<Bsr> BlocksOf(const Value& a, int64_t block_size, DType dtype, Stream& stream) {
  if (a.matrix() != nullptr) return BsrFromCsr(a.matrix()->csr(), block_size, dtype, stream);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, Cast(a.values(), dtype, stream));
  return BsrFromDense(values, a.shape()[0], a.shape()[1], block_size, stream);
}

absl::StatusOr<Kernel> CheckToBlocks(const v1::ToBlocks& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.DenseOrSparse(op.a(), "A"));
  if (a.kind == Kind::kBlockSparse || a.shape.size() != 2) {
    return Mismatch("{} must be a dense or sparse matrix, but is {}", a.label(), Describe(a));
  }
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(op.dtype(), a.dtype));
  const ValueType type = ValueType::BlockSparse(dtype, a.shape, op.block_size(), kUnknown);
  SPARSED_RETURN_IF_ERROR(CheckCanHold(type, dtype));
  const auto at_least = [](int64_t extent) { return std::max<int64_t>(extent, 0); };
  SPARSED_RETURN_IF_ERROR(
      CheckBsrShape(at_least(a.shape[0]), at_least(a.shape[1]), op.block_size()));
  const auto run = [a = a.slot, size = op.block_size(), dtype](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Bsr blocks, BlocksOf(step[a], size, dtype, step.stream));
    step.outputs[0] = Value(std::make_shared<Matrix>(blocks));
    return absl::OkStatus();
  };
  Kernel kernel{{type}, run, /*recordable=*/false};
  // The entries of a block's row are taken to lie together.
  const double all = 1.0 * a.shape[0] * a.shape[1];
  kernel.memory.likely_size =
      a.kind == Kind::kDense ? all : std::min(all, 1.0 * a.entries * op.block_size());
  return kernel;
}

const Registration<v1::Bsmm> kBsmm({"y", "pre_activation"}, CheckBsmm);
const Registration<v1::Sddmm> kSddmm({"gradient"}, CheckSddmm, {"w"});
const Registration<v1::ToBlocks> kToBlocks({"result"}, CheckToBlocks);

}  // namespace
}  // namespace sparsed
