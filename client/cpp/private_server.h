// A server that runs as a child of this process, for this process alone.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"

namespace sparsed {

struct PrivateServerOptions {
  // Looked for beside this program, and then on the PATH. It takes the flags of sparsed.
  std::string program = "sparsed";
  // Empty means a Unix socket that only this user can reach.
  std::string listen;
  std::vector<std::string> flags;
};

// The child also stops when the thread that started it ends, however that happens.
class PrivateServer {
 public:
  // Returns once the server listens. Regions are on, and only warnings are logged. It ignores
  // the variables that give a shared server its data directory, tokens, TLS and metrics.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(
      const PrivateServerOptions& options = {});

  // Stops the server and waits for it.
  ~PrivateServer();

  const std::string& address() const { return address_; }

  // Unlike Client::Connect, takes no token or TLS settings from the environment.
  absl::StatusOr<Client> Connect(ClientOptions options = {}) const;

 private:
  PrivateServer() = default;

  std::filesystem::path folder_;
  pid_t pid_ = -1;
  std::string address_;
};

}  // namespace sparsed
