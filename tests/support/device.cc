#include "tests/support/device.h"

#include <cstdlib>

#include "kernels/ops/open_device.h"

namespace sparsed::test {

void DeviceFixture::Open(Backend backend, int64_t memory_limit) {
  auto device = OpenDevice({.backend = backend, .memory_limit = memory_limit});
  if (absl::IsNotFound(device.status()) && std::getenv("SPARSED_TEST_NEEDS_GPU") == nullptr) {
    GTEST_SKIP() << device.status().message();
  }
  ASSERT_OK_AND_ASSIGN(device_, std::move(device));
  ASSERT_OK_AND_ASSIGN(stream_, device_->CreateStream());
}

void DeviceFixture::TearDown() {
  if (stream_ == nullptr) return;
  EXPECT_OK(stream_->Synchronize());
  EXPECT_EQ(device_->budget().used(), 0);
}

DeviceArray DeviceFixture::Put(const std::vector<double>& numbers, DType dtype) const {
  return stream_->ToDevice(HostArray::From(numbers).Cast(dtype).value()).value();
}

std::vector<double> DeviceFixture::Get(const DeviceArray& array) const {
  return stream_->ToHost(array).value().ToDoubles();
}

}  // namespace sparsed::test
