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

// One object's file. It is staged under a temporary name, installed under its own by a commit, and
// has a temporary name again once it is replaced or deleted. Holds no descriptor. Thread-safe.
class ObjectFile {
 public:
  ObjectFile(DataDir& folder, StoredHeader header) : folder_(folder), header_(std::move(header)) {}
  // Removes the file, unless it is installed.
  ~ObjectFile();

  const StoredHeader& header() const { return header_; }

  // Still works after the file was replaced or deleted, for the requests that hold the object.
  // A damaged file is set aside.
  absl::StatusOr<Value> Read(Stream& stream);

 private:
  friend class DataDir;

  // Where it is while it is installed.
  std::filesystem::path path() const;

  // These need DataDir::commit_mutex_.
  // Adds a temporary name, so that one rename can install another file at its path. False if the
  // file system has no hard links.
  bool Link();
  absl::Status Uninstall();
  absl::Status Install();

  DataDir& folder_;
  const StoredHeader header_;
  // Changing the following needs DataDir::commit_mutex_ too.
  std::mutex mutex_;
  bool installed_ = false;
  // Its temporary name, if it has one. The next start removes such files.
  std::filesystem::path temporary_;
};

using ObjectFiles = std::vector<std::shared_ptr<ObjectFile>>;

// Thread-safe. Outlives its files.
class DataDir {
 public:
  // Makes the folder if need be, and locks it. A `group` outlives it, and gets the matrices that
  // were sharded or are large. Without one, all are read whole.
  static absl::StatusOr<std::unique_ptr<DataDir>> Open(const std::filesystem::path& root,
                                                       Group* group = nullptr);

  // Finishes or clears away what a crash has left, sets damaged files aside, and returns the
  // others, oldest first. Reads only their headers.
  absl::StatusOr<ObjectFiles> Recover();

  // Writes a file that does not count until it is committed. Fills in the header's `id`, `written`
  // and `layout`.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Stage(StoredHeader header, const Value& value,
                                                    Stream& stream);

  // Installs the staged files `added` and uninstalls `removed`, which must include any file that is
  // overwritten. The change is atomic across a crash, and durable once this returns. A failure
  // changes nothing. If the disk fails past the commit point, the process exits, and the next start
  // finishes the change.
  absl::Status Commit(const ObjectFiles& added, const ObjectFiles& removed);

  // Fails for as long as the folder is gone, or another stands at its path.
  absl::Status CheckPresent() const;

  int64_t damaged_files() const { return damaged_files_; }

 private:
  friend class ObjectFile;

  DataDir(const std::filesystem::path& root, Group* group)
      : group_(group), objects_(root / "objects"), damaged_(root / "damaged") {}

  std::filesystem::path PathOf(const StoredHeader& header) const;
  std::filesystem::path NewTemporaryPath() const;
  // Null for a file that was set aside.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Inspect(const std::filesystem::path& path);
  void SetAside(const std::filesystem::path& path, const absl::Status& fault);

  Group* const group_;
  const std::filesystem::path objects_;
  const std::filesystem::path damaged_;
  Descriptor lock_;
  Descriptor objects_descriptor_;
  const Journal journal_{objects_, objects_descriptor_};
  std::mutex commit_mutex_;  // Held while files are installed or uninstalled.
  std::atomic<int64_t> damaged_files_ = 0;
};

}  // namespace sparsed
