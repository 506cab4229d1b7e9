#include "server/run/batch.h"

#include <thread>

#include "server/objects/outgoing.h"
#include "server/observe/meters.h"
#include "server/run/in_place.h"

namespace sparsed {
namespace {

// How long a slice sleeps that finds it must wait, so that the workers do not spin.
constexpr auto kIdleSlice = std::chrono::microseconds(200);

constexpr int kMaxShortSteps = 8;
constexpr int64_t kShortBytes = 2 * Slice::kCost;

}  // namespace

absl::StatusOr<std::unique_ptr<Batch>> Batch::Admit(
    const std::shared_ptr<const v1::ExecuteRequest>& request, const Caller& caller,
    Reclaimer& reclaimer) {
  Store& store = *caller.store;
  std::unique_ptr<Batch> batch(new Batch(request, caller, reclaimer));
  if (!request->session().empty()) SPARSED_RETURN_IF_ERROR(store.CheckSession(request->session()));
  if (request->prepared().empty()) {
    SPARSED_ASSIGN_OR_RETURN(batch->own_program_, Link(request->steps(), store.limits()));
  } else if (request->steps().empty()) {
    SPARSED_ASSIGN_OR_RETURN(batch->prepared_, store.Lookup<Prepared>(request->prepared()));
  } else {
    return Invalid("a request has steps or a prepared batch, not both");
  }

  const Program& program = batch->program();
  if (std::ranges::any_of(program.deliveries,
                          [](const auto& one) { return IsKept(*one.output); })) {
    SPARSED_RETURN_IF_ERROR(caller.CheckRole(v1::ROLE_WRITE, "keep or name an output"));
  }
  SPARSED_ASSIGN_OR_RETURN(batch->bindings_,
                           Bind(program, request->inputs(), /*examples=*/false, store));
  if (batch->prepared_ != nullptr) {
    SPARSED_ASSIGN_OR_RETURN(batch->checked_,
                             batch->prepared_->CheckFor(batch->bindings_.types, store.limits()));
  } else {
    SPARSED_ASSIGN_OR_RETURN(Checked checked,
                             Check(program, batch->bindings_.types, store.limits()));
    batch->checked_ = std::make_shared<Checked>(std::move(checked));
  }
  batch->in_place_ = FindInPlace(program, *batch->checked_, batch->bindings_);
  batch->held_.resize(program.deliveries.size());
  batch->results_.resize(program.deliveries.size());
  return batch;
}

bool Batch::IsBrief() const {
  return checked_->recordable && program().instruction_count <= kMaxShortSteps &&
         moved_bytes() <= kBriefBytes;
}

bool Batch::IsShort() const {
  const auto is_bounded = [](const Kernel& kernel) { return kernel.run && !kernel.iterates; };
  return program().instruction_count <= kMaxShortSteps && moved_bytes() <= kShortBytes &&
         std::ranges::all_of(checked_->kernels, is_bounded) &&
         std::ranges::all_of(checked_->types, &ValueType::known);
}

bool Batch::ReturnsAnything() const {
  return std::ranges::any_of(program().deliveries,
                             [](const auto& one) { return IsReturned(*one.output); });
}

bool Batch::TryGetReady() {
  const auto is_named = [](const Delivery& delivery) { return !delivery.output->name().empty(); };
  if (store_.has_data_dir() && std::ranges::any_of(program().deliveries, is_named)) return false;
  oom_policy_.BeginAttempt();
  return bindings_.TryUse();
}

bool Batch::MayDelegateFirstStep() const {
  return !request_->timings() && (prepared_ == nullptr || !prepared_->PaysAsGraph(*checked_));
}

void Batch::DelegateFirstStep(Stream& stream, absl::FunctionRef<void(StepContext&)> kernel) {
  if (loads_first_ && !interpreter_) return;
  oom_policy_.BeginAttempt();
  if (!bindings_.TryUse()) return;
  const ChargeTo charge_to(charge_.account());
  began_at_ = Clock::now();
  // With no data to copy, starting cannot fail.
  if (!interpreter_ && !Start(stream, /*early=*/true).ok()) return;
  StepContext context = interpreter_.value().FirstStepContext(stream);
  kernel(context);
}

void Batch::CompleteFirstStep(int coalesced_with) {
  interpreter_.value().SkipFirstKernel();
  coalesced_with_ = coalesced_with;
}

absl::StatusOr<bool> Batch::RunSlice(Streams streams) {
  SPARSED_ASSIGN_OR_RETURN(const bool ready, FetchObjects(*streams[0]));
  if (!ready) {
    std::this_thread::sleep_for(kIdleSlice);
    return false;
  }
  const ChargeTo charge_to(charge_.account());
  if (!interpreter_) began_at_ = Clock::now();
  const absl::StatusOr<bool> done = Advance(streams);
  const absl::Status waited = streams[0]->Synchronize();
  if (waited.ok() && !done.ok()) {
    const OomPolicy::Progress progress{
        .can_repeat_step = interpreter_ && interpreter_->can_repeat_step(),
        .can_restart = !bindings_.overwrites_operand,
        .work_done = Clock::now() - began_at_};
    if (oom_policy_.ShouldRetry(done.status(), progress, [this] { Reset(); })) return false;
  }
  // A library reports a lost device as a fault of its own.
  return absl::IsUnavailable(waited) || (done.ok() && !waited.ok()) ? waited : done;
}

void Batch::Reset() {
  interpreter_.reset();
  loaded_early_.clear();
  held_.assign(held_.size(), {});
  results_.assign(results_.size(), {});
  reply_bytes_ = 0;
  coalesced_with_ = 0;
  bindings_.Release();
  charge_.Reopen();
}

absl::StatusOr<bool> Batch::FetchObjects(Stream& stream) {
  if (!interpreter_ && oom_policy_.is_backing_off()) return false;
  oom_policy_.BeginAttempt();
  if (bindings_.TryUse()) return true;
  const std::unique_lock fetching(reclaimer_.fetching(), std::try_to_lock);
  if (!fetching) return false;
  MemoryBudget& budget = stream.device().budget();
  const auto [all, absent] = bindings_.CountBytes();
  const bool can_fit = all <= budget.limit();
  if (can_fit && oom_policy_.ShouldDelayFetch(absent, budget)) return false;
  absl::Status fetched = bindings_.Fetch(program(), stream);
  if (fetched.ok()) return true;
  if (oom_policy_.ShouldRetry(fetched, {.can_restart = can_fit}, [this] { Reset(); })) return false;
  return fetched;
}

absl::StatusOr<bool> Batch::Advance(Streams streams) {
  if (!interpreter_ && loads_first_) {
    SPARSED_RETURN_IF_ERROR(Start(*streams[0], /*early=*/true));
    return false;
  }
  if (!interpreter_) {
    if (prepared_ != nullptr && !request_->timings()) {
      SPARSED_ASSIGN_OR_RETURN(const bool launched,
                               prepared_->TryLaunchGraph(checked_, bindings_, *this, *streams[0]));
      if (launched) return true;
    }
    SPARSED_RETURN_IF_ERROR(Start(*streams[0], /*early=*/false));
  }
  return interpreter_->Advance(streams, {});
}

absl::Status Batch::Start(Stream& stream, bool early) {
  early |= bindings_.overwrites_operand;
  Boundary& boundary = *this;
  interpreter_.emplace(program(), *checked_, boundary, claims_, &reclaimer_.products(),
                       request_->timings());
  interpreter_->set_frugal(oom_policy_.frugal());
  interpreter_->set_destinations(in_place_);
  std::vector<Value> loaded;
  for (const External& external : program().externals) {
    if (external.is_literal() && !early) continue;
    SPARSED_ASSIGN_OR_RETURN(Value value, Load(external.slot, stream));
    if (early) loaded.push_back(external.is_literal() ? value : Value());
    interpreter_->Set(external.slot, std::move(value));
  }
  loaded_early_ = std::move(loaded);
  return absl::OkStatus();
}

absl::StatusOr<Value> Batch::Load(Slot external, Stream& stream) {
  const size_t index = program().ExternalAt(external);
  if (!loaded_early_.empty()) return std::exchange(loaded_early_[index], {});
  const Binding& binding = bindings_.externals[index];
  if (!binding.data) return binding.object();
  if (!in_place_.empty() && !in_place_[external].empty()) {
    observe::CountBytesIn(in_place_[external].bytes());
    return Value(binding.data->type().shape, in_place_[external]);
  }
  absl::StatusOr<Value> value = binding.data->Load(stream);
  if (value.ok()) return value;
  const External& culprit = program().externals[index];
  // Within a step, the interpreter names the step.
  const bool in_step =
      interpreter_ && culprit.is_literal() && !bindings_.overwrites_operand && !loads_first_;
  return in_step ? WithContext(value.status(), culprit.field) : culprit.Blame(value.status());
}

absl::Status Batch::Deliver(int index, const Value& value, Stream& stream) {
  const Delivery& delivery = program().deliveries[index];
  const v1::Output& output = *delivery.output;
  SPARSED_RETURN_IF_ERROR(CheckDelivery(delivery, value.type(), store_.limits(), reply_bytes_));
  if (IsKept(output) || IsReturned(output)) held_[index] = value;
  if (!output.has_region()) return absl::OkStatus();
  *results_[index].mutable_contents() = OutlineOf(ValueLayoutOf(value));
  observe::CountBytesOut(value.values().bytes());
  std::byte* const to = bindings_.destinations[index].data.get();
  if (to == value.values().data()) return absl::OkStatus();  // Its kernel wrote it there.
  return stream.Copy(to, value.values().data(), value.values().bytes());
}

absl::StatusOr<v1::ExecuteResponse> Batch::Finish(Stream& stream, const StillWanted& wanted) {
  const std::vector<Delivery>& deliveries = program().deliveries;
  std::vector<Object> kept;
  for (size_t i = 0; i < deliveries.size(); ++i) {
    const v1::Output& output = *deliveries[i].output;
    if (IsKept(output)) {
      kept.push_back({.name = output.name(), .value = held_[i]});
      if (output.has_persist()) kept.back().persist = output.persist();
    }
    if (!IsReturned(output)) continue;
    SPARSED_ASSIGN_OR_RETURN(
        *results_[i].mutable_contents(),
        ContentsOf(held_[i], output.encoding() == v1::ENCODING_NUMBERS, stream));
  }
  charge_.Close();
  if (!kept.empty()) {
    const v1::WriteOrder* order = request_->has_order() ? &request_->order() : nullptr;
    SPARSED_RETURN_IF_ERROR(
        store_.Publish(kept, request_->session(), {quota_, &stream, order, wanted}));
  }
  claims_.Confirm();
  if (prepared_ != nullptr && interpreter_) prepared_->NoteRun(checked_, bindings_);

  std::map<int, v1::StepResult> steps;
  if (interpreter_) steps = interpreter_->TakeResults();
  auto object = kept.begin();
  for (size_t i = 0; i < deliveries.size(); ++i) {
    results_[i].set_output(deliveries[i].output_name);
    if (IsKept(*deliveries[i].output)) *results_[i].mutable_object() = InfoOf(*object++);
    *steps[deliveries[i].place.position].add_outputs() = std::move(results_[i]);
  }
  v1::ExecuteResponse response;
  response.set_ran_as_graph(!interpreter_);
  response.set_coalesced_with(coalesced_with_);
  for (auto& [position, result] : steps) {
    result.set_index(position);
    result.set_id(program().block[position].place.step->id());
    *response.add_steps() = std::move(result);
  }
  return response;
}

}  // namespace sparsed
