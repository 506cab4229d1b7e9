#include "client/cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

constexpr int kBarWidth = 20;
constexpr char kEraseLine[] = "\r\x1b[K";

}  // namespace

ProgressBar::~ProgressBar() {
  if (last_drawn_ != start_) fmt::print(stderr, kEraseLine);
}

void ProgressBar::Erase() {
  if (IsVisible()) fmt::print(stderr, kEraseLine);
}

bool ProgressBar::IsVisible() { return isatty(STDERR_FILENO) != 0; }

void ProgressBar::Show(double share, const std::string& detail) {
  last_drawn_ = Clock::now();
  share = share > 0 ? std::min(share, 1.0) : 0;
  fmt::print(stderr, "{}{:.24} [{:<{}}] {:3.0f}% {}", kEraseLine, label_,
             std::string(static_cast<size_t>(share * kBarWidth), '#'), kBarWidth, 100 * share,
             detail);
}

void ProgressBar::Update(int64_t done, int64_t total) {
  const Clock::time_point now = Clock::now();
  if (now - last_drawn_ < kRedrawTime || total <= 0 || !IsVisible()) return;
  const double seconds = std::chrono::duration<double>(now - start_).count();
  Show(
      static_cast<double>(done) / total,
      fmt::format("{} {}/s", FormatBytes(done), FormatBytes(static_cast<int64_t>(done / seconds))));
}

}  // namespace sparsed::cli
