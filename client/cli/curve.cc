#include "client/cli/curve.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

// In characters, each a Braille pattern of 2 x 4 dots.
constexpr int kColumns = 64;
constexpr int kLines = 13;
constexpr int kWidth = 2 * kColumns;
// The first and last lines' labels stand beside their second dots.
constexpr int kTop = 1;
constexpr int kHeight = 4 * (kLines - 1);

class Canvas {
 public:
  // Dots count from the top left.
  void Connect(double x0, double y0, double x1, double y1) {
    const int steps = 1 + static_cast<int>(std::max(std::abs(x1 - x0), std::abs(y1 - y0)));
    for (int step = 0; step <= steps; ++step) {
      const auto x = std::lround(std::lerp(x0, x1, 1.0 * step / steps));
      const auto y = std::lround(std::lerp(y0, y1, 1.0 * step / steps));
      constexpr std::array<std::array<int, 4>, 2> kBits = {{{0, 1, 2, 6}, {3, 4, 5, 7}}};
      cells_[y / 4][x / 2] |= 1 << kBits[x % 2][y % 4];
    }
  }

  // The patterns start at U+2800.
  std::string Line(int line) const {
    std::string text;
    for (const int dots : cells_[line]) {
      text += dots == 0 ? " "
                        : std::string{'\xe2', static_cast<char>(0xa0 | dots >> 6),
                                      static_cast<char>(0x80 | (dots & 0x3f))};
    }
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

 private:
  std::array<std::array<int, kColumns>, kLines> cells_{};
};

}  // namespace

std::string DrawCurve(std::span<const double> residuals) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const double residual : residuals) {
    if (!std::isfinite(residual) || residual <= 0) continue;
    low = std::min(low, std::floor(std::log10(residual)));
    high = std::max(high, std::ceil(std::log10(residual)));
  }
  if (low > high) low = high = 0;
  if (std::ranges::count(residuals, 0) > 0) --low;
  // A label every so many lines, each at a whole power of ten.
  int labels = 1;
  while (labels < kLines - 1 && (labels < high - low || (kLines - 1) % labels != 0)) ++labels;
  const double decades_apart = std::max(1.0, std::ceil((high - low) / labels));
  const double decades = decades_apart * labels;

  Canvas canvas;
  const int64_t last = std::max<int64_t>(std::ssize(residuals) - 1, 1);
  std::optional<std::pair<double, double>> previous;
  for (int64_t i = 0; i < std::ssize(residuals); ++i) {
    if (!std::isfinite(residuals[i])) continue;
    const double x = (kWidth - 1.0) * i / last;
    const double y = kTop + kHeight * std::min(1.0, (high - std::log10(residuals[i])) / decades);
    const auto [x0, y0] = previous.value_or(std::pair{x, y});
    canvas.Connect(x0, y0, x, y);
    previous = {x, y};
  }

  std::string text = "residual\n";
  const int lines_apart = (kLines - 1) / labels;
  for (int line = 0; line < kLines; ++line) {
    const std::string label =
        fmt::format("1e{:+03}", static_cast<int>(high - decades * line / (kLines - 1)));
    text += line % lines_apart == 0 ? fmt::format("{:>6} ┤", label) : "       │";
    text += canvas.Line(line) + "\n";
  }
  return text + fmt::format("       └{:─<{}}\n        0{:^{}}{:>10}\n", "", kColumns,
                            "         iteration", kColumns - 11, last);
}

}  // namespace sparsed::cli
