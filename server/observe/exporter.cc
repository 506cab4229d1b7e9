#include "server/observe/exporter.h"

#include <httplib.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "kernels/core/text.h"
#include "proto/cpp/address.h"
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
        Family("sparsed_serving",
               "1, or 0 while the server drains or has lost its device or its data directory.",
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

// Each task holds a connection. httplib's own pool would queue them until the descriptors ran out.
class BoundedPool final : public httplib::TaskQueue {
 public:
  // Later versions of httplib return a bool.
  decltype(std::declval<TaskQueue&>().enqueue({})) enqueue(std::function<void()> task) override {
    running_.wait(kThreads);
    ++running_;
    return pool_.enqueue([this, task = std::move(task)] {
      task();
      --running_;
      running_.notify_one();
    });
  }
  void shutdown() override { pool_.shutdown(); }

 private:
  static constexpr int kThreads = 4;

  std::atomic<int> running_ = 0;
  httplib::ThreadPool pool_{kThreads};
};

// prometheus-cpp has a server of its own, but Debian builds that with stacks of 100 KiB. Its
// threads cannot start beside the thread-local storage of NVIDIA's libraries.
std::unique_ptr<httplib::Server> MakeServer(std::function<Snapshot()> read) {
  auto server = std::make_unique<httplib::Server>();
  server->new_task_queue = [] { return new BoundedPool; };
  // By default, a second server could take the same port.
  server->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  // A peer that says nothing holds a thread, and the exit, for this long.
  server->set_read_timeout(1).set_write_timeout(1).set_keep_alive_timeout(1);
  server->set_keep_alive_max_count(1).set_payload_max_length(0);
  const auto state = std::make_shared<State>(std::move(read));
  server->Get("/metrics", [state](const httplib::Request&, httplib::Response& response) {
    const prometheus::TextSerializer text;
    response.set_content(text.Serialize(Meters()->Collect()) + text.Serialize(state->Collect()),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  return server;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Exporter>> Exporter::Start(const std::string& address,
                                                          std::function<Snapshot()> read) {
  std::string host = HostOf(address);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::optional<uint16_t> wanted = PortOf(address);
  if (!wanted || host.empty()) {
    return Invalid("--metrics-listen takes host:port, not {}", Quoted(address));
  }
  std::unique_ptr<Exporter> exporter(new Exporter);
  exporter->server_ = MakeServer(std::move(read));
  httplib::Server& server = *exporter->server_;
  const int port = *wanted == 0 ? server.bind_to_any_port(host) : *wanted;
  if (port < 0 || (*wanted != 0 && !server.bind_to_port(host, port))) {
    return absl::UnavailableError(
        fmt::format("cannot serve metrics on {}: the address is in use or is not this machine's",
                    Quoted(address)));
  }
  exporter->address_ = fmt::format("{}:{}", HostOf(address), port);
  exporter->serving_ = std::async(std::launch::async, [&server] { server.listen_after_bind(); });
  return exporter;
}

Exporter::~Exporter() {
  if (!serving_.valid()) return;
  // A stop is lost on a server that has yet to run.
  constexpr std::chrono::milliseconds kPause(1);
  while (!server_->is_running() && serving_.wait_for(kPause) == std::future_status::timeout) {
  }
  server_->stop();
}

}  // namespace sparsed::observe
