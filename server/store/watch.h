// Tells a watchdog how long the threads have been waiting for the device.
#pragma once

#include "server/store/leases.h"

namespace sparsed {

// While one lives, its thread is doing work that should end soon. One that is not `on` lifts that
// for a wait of another kind, such as for the disk.
class Watch {
 public:
  explicit Watch(bool on = true);
  Watch(const Watch&) = delete;
  ~Watch();

  // The age of the oldest such work in this process.
  static Clock::duration Longest();

 private:
  const bool was_on_;
};

}  // namespace sparsed
