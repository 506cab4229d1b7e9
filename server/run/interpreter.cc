#include "server/run/interpreter.h"

#include <cmath>

#include "kernels/ops/dense.h"
#include "server/observe/meters.h"
#include "server/observe/range.h"

namespace sparsed {
namespace {

void SetInterval(v1::Interval& interval, const Timestamp& start, const Timestamp& end) {
  interval.set_start_us(start.Microseconds());
  interval.set_end_us(end.Microseconds());
}

std::string FailureOf(const v1::Repeat& repeat, const v1::RepeatOutcome& outcome) {
  if (!repeat.has_until() || outcome.reason() == v1::STOP_REASON_CONDITION_MET) return "";
  return fmt::format("stopped after {} turns with the value {}, {}", outcome.turns(),
                     outcome.value(),
                     outcome.reason() == v1::STOP_REASON_NOT_FINITE ? "which is not finite"
                                                                    : "short of the bound");
}

}  // namespace

Interpreter::Interpreter(const Program& program, const Checked& checked, Boundary& boundary,
                         CacheClaims& claims, ProductCache* products, bool timed)
    : program_(program),
      checked_(checked),
      boundary_(boundary),
      claims_(claims),
      products_(products),
      values_(program.slot_count),
      frames_{{&program.block}},
      stamps_(timed ? program.block.size() : 0) {}

absl::StatusOr<bool> Interpreter::Advance(Streams streams, Slice slice) {
  streams_ = streams;
  slice_ = slice;
  pins_.clear();
  const auto done = [&] { return frames_.front().next == program_.block.size(); };
  absl::Status status;
  do {
    status = Step();
  } while (status.ok() && !done() && !slice_.spent());
  if (!status.ok()) status = WithContext(status, Where(0));
  status.Update(Join());
  if (!status.ok()) return status;
  return done();
}

absl::Status Interpreter::Step() {
  const Frame& frame = frames_.back();
  if (frame.next == frame.block->size()) return EndTurn();
  const Instruction& instruction = frame.current();
  const FreeOn free_on(StreamAt(instruction.stream));
  const observe::Range range(
      observe::OperationMeter::Of(instruction.place.step->operation_case()).name.c_str());
  if (resume_) return Resume(instruction);
  SPARSED_RETURN_IF_ERROR(Begin(instruction));
  if (instruction.loop == nullptr) return RunKernel(instruction);
  step_is_untouched_ = false;
  for (const Loop::Carried& carried : instruction.loop->carried) {
    values_[carried.variable] = values_[carried.initial];
  }
  frames_.push_back({&instruction.loop->body});
  return absl::OkStatus();
}

absl::Status Interpreter::Begin(const Instruction& instruction) {
  for (int index = 1; index < std::min<int>(instruction.fork, streams_.size()); ++index) {
    SPARSED_RETURN_IF_ERROR(StreamAt(index).WaitFor(StreamAt(0)));
  }
  forked_ = std::max(forked_, instruction.stream + 1);
  if (!instruction.loads.empty()) SPARSED_RETURN_IF_ERROR(Stamp(&Stamps::load, instruction));
  if (!std::exchange(step_is_untouched_, true)) literals_loaded_ = 0;
  for (; literals_loaded_ < instruction.loads.size(); ++literals_loaded_) {
    const Slot literal = instruction.loads[literals_loaded_];
    SPARSED_ASSIGN_OR_RETURN(values_[literal],
                             boundary_.Load(literal, StreamAt(instruction.stream)));
  }
  return Stamp(&Stamps::start, instruction);
}

absl::Status Interpreter::RunKernel(const Instruction& instruction) {
  Kernel late;
  const Kernel* kernel = &checked_.kernels[instruction.number];
  if (!kernel->run) {
    SPARSED_ASSIGN_OR_RETURN(
        late, CheckInstruction(instruction, [&](Slot slot) { return values_[slot].type(); }));
    kernel = &late;
  }
  StepContext context = ContextFor(instruction, StreamAt(instruction.stream));
  if (!std::exchange(skips_kernel_, false)) {
    SPARSED_RETURN_IF_ERROR(kernel->run(context));
    slice_.cost_left -= kernel->cost;
  }
  step_is_untouched_ = false;
  return Collect(instruction, context);
}

absl::Status Interpreter::Resume(const Instruction& instruction) {
  forked_ = std::max(forked_, instruction.stream + 1);
  StepContext context = ContextFor(instruction, StreamAt(instruction.stream));
  SPARSED_RETURN_IF_ERROR(resume_(context));
  return Collect(instruction, context);
}

StepContext Interpreter::ContextFor(const Instruction& instruction, Stream& stream) {
  const auto of_outputs = [&](auto all) {
    return all.empty() ? all : all.subspan(instruction.first_output, instruction.output_count);
  };
  return {stream,
          claims_,
          products_,
          values_,
          of_outputs(std::span(values_)),
          of_outputs(destinations_),
          frugal_};
}

absl::Status Interpreter::Collect(const Instruction& instruction, StepContext& context) {
  pins_patterns_ |= context.shares_pattern;
  if (pins_patterns_) PinPatterns(instruction);
  resume_ = std::move(context.resume);
  progress_ = std::move(context.progress);
  if (resume_) return absl::OkStatus();
  if (frames_.size() == 1 && !stamps_.empty()) {
    stamps_[instruction.place.position].algorithm = context.algorithm;
  }
  if (context.result) SPARSED_RETURN_IF_ERROR(Report(*std::move(context.result)));
  return End(instruction);
}

void Interpreter::PinPatterns(const Instruction& instruction) {
  const auto pin = [&](Slot slot) {
    if (slot == kNoSlot || values_[slot].matrix() == nullptr) return;
    pins_.push_back(values_[slot].matrix()->pattern());
  };
  for (const Use& use : instruction.uses) pin(use.slot);
  for (int i = 0; i < instruction.output_count; ++i) pin(instruction.first_output + i);
}

absl::Status Interpreter::End(const Instruction& instruction) {
  SPARSED_RETURN_IF_ERROR(Stamp(&Stamps::end, instruction));
  for (const int delivery : instruction.deliveries) {
    SPARSED_RETURN_IF_ERROR(boundary_.Deliver(delivery, values_[program_.deliveries[delivery].slot],
                                              StreamAt(instruction.stream)));
  }
  for (const Slot slot : instruction.frees) values_[slot] = {};
  if (instruction.join > 1) {
    SPARSED_RETURN_IF_ERROR(Join());
    const FreeOn free_on(StreamAt(0));
    for (const Slot slot : instruction.frees_after_join) values_[slot] = {};
  }
  ++frames_.back().next;
  return absl::OkStatus();
}

absl::Status Interpreter::EndTurn() {
  const FreeOn free_on(StreamAt(0));
  const int64_t turns = frames_.back().turns + 1;
  frames_.pop_back();
  const Instruction& instruction = frames_.back().current();
  const v1::Repeat& repeat = instruction.place.step->repeat();
  const Loop& loop = *instruction.loop;
  SPARSED_ASSIGN_OR_RETURN(const v1::RepeatOutcome outcome, EvaluateStop(instruction, turns));

  // The outputs hold what is carried between turns, so that values may swap places.
  Value* const carried = &values_[instruction.first_output];
  const int count = repeat.carried_size();
  for (int i = 0; i < count; ++i) {
    carried[i] = values_[loop.carried[i].next];
    SPARSED_RETURN_IF_ERROR(CheckCarried(
        repeat.carried(i).name(), values_[loop.carried[i].initial].type(), carried[i].type()));
  }
  for (const Slot local : loop.locals) values_[local] = {};
  if (outcome.reason() == v1::STOP_REASON_UNSPECIFIED) {
    for (int i = 0; i < count; ++i)
      values_[loop.carried[i].variable] = std::exchange(carried[i], {});
    frames_.push_back({&loop.body, 0, turns});
    return absl::OkStatus();
  }

  const MapOperand number{.number = static_cast<double>(turns)};
  SPARSED_ASSIGN_OR_RETURN(DeviceArray scalar,
                           Map(Function::kCopy, {&number, 1}, DType::kI32, {}, StreamAt(0)));
  carried[count] = Value({}, std::move(scalar));
  v1::StepResult result;
  result.set_failure(FailureOf(repeat, outcome));
  *result.mutable_repeat() = outcome;
  SPARSED_RETURN_IF_ERROR(Report(std::move(result)));
  return End(instruction);
}

absl::StatusOr<v1::RepeatOutcome> Interpreter::EvaluateStop(const Instruction& instruction,
                                                            int64_t turns) {
  const v1::Repeat& repeat = instruction.place.step->repeat();
  v1::RepeatOutcome outcome;
  outcome.set_turns(turns);
  if (turns == repeat.max_turns()) outcome.set_reason(v1::STOP_REASON_TURN_LIMIT);
  if (!repeat.has_until()) return outcome;

  const Value& condition = values_[instruction.loop->condition];
  SPARSED_RETURN_IF_ERROR(CheckCondition(condition.type()));
  SPARSED_ASSIGN_OR_RETURN(const HostArray scalar, StreamAt(0).ToHost(condition.values()));
  const double value = scalar.ToDoubles().front();
  const v1::StopCondition& until = repeat.until();
  outcome.set_value(value);
  if (!std::isfinite(value)) {
    outcome.set_reason(v1::STOP_REASON_NOT_FINITE);
  } else if (until.has_at_most() ? value <= until.at_most() : value >= until.at_least()) {
    outcome.set_reason(v1::STOP_REASON_CONDITION_MET);
  }
  return outcome;
}

absl::Status Interpreter::Report(v1::StepResult result) {
  const bool failed = !result.failure().empty();
  for (const Frame& frame : frames_) {
    if (failed && frame.current().place.step->require_success()) {
      return ErrorWithReason(v1::ERROR_REASON_NUMERICAL_FAILURE, result.failure());
    }
  }
  // A loop reports its own outcome, and the first failure of any step inside it.
  v1::StepResult& outermost = results_[frames_.front().current().place.position];
  if (frames_.size() == 1) {
    if (!outermost.failure().empty()) result.clear_failure();
    outermost.MergeFrom(result);
  } else if (failed && outermost.failure().empty()) {
    outermost.set_failure(fmt::format("{}: {}", Where(1), result.failure()));
  }
  return absl::OkStatus();
}

absl::Status Interpreter::Stamp(std::unique_ptr<Timestamp> Stamps::* which,
                                const Instruction& instruction) {
  if (stamps_.empty() || frames_.size() > 1) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(stamps_[instruction.place.position].*which,
                           StreamAt(instruction.stream).Stamp());
  return absl::OkStatus();
}

absl::Status Interpreter::Join() {
  const int forked = std::min<int>(std::exchange(forked_, 0), streams_.size());
  for (int index = 1; index < forked; ++index)
    SPARSED_RETURN_IF_ERROR(StreamAt(0).WaitFor(StreamAt(index)));
  return absl::OkStatus();
}

std::string Interpreter::Where(size_t first) const {
  std::vector<std::string> labels;
  for (const Frame& frame : std::span(frames_).subspan(first)) {
    labels.push_back(frame.current().place.label());
  }
  return fmt::format("{}", fmt::join(labels, ": "));
}

v1::GetProgressResponse Interpreter::Progress() const {
  v1::GetProgressResponse progress = progress_.value_or(v1::GetProgressResponse());
  progress.set_step(frames_.front().current().place.position);
  return progress;
}

std::map<int, v1::StepResult> Interpreter::TakeResults() {
  for (int position = 0; position < std::ssize(stamps_); ++position) {
    const Stamps& stamps = stamps_[position];
    v1::Timing& timing = *results_[position].mutable_timing();
    if (stamps.load != nullptr) SetInterval(*timing.mutable_load(), *stamps.load, *stamps.start);
    SetInterval(*timing.mutable_compute(), *stamps.start, *stamps.end);
    timing.set_gpu_us(timing.compute().end_us() - timing.compute().start_us());
    timing.set_algorithm(stamps.algorithm != nullptr
                             ? stamps.algorithm
                             : program_.block[position].place.operation_name());
  }
  return std::move(results_);
}

}  // namespace sparsed
