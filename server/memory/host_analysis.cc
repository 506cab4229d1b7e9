#include "server/memory/host_analysis.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "kernels/core/host_array.h"
#include "kernels/core/status.h"
#include "kernels/runtime/shortage.h"
#include "proto/cpp/errors.h"

namespace sparsed {

class HostMemory {
 public:
  // Never destroyed: a cancelled build may outlast main.
  static HostMemory& Get() {
    static auto* const memory = new HostMemory;
    return *memory;
  }

  // Takes `bytes` for `what`, which has `held` already.
  absl::Status Take(int64_t bytes, int64_t held, const char* what) {
    const std::lock_guard lock(mutex);
    const auto is_idle = [](const HostAnalysis* one) { return one->value_.use_count() == 1; };
    while (bytes > limit - used) {
      const auto oldest = std::ranges::find_if(by_last_use, is_idle);
      if (held + bytes > limit || oldest == by_last_use.end()) {
        const int64_t free = held + bytes > limit ? limit.load() : limit - used + held;
        return Error(v1::ERROR_REASON_OUT_OF_MEMORY,
                     "{} {} is free on the host (--factor-memory-limit)", what,
                     FormatShortage(held + bytes, free));
      }
      (*oldest)->Keep(nullptr);
    }
    used += bytes;
    return absl::OkStatus();
  }

  std::atomic<int64_t> limit = HostMemoryBytes() / 4;
  std::atomic<int64_t> used = 0;
  std::atomic<int> jobs = 0;
  std::mutex mutex;
  std::list<const HostAnalysis*> by_last_use;
};

namespace {

// A value and the bytes that it counts as, which go back when its last user has let go of it.
struct Counted {
  Counted() = default;
  Counted(const Counted&) = delete;
  ~Counted() { HostMemory::Get().used -= bytes; }

  absl::Status GrowTo(int64_t wanted, const char* what) {
    if (wanted <= bytes) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(HostMemory::Get().Take(wanted - bytes, bytes, what));
    bytes = wanted;
    return absl::OkStatus();
  }

  HostAnalysis::Value value;
  int64_t bytes = 0;
};

absl::StatusOr<HostAnalysis::Value> Run(const HostAnalysis::Build& build,
                                        const std::shared_ptr<Counted>& counted, const char* what,
                                        int64_t scratch_bytes, const std::stop_token& stop) try {
  SPARSED_ASSIGN_OR_RETURN(HostAnalysis::Built built, build([&](int64_t bytes) {
                             if (stop.stop_requested()) return absl::CancelledError();
                             return counted->GrowTo(scratch_bytes + bytes, what);
                           }));
  HostMemory::Get().used -= std::exchange(counted->bytes, built.bytes) - built.bytes;
  counted->value = std::move(built.value);
  return HostAnalysis::Value(counted, counted->value.get());
} catch (const std::bad_alloc&) {
  return Error(v1::ERROR_REASON_OUT_OF_MEMORY, "the host has no memory left for {}", what);
}

}  // namespace

struct HostAnalysis::Job {
  Job() { ++HostMemory::Get().jobs; }
  Job(const Job&) = delete;
  ~Job() {
    stop.request_stop();
    --HostMemory::Get().jobs;
  }

  std::stop_source stop;
  std::shared_future<absl::StatusOr<Value>> result;
};

void HostAnalysis::SetLimit(int64_t bytes) { HostMemory::Get().limit = bytes; }
int64_t HostAnalysis::limit() { return HostMemory::Get().limit; }
int64_t HostAnalysis::used() { return HostMemory::Get().used; }

bool HostAnalysis::any_building() { return HostMemory::Get().jobs > 0; }

HostAnalysis::~HostAnalysis() {
  const std::lock_guard lock(HostMemory::Get().mutex);
  Keep(nullptr);
}

void HostAnalysis::Keep(Value value) const {
  std::list<const HostAnalysis*>& all = HostMemory::Get().by_last_use;
  if (value_ != nullptr) all.erase(place_);
  value_ = std::move(value);
  if (value_ != nullptr) place_ = all.insert(all.end(), this);
}

absl::StatusOr<std::shared_ptr<HostAnalysis::Job>> HostAnalysis::Start(const Order& order) {
  auto counted = std::make_shared<Counted>();
  const int64_t bytes = order.scratch_bytes + order.value_bytes;
  if (absl::Status refusal = counted->GrowTo(bytes, order.what); !refusal.ok()) {
    if (bytes <= limit()) SetShortfall(refusal, bytes - (limit() - used()));
    return refusal;
  }
  SPARSED_ASSIGN_OR_RETURN(Build build, order.prepare());
  auto job = std::make_shared<Job>();
  std::promise<absl::StatusOr<Value>> promise;
  job->result = promise.get_future();
  try {
    std::thread([build = std::move(build), counted = std::move(counted), what = order.what,
                 scratch = order.scratch_bytes, stop = job->stop.get_token(),
                 promise = std::move(promise)]() mutable {
      // What the build held has gone by the time that anyone hears of its end.
      absl::StatusOr<Value> value =
          Run(std::exchange(build, nullptr), std::exchange(counted, nullptr), what, scratch, stop);
      promise.set_value(std::move(value));
    }).detach();
  } catch (const std::system_error& error) {
    return Error(v1::ERROR_REASON_OUT_OF_MEMORY, "no thread can be started for {}: {}", order.what,
                 error.what());
  }
  return job;
}

absl::StatusOr<HostAnalysis::Value> HostAnalysis::Poll(const Order& order,
                                                       std::shared_ptr<Job>& job) const {
  std::mutex& mutex = HostMemory::Get().mutex;
  if (job == nullptr) {
    const std::lock_guard starting(starting_);
    {
      const std::lock_guard lock(mutex);
      const bool same = std::exchange(key_, order.key) == order.key;
      Keep(same ? value_ : nullptr);
      if (value_ != nullptr) return value_;
      if (!same) job_.reset();
      job = job_.lock();
    }
    if (job == nullptr) {
      SPARSED_ASSIGN_OR_RETURN(job, Start(order));
      const std::lock_guard lock(mutex);
      job_ = job;
    }
  }
  const std::shared_future<absl::StatusOr<Value>> result = job->result;
  if (result.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) return nullptr;
  job.reset();
  const std::lock_guard lock(mutex);
  if (result.get().ok() && key_ == order.key) Keep(*result.get());
  return result.get();
}

}  // namespace sparsed
