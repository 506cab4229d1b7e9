// Reads Protobuf's JSON mapping from YAML. Protobuf's own parser could not name a line.
#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace sparsed::cli {

// From 1.
int LineOf(const YAML::Node& node);

// `status` with "line N: " before its message.
absl::Status AtLine(int line, const absl::Status& status);

struct YamlEntry {
  std::string key;
  int line;
  YAML::Node value;
};

// The entries of a mapping, in order. Refuses a key that comes twice or has no value. `what` names
// the mapping in errors.
absl::StatusOr<std::vector<YamlEntry>> EntriesOf(const YAML::Node& node, const std::string& what);

// Refuses anything but a scalar.
absl::StatusOr<std::string> TextOf(const YAML::Node& node, const std::string& what);

class MessageReader {
 public:
  absl::Status Read(const YAML::Node& node, const std::string& what,
                    google::protobuf::Message& message, int depth = 0);

  // Every message that was read, nested ones too, with the line on which it begins.
  const std::vector<std::pair<const google::protobuf::Message*, int>>& messages() const {
    return messages_;
  }

 private:
  absl::Status ReadValue(const YAML::Node& node, const google::protobuf::FieldDescriptor* field,
                         google::protobuf::Message& message, int depth);

  std::vector<std::pair<const google::protobuf::Message*, int>> messages_;
  int64_t bytes_ = 0;  // Roughly, of all that was read.
};

}  // namespace sparsed::cli
