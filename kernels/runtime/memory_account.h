// A bound on the memory that one user's work may allocate, within a device's budget.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace sparsed {

// The size that an array is counted as: CUDA's pool rounds up to 512 bytes. The CPU counts alike,
// so that a job that fits a limit on one backend comes close to fitting it on the other.
constexpr int64_t CountedBytes(int64_t bytes) { return (bytes + 511) / 512 * 512; }

// Thread-safe.
class MemoryAccount {
 public:
  virtual ~MemoryAccount() = default;

  // Counts `bytes` as used, or says why not.
  virtual absl::Status Take(int64_t bytes) = 0;
  virtual void Give(int64_t bytes) = 0;
  // How much could be taken now.
  virtual int64_t room() const = 0;
};

// Bytes that were taken from an account, and go back when this does.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&&) = default;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  // A null account has no bound.
  static absl::StatusOr<Charge> Take(const std::shared_ptr<MemoryAccount>& account, int64_t bytes);

 private:
  std::shared_ptr<MemoryAccount> account_;
  int64_t bytes_ = 0;
};

// While one lives, the arrays that its thread allocates count against `account`, which may be
// null, until they are freed.
class ChargeTo {
 public:
  explicit ChargeTo(std::shared_ptr<MemoryAccount> account);
  ChargeTo(const ChargeTo&) = delete;
  ~ChargeTo();

  static const std::shared_ptr<MemoryAccount>& current();

 private:
  std::shared_ptr<MemoryAccount> outer_;
};

}  // namespace sparsed
