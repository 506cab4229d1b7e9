// map, axpby, fill and cast.
#include <algorithm>
#include <cmath>

#include "kernels/ops/dense.h"
#include "proto/cpp/arrays.h"
#include "server/ops/shapes.h"

namespace sparsed {
namespace {

static_assert(static_cast<int>(Function::kNot) == v1::Function_MAX &&
              static_cast<int>(Function::kAdd) == v1::FUNCTION_ADD);

absl::Status CheckFits(double number, DType dtype) {
  if (IsFloatingPoint(dtype)) return absl::OkStatus();
  if (!HostArray::From<double>({number}).Cast(dtype).ok()) {
    return Mismatch("{} is not {} {}", number, IsInteger(dtype) ? "an" : "a", DTypeName(dtype));
  }
  if (!MayBeRoundedInteger(number)) return absl::OkStatus();
  return Mismatch("{} may have been rounded: give an i64 of 2^53 or more as an array", number);
}

// An argument without an operand is the number 1.
absl::StatusOr<Kernel> MapKernel(Function function, const std::vector<Argument>& arguments,
                                 bool bool_result = false) {
  // The first array that is not bool gives the type, or else the first of bool.
  const auto first = std::ranges::min_element(arguments, {}, [](const Argument& argument) {
    return std::pair{argument.is_number(), argument.dtype == DType::kBool};
  });
  if (first->is_number()) return Mismatch("at least one operand must be an array");
  const DType dtype = first->dtype;
  if (const Signature signature = SignatureOf(function); !signature.Takes(dtype)) {
    return Mismatch("{} is {}, and this function needs {} operands", first->label(),
                    DTypeName(dtype),
                    !signature.floating_point ? "integer or bool"
                    : signature.integers      ? "floating-point or integer"
                                              : "floating-point");
  }
  Shape shape;
  std::vector<std::pair<Slot, double>> sources;
  for (const Argument& argument : arguments) {
    const double number = argument.operand == nullptr ? 1 : argument.operand->number();
    sources.emplace_back(argument.slot, number);
    if (argument.is_number()) {
      SPARSED_RETURN_IF_ERROR(CheckFits(number, dtype));
    } else if (argument.dtype != DType::kBool) {
      SPARSED_RETURN_IF_ERROR(CheckSameDType(argument, *first));
    }
    if (const Shape others = shape; !Widen(shape, argument.shape)) {
      return Mismatch("{} has the shape {}, which does not broadcast with {}", argument.label(),
                      FormatShape(argument.shape), FormatShape(others));
    }
  }
  const DType result_type = bool_result ? DType::kBool : dtype;
  const auto run = [=](StepContext& step) -> absl::Status {
    std::vector<MapOperand> operands;
    operands.reserve(sources.size());
    for (const auto& [slot, number] : sources) {
      operands.push_back(slot == kNoSlot ? MapOperand{.number = number}
                                         : Broadcast(step[slot].values(), step[slot].shape()));
    }
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray result,
                             step.AllocateOutput(0, result_type, ElementCount(shape)));
    SPARSED_RETURN_IF_ERROR(MapInto(result, function, operands, dtype, shape, step.stream));
    return step.Return(shape, result);
  };
  return InPlace({{ValueType::Dense(result_type, shape)}, run});
}

absl::StatusOr<Kernel> CheckMap(const v1::Map& op, const Operands& operands) {
  if (op.function() == v1::FUNCTION_UNSPECIFIED || !v1::Function_IsValid(op.function())) {
    return Invalid("function is not set, or is one that this server does not know");
  }
  const auto function = static_cast<Function>(op.function());
  if (op.operands_size() != SignatureOf(function).arity) {
    return Invalid("{} takes {} operands, not {}", v1::Function_Name(op.function()),
                   SignatureOf(function).arity, op.operands_size());
  }
  constexpr std::array kRoles = {"operands[0]", "operands[1]", "operands[2]"};
  std::vector<Argument> arguments(op.operands_size());
  for (int i = 0; i < op.operands_size(); ++i) {
    SPARSED_ASSIGN_OR_RETURN(arguments[i], operands.DenseOrNumber(op.operands(i), kRoles[i]));
  }
  return MapKernel(function, arguments, op.bool_result());
}

absl::StatusOr<Kernel> CheckAxpby(const v1::Axpby& op, const Operands& operands) {
  std::vector<Argument> arguments(4);
  if (op.has_alpha()) {
    SPARSED_ASSIGN_OR_RETURN(arguments[0], operands.DenseOrNumber(op.alpha(), "alpha"));
  }
  SPARSED_ASSIGN_OR_RETURN(arguments[1], operands.DenseOrNumber(op.x(), "x"));
  if (op.has_beta()) {
    SPARSED_ASSIGN_OR_RETURN(arguments[2], operands.DenseOrNumber(op.beta(), "beta"));
  }
  SPARSED_ASSIGN_OR_RETURN(arguments[3], operands.DenseOrNumber(op.y(), "y"));
  return MapKernel(Function::kAxpby, arguments);
}

absl::StatusOr<Kernel> CheckFill(const v1::Fill& op, const Operands& operands) {
  ValueType like = ValueType::Dense(DType::kF64, {op.shape().begin(), op.shape().end()});
  SPARSED_RETURN_IF_ERROR(CheckedElementCount(like.shape).status());
  if (op.has_like()) {
    if (!like.shape.empty()) return Invalid("give either shape or like, not both");
    SPARSED_ASSIGN_OR_RETURN(like, operands.DenseOrSparse(op.like(), "like"));
  }
  const Shape& shape = like.shape;
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(op.dtype(), like.dtype));
  SPARSED_RETURN_IF_ERROR(CheckFits(op.value(), dtype));
  const auto run = [=, number = MapOperand{.number = op.value()}](StepContext& step) {
    return step.Return(shape, Map(Function::kCopy, {&number, 1}, dtype, shape, step.stream));
  };
  return Kernel{{ValueType::Dense(dtype, shape)}, run};
}

absl::StatusOr<Kernel> CheckCast(const v1::Cast& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.DenseOrSparse(op.x(), "x"));
  ValueType type = x;
  SPARSED_ASSIGN_OR_RETURN(type.dtype, FromMessage(op.dtype()));
  SPARSED_RETURN_IF_ERROR(CheckCanHold(x, type.dtype));
  const auto run = [x = x.slot, dtype = type.dtype](StepContext& step) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(DeviceArray values, Cast(step[x].values(), dtype, step.stream));
    if (step[x].matrix() == nullptr) return step.Return(step[x].shape(), std::move(values));
    step.outputs[0] = Value(std::make_shared<Matrix>(step[x].matrix()->pattern(), values));
    return absl::OkStatus();
  };
  Kernel kernel{{type}, run, x.kind == Kind::kDense};
  kernel.in_place = type.dtype != x.dtype;  // Otherwise the result is the operand itself.
  return kernel;
}

const Registration<v1::Map> kMap({"result"}, CheckMap);
const Registration<v1::Axpby> kAxpby({"result"}, CheckAxpby);
const Registration<v1::Fill> kFill({"result"}, CheckFill);
const Registration<v1::Cast> kCast({"result"}, CheckCast);

}  // namespace
}  // namespace sparsed
