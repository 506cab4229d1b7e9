#include "server/observe/log.h"

#include <fmt/chrono.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <span>

#include "kernels/core/text.h"

namespace sparsed::observe {
namespace {

using spdlog::details::log_msg;

// The logger formats a line on the thread that logs it.
thread_local const std::vector<LogFields::Field>* current_fields = nullptr;

std::span<const LogFields::Field> CurrentFields() {
  if (current_fields == nullptr) return {};
  return *current_fields;
}

class TextFields final : public spdlog::custom_flag_formatter {
 public:
  void format(const log_msg&, const std::tm&, spdlog::memory_buf_t& out) override {
    for (const auto& [name, value] : CurrentFields()) {
      const std::string* text = std::get_if<std::string>(&value);
      fmt::format_to(std::back_inserter(out), " {}={}", name,
                     text != nullptr ? Quoted(*text) : fmt::to_string(std::get<double>(value)));
    }
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<TextFields>();
  }
};

class JsonLines final : public spdlog::formatter {
 public:
  void format(const log_msg& message, spdlog::memory_buf_t& out) override {
    const auto second = std::chrono::floor<std::chrono::seconds>(message.time);
    const auto level = spdlog::level::to_string_view(message.level);
    nlohmann::ordered_json line;
    line["time"] = fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(spdlog::log_clock::to_time_t(second)),
                               (message.time - second) / std::chrono::microseconds(1));
    line["level"] = std::string(level.begin(), level.end());
    line["message"] = std::string(message.payload.begin(), message.payload.end());
    for (const auto& [name, value] : CurrentFields()) {
      nlohmann::ordered_json& field = line[name];
      std::visit([&](const auto& known) { field = known; }, value);
    }
    // In ASCII, so that no reader finds a line break or a terminal's command in a user's text.
    out.append(line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
    out.push_back('\n');
  }
  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonLines>(); }
};

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsId(std::string_view text) {
  return IsHex(text) && text.find_first_not_of('0') != std::string_view::npos;
}

}  // namespace

void StartLog(LogFormat format) {
  if (format == LogFormat::kJson) {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("sparsed"));
    spdlog::set_formatter(std::make_unique<JsonLines>());
    return;
  }
  spdlog::set_default_logger(spdlog::stderr_color_mt("sparsed"));
  auto text = std::make_unique<spdlog::pattern_formatter>();
  text->add_flag<TextFields>('*').set_pattern("[%Y-%m-%d %T.%e] [%n] [%^%l%$] %v%*");
  spdlog::set_formatter(std::move(text));
}

LogFields::LogFields(std::vector<Field> fields)
    : fields_(std::move(fields)), outer_(std::exchange(current_fields, &fields_)) {}

LogFields::~LogFields() { current_fields = outer_; }

// VERSION-TRACE-PARENT-FLAGS, of 2, 32, 16 and 2 digits. A version after 00 may add more parts.
std::optional<std::string_view> TraceIdOf(std::string_view traceparent) {
  constexpr size_t kLength = 55;
  const std::string_view text = traceparent;
  if (text.size() < kLength || text[2] != '-' || text[35] != '-' || text[52] != '-')
    return std::nullopt;
  const std::string_view version = text.substr(0, 2);
  const std::string_view trace = text.substr(3, 32);
  const bool ends_well = text.size() == kLength || (version != "00" && text[kLength] == '-');
  if (ends_well && IsHex(version) && version != "ff" && IsId(trace) && IsId(text.substr(36, 16)) &&
      IsHex(text.substr(53, 2))) {
    return trace;
  }
  return std::nullopt;
}

}  // namespace sparsed::observe
