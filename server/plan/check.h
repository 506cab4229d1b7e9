// Checks the kinds, types and shapes of a whole program before any of it runs.
#pragma once

#include <vector>

#include "server/plan/program.h"

namespace sparsed {

// A program's kernels for one set of operand types.
struct Checked {
  std::vector<ValueType> external_types;
  std::vector<ValueType> types;  // By slot.
  // By Instruction::number. A loop has none to run, and nor has a step with an operand whose size
  // depends on data: that one is checked again when it is reached.
  std::vector<Kernel> kernels;
  bool recordable = true;
  int64_t cost = 0;            // Of all the kernels, once each.
  int64_t boundary_bytes = 0;  // Of the dense externals and the deliveries.
  // Labels the batch in the metrics: the operation of its costliest step. A step that iterates or
  // is in a loop outranks any other.
  v1::Step::OperationCase main_operation = v1::Step::OPERATION_NOT_SET;
};

absl::StatusOr<Checked> Check(const Program& program, std::vector<ValueType> external_types,
                              const Limits& limits);

// The kernel of an instruction that is no loop, with its cost filled in.
absl::StatusOr<Kernel> CheckInstruction(const Instruction& instruction,
                                        absl::FunctionRef<ValueType(Slot)> type_of);

// Refuses an output that does not fit where it is to go. Adds what it takes to `reply_bytes`.
absl::Status CheckDelivery(const Delivery& delivery, const ValueType& type, const Limits& limits,
                           int64_t& reply_bytes);

// Refuses a `next` that cannot take the place of a carried value.
absl::Status CheckCarried(const std::string& name, const ValueType& current, const ValueType& next);

absl::Status CheckCondition(const ValueType& type);

}  // namespace sparsed
