#include "server/run/prepared.h"

#include "server/plan/estimate.h"

namespace sparsed {
namespace {

// What linking and checking hold for a value or a delivery, roughly.
constexpr int64_t kBytesPerItem = 1024;

bool IsConstant(const External& external, const Binding& binding) {
  return external.is_literal() && !binding.data->InRegion();
}

std::vector<ExternalData> DataOf(const Bindings& bindings) {
  std::vector<ExternalData> externals(bindings.externals.size());
  for (size_t i = 0; i < externals.size(); ++i) {
    if (const std::optional<Incoming>& data = bindings.externals[i].data) {
      externals[i] = {true, data->listed_entries(), data->format() != SparseFormat::kCsr};
    }
  }
  return externals;
}

absl::StatusOr<Value> CopyOf(const Value& value, Stream& stream) {
  const DeviceArray& from = value.values();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray to, stream.Allocate(from.dtype(), from.size()));
  SPARSED_RETURN_IF_ERROR(stream.Copy(to.data(), from.data(), from.bytes()));
  return Value(value.shape(), to);
}

// Hands a recording the graph's own inputs, and notes where its outputs will be.
class GraphBoundary final : public Boundary {
 public:
  GraphBoundary(const Program& program, const std::vector<Value>& inputs,
                std::vector<Value>& outputs)
      : program_(program), inputs_(inputs), outputs_(outputs) {}

  absl::StatusOr<Value> Load(Slot external, Stream&) override {
    return inputs_[program_.ExternalAt(external)];
  }
  absl::Status Deliver(int delivery, const Value& value, Stream&) override {
    outputs_[delivery] = value;
    return absl::OkStatus();
  }

