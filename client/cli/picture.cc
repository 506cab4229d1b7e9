#include "client/cli/picture.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace sparsed::cli {

std::string AsText(const Picture& picture) {
  constexpr std::array<std::array<int, 2>, 4> kBits = {{{0, 3}, {1, 4}, {2, 5}, {6, 7}}};
  std::string rule;
  for (int64_t x = 0; x < picture.width(); x += 2) rule += "─";
  std::string text = "┌" + rule + "┐\n";
  for (int64_t top = 0; top < picture.height(); top += 4) {
    text += "│";
    for (int64_t left = 0; left < picture.width(); left += 2) {
      int dots = 0;
      for (int dot = 0; dot < 8; ++dot) {
        if (picture.CountAt(top + dot / 2, left + dot % 2) > 0)
          dots |= 1 << kBits[dot / 2][dot % 2];
      }
      // U+2800 + dots, in UTF-8.
      text += {'\xe2', static_cast<char>(0xa0 + dots / 64), static_cast<char>(0x80 + dots % 64)};
    }
    text += "│\n";
  }
  return text + "└" + rule + "┘\n";
}

absl::StatusOr<std::string> AsPng(const Picture& picture) {
  // On a logarithmic scale, where a single entry still shows.
  constexpr double kLightest = 176;
  const double most = std::log(std::ranges::max(picture.counts));
  std::vector<uint8_t> pixels(picture.height() * picture.width(), UINT8_MAX);
  for (int64_t at = 0; at < std::ssize(pixels); ++at) {
    const double count = picture.CountAt(at / picture.width(), at % picture.width());
    if (count > 0)
      pixels[at] = most > 0 ? std::lround(kLightest * (1 - std::log(count) / most)) : 0;
  }

  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(picture.width()),
                  .height = static_cast<png_uint_32>(picture.height()),
                  .format = PNG_FORMAT_GRAY};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) == 0) {
    return absl::InternalError(image.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace sparsed::cli
