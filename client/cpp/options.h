#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

namespace sparsed {

inline constexpr char kDefaultAddress[] = "127.0.0.1:7770";

inline constexpr std::chrono::seconds kDefaultRetry{3};
inline constexpr std::chrono::seconds kLongestRetry{86'400};
// One of several servers counts as down if a small call takes longer.
inline constexpr std::chrono::seconds kAnswerTime{5};

// What is left unset comes from the variable beside it.
struct Credentials {
  // One of these two. The file is read again whenever the server refuses its token.
  std::string token;       // SPARSED_TOKEN
  std::string token_file;  // SPARSED_TOKEN_FILE, which wins over SPARSED_TOKEN

  // Any of the four below turns TLS on too, and false keeps their variables from being read. A
  // Unix socket never uses TLS.
  std::optional<bool> tls;  // SPARSED_TLS
  // PEM files. Without `ca_cert`, the system's roots are trusted.
  std::string ca_cert;      // SPARSED_CA_CERT
  std::string client_cert;  // SPARSED_CLIENT_CERT
  std::string client_key;   // SPARSED_CLIENT_KEY
  // What the server's certificate must be for, in place of the address's host.
  std::string tls_server_name;  // SPARSED_TLS_SERVER_NAME

  // Lets a token travel without TLS to another address than a Unix socket or loopback.
  std::optional<bool> insecure;  // SPARSED_CLIENT_INSECURE

  bool use_environment = true;
};

struct ClientOptions {
  // How long the server keeps this client's unnamed objects after its last sign of life.
  std::chrono::seconds lease{30};
  // Moves large objects through shared memory, if the server offers it and is on this host.
  bool use_regions = true;
  Credentials credentials;
  // For how long after its first failure a call is retried, where that is safe. Zero means never.
  // Unset, it is SPARSED_RETRY_SECONDS, or else kDefaultRetry but for the first connection.
  std::optional<std::chrono::duration<double>> retry;
  // For a caller that has other servers to turn to: never waits for one that cannot be reached or
  // is stopping, and gives a silent one kAnswerTime to connect.
  bool fail_fast = false;
};

struct CallOptions {
  // Of the call and its retries together.
  std::optional<std::chrono::milliseconds> timeout;
  // Cancels the call from another thread.
  std::stop_token stop;
};

// Called now and then, from one thread at a time, with the bytes moved so far.
using Progress = std::function<void(int64_t done, int64_t total)>;

struct UploadOptions {
  std::string name;
  // See sparsed.v1.Sparse.keep_mapping.
  bool keep_mapping = false;
  Progress progress;
  // See sparsed.v1.Sparse.skip_analysis.
  bool skip_analysis = false;
  // See sparsed.v1.UploadHeader. A persistent name stays so, unless the upload is `transient`.
  bool persist = false;
  bool pin = false;
  bool transient = false;
  bool shard = false;
};

// What is unset stays as it is. See sparsed.v1.UpdateObjectRequest.
struct ObjectUpdate {
  // An empty name leaves the object to this client's session.
  std::optional<std::string> name;
  std::optional<bool> persist;
  std::optional<bool> pin;
  std::optional<std::string> version;
  int64_t sequence = 0;
};

}  // namespace sparsed
