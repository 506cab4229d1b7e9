#include "tests/fuzz/mutator.h"

#include <cfloat>
#include <cmath>

#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Reflection;

constexpr int64_t kSmall[] = {-1, 0, 0,  1,  1,  2,  3,  4,  5,   7,
                              8,  9, 16, 17, 32, 33, 64, 65, 128, 129};
constexpr double kNumbers[] = {0,     -0.0,   1,       -1,      2,        3,         0.5,
                               1e-30, 65520,  0x1p31,  -0x1p31, 0x1p63,   1e39,      DBL_MAX,
                               1e-40, 5e-324, 1 << 30, NAN,     INFINITY, -INFINITY, INT32_MAX};

std::vector<const Field*> FieldsSetIn(const Message& message) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// One value of a field that holds integers of 64 bits or an enum.
struct Whole {
  Message* message;
  const Field* field;
  int index;

  int64_t Get() const {
    const Reflection& reflection = *message->GetReflection();
    if (field->enum_type() != nullptr) return reflection.GetEnumValue(*message, field);
    return field->is_repeated() ? reflection.GetRepeatedInt64(*message, field, index)
                                : reflection.GetInt64(*message, field);
  }
  void Set(int64_t value) const {
    const Reflection& reflection = *message->GetReflection();
    if (field->enum_type() != nullptr) return reflection.SetEnumValue(message, field, value);
    if (!field->is_repeated()) return reflection.SetInt64(message, field, value);
    if (index == reflection.FieldSize(*message, field)) reflection.AddInt64(message, field, 0);
    reflection.SetRepeatedInt64(message, field, index, value);
  }
};

std::vector<Whole> WholesIn(Message& root) {
  std::vector<Whole> all;
  for (Message* message : MessagesIn(root)) {
    for (const Field* field : FieldsSetIn(*message)) {
      if (field->cpp_type() != Field::CPPTYPE_INT64 && field->enum_type() == nullptr) continue;
      const int size =
          field->is_repeated() ? message->GetReflection()->FieldSize(*message, field) : 1;
      for (int i = 0; i < size; ++i) all.push_back({message, field, i});
    }
  }
  return all;
}

}  // namespace

std::vector<Message*> MessagesIn(Message& root) {
  std::vector<Message*> all = {&root};
  for (size_t next = 0; next < all.size(); ++next) {
    Message* message = all[next];
    const Reflection& reflection = *message->GetReflection();
    for (const Field* field : FieldsSetIn(*message)) {
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) {
        all.push_back(reflection.MutableMessage(message, field));
        continue;
      }
      for (int i = 0; i < reflection.FieldSize(*message, field); ++i) {
        all.push_back(reflection.MutableRepeatedMessage(message, field, i));
      }
    }
  }
  return all;
}

std::set<int64_t> IntegersIn(Message& root) {
  std::set<int64_t> integers;
  for (const Whole& whole : WholesIn(root)) {
    if (whole.field->enum_type() == nullptr) integers.insert(whole.Get());
  }
  return integers;
}

void ReplaceIntegers(Message& root, const std::map<int64_t, int64_t>& changes) {
  for (const Whole& whole : WholesIn(root)) {
    const auto change = changes.find(whole.Get());
    if (whole.field->enum_type() == nullptr && change != changes.end()) whole.Set(change->second);
  }
}

Mutator::Mutator(Message& donors) {
  for (const Message* part : MessagesIn(donors)) donors_[part->GetDescriptor()].push_back(part);
}

void Mutator::ChangeOne(Message& root) {
  const std::vector<Message*> all = MessagesIn(root);
  Message& message = *OneOf(all);
  const Reflection& reflection = *message.GetReflection();
  // Most fields of a step or an operand would replace all the rest, so favour those that are set.
  const std::vector<const Field*> set = FieldsSetIn(message);
  const auto& type = *message.GetDescriptor();
  const Field* field =
      !set.empty() && Below(2) == 0 ? OneOf(set) : type.field(Below(type.field_count()));
  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  if (Below(16) == 0) return reflection.ClearField(&message, field);
  if (size == 0 || Below(4) > 0) return Set(message, field, Below(size + 1));
  reflection.SwapElements(&message, field, Below(size), size - 1);
  if (Below(2) == 0) reflection.RemoveLast(&message, field);
}

