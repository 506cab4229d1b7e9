#pragma once

#include <cstdint>

#include "kernels/core/parallel.h"

namespace sparsed::cpu {

// For a body of InterruptibleFor whose work is uneven, or more than linear in its operands: checks
// for an interruption only after enough work to hide the check's cost.
class InterruptMeter {
 public:
  // `work` is about the multiply-adds since the last call. Once true, it stays so.
  bool Interrupted(int64_t work) {
    constexpr int64_t kWorkPerCheck = 1 << 18;
    unchecked_ += work;
    if (unchecked_ < kWorkPerCheck) return false;
    if (sparsed::Interrupted()) return true;
    unchecked_ = 0;
    return false;
  }

 private:
  int64_t unchecked_ = 0;
};

}  // namespace sparsed::cpu
