#include "client/formats/text/line_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "client/formats/text/number.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

template <typename T>
void AppendShortest(T value, std::string& text) {
  std::array<char, 32> digits;
  char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  if constexpr (std::is_same_v<T, float>) {
    // Rounding to f64 and then to f32 can land on a neighbour, as it does for 7.038531e-26.
    double read = 0;
    if (ScanNumber(digits.data(), end, read) != nullptr && static_cast<float>(read) != value) {
      return AppendShortest<double>(value, text);
    }
  }
  text.append(digits.data(), end - digits.data());
}

}  // namespace

absl::Status WriteItems(Sink& sink, int64_t count,
                        absl::FunctionRef<void(int64_t, int64_t, std::string&)> format) {
  constexpr int64_t kItemsPerPiece = 1 << 13;
  std::vector<std::string> pieces(4 * CoreCount());
  for (int64_t first = 0; first < count; first += std::ssize(pieces) * kItemsPerPiece) {
    const int64_t used = std::min(std::ssize(pieces), (count - first - 1) / kItemsPerPiece + 1);
    ParallelFor(used, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        // Neighbouring strings share a cache line, so each grows in a local variable.
        std::string text = std::move(pieces[i]);
        text.clear();
        const int64_t start = first + i * kItemsPerPiece;
        format(start, std::min(start + kItemsPerPiece, count), text);
        pieces[i] = std::move(text);
      }
    });
    for (int64_t i = 0; i < used; ++i) SPARSED_RETURN_IF_ERROR(sink.Write(pieces[i]));
  }
  return absl::OkStatus();
}

void AppendInteger(int64_t value, std::string& text) { AppendShortest(value, text); }

void AppendElement(const HostArray& values, int64_t i, std::string& text) {
  VisitDType(values.dtype(), [&]<typename T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      AppendShortest(values.As<T>()[i], text);
    } else if constexpr (std::is_same_v<T, Bool>) {
      text += values.As<T>()[i] ? '1' : '0';
    } else {
      static_assert(IsFloatingPoint(DTypeOf<T>()));
      AppendShortest(static_cast<float>(static_cast<double>(values.As<T>()[i])), text);
    }
  });
}

absl::StatusOr<Extents> ExtentsInText(const HostDense& array) {
  const Shape& shape = array.shape;
  if (shape.size() > 2) {
    return Invalid("text cannot hold a {} batch; write a .npy or .safetensors file instead",
                   FormatShape(shape));
  }
  return Extents{shape.empty() ? 1 : shape[0], shape.size() == 2 ? shape[1] : 1};
}

}  // namespace sparsed::formats
