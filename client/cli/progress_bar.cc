#include "client/cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

constexpr auto kRedrawTime = std::chrono::milliseconds(100);
constexpr int kWidth = 20;
constexpr char kEraseLine[] = "\r\x1b[K";

}  // namespace

ProgressBar::~ProgressBar() {
  if (last_drawn_ != start_) fmt::print(stderr, kEraseLine);
}

void ProgressBar::Erase() {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, kEraseLine);
}

void ProgressBar::Update(int64_t done, int64_t total) {
  const Clock::time_point now = Clock::now();
  if (now - last_drawn_ < kRedrawTime || total <= 0 || isatty(STDERR_FILENO) == 0) return;
  last_drawn_ = now;
  const double share = std::min(1.0, static_cast<double>(done) / total);
  const double seconds = std::chrono::duration<double>(now - start_).count();
  fmt::print(stderr, "{}{:.24} [{:<{}}] {:3.0f}% {} {}/s", kEraseLine, label_,
             std::string(static_cast<size_t>(share * kWidth), '#'), kWidth, 100 * share,
             FormatBytes(done), FormatBytes(static_cast<int64_t>(done / seconds)));
}

}  // namespace sparsed::cli
