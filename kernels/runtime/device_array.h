// A typed array in a device's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "kernels/core/dtype.h"

namespace sparsed {

// Copies share their elements. The memory goes back in the order of the stream that allocated it,
// once the last copy is gone: work on any other stream must have finished by then, or be waited for
// by that stream. FreeOn picks another stream.
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(DType dtype, int64_t size, std::shared_ptr<std::byte> data)
      : dtype_(dtype), size_(size), data_(std::move(data)) {}

  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t bytes() const { return size_ * SizeOf(dtype_); }

  // A device address; null when the array is empty.
  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }

  // The `size` elements from `first` on, which it shares and keeps alive. A kernel that wants
  // aligned arrays needs a `first` that is a multiple of 16 bytes.
  DeviceArray View(int64_t first, int64_t size) const {
    if (size == 0) return {dtype_, 0, nullptr};
    return {dtype_, size, {data_, data_.get() + first * SizeOf(dtype_)}};
  }

 private:
  DType dtype_ = DType::kF64;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

}  // namespace sparsed
