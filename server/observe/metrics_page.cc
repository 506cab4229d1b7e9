#include "server/observe/metrics_page.h"

#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "server/observe/meters.h"

namespace sparsed::observe {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

struct Sample {
  template <typename Number>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Sample(Number number, std::vector<prometheus::ClientMetric::Label> given = {})
      : value(static_cast<double>(number)), labels(std::move(given)) {}

  double value;
  std::vector<prometheus::ClientMetric::Label> labels;
};

MetricFamily Family(const char* name, const char* help, const std::vector<Sample>& samples) {
  const bool counts = std::string_view(name).ends_with("_total");
  MetricFamily family{name, help, counts ? MetricType::Counter : MetricType::Gauge};
  for (const Sample& sample : samples) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = sample.labels;
    (counts ? metric.counter.value : metric.gauge.value) = sample.value;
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

std::vector<Sample> ByRank(const std::vector<int64_t>& values) {
  std::vector<Sample> samples;
  for (const int64_t value : values) {
    samples.push_back({value, {{"rank", std::to_string(samples.size())}}});
  }
  return samples;
}

std::vector<MetricFamily> FamiliesOf(const Snapshot& now) {
  const int64_t products = std::min(now.product_bytes, now.memory_used);
  const int64_t objects = std::min(now.object_bytes, now.memory_used - products);
  return {
      Family("sparsed_build_info", "Always 1.",
             {{1, {{"version", now.version}, {"backend", now.backend}, {"device", now.device}}}}),
      Family("sparsed_start_time_seconds", "When the server started, since 1970.",
             {{now.start_time}}),
      Family("sparsed_serving",
             "1, or 0 while the server drains or has lost its device or its data directory.",
             {{now.serving}}),
      Family("sparsed_memory_limit_bytes", "Of the device: --memory-limit.", {{now.memory_limit}}),
      Family("sparsed_memory_bytes",
             "Device memory by use: the arrays of objects; the patterns of past products; and "
             "other, such as analyses, transposes, temporaries, uploads and GPU regions.",
             {{objects, {{"use", "objects"}}},
              {products, {{"use", "products"}}},
              {now.memory_used - objects - products, {{"use", "other"}}}}),
      Family("sparsed_memory_peak_bytes", "The most device memory in use since the start.",
             {{now.memory_peak}}),
      Family("sparsed_host_memory_limit_bytes", "For spilled objects: --host-memory-limit.",
             {{now.host_memory_limit}}),
      Family("sparsed_host_memory_bytes", "Host memory by use: spilled objects and host regions.",
             {{now.spilled_bytes, {{"use", "spilled"}}},
              {now.host_region_bytes, {{"use", "regions"}}}}),
      Family("sparsed_spills_total", "Times that an object left the device to make room.",
             {{now.spills}}),
      Family("sparsed_returns_total", "Times that an object came to the device from host or disk.",
             {{now.returns}}),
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
      Family("sparsed_group_collectives_total",
             "Exchanges and reductions that rank 0 has taken part in.", {{now.group.collectives}}),
      Family("sparsed_group_sent_bytes_total", "Bytes that rank 0 has sent in those.",
             {{now.group.bytes_sent}}),
      Family("sparsed_group_wait_seconds_total",
             "Time for which those have held up rank 0, beyond the work that overlapped them.",
             {{now.group.seconds}}),
      Family("sparsed_group_memory_bytes", "Device memory in use, by rank.",
             ByRank(now.group.memory_used)),
  };
}

}  // namespace

std::string MetricsPage(const Snapshot& now) {
  const prometheus::TextSerializer text;
  return text.Serialize(Meters()->Collect()) + text.Serialize(FamiliesOf(now));
}

}  // namespace sparsed::observe
