#include "client/formats/io/growing_array.h"

#include <algorithm>
#include <cstring>

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

HostArray Adopt(void* data, DType dtype, int64_t size) {
  return {dtype, size, {static_cast<std::byte*>(data), [](std::byte* held) { std::free(held); }}};
}

}  // namespace

absl::Status GrowingArray::Resize(int64_t bytes) {
  if (bytes > capacity_) {
    const int64_t capacity = std::min(std::max(bytes, capacity_ * 2), HostMemoryBytes());
    char* const old = data_.release();
    void* const grown = bytes <= capacity ? std::realloc(old, capacity) : nullptr;
    if (grown == nullptr) {
      data_.reset(old);
      return absl::ResourceExhaustedError(
          fmt::format("the contents do not fit in this machine's {} of memory",
                      FormatBytes(HostMemoryBytes())));
    }
    data_.reset(static_cast<char*>(grown));
    capacity_ = capacity;
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status GrowingArray::Append(const void* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(Resize(bytes_ + bytes));
  std::memcpy(data() + bytes_ - bytes, from, bytes);
  return absl::OkStatus();
}

HostArray GrowingArray::Finish(DType dtype) && {
  char* const old = data_.release();
  void* const trimmed = std::realloc(old, std::max<int64_t>(bytes_, 1));
  return Adopt(trimmed == nullptr ? old : trimmed, dtype, bytes_ / SizeOf(dtype));
}

absl::StatusOr<GrowingArray> ReadExactly(Source& source, int64_t bytes, std::string_view what) {
  constexpr int64_t kStep = 4 << 20;
  GrowingArray array;
  while (array.bytes() < bytes) {
    const int64_t done = array.bytes();
    const int64_t wanted = std::min(bytes - done, kStep);
    SPARSED_RETURN_IF_ERROR(array.Resize(done + wanted));
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, source.Read(array.data() + done, wanted));
    if (got < wanted) {
      return Invalid("the file is cut short: {} should take {} bytes, but {} are there", what,
                     bytes, done + got);
    }
  }
  return array;
}

absl::StatusOr<HostArray> AllocateZeros(DType dtype, int64_t size) {
  if (size <= HostMemoryBytes() / SizeOf(dtype)) {
    if (void* data = std::calloc(std::max<int64_t>(size, 1), SizeOf(dtype))) {
      return Adopt(data, dtype, size);
    }
  }
  return absl::ResourceExhaustedError(
      fmt::format("{} elements of {} do not fit in this machine's {} of memory", size,
                  DTypeName(dtype), FormatBytes(HostMemoryBytes())));
}

}  // namespace sparsed::formats
