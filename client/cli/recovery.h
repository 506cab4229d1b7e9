// Starts work over when the server has lost what the work had put there.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/cluster.h"

namespace sparsed::cli {

// How long a job, or a batch in pieces, waits for its server to come back.
inline constexpr std::chrono::seconds kRestartTime{60};

// Whether a failure may pass, such as a lost connection or a lack of memory. It must not be cached.
bool IsTransient(const absl::Status& status);

// A restart or an expired lease takes a client's unnamed objects, regions and prepared batches.
// Thread-safe.
class Recovery {
 public:
  using Seconds = std::chrono::duration<double>;

  // With one server, all calls of Run together wait up to `patience` for it to come back.
  explicit Recovery(Cluster cluster, Seconds patience = {})
      : cluster_(std::move(cluster)), patience_(patience) {}

  // Calls `work`, and again after each such loss, up to a few times. `operands` and `outputs` are
  // its files and objects. It is not repeated if an operand is gone, is a pipe, or is also an
  // output, which the work may have replaced.
  absl::Status Run(const std::vector<std::string>& operands,
                   const std::vector<std::string>& outputs, absl::FunctionRef<absl::Status()> work);

  // For a program that closes its sessions in order to end: no work starts over from now on.
  static void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  bool CanReadAgain(const std::string& operand) const;
  // Returns whether it is back.
  bool AwaitServer(const absl::Status& failure);
  void EndOutage();

  const Cluster cluster_;
  const Seconds patience_;
  std::mutex mutex_;
  std::optional<Clock::time_point> away_since_;
};

}  // namespace sparsed::cli
