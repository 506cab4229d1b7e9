// Room that is held in a budget for allocations to come.
#pragma once

#include "kernels/runtime/memory_budget.h"

namespace sparsed {

class Reservation {
 public:
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  ~Reservation() { budget_.Release(bytes_); }

  // Holds at least that much from now on.
  absl::Status GrowTo(int64_t bytes);
  // Runs `work`, and then holds room for the scratch that it took and gave back.
  absl::Status Rehearse(absl::FunctionRef<absl::Status()> work);

 private:
  MemoryBudget& budget_;
  int64_t bytes_ = 0;
};

// While one lives, its thread's allocations are neither counted nor refused. It is for scratch that
// a Reservation covers, in work that could not be undone if it failed halfway.
class Overdraft {
 public:
  Overdraft();
  Overdraft(const Overdraft&) = delete;
  ~Overdraft();

  static bool applies();

 private:
  const bool outer_;
};

}  // namespace sparsed
