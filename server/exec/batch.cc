#include "server/exec/batch.h"

#include "server/store/outgoing.h"

namespace sparsed {
namespace {

constexpr int64_t kBriefBytes = 4 << 20;

bool IsKept(const v1::Output& output) { return output.keep() || !output.name().empty(); }
bool IsReturned(const v1::Output& output) { return output.encoding() != v1::ENCODING_UNSPECIFIED; }

}  // namespace

absl::StatusOr<std::unique_ptr<Batch>> Batch::Admit(
    const std::shared_ptr<const v1::ExecuteRequest>& request, Store& store,
    ProductCache& products) {
  std::unique_ptr<Batch> batch(new Batch(request, store, products));
  if (!request->session().empty()) SPARSED_RETURN_IF_ERROR(store.CheckSession(request->session()));
  if (request->prepared().empty()) {
    SPARSED_ASSIGN_OR_RETURN(batch->own_program_, Link(request->steps(), store.limits()));
  } else if (request->steps().empty()) {
    SPARSED_ASSIGN_OR_RETURN(batch->prepared_, store.Lookup<Prepared>(request->prepared()));
  } else {
    return Invalid("a request has steps or a prepared batch, not both");
  }

  const Program& program = batch->program();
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
  batch->held_.resize(program.deliveries.size());
  batch->results_.resize(program.deliveries.size());
  return batch;
}

bool Batch::IsBrief() const {
  constexpr int kMostSteps = 8;
  return checked_->recordable && program().instruction_count <= kMostSteps &&
         checked_->cost + checked_->boundary_bytes <= kBriefBytes;
}

std::optional<Sharing> Batch::HowToShare() {
  if (program().block.empty() || !checked_->recordable || request_->timings()) return std::nullopt;
  const Kernel& first = checked_->kernels[program().block.front().number];
  if (!first.shares || first.cost <= kBriefBytes || 2 * first.cost < checked_->cost)
    return std::nullopt;
  const Binding& matrix = bindings_.externals[program().ExternalAt(first.shares->matrix)];
  if (matrix.data) return std::nullopt;
  // One pass runs on a matrix at a time, so copies stay out of it and overlap those of others.
  loads_first_ = std::ranges::any_of(bindings_.externals,
                                     [](const Binding& each) { return each.data.has_value(); });
  return Sharing{
      .key = {matrix.object.matrix().get(), first.shares->transpose},
      // A product costs about a quarter in company, and a pass should fit in a slice.
      .most = static_cast<int>(std::clamp<int64_t>(4 * Slice::kCost / first.cost, 4, 16)),
      .slices_before = loads_first_ ? 1 : 0,
      .take_part = [this](SharedPass& pass) { TakePartIn(pass); }};
}

void Batch::TakePartIn(SharedPass& pass) {
  // With no data to copy, starting cannot fail.
  if (interpreter_ || Start(pass.stream(), /*early=*/true).ok()) interpreter_->TakePartIn(pass);
}

absl::StatusOr<bool> Batch::RunSlice(Lanes lanes) {
  const absl::StatusOr<bool> done = Advance(lanes);
  const absl::Status waited = lanes[0]->Synchronize();
  return done.ok() && !waited.ok() ? waited : done;
}

absl::StatusOr<bool> Batch::Advance(Lanes lanes) {
  if (!interpreter_ && loads_first_) {
    SPARSED_RETURN_IF_ERROR(Start(*lanes[0], /*early=*/true));
    return false;
  }
  if (!interpreter_) {
    if (prepared_ != nullptr && !request_->timings()) {
      SPARSED_ASSIGN_OR_RETURN(const bool replayed,
                               prepared_->Replay(checked_, bindings_, *this, *lanes[0]));
      if (replayed) return true;
    }
    SPARSED_RETURN_IF_ERROR(Start(*lanes[0], /*early=*/false));
  }
  return interpreter_->Advance(lanes, {});
}

absl::Status Batch::Start(Stream& stream, bool early) {
  early |= bindings_.overwrites_operand;
  Boundary& boundary = *this;
  interpreter_.emplace(program(), *checked_, boundary, claims_, &products_, request_->timings());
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
  if (!binding.data) return binding.object;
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
  *results_[index].mutable_contents() = OutlineOf(value);
  return stream.Copy(bindings_.destinations[index].data.get(), value.values().data(),
                     value.values().bytes());
}

absl::StatusOr<v1::ExecuteResponse> Batch::Finish(Stream& stream) {
  const std::vector<Delivery>& deliveries = program().deliveries;
  std::vector<Object> kept;
  for (size_t i = 0; i < deliveries.size(); ++i) {
    const v1::Output& output = *deliveries[i].output;
    if (IsKept(output)) kept.push_back({.name = output.name(), .value = held_[i]});
    if (!IsReturned(output)) continue;
    SPARSED_ASSIGN_OR_RETURN(
        *results_[i].mutable_contents(),
        ContentsOf(held_[i], output.encoding() == v1::ENCODING_NUMBERS, stream));
  }
  if (!kept.empty()) SPARSED_RETURN_IF_ERROR(store_.Publish(kept, request_->session()));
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
  if (interpreter_) response.set_coalesced_with(interpreter_->company());
  for (auto& [position, result] : steps) {
    result.set_index(position);
    result.set_id(program().block[position].place.step->id());
    *response.add_steps() = std::move(result);
  }
  return response;
}

}  // namespace sparsed
