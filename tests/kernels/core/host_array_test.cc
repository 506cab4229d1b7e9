#include "kernels/core/host_array.h"

#include <bit>
#include <cmath>

#include "tests/support/status.h"

namespace sparsed {
namespace {

template <typename T>
void ExpectEveryNumberSurvivesADouble() {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const auto wide = static_cast<double>(std::bit_cast<T>(static_cast<uint16_t>(bits)));
    ASSERT_TRUE(std::isnan(wide) || T(wide).bits() == bits) << bits;
  }
}

TEST(HalfTest, EveryNumberSurvivesADouble) {
  ExpectEveryNumberSurvivesADouble<Half>();
  ExpectEveryNumberSurvivesADouble<BFloat16>();
}

TEST(HalfTest, RoundsToNearestEvenInOneStep) {
  EXPECT_EQ(Half(1.0).bits(), 0x3c00);
  EXPECT_EQ(Half(1 + 0x1p-11).bits(), 0x3c00);
  EXPECT_EQ(Half(1 + 0x1p-11 + 0x1p-40).bits(), 0x3c01);
  EXPECT_EQ(Half(1 + 3 * 0x1p-11).bits(), 0x3c02);
  EXPECT_EQ(Half(65519.0).bits(), 0x7bff);
  EXPECT_EQ(Half(65520.0).bits(), 0x7c00);
  EXPECT_EQ(Half(0x1p-25).bits(), 0);
  EXPECT_EQ(BFloat16(-2.0).bits(), 0xc000);
}

TEST(HostArrayTest, RefusesACastThatWouldLoseTheNumber) {
  EXPECT_THAT(HostArray::From<double>({1, 2.5}).Cast(DType::kI32), test::IsInvalid("2.5"));
  EXPECT_THAT(HostArray::From<double>({1e300}).Cast(DType::kF32), test::IsInvalid("1e+300"));
  EXPECT_OK(HostArray::From<double>({INFINITY, NAN}).Cast(DType::kF32));
}

TEST(HostArrayTest, RefusesMoreThanTheMachineHas) {
  EXPECT_THAT(HostArray::Allocate(DType::kF64, int64_t{1} << 50),
              test::Fails(absl::StatusCode::kResourceExhausted, "memory"));
}

}  // namespace
}  // namespace sparsed
