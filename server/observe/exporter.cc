#include "server/observe/exporter.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>

#include <algorithm>
#include <charconv>

#include "kernels/core/text.h"
#include "server/observe/meters.h"

namespace sparsed::observe {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

struct Sample {
  int64_t value;
  std::vector<prometheus::ClientMetric::Label> labels;
};

MetricFamily Family(const char* name, const char* help, const std::vector<Sample>& samples) {
  const bool counts = std::string_view(name).ends_with("_total");
  MetricFamily family{name, help, counts ? MetricType::Counter : MetricType::Gauge};
  for (const Sample& sample : samples) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = sample.labels;
    (counts ? metric.counter.value : metric.gauge.value) = static_cast<double>(sample.value);
  }
  return family;
}

// Kubernetes gives every series a label "namespace" of its own.
std::vector<Sample> ByNamespace(const Snapshot& now, int64_t Snapshot::Namespace::* field) {
  std::vector<Sample> samples;
  for (const Snapshot::Namespace& space : now.namespaces) {
    samples.push_back({space.*field, {{"tenant", space.name}}});
  }
  return samples;
}

class State final : public prometheus::Collectable {
 public:
  explicit State(std::function<Snapshot()> read) : read_(std::move(read)) {}

  std::vector<MetricFamily> Collect() const override {
    const Snapshot now = read_();
    const int64_t products = std::min(now.product_bytes, now.memory_used);
    const int64_t objects = std::min(now.object_bytes, now.memory_used - products);
    return {
        Family("sparsed_build_info", "Always 1.",
               {{1, {{"version", now.version}, {"backend", now.backend}, {"device", now.device}}}}),
        Family("sparsed_start_time_seconds", "When the server started, since 1970.", {{started_}}),
        Family("sparsed_serving", "1, or 0 while the server drains or after its device has failed.",
               {{now.serving}}),
        Family("sparsed_memory_limit_bytes", "Of the device: --memory-limit.",
               {{now.memory_limit}}),
        Family("sparsed_memory_bytes",
               "Device memory by use: the arrays of objects; the patterns of past products; and "
               "other, such as analyses, transposes, temporaries, uploads and GPU regions.",
               {{objects, {{"use", "objects"}}},
                {products, {{"use", "products"}}},
                {now.memory_used - objects - products, {{"use", "other"}}}}),
        Family("sparsed_host_memory_limit_bytes", "For spilled objects: --host-memory-limit.",
               {{now.host_memory_limit}}),
        Family("sparsed_host_memory_bytes", "Host memory by use: spilled objects and host regions.",
               {{now.spilled_bytes, {{"use", "spilled"}}},
                {now.host_region_bytes, {{"use", "regions"}}}}),
        Family("sparsed_spills_total", "Times that an object left the device to make room.",
               {{now.spills}}),
        Family("sparsed_returns_total",
               "Times that an object came to the device from host or disk.", {{now.returns}}),
        Family("sparsed_queued_requests", "Requests that wait or run.", {{now.queued_requests}}),
        Family("sparsed_queued_requests_limit", "--max-queued-requests.", {{now.queue_limit}}),
        Family("sparsed_damaged_files", "Files in the data directory's folder \"damaged\".",
               {{now.damaged_files}}),
        Family("sparsed_objects", "Objects, by namespace.",
               ByNamespace(now, &Snapshot::Namespace::objects)),
        Family("sparsed_sessions", "Open sessions, by namespace.",
               ByNamespace(now, &Snapshot::Namespace::sessions)),
        Family("sparsed_usage_bytes", "What counts against quotas, by namespace.",
               ByNamespace(now, &Snapshot::Namespace::bytes)),
    };
  }

 private:
  const std::function<Snapshot()> read_;
  const int64_t started_ = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
};

// CivetWeb reads more than that into an address: lists, and letters for TLS and for redirects.
bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == 0 || colon == std::string::npos || address.starts_with("unix:") ||
      address.find(',') != std::string::npos) {
    return false;
  }
  const char* const end = address.data() + address.size();
  uint16_t port = 0;
  const auto [stop, error] = std::from_chars(address.data() + colon + 1, end, port);
  return error == std::errc() && stop == end;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Exporter>> Exporter::Start(const std::string& address,
                                                          std::function<Snapshot()> read) {
  if (!IsHostAndPort(address)) {
    return Invalid("--metrics-listen takes host:port, not {}", Quoted(address));
  }
  std::unique_ptr<Exporter> exporter(new Exporter);
  try {
    // A peer that says nothing holds a thread until the timeout.
    exporter->exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", address, "num_threads", "4", "request_timeout_ms", "3000"});
  } catch (const std::runtime_error&) {
    return absl::UnavailableError(
        fmt::format("cannot serve metrics on {}: the address is in use or is not this machine's",
                    Quoted(address)));
  }
  exporter->state_ = std::make_shared<State>(std::move(read));
  exporter->exposer_->RegisterCollectable(Meters());
  exporter->exposer_->RegisterCollectable(exporter->state_);
  exporter->address_ = fmt::format("{}:{}", address.substr(0, address.rfind(':')),
                                   exporter->exposer_->GetListeningPorts().front());
  return exporter;
}

Exporter::~Exporter() = default;

}  // namespace sparsed::observe
