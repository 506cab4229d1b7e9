// Decides whether a failed call is sent again, and when.
#pragma once

#include <chrono>
#include <optional>

#include "absl/status/status.h"
#include "client/cpp/options.h"

namespace sparsed {

// What is safe for one kind of call. Any call is sent again after QUEUE_FULL.
struct RetryRule {
  // Whether it may be sent again although it may have arrived.
  bool repeatable = true;
  // Whether it waits for a server that cannot be reached or is stopping.
  bool awaits_server = true;
};

// Marks the failure of a call that was not made, for want of a connection.
absl::Status AsUnsent(absl::Status status);

// Whether the status has that mark.
bool NeverLeft(const absl::Status& status);

// Whether the connection broke under the call, which may or may not have taken effect.
bool WasLost(const absl::Status& status);

// The deadline and the retry time that the attempts at one piece of work share.
class Retries {
 public:
  using Seconds = std::chrono::duration<double>;

  // `patience` counts from the first failure.
  Retries(Seconds patience, const CallOptions& options);

  // How long to wait before the next attempt. None if there is to be none.
  std::optional<Seconds> PauseAfter(const absl::Status& failure, RetryRule rule);

  const std::optional<std::chrono::system_clock::time_point>& deadline() const { return deadline_; }
  const std::stop_token& stop() const { return stop_; }
  // Whether any attempt so far was lost.
  bool any_lost() const { return any_lost_; }

 private:
  const Seconds patience_;
  const std::stop_token stop_;
  std::optional<std::chrono::system_clock::time_point> deadline_;
  std::optional<std::chrono::steady_clock::time_point> first_failure_;
  Seconds backoff_;
  bool any_lost_ = false;
};

}  // namespace sparsed
