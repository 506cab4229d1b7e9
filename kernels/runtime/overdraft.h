#pragma once

namespace sparsed {

// While one lives, neither the budget nor an account refuses its thread an allocation. The bytes
// are still counted in the budget. It is for scratch that has been seen to fit, in work that could
// not be undone if it failed halfway.
class Overdraft {
 public:
  Overdraft();
  Overdraft(const Overdraft&) = delete;
  ~Overdraft();

 private:
  const bool outer_;
};

}  // namespace sparsed
