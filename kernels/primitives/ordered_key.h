// Maps the elements of every type to unsigned integers that compare as NumPy sorts the elements.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "kernels/core/dtype.h"

namespace sparsed {

template <typename T>
using KeyOf = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// The bits of an element, for code that only moves or ranks it.
template <typename T>
using WordOf = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, KeyOf<T>>>;

// The two zeros have one key. Every NaN has the highest, and no floating-point number the lowest.
template <typename T>
SPARSED_HOST_DEVICE KeyOf<T> OrderedKey(T value) {
  using Key = KeyOf<T>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<bool>(value);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(value) ^ kSign;
  } else {
    constexpr int kExponentBits = sizeof(T) == 8 ? 11 : std::is_same_v<T, Half> ? 5 : 8;
    constexpr Key kInfinity = kSign - (kSign >> kExponentBits);
    const Key bits = std::bit_cast<WordOf<T>>(value);
    const Key magnitude = bits & (kSign - 1);
    if (magnitude > kInfinity) return ~Key{0};
    return bits == magnitude ? kSign + magnitude : kSign - magnitude;
  }
}

// The f32 or f64 that has this key.
template <typename T>
SPARSED_HOST_DEVICE T ValueOfKey(KeyOf<T> key) {
  constexpr KeyOf<T> kSign = KeyOf<T>{1} << (8 * sizeof(T) - 1);
  return std::bit_cast<T>(key >= kSign ? key - kSign : kSign | (kSign - key));
}

// The largest or smallest element so far. NaN beats any number either way, and of equal elements
// the one with the lower index wins. As constructed, it loses to any.
struct Extreme {
  template <typename T>
  SPARSED_HOST_DEVICE static Extreme Of(T value, int64_t index, bool smallest) {
    const KeyOf<T> key = OrderedKey(value);
    const bool is_nan = IsFloatingPoint(DTypeOf<T>()) && key == ~KeyOf<T>{0};
    return {smallest && !is_nan ? ~key : key, index};
  }

  uint64_t key = 0;
  int64_t index = INT64_MAX;
};

struct MoreExtreme {
  SPARSED_HOST_DEVICE Extreme operator()(Extreme a, Extreme b) const {
    return a.key > b.key || (a.key == b.key && a.index < b.index) ? a : b;
  }
};

}  // namespace sparsed
