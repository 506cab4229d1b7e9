// Tells a watchdog how long the threads have been waiting for the device.
#pragma once

#include <chrono>
#include <cstdint>

namespace sparsed {

// While one lives, its thread is doing work that should end soon. One that is not `on` lifts that
// for a wait of another kind, such as for the disk.
class WatchdogScope {
 public:
  explicit WatchdogScope(bool on = true);
  WatchdogScope(const WatchdogScope&) = delete;
  ~WatchdogScope();

  // The age of the oldest such work in this process.
  static std::chrono::steady_clock::duration Longest();

 private:
  const bool was_on_;
};

}  // namespace sparsed
