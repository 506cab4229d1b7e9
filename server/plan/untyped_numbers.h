// Data that is written into a step as numbers, without a type, takes that of the other operands.
#pragma once

#include <map>

#include "server/plan/program.h"

namespace sparsed {

// By slot. Such data is loaded as f64, so this leaves out what stays f64.
using AdoptedTypes = std::map<Slot, DType>;

// Refuses numbers that an integer type does not hold exactly, or that would become infinite.
absl::StatusOr<AdoptedTypes> AdoptTypes(const Instruction& instruction,
                                        absl::FunctionRef<ValueType(Slot)> type_of);

// Makes the kernel convert those operands first.
void ConvertFirst(AdoptedTypes types, Kernel& kernel);

}  // namespace sparsed
