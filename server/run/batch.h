// One Execute request, from its admission to its reply.
#pragma once

#include <memory>
#include <optional>

#include "server/memory/reclaimer.h"
#include "server/run/prepared.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// The most that the kernels and copies of a brief batch move.
inline constexpr int64_t kBriefBytes = 4 << 20;

// Destroying it between slices gives back all that it holds and publishes nothing.
class Batch final : private Boundary {
 public:
  // Resolves the operands, and checks every step. Touches no device.
  static absl::StatusOr<std::unique_ptr<Batch>> Admit(
      const std::shared_ptr<const v1::ExecuteRequest>& request, const Caller& caller,
      Reclaimer& reclaimer);

  const Program& program() const { return prepared_ ? prepared_->program() : own_program_; }
  const Checked& checked() const { return *checked_; }
  const Bindings& bindings() const { return bindings_; }

  // Whether it is a few small kernels: tens of microseconds on a GPU.
  bool IsBrief() const;
  // Whether it is a few kernels of known sizes, which a GPU runs in about a slice.
  bool IsShort() const;
  // By its kernels and its copies, roughly. No less than what it allocates, if it is short.
  int64_t moved_bytes() const { return checked_->cost + checked_->boundary_bytes; }

  // Whether it can run without waiting for the disk or for an object to return from the host. If
  // so, its objects stay on the device from now on.
  bool TryGetReady();

  // The next four let the coalescer compute the first step's output, in this order.
  // False if the batch times its steps, or is better run as a graph.
  bool MayDelegateFirstStep() const;
  // Makes the first slice copy the operands to the device, and do nothing else.
  void LoadInFirstSlice() { loads_first_ = true; }
  // Calls `kernel` in the place of the step's own, unless an operand is not on the device.
  void DelegateFirstStep(Stream& stream, absl::FunctionRef<void(StepContext&)> kernel);
  // The output is ready. Without this call, the step's own kernel runs after all.
  void CompleteFirstStep(int coalesced_with);

  // Runs for a slice, and waits for the device. True once every step has run.
  absl::StatusOr<bool> RunSlice(Streams streams);

  // After a slice that was not the last.
  v1::GetProgressResponse Progress() const {
    return interpreter_ ? interpreter_->Progress() : v1::GetProgressResponse();
  }

  // Whether it writes an output over one of its own operands, and so must not run twice.
  bool overwrites_operand() const { return bindings_.overwrites_operand; }
  bool ReturnsAnything() const;
  // The size of the outputs that it returns, so far.
  int64_t reply_bytes() const { return reply_bytes_; }

  // Reads back what is returned, and then publishes what is kept.
  absl::StatusOr<v1::ExecuteResponse> Finish(Stream& stream, const StillWanted& wanted = nullptr);

 private:
  Batch(std::shared_ptr<const v1::ExecuteRequest> request, const Caller& caller,
        Reclaimer& reclaimer)
      : request_(std::move(request)),
        store_(*caller.store),
        quota_(caller.quota),
        reclaimer_(reclaimer),
        oom_policy_(reclaimer.contention(), std::chrono::seconds(store_.limits().stall_seconds)),
        charge_(quota_, &reclaimer.contention().held_bytes) {}

  // Brings its objects to the device and keeps them there. False if it should try again later.
  absl::StatusOr<bool> FetchObjects(Stream& stream);
  absl::StatusOr<bool> Advance(Streams streams);
  // Frees all the batch's memory, so that its next slice starts it over.
  void Reset();
  // With `early`, or if an output will overwrite one, the literals are loaded now as well.
  absl::Status Start(Stream& stream, bool early);

  absl::StatusOr<Value> Load(Slot external, Stream& stream) override;
  absl::Status Deliver(int delivery, const Value& value, Stream& stream) override;

  const std::shared_ptr<const v1::ExecuteRequest> request_;
  Store& store_;
  const std::shared_ptr<MemoryAccount> quota_;
  Reclaimer& reclaimer_;
  OomPolicy oom_policy_;
  RequestCharge charge_;
  std::shared_ptr<Prepared> prepared_;
  Program own_program_;
  Bindings bindings_;
  std::shared_ptr<const Checked> checked_;
  std::vector<DeviceArray> in_place_;  // From FindInPlace.

  Clock::time_point began_at_;  // When the first step of this attempt did.
  bool loads_first_ = false;    // Its first slice only copies its operands to the device.
  CacheClaims claims_;
  std::optional<Interpreter> interpreter_;  // None if the batch ran as a graph.
  std::vector<Value> loaded_early_;         // By external.
  // By delivery: the values that are still needed, and what the reply says of each.
  std::vector<Value> held_;
  std::vector<v1::OutputResult> results_;
  int64_t reply_bytes_ = 0;
  int coalesced_with_ = 0;
};

}  // namespace sparsed
