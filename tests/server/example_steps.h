// Finds valid steps of any operation by trying values in its message's fields, so that the tests
// which sweep all operations take up a new one by themselves.
#pragma once

#include <google/protobuf/text_format.h>

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "server/plan/check.h"

namespace sparsed::test {

struct StockOperand {
  std::string text;  // What goes between the braces of an operand, in Protobuf's text format.
  ValueType type;
};

class ExampleFinder {
 public:
  explicit ExampleFinder(std::vector<StockOperand> stock) : stock_(std::move(stock)) {}

  // `written`, and after them a few steps of each operation that none of them starts with. These
  // set as few fields as its check accepts. An operation for which none is found gets an empty
  // step, which fails the test that runs it: write one by hand.
  std::vector<std::string> Complete(std::vector<std::string> written) const {
    std::set<std::string> covered;
    for (const std::string& step : written) covered.insert(step.substr(0, step.find(' ')));
    const auto& operations = *v1::Step::descriptor()->FindOneofByName("operation");
    for (int i = 0; i < operations.field_count(); ++i) {
      const Field& operation = *operations.field(i);
      if (covered.contains(std::string(operation.name()))) continue;
      std::vector<std::string> found;
      for (int count = 1; count <= kMaxFields && found.empty(); ++count) {
        Search(operation, 0, count, "", found);
      }
      if (found.empty()) found.push_back(fmt::format("{} {{}}", std::string(operation.name())));
      written.insert(written.end(), found.begin(), found.end());
    }
    return written;
  }

 private:
  using Field = google::protobuf::FieldDescriptor;

  static constexpr int kMaxFields = 5;
  static constexpr size_t kMaxExamples = 4;

  // An operand is written as the name of its place in the stock.
  std::vector<std::string> ValuesFor(const Field& field) const {
    std::vector<std::string> values;
    if (field.message_type() == v1::Operand::descriptor()) {
      for (size_t i = 0; i < stock_.size(); ++i)
        values.push_back(fmt::format("{{ name: '{}' }}", i));
    } else if (field.enum_type() != nullptr) {
      for (int i = 1; i < field.enum_type()->value_count(); ++i) {
        values.emplace_back(field.enum_type()->value(i)->name());
      }
    } else if (field.cpp_type() == Field::CPPTYPE_INT64 ||
               field.cpp_type() == Field::CPPTYPE_INT32) {
      values = {"2"};
    }
    return values;
  }

  // Adds to `fields` each choice of `count` more, from the one at `first` on.
  void Search(const Field& operation, int first, int count, const std::string& fields,
              std::vector<std::string>& found) const {
    if (found.size() == kMaxExamples) return;
    if (count == 0) {
      const std::string step = fmt::format("{} {{{} }}", std::string(operation.name()), fields);
      if (IsValid(step)) found.push_back(WithStock(step));
      return;
    }
    for (int i = first; i < operation.message_type()->field_count(); ++i) {
      const Field& field = *operation.message_type()->field(i);
      for (const std::string& value : ValuesFor(field)) {
        Search(operation, field.is_repeated() ? i : i + 1, count - 1,
               fmt::format("{} {}: {}", fields, std::string(field.name()), value), found);
      }
    }
  }

  bool IsValid(const std::string& text) const {
    Steps steps;
    if (!google::protobuf::TextFormat::ParseFromString(text, steps.Add())) return false;
    const absl::StatusOr<Program> program = Link(steps, {});
    if (!program.ok()) return false;
    std::vector<ValueType> types;
    for (const External& external : program->externals) {
      types.push_back(stock_[std::stoi(external.operand->name())].type);
    }
    return Check(*program, std::move(types), {}).ok();
  }

  std::string WithStock(const std::string& step) const {
    std::vector<std::pair<std::string, std::string>> replacements;
    for (size_t i = 0; i < stock_.size(); ++i) {
      replacements.emplace_back(fmt::format("name: '{}'", i), stock_[i].text);
    }
    return absl::StrReplaceAll(step, replacements);
  }

  const std::vector<StockOperand> stock_;
};

}  // namespace sparsed::test
