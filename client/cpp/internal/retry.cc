#include "client/cpp/internal/retry.h"

#include <algorithm>
#include <random>

#include "absl/strings/cord.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr char kUnsentPayload[] = "sparsed/unsent";

constexpr Retries::Seconds kFirstBackoff{0.02};
constexpr Retries::Seconds kLongestBackoff{1.0};

bool IsOfTheTransport(const absl::Status& status) {
  return absl::IsUnavailable(status) && ReasonOf(status) == v1::ERROR_REASON_UNSPECIFIED;
}

}  // namespace

absl::Status AsUnsent(absl::Status status) {
  status.SetPayload(kUnsentPayload, absl::Cord());
  return status;
}

bool NeverLeft(const absl::Status& status) { return status.GetPayload(kUnsentPayload).has_value(); }

bool WasLost(const absl::Status& status) { return IsOfTheTransport(status) && !NeverLeft(status); }

Retries::Retries(Seconds patience, const CallOptions& options)
    : patience_(patience), stop_(options.stop), backoff_(kFirstBackoff) {
  if (options.timeout) deadline_ = std::chrono::system_clock::now() + *options.timeout;
}

std::optional<Retries::Seconds> Retries::PauseAfter(const absl::Status& failure, RetryRule rule) {
  const v1::ErrorReason reason = ReasonOf(failure);
  const bool lost = WasLost(failure);
  const bool away = NeverLeft(failure) || reason == v1::ERROR_REASON_SHUTTING_DOWN;
  any_lost_ |= lost;
  if (reason != v1::ERROR_REASON_QUEUE_FULL && !(lost && rule.repeatable) &&
      !(away && rule.awaits_server)) {
    return std::nullopt;
  }

  const auto now = std::chrono::steady_clock::now();
  if (!first_failure_) first_failure_ = now;
  const Seconds left = patience_ - (now - *first_failure_);
  // Clients that failed together must not come back together.
  std::random_device random;
  const Seconds pause = std::min(backoff_ * std::uniform_real_distribution(0.5, 1.0)(random), left);
  backoff_ = std::min(2 * backoff_, kLongestBackoff);
  if (left <= Seconds(0) || (deadline_ && std::chrono::system_clock::now() + pause >= *deadline_)) {
    return std::nullopt;
  }
  return pause;
}

}  // namespace sparsed
