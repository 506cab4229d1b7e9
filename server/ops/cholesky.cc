// cholesky, cholesky_inverse and cholesky_solve.
#include "kernels/ops/cholesky.h"

#include <cmath>

#include "server/ops/step_length.h"

namespace sparsed {
namespace {

constexpr int kLogDeterminant = 2;

double MultiplyAdds(const CholeskyOperands& job) {
  const auto order = static_cast<double>(job.layout.order);
  return job.count * order * order * (order / 2 + job.width);
}

// Splits the shape of A into that of the batch and the order.
absl::StatusOr<std::pair<Shape, int64_t>> BatchAndOrder(const Argument& a, bool packed) {
  const int64_t batch_rank = std::ssize(a.shape) - (packed ? 1 : 2);
  if (!IsReal(a.dtype) || batch_rank < 0 ||
      !(packed || MayEqual(a.shape.end()[-1], a.shape.end()[-2]))) {
    return Mismatch("{} must be a {} of f32 or f64, or a batch of them, but is {}", a.label(),
                    packed ? "packed triangle" : "square matrix", Describe(a));
  }
  const int64_t last = a.shape.back();
  int64_t order = last;
  if (packed && last != kUnknown) {
    order = static_cast<int64_t>(std::sqrt(2.0 * last));
    if (order * (order + 1) / 2 != last) {
      return Mismatch("{} has {} values a matrix, which is no triangle's number", a.label(), last);
    }
  }
  if (order == 0) return Mismatch("the matrices of {} are empty", a.label());
  return std::pair{Shape(a.shape.begin(), a.shape.begin() + batch_rank), order};
}

absl::Status ReportFailures(const DeviceArray& info, StepContext& step) {
  SPARSED_ASSIGN_OR_RETURN(const CholeskyFailures failures, CountFailures(info, step.stream));
  v1::CholeskyOutcome& outcome = *step.result.emplace().mutable_cholesky();
  if (failures.count == 0) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const int64_t minor, step.stream.ReadIndex(info, failures.first));
  outcome.set_failures(failures.count);
  outcome.set_first_failure(failures.first);
  outcome.set_first_info(static_cast<int32_t>(minor));
  step.result->set_failure(fmt::format(
      "{} of {} matrices failed; the first is matrix {}, whose leading minor of order {} "
      "is not positive definite or not finite",
      failures.count, info.size(), failures.first, minor));
  return absl::OkStatus();
}

// `job` lacks only its arrays.
absl::Status Run(CholeskyOperands job, const Shape& batch, const Shape& shape, bool vendor,
                 bool with_determinant, StepContext& step) {
  const DType dtype = job.a.dtype();
  SPARSED_RETURN_IF_ERROR(CheckStepLength(MultiplyAdds(job), step.stream));
  SPARSED_ASSIGN_OR_RETURN(job.result, step.AllocateOutput(0, dtype, ElementCount(shape)));
  SPARSED_ASSIGN_OR_RETURN(job.info, step.stream.Allocate(DType::kI32, job.count));
  if (with_determinant) {
    SPARSED_ASSIGN_OR_RETURN(job.log_determinant, step.stream.Allocate(dtype, job.count));
  }
  SPARSED_RETURN_IF_ERROR((vendor ? VendorCholesky : Cholesky)(job, step.stream));
  step.algorithm = vendor ? "cusolver" : CholeskyAlgorithm(job, step.stream.device().backend());
  step.outputs[0] = Value(shape, job.result);
  step.outputs[1] = Value(batch, job.info);
  step.outputs[kLogDeterminant] = Value(batch, job.log_determinant);
  return ReportFailures(job.info, step);
}

template <CholeskyJob kJob, typename Message>
absl::StatusOr<Kernel> Check(const Message& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Dense(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const auto split, BatchAndOrder(a, op.packed()));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  if (!v1::Triangle_IsValid(op.triangle())) {
    return Invalid("there is no triangle {}", static_cast<int>(op.triangle()));
  }
  const Shape& batch = split.first;
  const Triangle triangle =
      op.triangle() == v1::TRIANGLE_UPPER ? Triangle::kUpper : Triangle::kLower;
  CholeskyOperands job{kJob, CountOf(batch), {split.second, triangle, op.packed()}};
  if constexpr (kJob != CholeskyJob::kFactor) job.factored = op.factored();
  Argument b;
  if constexpr (kJob == CholeskyJob::kSolve) {
    SPARSED_ASSIGN_OR_RETURN(b, operands.Dense(op.b(), "B"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(b, a));
    Shape wanted = batch;
    wanted.push_back(job.layout.order);
    job.width = b.shape.size() > wanted.size() ? wanted.emplace_back(b.shape.back()) : 1;
    if (!MayEqual(b.shape, wanted)) {
      return Mismatch("{} has the shape {} but {} needs {}", b.label(), FormatShape(b.shape),
                      a.label(), FormatShape(wanted));
    }
  }
  const Shape& shape = kJob == CholeskyJob::kSolve ? b.shape : a.shape;

  const auto run = [=, a = a.slot, b = b.slot,
                    with_determinant = operands.IsUsed(kLogDeterminant)](StepContext& step) {
    CholeskyOperands filled = job;
    filled.a = step[a].values();
    if (b != kNoSlot) filled.b = step[b].values();
    return Run(std::move(filled), batch, shape, vendor, with_determinant, step);
  };
  // The card does about eight multiply-adds in the time in which it moves a byte.
  const double cost = MultiplyAdds(job) / 8 + 2.0 * a.bytes() + 2.0 * b.bytes();
  // It waits for the count of failures, so no graph can hold it.
  return InPlace({{ValueType::Dense(a.dtype, shape), ValueType::Dense(DType::kI32, batch),
                   ValueType::Dense(a.dtype, batch)},
                  run,
                  /*recordable=*/false,
                  BoundedCost(cost)});
}

const Registration<v1::CholeskyInverse> kInverse({"inverse", "info", "log_determinant"},
                                                 Check<CholeskyJob::kInverse>);
const Registration<v1::Cholesky> kFactor({"factor", "info", "log_determinant"},
                                         Check<CholeskyJob::kFactor>);
const Registration<v1::CholeskySolve> kSolve({"x", "info", "log_determinant"},
                                             Check<CholeskyJob::kSolve>);

}  // namespace
}  // namespace sparsed
