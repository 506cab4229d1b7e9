// The two 16-bit floating-point types, as storage. Arithmetic on them happens in float or double.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/core/host_device.h"

namespace sparsed {

// An IEEE-style binary float of one sign bit, 15 - kFractionBits exponent bits and a fraction.
template <int kFractionBits>
class Float16 {
 public:
  Float16() = default;

  // Rounds to nearest, ties to even, in one step.
  SPARSED_HOST_DEVICE explicit Float16(double value) : bits_(std::signbit(value) ? kSign : 0) {
    const double magnitude = std::fabs(value);
    if (std::isnan(value)) {
      bits_ |= kInfinity | (1 << (kFractionBits - 1));
    } else if (magnitude >= PowerOfTwo(kBias + 1)) {
      bits_ |= kInfinity;
    } else {
      const int found = static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023;
      const int exponent = found < kMinExponent ? kMinExponent : found;
      // The significand includes the leading one, so a round-up carries into the exponent.
      const auto significand =
          static_cast<int>(std::rint(magnitude * PowerOfTwo(kFractionBits - exponent)));
      bits_ |= ((exponent - kMinExponent) << kFractionBits) + significand;
    }
  }

  SPARSED_HOST_DEVICE explicit operator double() const {
    const int field = (bits_ & kInfinity) >> kFractionBits;
    const int fraction = bits_ & ((1 << kFractionBits) - 1);
    double magnitude = 0;
    if ((bits_ & kInfinity) == kInfinity) {
      magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                                : std::numeric_limits<double>::quiet_NaN();
    } else if (field == 0) {
      magnitude = fraction * PowerOfTwo(kMinExponent - kFractionBits);
    } else {
      magnitude = (fraction + (1 << kFractionBits)) * PowerOfTwo(field - kBias - kFractionBits);
    }
    return (bits_ & kSign) != 0 ? -magnitude : magnitude;
  }

  uint16_t bits() const { return bits_; }

 private:
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kMinExponent = 1 - kBias;
  static constexpr uint16_t kSign = 0x8000;
  static constexpr uint16_t kInfinity = (2 * kBias + 1) << kFractionBits;

  SPARSED_HOST_DEVICE static double PowerOfTwo(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }

  uint16_t bits_;
};

using Half = Float16<10>;
using BFloat16 = Float16<7>;

}  // namespace sparsed
