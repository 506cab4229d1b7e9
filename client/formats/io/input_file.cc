#include "client/formats/io/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kernels/core/text.h"

namespace sparsed::formats {

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::filesystem::path& path,
                                                           Progress progress) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open");
  std::unique_ptr<InputFile> file(new InputFile(descriptor));
  struct stat info = {};
  if (fstat(descriptor, &info) != 0) return absl::ErrnoToStatus(errno, "cannot open");
  if (S_ISDIR(info.st_mode)) return Invalid("this is a folder, not a file");
  file->size_ = info.st_size;
  file->progress_ = std::move(progress);
  return file;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::ReportProgress() {
  if (progress_) Report(lseek(descriptor_, 0, SEEK_CUR));
}

absl::Status InputFile::Rewind() {
  bytes_read_ = 0;
  if (lseek(descriptor_, 0, SEEK_SET) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot read it a second time");
}

absl::Status InputFile::Skip(int64_t bytes) {
  if (lseek(descriptor_, std::min(bytes, size_), SEEK_CUR) >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot skip");
}

void InputFile::ReportEnd() {
  if (progress_) Report(size_);
}

void InputFile::Report(int64_t done) {
  if (done <= reported_ || done > size_) return;
  reported_ = done;
  progress_(done, size_);
}

absl::StatusOr<int64_t> InputFile::ReadSome(void* into, int64_t bytes) {
  const int64_t got = TEMP_FAILURE_RETRY(read(descriptor_, into, bytes));
  if (got < 0) return absl::ErrnoToStatus(errno, "cannot read");
  bytes_read_ += got;
  ReportProgress();
  return got;
}

}  // namespace sparsed::formats
