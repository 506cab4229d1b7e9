// Takes a file's compression off, whatever it is, and refuses one that inflates without end.
#pragma once

#include <memory>

#include "client/formats/io/archive.h"
#include "client/formats/io/input_file.h"

namespace sparsed::formats {

// Passes on the bytes of `unpacked` while they keep in proportion to those read from `file`.
// Both must outlive this.
class InflationLimit final : public Source {
 public:
  static constexpr int64_t kFreeBytes = 128 << 20;
  // Real matrices shrink 3 to 50 times, and a repeated line 1,000 times or more.
  static constexpr int64_t kMaxRatio = 200;

  InflationLimit(Source& unpacked, const InputFile& file) : unpacked_(unpacked), file_(file) {}

 private:
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;

  Source& unpacked_;
  const InputFile& file_;
  int64_t given_ = 0;
};

// The bytes of `packed`, decompressed if they are compressed, and within the InflationLimit.
class Decompressed final : public Source {
 public:
  // `packed` is `file` or a member of it. Both must outlive the result.
  static absl::StatusOr<std::unique_ptr<Decompressed>> Open(Source& packed, const InputFile& file);

 private:
  Decompressed() = default;
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override {
    return limit_->Read(into, bytes);
  }

  // Each reads from the one before.
  std::unique_ptr<Source> gzip_;
  std::unique_ptr<ArchiveReader> filters_;
  std::unique_ptr<InflationLimit> limit_;
};

}  // namespace sparsed::formats
