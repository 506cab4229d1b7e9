#include "server/observe/meters.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed::observe {
namespace {

double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

class Tables {
 public:
  // Never destroyed: gRPC's threads may count until the process ends.
  static const Tables& Get() {
    static const Tables* const tables = new Tables;
    return *tables;
  }

  const std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::map<std::string, RpcMeter, std::less<>> rpcs;
  std::vector<OperationMeter> operations;  // By field number.
  std::array<prometheus::Counter*, v1::ErrorReason_ARRAYSIZE> errors{};
  prometheus::Counter* bytes_in;
  prometheus::Counter* bytes_out;

 private:
  Tables() {
    AddRpcs();
    AddOperations();
    AddErrors();
    auto& bytes = Counters("sparsed_transfer_bytes_total",
                           "Bytes of arrays from and to clients: in chunks, inline or in regions.");
    bytes_in = &bytes.Add({{"direction", "in"}});
    bytes_out = &bytes.Add({{"direction", "out"}});
  }

  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  prometheus::Family<prometheus::Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry);
  }

  void AddRpcs() {
    auto& seconds =
        Histograms("sparsed_call_duration_seconds",
                   "Time from the start of a call's handler to its end. A stream is one call.");
    auto& failures = Counters("sparsed_call_failures_total", "Calls that the server failed.");
    const auto& service = *v1::ExecuteRequest::descriptor()->file()->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      const std::string name(service.method(i)->name());
      const prometheus::Labels labels = {{"rpc", name}};
      const bool streams =
          service.method(i)->client_streaming() || service.method(i)->server_streaming();
      rpcs[name] = {name, streams, &seconds.Add(labels, buckets_), &failures.Add(labels)};
    }
  }

  void AddOperations() {
    auto& batches = Counters("sparsed_batches_total",
                             "Batches that have ended, by the operation of their main step.");
    auto& failures = Counters("sparsed_batch_failures_total", "Batches that ended in an error.");
    auto& queue = Histograms("sparsed_queue_duration_seconds",
                             "Time from a batch's admission to its first slice on the device.");
    auto& device = Counters(
        "sparsed_device_seconds_total",
        "Time of batches' slices on the device, by the host's clock, from queueing a slice's work "
        "until it has ended. Slices overlap, so this can grow by more than 1 a second.");
    const auto meter = [&](const std::string& name) -> OperationMeter {
      const prometheus::Labels labels = {{"operation", name}};
      return {name, &batches.Add(labels), &failures.Add(labels), &queue.Add(labels, buckets_),
              &device.Add(labels)};
    };
    const OperationMeter none = meter("none");
    const auto& choices = *v1::Step::descriptor()->FindOneofByName("operation");
    for (int i = 0; i < choices.field_count(); ++i) {
      const size_t number = choices.field(i)->number();
      operations.resize(std::max(operations.size(), number + 1), none);
      operations[number] = meter(std::string(choices.field(i)->name()));
    }
  }

  void AddErrors() {
    auto& family = Counters("sparsed_errors_total",
                            "Errors sent to clients, those within an ExecuteStream included.");
    for (int reason = 0; reason < std::ssize(errors); ++reason) {
      if (!v1::ErrorReason_IsValid(reason)) continue;
      errors[reason] = &family.Add({{"reason", LabelOf(static_cast<v1::ErrorReason>(reason))}});
    }
  }

  const prometheus::Histogram::BucketBoundaries buckets_ = {
      25e-6, 1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60};
};

}  // namespace

const RpcMeter& RpcMeter::Named(std::string_view method) {
  return Tables::Get().rpcs.at(std::string(method));
}

void RpcMeter::CountCall(Duration taken, bool failed) const {
  seconds->Observe(Seconds(taken));
  if (failed) failures->Increment();
}

const OperationMeter& OperationMeter::Of(v1::Step::OperationCase operation) {
  return Tables::Get().operations[operation];
}

void OperationMeter::CountBatch(bool failed) const {
  batches->Increment();
  if (failed) failures->Increment();
}

void OperationMeter::CountWait(Duration waited) const { queue_seconds->Observe(Seconds(waited)); }

void OperationMeter::CountWork(Duration taken) const { device_seconds->Increment(Seconds(taken)); }

std::string LabelOf(v1::ErrorReason reason) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::ErrorReason_Name(reason), "ERROR_REASON_"));
}

void CountError(v1::ErrorReason reason) { Tables::Get().errors[reason]->Increment(); }

void CountBytesIn(int64_t bytes) { Tables::Get().bytes_in->Increment(static_cast<double>(bytes)); }

void CountBytesOut(int64_t bytes) {
  Tables::Get().bytes_out->Increment(static_cast<double>(bytes));
}

std::shared_ptr<prometheus::Registry> Meters() { return Tables::Get().registry; }

}  // namespace sparsed::observe
