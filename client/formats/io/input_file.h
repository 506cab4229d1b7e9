// A file being read, and the progress made through it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "client/formats/io/stream.h"

namespace sparsed::formats {

class InputFile final : public Source {
 public:
  using Progress = std::function<void(int64_t done, int64_t total)>;

  // `progress` may be empty.
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::filesystem::path& path,
                                                         Progress progress);
  ~InputFile() override;

  // For libraries that read the file themselves. Call ReportProgress after they have.
  int descriptor() const { return descriptor_; }
  void ReportProgress();

  // Zero for a pipe.
  int64_t size() const { return size_; }
  // By Read, since the start.
  int64_t bytes_read() const { return bytes_read_; }

  // These two are not for a file with bytes that are peeked at and not yet read.
  absl::Status Rewind();
  // Past the end there is nothing left to read.
  absl::Status Skip(int64_t bytes);

  // Reports the whole file as read.
  void ReportEnd();

 private:
  explicit InputFile(int descriptor) : descriptor_(descriptor) {}
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;
  void Report(int64_t done);

  int descriptor_;
  int64_t size_ = 0;
  int64_t bytes_read_ = 0;
  int64_t reported_ = 0;
  Progress progress_;
};

}  // namespace sparsed::formats
