#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace sparsed {

// A thread that calls `chore` after each `period`. Destroying it waits only for a call under way.
template <typename Chore>
std::jthread Periodically(std::chrono::milliseconds period, const Chore& chore) {
  return std::jthread([=](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) chore();
  });
}

}  // namespace sparsed
