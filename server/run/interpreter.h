// Queues a checked program's kernels on streams, a slice at a time.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "server/objects/leases.h"
#include "server/plan/check.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

using Lanes = std::span<const std::shared_ptr<Stream>>;

// A turn on the device of about 2 ms. The host runs far ahead of a GPU, so the clock alone cannot
// measure it: the kernels' costs count too.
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

  // Every external but the literals must be set before the first Advance.
  void Set(Slot slot, Value value) { values_[slot] = std::move(value); }

  // Queues at least one step, and more until the slice is spent. True once all are queued. Lane 0
  // then follows all the work, whatever the outcome. Wait for it before the next call.
  absl::StatusOr<bool> Advance(Lanes lanes, Slice slice);

  // Before the first Advance: gives the pass the product of the first step, whose kernel has
  // `shares` and whose operands are all set. If either fails, the step runs alone after all.
  void TakePartIn(SharedPass& pass);
  // How many other products shared that pass.
  int company() const { return company_.value_or(0); }

  // How far it has come. It is not done.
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

  Stream& Lane(int lane) const { return *lanes_[lane % lanes_.size()]; }
  absl::Status Step();
  absl::Status Begin(const Instruction& instruction);
  absl::Status RunKernel(const Instruction& instruction);
  absl::Status Resume(const Instruction& instruction);
  StepContext ContextFor(const Instruction& instruction);
  // Takes what a kernel has left in its context, and ends the step unless it is to be resumed.
  absl::Status Collect(const Instruction& instruction, StepContext& context);
  void PinPatterns(const Instruction& instruction);
  // If `allocate` runs out of memory while patterns are pinned, lets them go and calls it again.
  absl::Status RetryWithoutPins(absl::FunctionRef<absl::Status()> allocate);
  absl::Status End(const Instruction& instruction);
  absl::Status EndTurn();
  absl::StatusOr<v1::RepeatOutcome> Judge(const Instruction& repeat, int64_t turns);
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
  std::vector<Frame> frames_;
  std::map<int, v1::StepResult> results_;
  std::vector<Stamps> stamps_;  // By position; empty unless timed.

  std::optional<int> company_;  // Set once a pass has run the first step.

  // Of the current step, if it has stopped in the middle.
  std::function<absl::Status(StepContext&)> resume_;
  std::optional<v1::SolveProgress> progress_;

  // Other threads share the patterns of the product cache, and free them on their own streams. So
  // once a step has taken one, every pattern that a kernel uses is held until the slice has ended.
  bool pins_patterns_ = false;
  std::vector<std::shared_ptr<const Pattern>> pins_;

  Lanes lanes_;
  Slice slice_;
  int forked_ = 0;  // Lanes below this may have work that lane 0 does not follow.
};

}  // namespace sparsed
