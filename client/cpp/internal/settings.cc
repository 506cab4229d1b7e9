#include "client/cpp/internal/settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void Fill(std::string& setting, const char* name) {
  if (setting.empty()) setting = Variable(name);
}

absl::Status Fill(std::optional<bool>& setting, const char* name) {
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(Variable(name)));
  if (setting || text.empty()) return absl::OkStatus();
  setting = text == "1" || text == "true" || text == "yes" || text == "on";
  if (*setting || text == "0" || text == "false" || text == "no" || text == "off") {
    return absl::OkStatus();
  }
  return Invalid("{} is 1 or 0, not {}", name, Quoted(text));
}

absl::Status Fill(Credentials& credentials) {
  if (credentials.token.empty()) Fill(credentials.token_file, "SPARSED_TOKEN_FILE");
  if (credentials.token_file.empty()) Fill(credentials.token, "SPARSED_TOKEN");
  SPARSED_RETURN_IF_ERROR(Fill(credentials.insecure, "SPARSED_CLIENT_INSECURE"));
  if (credentials.tls == false) return absl::OkStatus();
  Fill(credentials.ca_cert, "SPARSED_CA_CERT");
  Fill(credentials.client_cert, "SPARSED_CLIENT_CERT");
  Fill(credentials.client_key, "SPARSED_CLIENT_KEY");
  Fill(credentials.tls_server_name, "SPARSED_TLS_SERVER_NAME");
  return Fill(credentials.tls, "SPARSED_TLS");
}

}  // namespace

absl::StatusOr<ClientOptions> WithEnvironment(ClientOptions options) {
  if (options.credentials.use_environment) SPARSED_RETURN_IF_ERROR(Fill(options.credentials));
  const std::string text = Variable("SPARSED_RETRY_SECONDS");
  if (options.retry || text.empty()) return options;
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0 && seconds <= kLongestRetry.count())) {
    return Invalid("SPARSED_RETRY_SECONDS is a number from 0 to {}, not {}", kLongestRetry.count(),
                   Quoted(text));
  }
  options.retry = std::chrono::duration<double>(seconds);
  return options;
}

std::string TraceParent() {
  constexpr size_t kLongest = 255;
  const std::string text = Variable("TRACEPARENT");
  return text.size() <= kLongest && std::ranges::all_of(text, absl::ascii_isgraph) ? text : "";
}

}  // namespace sparsed
