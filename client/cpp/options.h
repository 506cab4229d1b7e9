#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

namespace sparsed {

inline constexpr char kDefaultAddress[] = "127.0.0.1:7770";

struct ClientOptions {
  // How long the server keeps this client's unnamed objects after its last sign of life.
  std::chrono::seconds lease{30};
  // Moves large objects through shared memory, if the server offers it and is on this host.
  bool use_regions = true;
};

struct CallOptions {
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
};

}  // namespace sparsed
