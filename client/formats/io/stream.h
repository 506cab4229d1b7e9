// The seam between the formats and the files, compressors and archives that carry their bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/host_array.h"

namespace sparsed::formats {

// Bytes read in order, by one thread at a time.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // Returns how many bytes it read, which is fewer than `bytes` only at the end.
  absl::StatusOr<int64_t> Read(void* into, int64_t bytes);

  // The next `bytes`, or fewer at the end, which Read will give again. Valid until the next call.
  absl::StatusOr<std::string_view> Peek(int64_t bytes);

  // As Read, but keeps nothing.
  absl::StatusOr<int64_t> Discard(int64_t bytes = INT64_MAX);

  // Refuses bytes that are left. Reaching the end is also what verifies a checksum.
  absl::Status ExpectEnd();

 private:
  // Reads at least one byte, or none at the end. `bytes` is positive and fits in an int.
  virtual absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) = 0;

  std::string peeked_;
};

// Bytes written in order, by one thread at a time.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual absl::Status Write(std::string_view bytes) = 0;
};

absl::Status WriteAll(int descriptor, std::string_view bytes);

inline std::string_view BytesOf(const HostArray& array) {
  return {reinterpret_cast<const char*>(array.data()), static_cast<size_t>(array.bytes())};
}

}  // namespace sparsed::formats
