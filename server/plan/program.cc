#include "server/plan/program.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace sparsed {
namespace {

using google::protobuf::FieldDescriptor;

// A step lists few outputs; this only keeps a reply in proportion to the limit on steps.
constexpr int64_t kDeliveriesPerStep = 4;

// In one field. Only Concatenate takes more than a few.
constexpr int kMaxOperands = 64;

const FieldDescriptor* OperationField(const v1::Step& step) {
  return v1::Step::descriptor()->FindFieldByNumber(step.operation_case());
}

struct Outputs {
  Instruction* maker;
  std::vector<std::string> names;

  // The output's position, which it marks as used.
  absl::StatusOr<int> Use(const std::string& name) const {
    const auto found = name.empty() ? names.begin() : std::ranges::find(names, name);
    if (found == names.end()) return Invalid("there is no output {} among {}", Quoted(name), names);
    maker->used_outputs[found - names.begin()] = true;
    return found - names.begin();
  }
};

// What the steps of one list can refer to, beside that of the lists around it.
struct Scope {
  std::unordered_map<std::string, Outputs> steps;
  std::unordered_map<std::string, Slot> variables;
  std::vector<Slot> slots;
};

class Linker {
 public:
  explicit Linker(const Limits& limits) : limits_(limits) {}

  absl::StatusOr<Program> Link(const Steps& steps) {
    if (steps.empty()) return Invalid("the batch has no steps");
    scopes_.emplace_back();
    SPARSED_RETURN_IF_ERROR(LinkBlock(steps, program_.block));
    std::vector<Slot>& mortal = scopes_.back().slots;
    for (const External& external : program_.externals) mortal.push_back(external.slot);
    AssignStreams(program_.block, mortal);
    return std::move(program_);
  }

 private:
  absl::Status Count(int64_t more) {
    counted_ += more;
    if (counted_ <= limits_.steps) return absl::OkStatus();
    return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE, "a batch has at most {} steps (--max-steps)",
                 limits_.steps);
  }

