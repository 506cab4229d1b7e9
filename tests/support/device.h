// A fixture that runs a test on each backend, and skips it where there is no GPU.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "kernels/runtime/device.h"
#include "tests/support/status.h"

namespace sparsed::test {

// A test ends by checking that it gave all device memory back.
class DeviceFixture : public testing::Test {
 protected:
  // Call it from SetUp. With SPARSED_TEST_NEEDS_GPU set, a missing GPU fails instead of skipping.
  void Open(Backend backend, int64_t memory_limit = 0);
  void TearDown() override;

  Stream& stream() const { return *stream_; }

  template <typename T>
  DeviceArray Put(std::vector<T> elements) const {
    return stream_->ToDevice(HostArray::From(std::move(elements))).value();
  }
  DeviceArray Put(const std::vector<double>& numbers, DType dtype) const;
  std::vector<double> Get(const DeviceArray& array) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<Stream> stream_;
};

class BackendTest : public DeviceFixture, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override { Open(GetParam()); }
};

}  // namespace sparsed::test

#define SPARSED_ON_EACH_BACKEND(suite)                                               \
  INSTANTIATE_TEST_SUITE_P(                                                          \
      , suite, testing::Values(::sparsed::Backend::kCpu, ::sparsed::Backend::kCuda), \
      [](const auto& test) { return test.param == ::sparsed::Backend::kCpu ? "cpu" : "cuda"; })
