#include "client/cli/job/text_columns.h"

#include <algorithm>
#include <vector>

namespace sparsed::cli {
namespace {

using google::protobuf::RepeatedPtrField;

// Follows the vectors that come from text through the steps. Every shape is the server's.
class ColumnTracker {
 public:
  explicit ColumnTracker(const InputTypes& types)
      : variables_(types.inputs), objects_(types.objects) {}

  const v1::Step* Find(const RepeatedPtrField<v1::Step>& steps,
                       const RepeatedPtrField<v1::StepTypes>& results) {
    for (int i = 0; i < std::min(steps.size(), results.size()); ++i) {
      const v1::Step* found =
          steps[i].has_repeat() ? InLoop(steps[i], results[i]) : InStep(steps[i], results[i]);
      if (found != nullptr) return found;
    }
    return nullptr;
  }

 private:
  using Names = std::map<std::string, InputType>;

  InputType Of(const v1::Operand& operand) {
    if (operand.has_variable()) return variables_[operand.variable()];
    if (operand.has_name()) return objects_["@" + operand.name()];
    if (operand.has_handle()) return objects_[operand.handle()];
    return operand.has_step() ? outputs_[operand.step()][operand.output()] : InputType::Of(operand);
  }

  std::vector<InputType> OperandsOf(const v1::Step& step) {
    const auto& operation = v1::Step::GetReflection()->GetMessage(
        step, v1::Step::descriptor()->FindFieldByNumber(step.operation_case()));
    const auto& reflection = *operation.GetReflection();
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    reflection.ListFields(operation, &fields);
    std::vector<InputType> operands;
    for (const auto* field : fields) {
      if (field->message_type() != v1::Operand::descriptor()) continue;
      const int count = field->is_repeated() ? reflection.FieldSize(operation, field) : 1;
      for (int i = 0; i < count; ++i) {
        operands.push_back(Of(static_cast<const v1::Operand&>(
            field->is_repeated() ? reflection.GetRepeatedMessage(operation, field, i)
                                 : reflection.GetMessage(operation, field))));
      }
    }
    return operands;
  }

  // Notes the step's outputs. `from_text` has the names of those that may be columns.
  void Note(const v1::Step& step, const v1::StepTypes& result,
            const std::map<std::string, bool>& from_text) {
    Names& outputs = outputs_[step.id()] = {};
    for (const v1::OutputType& output : result.outputs()) {
      const auto found = from_text.find(output.output());
      const InputType type{
          .shape = {output.shape().begin(), output.shape().end()},
          .may_be_column = output.shape_size() == 1 && found != from_text.end() && found->second};
      outputs[output.output()] = type;
      outputs.try_emplace("", type);
    }
  }

  const v1::Step* InStep(const v1::Step& step, const v1::StepTypes& result) {
    const std::vector<InputType> operands = OperandsOf(step);
    bool from_text = false;
    for (const InputType& vector : operands) {
      if (!vector.may_be_column) continue;
      from_text = !step.has_reshape();  // That one says which shape is meant.
      const Shape column = {vector.shape[0], 1};
      if ((step.has_map() || step.has_axpby()) && column[0] > 1 &&
          std::ranges::count(operands, column, &InputType::shape) > 0) {
        return &step;
      }
    }
    if (!result.outputs().empty()) Note(step, result, {{result.outputs(0).output(), from_text}});
    return nullptr;
  }

  const v1::Step* InLoop(const v1::Step& step, const v1::StepTypes& result) {
    Names outer;
    for (const v1::Carried& carried : step.repeat().carried()) {
      outer[carried.name()] = Of(carried.initial());
    }
    outer.insert(variables_.begin(), variables_.end());
    std::swap(outer, variables_);
    if (const v1::Step* found = Find(step.repeat().steps(), result.steps())) return found;
    std::map<std::string, bool> from_text;
    for (const v1::Carried& carried : step.repeat().carried()) {
      from_text[carried.name()] = Of(carried.next()).may_be_column;
    }
    variables_ = std::move(outer);
    Note(step, result, from_text);
    return nullptr;
  }

  Names variables_;
  Names objects_;
  std::map<std::string, Names> outputs_;  // By step and output.
};

}  // namespace

const v1::Step* FindDoubtfulBroadcast(const v1::ExecuteRequest& request, const InputTypes& types,
                                      const v1::PrepareResponse& results) {
  return ColumnTracker(types).Find(request.steps(), results.steps());
}

}  // namespace sparsed::cli
