#include "tests/support/device.h"

#include <numeric>

#include "kernels/runtime/reservation.h"

namespace sparsed {
namespace {

constexpr int64_t kLimit = 64 << 20;

class DeviceTest : public test::BackendTest {
 protected:
  void SetUp() override { Open(GetParam(), kLimit); }
};

TEST_P(DeviceTest, CountsAnArrayUntilItsLastCopyIsGone) {
  DeviceArray array = stream().Allocate(DType::kF64, 1024).value();
  DeviceArray copy = array;
  array = {};
  EXPECT_EQ(device_->budget().used(), 8192);
  copy = {};
  EXPECT_EQ(device_->budget().used(), 0);
  EXPECT_EQ(device_->budget().peak(), 8192);
}

TEST_P(DeviceTest, RefusesAnArrayPastTheLimitAndSaysWhatIsFree) {
  const DeviceArray half = stream().AllocateScratch(kLimit / 2).value();
  EXPECT_THAT(stream().AllocateScratch(kLimit), test::Fails(absl::StatusCode::kResourceExhausted,
                                                            "needs 64.0 MiB but only 32.0 MiB"));
  EXPECT_THAT(stream().AllocateScratch(kLimit / 2 + 512),
              test::Fails(absl::StatusCode::kResourceExhausted, "33554944 B but only 33554432 B"));
  EXPECT_OK(stream().AllocateScratch(kLimit / 2));
}

TEST_P(DeviceTest, KeepsRoomForRehearsedScratchWhileOthersFillTheRest) {
  DeviceArray kept;
  const auto work = [&] {
    if (kept.empty()) kept = stream().AllocateScratch(kLimit / 8).value();
    return stream().AllocateScratch(kLimit / 4).status();
  };
  {
    Reservation scratch(device_->budget());
    ASSERT_OK(scratch.Rehearse(work));
    EXPECT_EQ(device_->budget().used(), kLimit / 8 * 3);
    const DeviceArray rest = stream().AllocateScratch(kLimit / 8 * 5).value();
    EXPECT_FALSE(work().ok());
    const Overdraft overdraft;
    EXPECT_OK(work());
    EXPECT_EQ(device_->budget().peak(), kLimit);
  }
  EXPECT_EQ(device_->budget().used(), kLimit / 8);
}

TEST_P(DeviceTest, CopiesArraysLargerThanAllStagingBuffers) {
  for (const int size : {0, 1, (1 << 18) + 1, 9'000'001}) {
    std::vector<int32_t> numbers(size);
    std::iota(numbers.begin(), numbers.end(), 0);
    const HostArray back = stream().ToHost(Put(numbers)).value();
    EXPECT_TRUE(std::ranges::equal(back.As<int32_t>(), numbers)) << size;
  }
}

SPARSED_ON_EACH_BACKEND(DeviceTest);

}  // namespace
}  // namespace sparsed
