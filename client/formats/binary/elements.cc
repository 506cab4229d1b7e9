#include "client/formats/binary/elements.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

#include "client/formats/io/growing_array.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename T>
std::span<const T> View(GrowingArray& raw) {
  return {reinterpret_cast<const T*>(raw.data()), raw.bytes() / sizeof(T)};
}

template <typename To, typename From>
absl::StatusOr<HostArray> Widen(std::span<const From> from) {
  SPARSED_ASSIGN_OR_RETURN(HostArray result, HostArray::Allocate(DTypeOf<To>(), from.size()));
  std::ranges::copy(from, result.As<To>().begin());
  return result;
}

template <typename Integer>
absl::StatusOr<HostArray> ExactDoubles(std::span<const Integer> from) {
  // The largest Integer rounds up to a power of two, which cannot be converted back.
  constexpr auto kBeyond = static_cast<double>(std::numeric_limits<Integer>::max());
  const int64_t bad = ParallelFindFirst(std::ssize(from), [&](int64_t i) {
    const auto rounded = static_cast<double>(from[i]);
    return rounded >= kBeyond || static_cast<Integer>(rounded) != from[i];
  });
  if (bad == std::ssize(from)) return Widen<double>(from);
  return Invalid("element {} is {}, which f64 cannot hold exactly", bad, from[bad]);
}

absl::StatusOr<HostArray> FromUnsigned(GrowingArray raw, int bytes) {
  if (bytes == 1) return Widen<int32_t>(View<uint8_t>(raw));
  if (bytes == 2) return Widen<int32_t>(View<uint16_t>(raw));
  if (bytes == 4) return Widen<int64_t>(View<uint32_t>(raw));
  if (std::ranges::any_of(View<uint64_t>(raw), [](uint64_t value) { return value > INT64_MAX; })) {
    return ExactDoubles(View<uint64_t>(raw));
  }
  return std::move(raw).Finish(DType::kI64);
}

}  // namespace

absl::StatusOr<HostArray> ReadElements(Source& source, ElementType type, int64_t count) {
  SPARSED_ASSIGN_OR_RETURN(GrowingArray raw, ReadExactly(source, count * type.bytes, "the data"));
  char* const data = raw.data();
  if (type.big_endian) {
    ParallelForEach(count, [&](int64_t i) {
      std::reverse(data + i * type.bytes, data + (i + 1) * type.bytes);
    });
  }
  switch (type.kind) {
    case ElementType::Kind::kFloat:
      if (type.bytes == 2) return std::move(raw).Finish(DType::kF16);
      return std::move(raw).Finish(type.bytes == 4 ? DType::kF32 : DType::kF64);
    case ElementType::Kind::kBrainFloat: return std::move(raw).Finish(DType::kBF16);
    case ElementType::Kind::kSigned:
      if (type.bytes == 1) return Widen<int32_t>(View<int8_t>(raw));
      if (type.bytes == 2) return Widen<int32_t>(View<int16_t>(raw));
      return std::move(raw).Finish(type.bytes == 4 ? DType::kI32 : DType::kI64);
    case ElementType::Kind::kBool:
      std::transform(data, data + count, data, [](char byte) { return byte != 0; });
      return std::move(raw).Finish(DType::kBool);
    case ElementType::Kind::kUnsigned: break;
  }
  return FromUnsigned(std::move(raw), type.bytes);
}

absl::StatusOr<HostArray> AsSparseValues(const HostArray& elements) {
  if (IsReal(elements.dtype())) return elements;
  if (elements.dtype() == DType::kI64) return ExactDoubles(elements.As<int64_t>());
  return elements.Cast(IsFloatingPoint(elements.dtype()) ? DType::kF32 : DType::kF64);
}

absl::StatusOr<HostArray> FromFortranOrder(const HostArray& from, const Shape& shape) {
  if (shape.size() < 2 || from.size() == 0) return from;
  SPARSED_ASSIGN_OR_RETURN(HostArray to, HostArray::Allocate(from.dtype(), from.size()));
  const int64_t first = shape.front();
  const int64_t last = shape.back();
  const int64_t middle = from.size() / first / last;
  // Where place j of the middle axes is in the source, which has those axes in reverse.
  const auto reversed = [&](int64_t j) {
    int64_t place = 0;
    for (size_t axis = shape.size() - 2; axis > 0; j /= shape[axis--]) {
      place = place * shape[axis] + j % shape[axis];
    }
    return place;
  };
  // Taking a few rows at a time uses each cache line of the source whole.
  constexpr int64_t kRows = 32;
  VisitDType(from.dtype(), [&]<typename T>(T) {
    ParallelFor(first, kRows, [&](int64_t begin, int64_t end) {
      for (int64_t top = begin; top < end; top += kRows) {
        for (int64_t j = 0; j < middle; ++j) {
          const int64_t source = reversed(j);
          for (int64_t k = 0; k < last; ++k) {
            for (int64_t i = top; i < std::min(top + kRows, end); ++i) {
              to.As<T>()[(i * middle + j) * last + k] =
                  from.As<T>()[(k * middle + source) * first + i];
            }
          }
        }
      }
    });
  });
  return to;
}

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kLongest = 500;
  std::string list;
  for (size_t i = 0; i < names.size(); ++i) {
    if (list.size() > kLongest) return fmt::format("{} and {} more", list, names.size() - i);
    list += (i == 0 ? "" : ", ") + Quoted(names[i]);
  }
  return list;
}

}  // namespace sparsed::formats
