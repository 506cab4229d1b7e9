// Queues a checked program's kernels on streams, a slice at a time.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "server/objects/leases.h"
#include "server/plan/check.h"
#include "server/run/scheduler.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// The scheduling quantum: about 2 ms on the device. The host runs far ahead of a GPU, so the clock
// alone cannot measure it: the kernels' costs count too.
struct Slice {
  static constexpr int64_t kCost = int64_t{2} << 30;

  Clock::time_point end = Clock::now() + std::chrono::milliseconds(2);
  int64_t cost_left = kCost;

  bool spent() const { return cost_left <= 0 || Clock::now() >= end; }
};

// Where a program's externals come from and its outputs go.
class Boundary {
 public:
  virtual ~Boundary() = default;
  virtual absl::StatusOr<Value> Load(Slot external, Stream& stream) = 0;
  virtual absl::Status Deliver(int delivery, const Value& value, Stream& stream) = 0;
};

class Interpreter {
 public:
  // The arguments outlive it.
  Interpreter(const Program& program, const Checked& checked, Boundary& boundary,
              CacheClaims& claims, ProductCache* products, bool timed);

  // Sets StepContext::frugal for every step.
  void set_frugal(bool frugal) { frugal_ = frugal; }

  // By slot, for StepContext::destinations. They outlive it.
  void set_destinations(std::span<const DeviceArray> destinations) { destinations_ = destinations; }

  // Every external but the literals must be set before the first Advance.
  void Set(Slot slot, Value value) { values_[slot] = std::move(value); }

  // Queues at least one step, and more until the slice is spent. True once all are queued. Stream 0
  // then follows all the work, whatever the outcome. Wait for it before the next call.
  absl::StatusOr<bool> Advance(Streams streams, Slice slice);

  // After Advance has failed: whether the step has changed nothing, and its slice has pinned
  // patterns. Another Advance then unpins them and repeats the step.
  bool can_repeat_step() const { return step_is_untouched_ && !pins_.empty(); }

  // Before the first Advance, these let the caller compute the first step's outputs itself, once
  // all its operands are set. Without the second call, the step's kernel runs as usual.
  StepContext FirstStepContext(Stream& stream) {
    return ContextFor(program_.block.front(), stream);
  }
  void SkipFirstKernel() { skips_kernel_ = true; }

  // How far it has come, while it is not done.
  v1::GetProgressResponse Progress() const;

  // The outcomes and timings, by position. The work has ended.
  std::map<int, v1::StepResult> TakeResults();

 private:
  // A block in progress: the program's own, or one turn of a loop's.
  struct Frame {
    const Block* block;
    size_t next = 0;
    int64_t turns = 0;

    const Instruction& current() const { return (*block)[next]; }
  };
  struct Stamps {
    std::unique_ptr<Timestamp> load;
    std::unique_ptr<Timestamp> start;
    std::unique_ptr<Timestamp> end;
    const char* algorithm = nullptr;
  };

  Stream& StreamAt(int index) const { return *streams_[index % streams_.size()]; }
  absl::Status Step();
  absl::Status Begin(const Instruction& instruction);
  absl::Status RunKernel(const Instruction& instruction);
  absl::Status Resume(const Instruction& instruction);
  StepContext ContextFor(const Instruction& instruction, Stream& stream);
  // Takes what a kernel has left in its context, and ends the step unless it is to be resumed.
  absl::Status Collect(const Instruction& instruction, StepContext& context);
  void PinPatterns(const Instruction& instruction);
  absl::Status End(const Instruction& instruction);
  absl::Status EndTurn();
  absl::StatusOr<v1::RepeatOutcome> EvaluateStop(const Instruction& repeat, int64_t turns);
  absl::Status Report(v1::StepResult result);
  absl::Status Stamp(std::unique_ptr<Timestamp> Stamps::* which, const Instruction& instruction);
  absl::Status Join();
  // The labels of the steps in progress, from frame `first` inward.
  std::string Where(size_t first) const;

  const Program& program_;
  const Checked& checked_;
  Boundary& boundary_;
  CacheClaims& claims_;
  ProductCache* const products_;
  std::vector<Value> values_;
  std::span<const DeviceArray> destinations_;
  std::vector<Frame> frames_;
  std::map<int, v1::StepResult> results_;
  std::vector<Stamps> stamps_;  // By position; empty unless timed.

  bool step_is_untouched_ = false;  // The current step has begun, but its kernel has not succeeded.
  size_t literals_loaded_ = 0;      // By the current step, while that is so.
  bool frugal_ = false;
  bool skips_kernel_ = false;  // The current step has its outputs already.

  // Of the current step, if it has stopped in the middle.
  std::function<absl::Status(StepContext&)> resume_;
  std::optional<v1::GetProgressResponse> progress_;

  // Other threads share the patterns of the product cache, and free them on their own streams. So
  // once a step has taken one, every pattern that a kernel uses is held until the slice has ended.
  bool pins_patterns_ = false;
  std::vector<std::shared_ptr<const Pattern>> pins_;

  Streams streams_;
  Slice slice_;
  int forked_ = 0;  // Streams below this may have work that stream 0 does not follow.
};

}  // namespace sparsed