void Mutator::ChangeEverywhere(Message& root) {
  const std::vector<Whole> all = WholesIn(root);
  if (all.empty()) return;
  const Whole& chosen = OneOf(all);
  const int64_t old = chosen.Get();
  const auto* type = chosen.field->enum_type();
  const int64_t value = type != nullptr ? EnumOf(chosen.field) : IntegerNear(old);
  for (const Whole& whole : all) {
    if (whole.field->enum_type() == type && whole.Get() == old) whole.Set(value);
  }
}

void Mutator::Set(Message& message, const Field* field, int index) {
  const Reflection& reflection = *message.GetReflection();
  const bool adds = field->is_repeated() && index == reflection.FieldSize(message, field);
  const Whole whole{&message, field, index};
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT64: return whole.Set(IntegerNear(adds ? 0 : whole.Get()));
    case Field::CPPTYPE_ENUM: return whole.Set(EnumOf(field));
    case Field::CPPTYPE_INT32:
      return reflection.SetInt32(&message, field, static_cast<int32_t>(IntegerNear(-1)));
    case Field::CPPTYPE_BOOL:
      return reflection.SetBool(&message, field, !reflection.GetBool(message, field));
    case Field::CPPTYPE_STRING:
      if (adds) return reflection.AddString(&message, field, StringFor(message, field));
      if (!field->is_repeated()) {
        return reflection.SetString(&message, field, StringFor(message, field));
      }
      return reflection.SetRepeatedString(&message, field, index, StringFor(message, field));
    case Field::CPPTYPE_DOUBLE:
      if (adds) return reflection.AddDouble(&message, field, OneOf(kNumbers));
      if (!field->is_repeated()) return reflection.SetDouble(&message, field, OneOf(kNumbers));
      return reflection.SetRepeatedDouble(&message, field, index, OneOf(kNumbers));
    case Field::CPPTYPE_MESSAGE: {
      Message* part = adds ? reflection.AddMessage(&message, field)
                      : field->is_repeated()
                          ? reflection.MutableRepeatedMessage(&message, field, index)
                          : reflection.MutableMessage(&message, field);
      const std::vector<const Message*>& donors = donors_[field->message_type()];
      if (!donors.empty()) part->CopyFrom(*OneOf(donors));
      return;
    }
    default: Require(false, "the mutator knows the type of " + std::string(field->full_name()));
  }
}

int64_t Mutator::IntegerNear(int64_t old) {
  // Unsigned, so that it wraps around at the ends.
  const uint64_t nudge = Below(3) - 1;
  switch (Below(8)) {
    case 0: return static_cast<int64_t>(old + nudge);
    case 1: return static_cast<int64_t>((uint64_t{1} << Below(64)) + nudge);
    case 2: return Below(2) == 0 ? INT32_MAX : static_cast<int64_t>(INT64_MAX + nudge);
    default: return OneOf(kSmall);
  }
}

int Mutator::EnumOf(const Field* field) {
  const auto& type = *field->enum_type();
  if (Below(16) == 0) return static_cast<int>(IntegerNear(type.value_count()));
  return type.value(Below(type.value_count()))->number();
}

std::string Mutator::StringFor(const Message& message, const Field* field) {
  const Reflection& reflection = *message.GetReflection();
  const auto string_in = [&](const Message& owner) {
    if (!field->is_repeated()) return reflection.GetString(owner, field);
    const int size = reflection.FieldSize(owner, field);
    return size == 0 ? std::string() : reflection.GetRepeatedString(owner, field, Below(size));
  };
  const std::vector<const Message*>& donors = donors_[message.GetDescriptor()];
  if (field->type() == Field::TYPE_STRING && !donors.empty() && Below(8) > 0) {
    return string_in(*OneOf(donors));
  }
  std::string bytes = MutateBytes(string_in(message));
  if (field->type() == Field::TYPE_BYTES) return bytes;
  for (char& c : bytes) c &= 0x7F;  // A string that is not UTF-8 would not parse.
  return bytes;
}

}  // namespace sparsed::fuzz
