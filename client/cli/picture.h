// Pictures of a pattern, from the number of entries in each cell of a grid.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace sparsed::cli {

struct Picture {
  std::span<const double> counts;  // Row-major.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t zoom = 1;  // The dots along each side of a cell.

  int64_t height() const { return rows * zoom; }
  int64_t width() const { return columns * zoom; }
  double CountAt(int64_t y, int64_t x) const {
    return y < height() && x < width() ? counts[y / zoom * columns + x / zoom] : 0;
  }
};

// Braille, with 2 by 4 dots to a character, in a frame. A cell with any entry has its dots set.
std::string AsText(const Picture& picture);

// Grey on white, and darker for more entries.
absl::StatusOr<std::string> AsPng(const Picture& picture);

}  // namespace sparsed::cli
