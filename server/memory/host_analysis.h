// Analyses that take long on the host and stay in its memory, such as a sparse factor. Each is
// built on a thread of its own, so that no worker is held up. All of a process share one limit, and
// the least recently used make room.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace sparsed {

// The place of one, for an AnalysisCache to hold. Thread-safe.
class HostAnalysis {
 public:
  // A quarter of the host's memory until it is set.
  static void SetLimit(int64_t bytes);
  static int64_t limit();
  static int64_t used();
  static bool any_building();

  using Value = std::shared_ptr<const void>;
  struct Built {
    Value value;
    int64_t bytes;
  };
  // Tells of the bytes that the value has grown to. If it fails, the build should.
  using Checkpoint = absl::FunctionRef<absl::Status(int64_t bytes)>;
  using Build = std::function<absl::StatusOr<Built>(Checkpoint)>;
  struct Order {
    const char* what;  // For a refusal: "the factor".
    uint64_t key;      // A value that was built for another is replaced.
    int64_t scratch_bytes;
    int64_t value_bytes;  // As expected.
    // Called on the caller's thread, once those bytes are reserved.
    absl::FunctionRef<absl::StatusOr<Build>()> prepare;
  };
  // A build in progress. It is cancelled once no caller holds it.
  struct Job;

  HostAnalysis() = default;
  HostAnalysis(const HostAnalysis&) = delete;
  ~HostAnalysis();

  static int64_t bytes() { return 0; }  // On the device.

  // The value, or null if it is not ready within a millisecond. `job` starts null, and is kept from
  // call to call. Callers that come at once share one build. RESOURCE_EXHAUSTED if it does not fit,
  // with a shortfall (kernels/runtime/shortage.h) if it could start once others have ended.
  absl::StatusOr<Value> Poll(const Order& order, std::shared_ptr<Job>& job) const;

 private:
  friend class HostMemory;

  static absl::StatusOr<std::shared_ptr<Job>> Start(const Order& order);
  // Needs the lock of HostMemory, which guards all but `starting_`.
  void Keep(Value value) const;

  mutable std::mutex starting_;
  mutable uint64_t key_ = 0;
  mutable Value value_;
  mutable std::weak_ptr<Job> job_;
  mutable std::list<const HostAnalysis*>::iterator place_;  // If there is a value.
};

}  // namespace sparsed
