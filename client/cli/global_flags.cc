#include "client/cli/global_flags.h"

namespace sparsed::cli {
namespace {

constexpr char kGroup[] = "Connection";

// The library reads the variables, for whatever these leave unset.
void AddConnectionFlags(CLI::App& app, ClientOptions& options) {
  Credentials& credentials = options.credentials;
  const auto text = [&](const char* flag, std::string& value, const char* type, const char* help) {
    app.add_option(flag, value, help)->type_name(type)->group(kGroup);
  };
  const auto toggle = [&](const char* flag, std::optional<bool>& value, const char* help) {
    const auto set = [&value](int64_t count) { value = count > 0; };
    app.add_flag_function(flag, set, help)->group(kGroup);
  };
  text("--token-file", credentials.token_file, "FILE",
       "Holds the bearer token (SPARSED_TOKEN_FILE, or the token in SPARSED_TOKEN)");
  toggle("--tls", credentials.tls, "Use TLS, and trust the system's roots (SPARSED_TLS)");
  text("--ca-cert", credentials.ca_cert, "FILE", "Use TLS, and trust these (SPARSED_CA_CERT)");
  text("--client-cert", credentials.client_cert, "FILE", "For mutual TLS (SPARSED_CLIENT_CERT)");
  text("--client-key", credentials.client_key, "FILE", "Its key (SPARSED_CLIENT_KEY)");
  text("--tls-server-name", credentials.tls_server_name, "NAME",
       "What the server's certificate is for (SPARSED_TLS_SERVER_NAME)");
  toggle("--insecure", credentials.insecure,
         "Send the token beyond loopback without TLS (SPARSED_CLIENT_INSECURE)");
  app.add_option_function<double>(
         "--retry-seconds",
         [&options](double seconds) { options.retry = std::chrono::duration<double>(seconds); },
         "Retry what is safe, and await the server, for this long (SPARSED_RETRY_SECONDS)")
      ->check(FiniteNumber() & CLI::Range(0.0, static_cast<double>(kLongestRetry.count())))
      ->type_name("N")
      ->group(kGroup);
}

}  // namespace

void AddGlobalFlags(CLI::App& app, Invocation& invocation) {
  app.add_flag("--json", invocation.json, "Print the result as JSON");
  app.add_option(
         "--server", invocation.server,
         fmt::format(
             "host:port or unix:PATH, or several with commas; by default SPARSED_SERVER, or {}",
             kDefaultAddress))
      ->type_name("ADDR")
      ->group(kGroup);
  AddConnectionFlags(app, invocation.options);
  // An empty word is most often a shell variable that is not set.
  for (CLI::Option* option : app.get_options()) {
    option->check([](const std::string& text) { return text.empty() ? "cannot be empty" : ""; });
  }
}

}  // namespace sparsed::cli