 private:
  const Program& program_;
  const std::vector<Value>& inputs_;
  std::vector<Value>& outputs_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Prepared>> Prepared::Create(const Steps& steps,
                                                           const Inputs& examples,
                                                           const Caller& caller,
                                                           std::shared_ptr<Device> device,
                                                           v1::PrepareResponse& estimate) {
  Store& store = *caller.store;
  auto prepared = std::make_shared<Prepared>();
  prepared->quota_ = caller.quota;
  prepared->device_ = std::move(device);
  prepared->steps_ = steps;
  SPARSED_ASSIGN_OR_RETURN(prepared->program_, Link(prepared->steps_, store.limits()));
  SPARSED_ASSIGN_OR_RETURN(const Bindings bindings,
                           Bind(prepared->program_, examples, /*examples=*/true, store));
  SPARSED_ASSIGN_OR_RETURN(const auto checked, prepared->CheckFor(bindings.types, store.limits()));
  const Program& program = prepared->program_;
  SPARSED_ASSIGN_OR_RETURN(estimate, Estimate(program, *checked, DataOf(bindings)));

  const auto items = program.slot_count + program.deliveries.size();
  const auto bytes =
      static_cast<int64_t>(items * kBytesPerItem + steps.SpaceUsedExcludingSelfLong());
  SPARSED_ASSIGN_OR_RETURN(prepared->charge_, Charge::Take(caller.quota, bytes));
  SPARSED_RETURN_IF_ERROR(
      RetryOnOom(store.contention(), [&] { return prepared->device_->budget().Reserve(bytes); }));
  prepared->reserved_ = bytes;
  return prepared;
}

Prepared::~Prepared() { device_->budget().Release(reserved_); }

absl::StatusOr<std::shared_ptr<const Checked>> Prepared::CheckFor(
    const std::vector<ValueType>& types, const Limits& limits) {
  const std::lock_guard lock(checked_mutex_);
  if (checked_ == nullptr || checked_->external_types != types) {
    SPARSED_ASSIGN_OR_RETURN(Checked checked, Check(program_, types, limits));
    checked_ = std::make_shared<Checked>(std::move(checked));
  }
  return checked_;
}

// A graph saves the cost of launches, and adds a copy of each dense operand and output. It cannot
// be interrupted, so it must also fit in a slice.
bool Prepared::PaysAsGraph(const Checked& checked) const {
  constexpr int64_t kBytesPerLaunch = 2 << 20;
  constexpr int64_t kMaxBoundaryBytes = 64 << 20;
  const int64_t steps = program_.instruction_count;
  return device_->backend() == Backend::kCuda && checked.recordable && steps > 1 &&
         checked.cost <= Slice::kCost &&
         checked.boundary_bytes <= std::min(steps * kBytesPerLaunch, kMaxBoundaryBytes);
}

bool Prepared::SameAsLastRun(const std::shared_ptr<const Checked>& checked,
                             const Bindings& bindings) const {
  return checked == last_checked_ &&
         std::ranges::equal(bindings.externals, last_matrices_,
                            [](const Binding& binding, const std::weak_ptr<const Matrix>& last) {
                              return binding.object().matrix() == last.lock();
                            });
}

void Prepared::NoteRun(const std::shared_ptr<const Checked>& checked, const Bindings& bindings) {
  const std::unique_lock lock(graph_mutex_, std::try_to_lock);
  if (!lock || SameAsLastRun(checked, bindings)) return;
  graph_.reset();
  last_checked_ = checked;
  last_matrices_.clear();
  for (const Binding& binding : bindings.externals) {
    last_matrices_.emplace_back(binding.object().matrix());
  }
}

absl::StatusOr<bool> Prepared::TryLaunchGraph(const std::shared_ptr<const Checked>& checked,
                                              const Bindings& bindings, Boundary& boundary,
                                              Stream& stream) {
  if (!PaysAsGraph(*checked)) return false;
  const std::unique_lock lock(graph_mutex_, std::try_to_lock);
  if (!lock || !SameAsLastRun(checked, bindings)) return false;
  if (graph_ == nullptr) {
    // Step by step needs less memory and gives the same bits, or else reports the fault.
    absl::StatusOr<std::unique_ptr<Graph>> graph = Record(*checked, bindings, boundary, stream);
    if (!graph.ok()) return false;
    graph_ = *std::move(graph);
  }
  absl::Status status = RunGraph(bindings, boundary, stream);
  status.Update(stream.Synchronize());
  if (!status.ok()) return status;
  return true;
}

absl::StatusOr<std::unique_ptr<Prepared::Graph>> Prepared::Record(const Checked& checked,
                                                                  const Bindings& bindings,
                                                                  Boundary& boundary,
                                                                  Stream& stream) const {
  const ChargeTo charge_to(quota_);
  auto graph = std::make_unique<Graph>();
  graph->inputs.resize(program_.externals.size());
  graph->outputs.resize(program_.deliveries.size());
  GraphBoundary inside(program_, graph->inputs, graph->outputs);
  CacheClaims claims;
  Interpreter interpreter(program_, checked, inside, claims, /*products=*/nullptr, /*timed=*/false);
  for (size_t i = 0; i < program_.externals.size(); ++i) {
    const Slot slot = program_.externals[i].slot;
    SPARSED_ASSIGN_OR_RETURN(Value value, boundary.Load(slot, stream));
    if (value.matrix() == nullptr) {
      // The graph writes to its inputs, so none may be an object or lie in a region.
      const std::optional<Incoming>& data = bindings.externals[i].data;
      SPARSED_ASSIGN_OR_RETURN(value, data && !data->InRegion() ? value : CopyOf(value, stream));
      graph->inputs[i] = value;
    }
    interpreter.Set(slot, std::move(value));
  }
  SPARSED_ASSIGN_OR_RETURN(graph->recording, stream.Record([&](Stream& capture) {
    const std::shared_ptr<Stream> only = capture.shared_from_this();
    return interpreter.Advance({&only, 1}, {Clock::time_point::max(), INT64_MAX}).status();
  }));
  return graph;
}

absl::Status Prepared::RunGraph(const Bindings& bindings, Boundary& boundary,
                                Stream& stream) const {
  for (size_t i = 0; i < program_.externals.size(); ++i) {
    const External& external = program_.externals[i];
    const DeviceArray& to = graph_->inputs[i].values();
    if (to.empty() || IsConstant(external, bindings.externals[i])) continue;
    SPARSED_ASSIGN_OR_RETURN(const Value from, boundary.Load(external.slot, stream));
    SPARSED_RETURN_IF_ERROR(stream.Copy(to.data(), from.values().data(), to.bytes()));
  }
  SPARSED_RETURN_IF_ERROR(graph_->recording->Launch(stream));
  for (int i = 0; i < std::ssize(graph_->outputs); ++i) {
    SPARSED_ASSIGN_OR_RETURN(const Value output, CopyOf(graph_->outputs[i], stream));
    SPARSED_RETURN_IF_ERROR(boundary.Deliver(i, output, stream));
  }
  return absl::OkStatus();
}

}  // namespace sparsed
