// The folder that holds the persistent objects: a file for each, named by a hash.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "server/persist/journal.h"
#include "server/persist/stored_file.h"

namespace sparsed {

class DataDir;

// One object's file, from its writing until nothing can want to read it. Holds no descriptor.
// Thread-safe.
class ObjectFile {
 public:
  ObjectFile(DataDir& folder, StoredHeader header) : folder_(folder), header_(std::move(header)) {}
  // Removes the file, unless it is in place.
  ~ObjectFile();

  const StoredHeader& header() const { return header_; }

  // Works also once the file has left its place, for the requests that still have the object. A
  // damaged file is set aside.
  absl::StatusOr<Value> Read(Stream& stream);

 private:
  friend class DataDir;

  std::filesystem::path place() const;

  // These need DataDir::changing_.
  // Gives it a second name, so that another file can take its place in one step. False if the file
  // system has no hard links.
  bool Link();
  absl::Status LeavePlace();
  absl::Status TakePlace();

  DataDir& folder_;
  const StoredHeader header_;
  // Changing the following needs DataDir::changing_ too.
  std::mutex mutex_;
  bool in_place_ = false;
  // A name that does not outlast the process. The file has one before and after its time in place.
  std::filesystem::path temporary_;
};

using ObjectFiles = std::vector<std::shared_ptr<ObjectFile>>;

// Thread-safe. Outlives its files.
class DataDir {
 public:
  // Makes the folder if need be, and locks it.
  static absl::StatusOr<std::unique_ptr<DataDir>> Open(const std::filesystem::path& root);

  // Finishes or clears away what a crash has left, sets damaged files aside, and returns the
  // others, oldest first. Reads only their headers.
  absl::StatusOr<ObjectFiles> Recover();

  // Writes a file that does not count until it is committed. Fills in the header's `id`, `written`
  // and `layout`.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Stage(StoredHeader header, const Value& value,
                                                    Stream& stream);

  // Puts staged files in place and takes others out, among them any whose place is taken. That is
  // atomic across a crash, and lasts once this returns. A failure changes nothing. If the disk
  // fails when the change can no longer be undone, the process exits, for the next start to finish.
  absl::Status Commit(const ObjectFiles& arriving, const ObjectFiles& leaving);

  // Fails for as long as the folder is gone, or another stands at its path.
  absl::Status CheckPresent() const;

  int64_t damaged_files() const { return damaged_files_; }

 private:
  friend class ObjectFile;

  explicit DataDir(const std::filesystem::path& root)
      : objects_(root / "objects"), damaged_(root / "damaged") {}

  std::filesystem::path PathOf(const StoredHeader& header) const;
  std::filesystem::path NewTemporaryPath() const;
  // Null for a file that was set aside.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Inspect(const std::filesystem::path& path);
  void SetAside(const std::filesystem::path& path, const absl::Status& fault);

  const std::filesystem::path objects_;
  const std::filesystem::path damaged_;
  Descriptor lock_;
  Descriptor objects_descriptor_;
  const Journal journal_{objects_, objects_descriptor_};
  std::mutex changing_;  // Held while files take or leave their places.
  std::atomic<int64_t> damaged_files_ = 0;
};

}  // namespace sparsed
