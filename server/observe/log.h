// The form of the server's log, which is spdlog's default logger and goes to stderr.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace sparsed::observe {

enum class LogFormat { kText, kJson };

// Call it before any other thread logs. A JSON line is one object, with "time", "level", "message"
// and the fields below.
void StartLog(LogFormat format);

// While one lives, its fields go into each line that its thread logs. A text may be a user's.
class LogFields {
 public:
  using Field = std::pair<const char*, std::variant<std::string, double>>;

  explicit LogFields(std::vector<Field> fields);
  LogFields(const LogFields&) = delete;
  ~LogFields();

 private:
  const std::vector<Field> fields_;
  const std::vector<Field>* const outer_;
};

// The trace id in a W3C `traceparent` header, if that is valid.
std::optional<std::string_view> TraceIdOf(std::string_view traceparent);

}  // namespace sparsed::observe
