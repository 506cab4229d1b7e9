#pragma once

#include <chrono>
#include <string>

#include "client/cpp/options.h"

namespace sparsed::cli {

// A bar on stderr, if that is a terminal and the work lasts long enough. It is erased at the end.
class ProgressBar {
 public:
  static constexpr std::chrono::milliseconds kRedrawTime{100};

  explicit ProgressBar(std::string label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  // Clears the line, for a message that comes while another thread has a bar on it.
  static void Erase();

  static bool IsVisible();

  // `share` is from 0 to 1, and `detail` follows the bar.
  void Show(double share, const std::string& detail);

  // In bytes.
  void Update(int64_t done, int64_t total);
  Progress callback() {
    return [this](int64_t done, int64_t total) { Update(done, total); };
  }

 private:
  using Clock = std::chrono::steady_clock;

  const std::string label_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_ = start_;
};

}  // namespace sparsed::cli
