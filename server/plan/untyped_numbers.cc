#include "server/plan/untyped_numbers.h"

#include <algorithm>

#include "kernels/ops/dense.h"
#include "proto/cpp/arrays.h"

namespace sparsed {
namespace {

const v1::Array& LiteralValues(const Use& use) {
  return use.operand->has_sparse() ? use.operand->sparse().values() : use.operand->dense().values();
}

bool HoldsUntypedNumbers(const Use& use) { return IsUntyped(LiteralValues(use)); }
bool HoldsIndices(const Use& use) { return use.field->name().ends_with("indices"); }

}  // namespace

absl::StatusOr<AdoptedTypes> AdoptTypes(const Instruction& instruction,
                                        absl::FunctionRef<ValueType(Slot)> type_of) {
  AdoptedTypes types;
  if (std::ranges::none_of(instruction.uses, HoldsUntypedNumbers)) return types;
  const auto shares_type = [&](const Use& use) {
    return use.slot != kNoSlot && !HoldsIndices(use) &&
           std::ranges::count(instruction.operation->own_types, use.field->name()) == 0;
  };
  DType shared = DType::kBool;  // A mask gives no type, and any other is wider.
  for (const Use& use : instruction.uses) {
    if (shares_type(use) && !HoldsUntypedNumbers(use)) {
      shared = Promote(shared, type_of(use.slot).dtype);
    }
  }
  for (const Use& use : instruction.uses) {
    if (!HoldsUntypedNumbers(use) || !(shares_type(use) || HoldsIndices(use))) continue;
    const DType dtype = HoldsIndices(use) ? DType::kI64 : shared;
    if (dtype == DType::kBool || dtype == DType::kF64 || !type_of(use.slot).CanHold(dtype))
      continue;
    SPARSED_RETURN_IF_ERROR(
        WithContext(NumbersOf(LiteralValues(use), dtype).status(), std::string(use.field->name())));
    types[use.slot] = dtype;
  }
  return types;
}

// No other step reads a literal, so the converted value takes its slot.
void ConvertFirst(AdoptedTypes types, Kernel& kernel) {
  if (types.empty()) return;
  kernel.run = [types = std::move(types), run = kernel.run](StepContext& step) -> absl::Status {
    for (const auto& [slot, dtype] : types) {
      Value& value = step.values[slot];
      SPARSED_ASSIGN_OR_RETURN(DeviceArray converted, Cast(value.values(), dtype, step.stream));
      value = value.matrix() == nullptr
                  ? Value(value.shape(), std::move(converted))
                  : Value(std::make_shared<Matrix>(value.matrix()->pattern(), converted));
    }
    return run(step);
  };
  // That also keeps it from the coalescer, which would read the operands without calling `run`.
  kernel.recordable = false;
}

}  // namespace sparsed