  // Ids and names are copied into replies and errors.
  absl::Status CheckLength(const std::string& name) const {
    if (std::ssize(name) <= limits_.name_bytes) return absl::OkStatus();
    return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE, "{} has more than {} bytes (--max-name-bytes)",
                 Quoted(name), limits_.name_bytes);
  }

  Slot NewLocal() { return scopes_.back().slots.emplace_back(program_.slot_count++); }

  absl::Status LinkBlock(const Steps& steps, Block& block) {
    SPARSED_RETURN_IF_ERROR(Count(steps.size()));
    block.reserve(steps.size());  // Outputs point into it.
    for (const v1::Step& step : steps) {
      const StepPlace place{&step, static_cast<int>(block.size())};
      path_.push_back(place);
      const absl::Status status =
          LinkStep(step, block.emplace_back(Instruction{place, program_.instruction_count++}));
      if (!status.ok()) return WithContext(status, place.label());
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status LinkStep(const v1::Step& step, Instruction& instruction) {
    if (OperationField(step) == nullptr) {
      return Invalid("it has no operation, or one that this server does not know");
    }
    SPARSED_RETURN_IF_ERROR(CheckLength(step.id()));
    Outputs outputs{&instruction};
    SPARSED_ASSIGN_OR_RETURN(outputs.names, step.has_repeat() ? LinkLoop(step.repeat(), instruction)
                                                              : LinkOperation(step, instruction));
    instruction.first_output = program_.slot_count;
    instruction.output_count = static_cast<int>(outputs.names.size());
    instruction.used_outputs.resize(outputs.names.size());
    for (int i = 0; i < instruction.output_count; ++i) NewLocal();
    if (path_.size() == 1) instruction.loads = std::exchange(loads_, {});

    for (const v1::Output& output : step.outputs()) {
      SPARSED_RETURN_IF_ERROR(LinkDelivery(output, outputs, instruction));
    }
    if (step.id().empty()) return absl::OkStatus();
    if (FindInScopes(&Scope::steps, step.id()) != nullptr) {
      return Invalid("an earlier step has the same id");
    }
    scopes_.back().steps.emplace(step.id(), std::move(outputs));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> LinkOperation(const v1::Step& step,
                                                         Instruction& instruction) {
    const google::protobuf::Message& message =
        v1::Step::GetReflection()->GetMessage(step, OperationField(step));
    instruction.message = &message;
    instruction.operation = &Operations().at(typeid(message));
    const auto& reflection = *message.GetReflection();
    const auto& descriptor = *message.GetDescriptor();
    const auto* const operand_type = v1::Operand::descriptor();
    for (int i = 0; i < descriptor.field_count(); ++i) {
      const FieldDescriptor* field = descriptor.field(i);
      if (field->message_type() != operand_type) continue;
      const int count = field->is_repeated() ? reflection.FieldSize(message, field)
                                             : reflection.HasField(message, field);
      if (count > kMaxOperands) {
        return Invalid("{} operands are too many: a step takes at most {}", count, kMaxOperands);
      }
      for (int k = 0; k < count; ++k) {
        const auto& operand = static_cast<const v1::Operand&>(
            field->is_repeated() ? reflection.GetRepeatedMessage(message, field, k)
                                 : reflection.GetMessage(message, field));
        SPARSED_ASSIGN_OR_RETURN(const Slot slot, Resolve(operand, std::string(field->name())));
        instruction.uses.push_back({&operand, slot, field});
      }
    }
    return instruction.operation->outputs;
  }

  absl::StatusOr<std::vector<std::string>> LinkLoop(const v1::Repeat& repeat,
                                                    Instruction& instruction) {
    if (std::ssize(scopes_) > limits_.nesting) {
      return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                   "repeat nests at most {} deep (--max-nesting)", limits_.nesting);
    }
    if (repeat.max_turns() < 1 || repeat.max_turns() > INT32_MAX) {
      return Invalid("max_turns is from 1 to {}, not {}", INT32_MAX, repeat.max_turns());
    }
    if (repeat.has_until() && repeat.until().bound_case() == v1::StopCondition::BOUND_NOT_SET) {
      return Invalid("until needs at_most or at_least");
    }
    SPARSED_RETURN_IF_ERROR(Count(repeat.carried_size()));
    Loop& loop = *(instruction.loop = std::make_unique<Loop>());
    for (const v1::Carried& carried : repeat.carried()) {
      SPARSED_ASSIGN_OR_RETURN(const Slot initial, ResolveValue(carried.initial(), "initial"));
      loop.carried.push_back({initial});
    }

    scopes_.emplace_back();
    std::vector<std::string> names;
    for (const v1::Carried& carried : repeat.carried()) {
      const Slot variable = loop.carried[names.size()].variable = NewLocal();
      if (carried.name().empty() || carried.name() == kTurns ||
          !scopes_.back().variables.emplace(carried.name(), variable).second) {
        return Invalid("each carried value needs a name of its own other than \"turns\", not {}",
                       Quoted(carried.name()));
      }
      SPARSED_RETURN_IF_ERROR(CheckLength(carried.name()));
      names.push_back(carried.name());
    }
    SPARSED_RETURN_IF_ERROR(LinkBlock(repeat.steps(), loop.body));
    for (int i = 0; i < repeat.carried_size(); ++i) {
      SPARSED_ASSIGN_OR_RETURN(loop.carried[i].next,
                               ResolveValue(repeat.carried(i).next(), "next"));
    }
    if (repeat.has_until()) {
      SPARSED_ASSIGN_OR_RETURN(loop.condition, ResolveValue(repeat.until().value(), "until.value"));
    }
    loop.locals = std::move(scopes_.back().slots);
    scopes_.pop_back();

    CloseLoop(loop, instruction);
    names.emplace_back(kTurns);
    return names;
  }

  // Plans the body, and notes what the loop reads from outside as the uses of its instruction.
  static void CloseLoop(Loop& loop, Instruction& instruction) {
    std::unordered_set<Slot> read = {loop.condition};
    for (const Loop::Carried& carried : loop.carried) read.insert({carried.initial, carried.next});
    std::vector<Slot> mortal = loop.locals;
    std::erase_if(mortal, [&](Slot slot) { return read.contains(slot); });
    AssignStreams(loop.body, mortal);

    for (const Instruction& inner : loop.body) {
      for (const Use& use : inner.uses) read.insert(use.slot);
    }
    for (const Slot local : loop.locals) read.erase(local);
    for (const Slot slot : read) instruction.uses.push_back({nullptr, slot});
  }

  absl::Status LinkDelivery(const v1::Output& output, const Outputs& outputs,
                            Instruction& instruction) {
    if (path_.size() > 1) {
      return Invalid("a step inside a repeat lists no outputs: carry the value out of the loop");
    }
    if (std::ssize(program_.deliveries) >= kDeliveriesPerStep * limits_.steps) {
      return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
                   "a batch lists at most {} outputs ({} times --max-steps)",
                   kDeliveriesPerStep * limits_.steps, kDeliveriesPerStep);
    }
    if (!v1::Encoding_IsValid(output.encoding())) {
      return Invalid("there is no encoding {}", static_cast<int>(output.encoding()));
    }
    if (!output.name().empty() && !names_.insert(output.name()).second) {
      return Invalid("the batch binds the name {} twice", Quoted(output.name()));
    }
    SPARSED_ASSIGN_OR_RETURN(const int index, outputs.Use(output.output()));
    instruction.deliveries.push_back(static_cast<int>(program_.deliveries.size()));
    program_.deliveries.push_back(
        {&output, instruction.first_output + index, instruction.place, outputs.names[index]});
    return absl::OkStatus();
  }

  template <typename T>
  const T* FindInScopes(std::unordered_map<std::string, T> Scope::* table, const std::string& key) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = ((*scope).*table).find(key);
      if (found != ((*scope).*table).end()) return &found->second;
    }
    return nullptr;
  }

  absl::StatusOr<Slot> ResolveValue(const v1::Operand& operand, const std::string& field) {
    if (operand.has_number()) return Mismatch("{} cannot be a plain number", field);
    return Resolve(operand, field);
  }

  absl::StatusOr<Slot> Resolve(const v1::Operand& operand, const std::string& field) {
    if (!operand.output().empty() && !operand.has_step()) {
      return Invalid("{} names an output but no step", field);
    }
    switch (operand.source_case()) {
      case v1::Operand::kNumber: return kNoSlot;
      case v1::Operand::kHandle: return Shared(operand, operand.handle(), field);
      case v1::Operand::kName: return Shared(operand, operand.name(), field);
      case v1::Operand::kVariable: {
        const Slot* carried = FindInScopes(&Scope::variables, operand.variable());
        return carried != nullptr ? *carried : Shared(operand, operand.variable(), field);
      }
      case v1::Operand::kStep: {
        const Outputs* outputs = FindInScopes(&Scope::steps, operand.step());
        if (outputs == nullptr) {
          return Invalid("{}: no earlier step has the id {}", field, Quoted(operand.step()));
        }
        const absl::StatusOr<int> index = outputs->Use(operand.output());
        if (!index.ok()) return WithContext(index.status(), field);
        return outputs->maker->first_output + *index;
      }
      case v1::Operand::kDense:
      case v1::Operand::kSparse: return loads_.emplace_back(NewExternal(operand, field));
      default: return Invalid("{} is not set", field);
    }
  }

  // One slot serves every mention of a handle, name or input.
  Slot Shared(const v1::Operand& operand, const std::string& key, const std::string& field) {
    const auto [known, is_new] = shared_.try_emplace({operand.source_case(), key});
    if (is_new) known->second = NewExternal(operand, field);
    return known->second;
  }

  Slot NewExternal(const v1::Operand& operand, const std::string& field) {
    program_.externals.push_back({&operand, program_.slot_count, path_, field});
    return program_.slot_count++;
  }

  const Limits& limits_;
  Program program_;
  int64_t counted_ = 0;
  std::vector<Scope> scopes_;
  std::vector<StepPlace> path_;
  std::vector<Slot> loads_;
  std::map<std::pair<int, std::string_view>, Slot> shared_;
  std::unordered_set<std::string_view> names_;
};

}  // namespace

std::string StepPlace::operation_name() const {
  const FieldDescriptor* field = OperationField(*step);
  return field == nullptr ? "none" : std::string(field->name());
}

std::string StepPlace::label() const {
  return fmt::format("step {} ({}){}", position, operation_name(),
                     step->id().empty() ? "" : " " + Quoted(step->id()));
}

absl::Status External::Blame(const absl::Status& status) const {
  if (status.ok()) return status;
  std::string context;
  for (const StepPlace& place : first_user) context += place.label() + ": ";
  return WithContext(status, context + field);
}

size_t Program::ExternalAt(Slot slot) const {
  return std::ranges::lower_bound(externals, slot, {}, &External::slot) - externals.begin();
}

absl::StatusOr<Program> Link(const Steps& steps, const Limits& limits) {
  return Linker(limits).Link(steps);
}

}  // namespace sparsed
