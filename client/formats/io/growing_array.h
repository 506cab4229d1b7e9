// Memory that follows what a file turns out to hold, whatever its header claims.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "client/formats/io/stream.h"
#include "kernels/core/host_array.h"

namespace sparsed::formats {

// Unlike a vector it refuses rather than throws, and a large one grows by moving pages rather than
// by holding two copies.
class GrowingArray {
 public:
  char* data() { return data_.get(); }
  int64_t bytes() const { return bytes_; }

  // New bytes are not initialised.
  absl::Status Resize(int64_t bytes);

  template <typename T>
  absl::Status Append(const std::vector<T>& elements) {
    return Append(elements.data(), std::ssize(elements) * sizeof(T));
  }

  // Hands the bytes over as elements of `dtype`.
  HostArray Finish(DType dtype) &&;

 private:
  struct Free {
    void operator()(char* data) const { std::free(data); }
  };

  absl::Status Append(const void* from, int64_t bytes);

  std::unique_ptr<char, Free> data_;
  int64_t bytes_ = 0;
  int64_t capacity_ = 0;
};

// Reads exactly `bytes`, taking memory only as they arrive. `what` names them if they are missing.
absl::StatusOr<GrowingArray> ReadExactly(Source& source, int64_t bytes, std::string_view what);

// As HostArray::Allocate, but zero. Pages that are never written take no memory.
absl::StatusOr<HostArray> AllocateZeros(DType dtype, int64_t size);

}  // namespace sparsed::formats
