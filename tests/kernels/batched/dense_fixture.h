// A fixture that runs a test of a dense operation on each route and in each type.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "tests/support/device.h"

namespace sparsed::test {

enum class DenseRoute { kCpu, kCuda, kVendor };

class DenseTest : public DeviceFixture,
                  public testing::WithParamInterface<std::tuple<DenseRoute, DType>> {
 public:
  static std::string NameOf(const testing::TestParamInfo<ParamType>& test) {
    const char* route =
        std::array{"cpu_", "cuda_", "vendor_"}[static_cast<int>(get<0>(test.param))];
    return route + std::string(DTypeName(get<1>(test.param)));
  }

 protected:
  using Numbers = std::vector<double>;
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  static DenseRoute route() { return std::get<DenseRoute>(GetParam()); }
  static DType dtype() { return std::get<DType>(GetParam()); }
  static bool single() { return dtype() == DType::kF32; }
  // Half the distance from 1 to the next number, as LAPACK counts it.
  static double epsilon() { return single() ? 0x1p-24 : 0x1p-53; }
  static double Rounded(double number) { return single() ? static_cast<float>(number) : number; }

  void SetUp() override { Open(route() == DenseRoute::kCpu ? Backend::kCpu : Backend::kCuda); }

  // From [-1, 1), and exact in either type.
  Numbers Fractions(int64_t count) {
    Numbers numbers(count);
    for (double& number : numbers) number = static_cast<double>(random_() >> 8) / 0x1p23 - 1;
    return numbers;
  }

  // The same values, aligned to 16 bytes and no more.
  DeviceArray Misaligned(const DeviceArray& array) {
    const int64_t shift = 16 / SizeOf(array.dtype());
    const DeviceArray room = stream().Allocate(array.dtype(), shift + array.size()).value();
    DeviceArray view = room.View(shift, array.size());
    EXPECT_OK(stream().Copy(view.data(), array.data(), array.bytes()));
    return view;
  }

  // `size` values that repeat `period` over and over.
  DeviceArray Repeated(const DeviceArray& period, int64_t size) {
    DeviceArray all = stream().Allocate(period.dtype(), size).value();
    EXPECT_OK(stream().Copy(all.data(), period.data(), std::min(period.bytes(), all.bytes())));
    for (int64_t done = period.bytes(); done < all.bytes(); done *= 2) {
      EXPECT_OK(stream().Copy(all.data() + done, all.data(), std::min(done, all.bytes() - done)));
    }
    return all;
  }

  // `size` values with every bit set: NaN, or an info of -1.
  DeviceArray Poisoned(DType type, int64_t size) {
    const DeviceArray period = stream().Allocate(type, std::min<int64_t>(size, 1 << 16)).value();
    const std::string bits(period.bytes(), '\xff');
    EXPECT_OK(stream().CopyToDevice(period.data(), bits.data(), period.bytes()));
    return period.size() == size ? period : Repeated(period, size);
  }

  // Whether `all` repeats `period` bit for bit. It comes to the host a part at a time.
  bool Repeats(const DeviceArray& all, const DeviceArray& period) {
    const int64_t periods = std::min<int64_t>(all.bytes(), 64 << 20) / period.bytes() + 1;
    const HostArray expected = stream().ToHost(Repeated(period, periods * period.size())).value();
    HostArray part = HostArray::Allocate(all.dtype(), expected.size()).value();
    for (int64_t done = 0; done < all.bytes(); done += part.bytes()) {
      const int64_t bytes = std::min(part.bytes(), all.bytes() - done);
      EXPECT_OK(stream().CopyToHost(part.data(), all.data() + done, bytes));
      if (std::memcmp(part.data(), expected.data(), bytes) != 0) return false;
    }
    return true;
  }

  bool HasRoomFor(int64_t values) const {
    return values * SizeOf(dtype()) < device_->budget().limit() / 10 * 9;
  }

  std::mt19937 random_{20};
};

}  // namespace sparsed::test

#define SPARSED_ON_EACH_DENSE_ROUTE(suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(                                                                      \
      , suite,                                                                                   \
      testing::Combine(                                                                          \
          testing::Values(::sparsed::test::DenseRoute::kCpu, ::sparsed::test::DenseRoute::kCuda, \
                          ::sparsed::test::DenseRoute::kVendor),                                 \
          testing::Values(::sparsed::DType::kF32, ::sparsed::DType::kF64)),                      \
      ::sparsed::test::DenseTest::NameOf)
