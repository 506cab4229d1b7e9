// A typed array in ordinary host memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/dtype.h"

namespace sparsed {

// Copies share their elements, so fill an array before handing it on and leave it alone after.
class HostArray {
 public:
  HostArray() = default;

  // Elements that someone else keeps alive through `data`, which is aligned for `dtype`.
  HostArray(DType dtype, int64_t size, std::shared_ptr<std::byte[]> data)
      : dtype_(dtype), size_(size), data_(std::move(data)) {}

  // The elements are not initialised. Refuses an array larger than this machine's memory.
  static absl::StatusOr<HostArray> Allocate(DType dtype, int64_t size);

  // Takes over a vector without copying it.
  template <typename T>
  static HostArray From(std::vector<T> elements) {
    const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
    return {DTypeOf<T>(), std::ssize(*owner), {owner, reinterpret_cast<std::byte*>(owner->data())}};
  }

  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * SizeOf(dtype_); }
  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }

  // T is the type that dtype() stands for.
  template <typename T>
  std::span<T> As() {
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<const T> As() const {
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(size_)};
  }

  // The same numbers as `dtype`; shared, not copied, if that is their type already. Floating-point
  // types round to nearest. Refuses a number that an integer type or bool cannot hold exactly, and
  // a finite one that would become infinite.
  absl::StatusOr<HostArray> Cast(DType dtype) const;

  // The elements as doubles, for printing and checking.
  std::vector<double> ToDoubles() const;

 private:
  DType dtype_ = DType::kF64;
  int64_t size_ = 0;
  std::shared_ptr<std::byte[]> data_;
};

// The memory that this process may use: the machine's, or its container's limit if that is less.
int64_t HostMemoryBytes();

}  // namespace sparsed
