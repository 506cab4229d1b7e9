#include "server/plan/operation.h"

#include <algorithm>

namespace sparsed {

std::string Argument::label() const {
  return operand->has_name() ? fmt::format("{} {}", role, Quoted(operand->name())) : role;
}

absl::StatusOr<Argument> Operands::Find(const v1::Operand& operand, const char* role) const {
  const auto use = std::ranges::find(uses_, &operand, &Use::operand);
  if (use == uses_.end()) return Invalid("{} is not set", role);
  return Argument{use->slot == kNoSlot ? ValueType() : type_of_(use->slot), use->slot, role,
                  &operand};
}

absl::StatusOr<Argument> Operands::DenseOrSparse(const v1::Operand& operand,
                                                 const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, Find(operand, role));
  if (argument.is_number()) return Mismatch("{} cannot be a plain number", role);
  if (!argument.sharded) return argument;
  return Mismatch(
      "{} is sharded over the group, and only the A of spmv, solve and with_values can be",
      argument.label());
}

absl::StatusOr<Argument> Operands::ShardedOr(Lookup other, const v1::Operand& operand,
                                             const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, Find(operand, role));
  return argument.sharded ? argument : (this->*other)(operand, role);
}

absl::StatusOr<Argument> Operands::DenseOrNumber(const v1::Operand& operand,
                                                 const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, Find(operand, role));
  if (argument.kind == Kind::kDense) return argument;
  return Mismatch("{} must be dense, but is {}", argument.label(), Describe(argument));
}

absl::StatusOr<Argument> Operands::Dense(const v1::Operand& operand, const char* role) const {
  return operand.has_number() ? DenseOrSparse(operand, role) : DenseOrNumber(operand, role);
}

absl::StatusOr<Argument> Operands::Sparse(const v1::Operand& operand, const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, DenseOrSparse(operand, role));
  if (argument.kind == Kind::kSparse) return argument;
  return Mismatch("{} must be sparse, but is {}", argument.label(), Describe(argument));
}

absl::StatusOr<Argument> Operands::BlockSparse(const v1::Operand& operand, const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, DenseOrSparse(operand, role));
  if (argument.kind == Kind::kBlockSparse) return argument;
  return Mismatch("{} must be block-sparse, but is {}", argument.label(), Describe(argument));
}

absl::StatusOr<Argument> Operands::AnySparse(const v1::Operand& operand, const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, DenseOrSparse(operand, role));
  if (argument.kind != Kind::kDense) return argument;
  return Sparse(operand, role);  // For its refusal.
}

absl::StatusOr<Argument> Operands::DenseOrCsr(const v1::Operand& operand, const char* role) const {
  SPARSED_ASSIGN_OR_RETURN(Argument argument, DenseOrSparse(operand, role));
  if (argument.kind != Kind::kBlockSparse) return argument;
  return Mismatch("{} must be dense or sparse, but is {}", argument.label(), Describe(argument));
}

absl::Status CheckCanHold(const ValueType& type, DType dtype) {
  if (type.CanHold(dtype)) return absl::OkStatus();
  return Mismatch("a {}, not {}",
                  type.kind == Kind::kBlockSparse ? "block-sparse matrix holds f16, bf16 or f32"
                                                  : "sparse matrix holds f32 or f64",
                  DTypeName(dtype));
}

absl::Status CheckSameDType(const Argument& a, const Argument& b) {
  if (a.dtype == b.dtype) return absl::OkStatus();
  return Mismatch("{} is {} but {} is {}", a.label(), DTypeName(a.dtype), b.label(),
                  DTypeName(b.dtype));
}

absl::Status CheckVectorDType(const Argument& vector, const Argument& matrix) {
  return vector.dtype == DType::kF64 ? absl::OkStatus() : CheckSameDType(vector, matrix);
}

absl::Status CheckAddend(bool given, const char* role, double beta) {
  if (!given || beta != 0) return absl::OkStatus();
  return Invalid("{0} is given but beta is zero or unset: set beta to add it, or leave {0} out",
                 role);
}

absl::Status CheckSameShape(const Argument& a, const Argument& b) {
  if (MayEqual(a.shape, b.shape)) return absl::OkStatus();
  return Mismatch("{} has the shape {} but {} has {}", a.label(), FormatShape(a.shape), b.label(),
                  FormatShape(b.shape));
}

absl::Status CheckResultShape(Shape shape) {
  std::ranges::replace(shape, kUnknown, 1);
  return WithContext(CheckedElementCount(shape).status(), "the result");
}

absl::StatusOr<bool> WantsVendor(v1::Algorithm algorithm) {
  if (v1::Algorithm_IsValid(algorithm)) return algorithm == v1::ALGORITHM_VENDOR;
  return Invalid("there is no algorithm {}", static_cast<int>(algorithm));
}

absl::StatusOr<DeviceArray> StepContext::AllocateOutput(int output, DType dtype,
                                                        int64_t size) const {
  if (destinations.empty() || destinations[output].empty()) return stream.Allocate(dtype, size);
  return destinations[output];
}

absl::Status StepContext::Return(const Shape& shape, absl::StatusOr<DeviceArray> array) const {
  if (!array.ok()) return array.status();
  outputs[0] = Value(shape, *std::move(array));
  return absl::OkStatus();
}

absl::Status StepContext::Return(const absl::StatusOr<Csr>& matrix) const {
  if (matrix.ok()) outputs[0] = Value(std::make_shared<Matrix>(*matrix));
  return matrix.status();
}

std::unordered_map<std::type_index, Operation>& Operations() {
  static std::unordered_map<std::type_index, Operation> operations;
  return operations;
}

}  // namespace sparsed
