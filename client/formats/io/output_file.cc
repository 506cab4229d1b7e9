#include "client/formats/io/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <random>
#include <set>
#include <system_error>
#include <utility>

#include "client/formats/file.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

absl::Status CannotWrite(int error) { return absl::ErrnoToStatus(error, "cannot write"); }

std::mutex unfinished_mutex;
std::set<std::filesystem::path> unfinished;

}  // namespace

void RemoveUnfinishedFiles() {
  const std::lock_guard lock(unfinished_mutex);
  for (const std::filesystem::path& path : unfinished) unlink(path.c_str());
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::filesystem::path& path) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  std::error_code error;
  file->target_ = std::filesystem::weakly_canonical(path, error);
  if (error) return CannotWrite(error.value());

  struct stat old = {};
  const bool replaces = stat(file->target_.c_str(), &old) == 0;
  if (replaces) {
    if (S_ISDIR(old.st_mode)) return Invalid("this is a folder, not a file");
    if (!S_ISREG(old.st_mode)) return Invalid("this is not a regular file");
    // A rename would replace a read-only file without complaint.
    if (access(file->target_.c_str(), W_OK) != 0) return CannotWrite(errno);
  }

  // mkstemp would make the file private whatever the umask says.
  std::random_device random;
  const std::filesystem::path temporary =
      file->target_.parent_path() / fmt::format(".sparsed-{:08x}{:08x}.tmp", random(), random());
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;
  const std::lock_guard lock(unfinished_mutex);
  file->descriptor_ = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file->descriptor_ < 0) return CannotWrite(errno);
  file->temporary_ = *unfinished.insert(temporary).first;
  // Restores what the umask took. A file system without permissions refuses, which is harmless.
  if (replaces) fchmod(file->descriptor_, mode);
  return file;
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (temporary_.empty()) return;
  unlink(temporary_.c_str());  // After Commit, nothing has that name.
  const std::lock_guard lock(unfinished_mutex);
  unfinished.erase(temporary_);
}

absl::Status OutputFile::Write(std::string_view bytes) { return WriteAll(descriptor_, bytes); }

absl::Status OutputFile::Commit() {
  // Some file systems report a full disk only when flushed or closed.
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), target_.c_str()) != 0) {
    return CannotWrite(errno);
  }
  return absl::OkStatus();
}

}  // namespace sparsed::formats
