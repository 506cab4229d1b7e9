#include "server/plan/check.h"

#include <algorithm>

#include "server/plan/untyped_numbers.h"

namespace sparsed {
namespace {

// Sums of sizes stop here, far past any limit that they are held against.
int64_t AddCapped(int64_t a, int64_t b) { return std::min(a + b, int64_t{1} << 61); }

class Checker {
 public:
  Checker(const Program& program, Checked& checked) : checked_(checked), types_(checked.types) {
    types_.resize(program.slot_count);
    checked.kernels.resize(program.instruction_count);
    for (size_t i = 0; i < program.externals.size(); ++i) {
      types_[program.externals[i].slot] = checked.external_types[i];
    }
  }

  const ValueType& type(Slot slot) const { return types_[slot]; }

  absl::Status CheckBlock(const Block& block) {
    for (const Instruction& instruction : block) {
      const absl::Status status =
          instruction.loop != nullptr ? CheckLoop(instruction) : CheckStep(instruction);
      if (!status.ok()) return WithContext(status, instruction.place.label());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CheckStep(const Instruction& instruction) {
    SPARSED_ASSIGN_OR_RETURN(Kernel kernel,
                             CheckInstruction(instruction, [&](Slot slot) { return type(slot); }));
    std::ranges::move(kernel.outputs, types_.begin() + instruction.first_output);
    const bool known = std::ranges::all_of(instruction.uses, [&](const Use& use) {
      return use.slot == kNoSlot || type(use.slot).known();
    });
    checked_.recordable &= known && kernel.recordable;
    checked_.cost = AddCapped(checked_.cost, kernel.cost);
    if (const std::pair weight(kernel.iterates || depth_ > 0, kernel.cost); weight > heaviest_) {
      heaviest_ = weight;
      checked_.main_operation = instruction.place.step->operation_case();
    }
    if (known) checked_.kernels[instruction.number] = std::move(kernel);
    return absl::OkStatus();
  }

  absl::Status CheckLoop(const Instruction& instruction) {
    const Loop& loop = *instruction.loop;
    checked_.recordable = false;
    for (const Loop::Carried& carried : loop.carried) {
      ValueType& variable = types_[carried.variable] = type(carried.initial);
      if (variable.kind != Kind::kDense) variable.entries = kUnknown;
    }
    ++depth_;
    SPARSED_RETURN_IF_ERROR(CheckBlock(loop.body));
    --depth_;
    Slot output = instruction.first_output;
    for (int i = 0; const Loop::Carried& carried : loop.carried) {
      SPARSED_RETURN_IF_ERROR(CheckCarried(instruction.place.step->repeat().carried(i++).name(),
                                           type(carried.variable), type(carried.next)));
      types_[output++] = type(carried.variable);
    }
    types_[output] = ValueType::Dense(DType::kI32, {});
    return loop.condition == kNoSlot ? absl::OkStatus() : CheckCondition(type(loop.condition));
  }

  Checked& checked_;
  std::vector<ValueType>& types_;
  int depth_ = 0;  // Of loops.
  std::pair<bool, int64_t> heaviest_ = {false, -1};
};

}  // namespace

absl::StatusOr<Checked> Check(const Program& program, std::vector<ValueType> external_types,
                              const Limits& limits) {
  Checked checked{std::move(external_types)};
  Checker checker(program, checked);
  SPARSED_RETURN_IF_ERROR(checker.CheckBlock(program.block));
  int64_t reply_bytes = 0;
  for (const Delivery& delivery : program.deliveries) {
    const ValueType& type = checker.type(delivery.slot);
    if (absl::Status status = CheckDelivery(delivery, type, limits, reply_bytes); !status.ok()) {
      return WithContext(status, delivery.place.label());
    }
    checked.boundary_bytes = AddCapped(checked.boundary_bytes, type.bytes());
  }
  for (const ValueType& type : checked.external_types) {
    if (type.kind != Kind::kDense) continue;
    checked.boundary_bytes = AddCapped(checked.boundary_bytes, type.bytes());
  }
  return checked;
}

absl::StatusOr<Kernel> CheckInstruction(const Instruction& instruction,
                                        absl::FunctionRef<ValueType(Slot)> type_of) {
  SPARSED_ASSIGN_OR_RETURN(AdoptedTypes adopted, AdoptTypes(instruction, type_of));
  int64_t bytes = 0;
  const auto counting = [&](Slot slot) {
    ValueType type = type_of(slot);
    if (const auto found = adopted.find(slot); found != adopted.end()) type.dtype = found->second;
    bytes = AddCapped(bytes, type.bytes());
    return type;
  };
  SPARSED_ASSIGN_OR_RETURN(Kernel kernel, instruction.operation->check(*instruction.message,
                                                                       {instruction.uses, counting,
                                                                        instruction.used_outputs}));
  for (const ValueType& output : kernel.outputs) {
    if (output.kind == Kind::kDense) SPARSED_RETURN_IF_ERROR(CheckResultShape(output.shape));
    bytes = AddCapped(bytes, output.bytes());
  }
  if (kernel.cost == 0) kernel.cost = bytes;
  ConvertFirst(std::move(adopted), kernel);
  return kernel;
}

absl::Status CheckDelivery(const Delivery& delivery, const ValueType& type, const Limits& limits,
                           int64_t& reply_bytes) {
  const v1::Output& output = *delivery.output;
  if (type.sharded && output.encoding() != v1::ENCODING_UNSPECIFIED) {
    return Mismatch(
        "{} is sharded over the group, so a reply cannot hold it: keep it and download it",
        Quoted(delivery.output_name));
  }
  if (output.has_region() && type.kind != Kind::kDense) {
    return Mismatch("{} is sparse, and only a dense output can be written to a region",
                    Quoted(delivery.output_name));
  }
  if (output.has_region() && type.bytes() > output.region().length()) {
    return Mismatch("{} has {} bytes but its slice of the region has {}",
                    Quoted(delivery.output_name), type.bytes(), output.region().length());
  }
  if (output.encoding() == v1::ENCODING_BYTES) reply_bytes += type.bytes();
  if (output.encoding() == v1::ENCODING_NUMBERS && type.known()) {
    const bool dense = type.kind == Kind::kDense;
    reply_bytes += 8 * (dense ? ElementCount(type.shape) : type.entries + type.index_count());
  }
  if (reply_bytes <= limits.message_bytes) return absl::OkStatus();
  return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
               "the reply would have {} but a message has at most {} (--max-message-bytes): keep "
               "{} and download it",
               FormatBytes(reply_bytes), FormatBytes(limits.message_bytes),
               Quoted(delivery.output_name));
}

absl::Status CheckCarried(const std::string& name, const ValueType& current,
                          const ValueType& next) {
  if (current.kind == next.kind && current.dtype == next.dtype && current.sharded == next.sharded &&
      current.block_size == next.block_size && MayEqual(current.shape, next.shape)) {
    return absl::OkStatus();
  }
  return Mismatch("{} starts as {} but its next is {}", Quoted(name), Describe(current),
                  Describe(next));
}

absl::Status CheckCondition(const ValueType& type) {
  if (type.kind == Kind::kDense && MayEqual(CountOf(type.shape), 1)) return absl::OkStatus();
  return Mismatch("until.value must be one number, but is {}", Describe(type));
}

}  // namespace sparsed
