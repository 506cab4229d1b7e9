// The page that Prometheus scrapes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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
  int64_t start_time = 0;  // In seconds since 1970.

  int64_t memory_limit = 0;
  int64_t memory_used = 0;
  int64_t memory_peak = 0;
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

  // The traffic is that of rank 0.
  struct {
    int64_t collectives = 0;
    int64_t bytes_sent = 0;
    double seconds = 0;
    std::vector<int64_t> memory_used;  // Of each rank. Empty without a group.
  } group;
};

// The snapshot and the process's meters, in Prometheus's text format.
std::string MetricsPage(const Snapshot& now);

}  // namespace sparsed::observe
