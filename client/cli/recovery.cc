#include "client/cli/recovery.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "client/cli/operands.h"
#include "client/cli/progress_bar.h"
#include "client/cpp/internal/membership.h"
#include "client/formats/file.h"
#include "proto/cpp/errors.h"

namespace sparsed::cli {
namespace {

// Work that makes its server crash must not do so for ever.
constexpr int kMaxAttempts = 4;
constexpr std::chrono::milliseconds kPollingTime{200};

std::atomic<bool> stopped = false;

bool IsLoss(const absl::Status& status) {
  switch (ReasonOf(status)) {
    case v1::ERROR_REASON_OBJECT_NOT_FOUND:
    case v1::ERROR_REASON_SESSION_NOT_FOUND:
    case v1::ERROR_REASON_UPLOAD_NOT_FOUND:
    case v1::ERROR_REASON_PREPARED_NOT_FOUND:
    case v1::ERROR_REASON_REGION_NOT_FOUND: return true;
    default: return false;
  }
}

// Unlike fmt, this does not throw if it cannot write.
void Tell(const std::string& text) {
  ProgressBar::Erase();
  std::fputs(fmt::format("sparsectl: {}\n", text).c_str(), stderr);
}

}  // namespace

bool IsTransient(const absl::Status& status) {
  return IsLoss(status) || IsDown(status) || ReasonOf(status) == v1::ERROR_REASON_OUT_OF_MEMORY;
}

absl::Status Recovery::Run(const std::vector<std::string>& operands,
                           const std::vector<std::string>& outputs,
                           absl::FunctionRef<absl::Status()> work) {
  const auto can_repeat = [&](const std::string& operand) {
    return operand.empty() || (std::ranges::count(outputs, operand) == 0 && CanReadAgain(operand));
  };
  for (int attempt = 1;; ++attempt) {
    absl::Status status = work();
    const bool away = absl::IsUnavailable(status);
    if (status.ok()) EndOutage();
    if (!(away || IsLoss(status)) || stopped || attempt == kMaxAttempts) return status;
    // The work may have caused DEVICE_LOST.
    if (ReasonOf(status) == v1::ERROR_REASON_DEVICE_LOST) return status;
    if ((away && !AwaitServer(status)) || !std::ranges::all_of(operands, can_repeat)) return status;
    Tell("starting over: " + std::string(status.message()));
  }
}

void Recovery::Stop() { stopped = true; }

bool Recovery::CanReadAgain(const std::string& operand) const {
  if (std::error_code ignored; !IsObject(operand)) {
    return std::filesystem::is_regular_file(formats::FileOf(operand), ignored);
  }
  const absl::StatusOr<v1::ObjectRef> ref = ParseObject(operand);
  return ref.ok() && !absl::IsNotFound(cluster_.Find(*ref).status());
}

bool Recovery::AwaitServer(const absl::Status& failure) {
  // With several, Cluster::Run has turned to the others already.
  if (cluster_.size() > 1 || patience_ <= Seconds(0)) return false;
  std::unique_lock lock(mutex_);
  if (!away_since_) {
    away_since_ = Clock::now();
    Tell(fmt::format("waiting up to {:g} s for the server: {}", patience_.count(),
                     std::string(failure.message())));
  }
  const auto end = *away_since_ + patience_;
  lock.unlock();
  while (!stopped && Clock::now() < end) {
    std::this_thread::sleep_for(kPollingTime);
    if (!FailuresOf(cluster_.Ask<v1::GetServerInfoResponse>(&Client::Info)).ok()) continue;
    EndOutage();
    return true;
  }
  return false;
}

void Recovery::EndOutage() {
  const std::lock_guard lock(mutex_);
  away_since_.reset();
}

}  // namespace sparsed::cli
