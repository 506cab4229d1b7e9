// Serves the metrics to Prometheus, over plain HTTP at /metrics.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace sparsed::observe {

// The state of the server at one scrape. Sizes are in bytes.
struct Snapshot {
  struct Namespace {
    std::string name;  // From the operator's token file.
    int64_t objects = 0;
    int64_t sessions = 0;
    int64_t bytes = 0;
  };

  std::string version;
  std::string backend;
  std::string device;
  bool serving = false;

  int64_t memory_limit = 0;
  int64_t memory_used = 0;
  // Parts of `memory_used`. Arrays that objects share count for each.
  int64_t object_bytes = 0;
  int64_t product_bytes = 0;

  int64_t host_memory_limit = 0;
  int64_t spilled_bytes = 0;
  int64_t host_region_bytes = 0;
  int64_t spills = 0;
  int64_t returns = 0;

  int64_t queued_requests = 0;
  int64_t queue_limit = 0;
  int64_t damaged_files = 0;
  std::vector<Namespace> namespaces;
};

class Exporter {
 public:
  // `address` is host:port, and port 0 takes a free one. `read` is called on the exporter's own
  // threads, until it is destroyed.
  static absl::StatusOr<std::unique_ptr<Exporter>> Start(const std::string& address,
                                                         std::function<Snapshot()> read);
  ~Exporter();

  // With the port that was taken.
  const std::string& address() const { return address_; }

 private:
  Exporter() = default;

  std::unique_ptr<httplib::Server> server_;
  std::future<void> serving_;  // Waits for its thread when it goes.
  std::string address_;
};

}  // namespace sparsed::observe
