// Changes a Protobuf message field by field, so that it stays a message. Debian has no
// libprotobuf-mutator.
#pragma once

#include <google/protobuf/message.h>

#include <map>
#include <random>
#include <set>
#include <vector>

namespace sparsed::fuzz {

using Message = google::protobuf::Message;

// `root` and every message inside it.
std::vector<Message*> MessagesIn(Message& root);

// Of 64 bits: the sizes and counts.
std::set<int64_t> IntegersIn(Message& root);
void ReplaceIntegers(Message& root, const std::map<int64_t, int64_t>& changes);

class Mutator {
 public:
  // Parts of `donors`, which must outlive this, are grafted into other messages.
  explicit Mutator(Message& donors);

  void Seed(uint32_t seed) { random_.seed(seed); }
  int Below(size_t count) { return static_cast<int>(random_() % count); }
  template <typename Range>
  auto& OneOf(Range& range) {
    return range[Below(std::size(range))];
  }

  // Sets, adds, removes or moves one value.
  void ChangeOne(Message& root);

  // Changes an integer or an enum's value wherever it occurs, so that sizes and types still agree.
  void ChangeEverywhere(Message& root);

 private:
  using Field = google::protobuf::FieldDescriptor;

  // `index` is ignored unless the field is repeated, and adds an element if it is the field's size.
  void Set(Message& message, const Field* field, int index);
  int64_t IntegerNear(int64_t old);
  int EnumOf(const Field* field);
  std::string StringFor(const Message& message, const Field* field);

  std::map<const google::protobuf::Descriptor*, std::vector<const Message*>> donors_;
  std::minstd_rand random_;
};

}  // namespace sparsed::fuzz
