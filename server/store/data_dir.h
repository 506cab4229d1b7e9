// The folder that holds the persistent objects: a file for each, named by a hash.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "server/store/stored_file.h"

namespace sparsed {

class DataDir;

// For a change that can be neither finished nor undone. The next start goes by what is on disk.
[[noreturn]] void ExitToRecover(const absl::Status& cause);

// One object's file, from its writing until nothing can want to read it. Thread-safe.
class ObjectFile {
 public:
  ObjectFile(DataDir& folder, StoredHeader header) : folder_(folder), header_(std::move(header)) {}
  // Removes the file if it was never committed.
  ~ObjectFile();

  const StoredHeader& header() const { return header_; }

  // Makes this the file of its name, at one instant and for good. `displaced` is the one that was.
  absl::Status Commit(ObjectFile* displaced);
  // For good, too. Read still works, for the requests that have the object.
  absl::Status Remove();

  // A damaged file is set aside.
  absl::StatusOr<Value> Read(Stream& stream);

 private:
  friend class DataDir;

  std::filesystem::path path() const;
  // Keeps the file open, since its path is about to be lost. Needs the lock.
  absl::Status HoldOpen();

  DataDir& folder_;
  const StoredHeader header_;
  std::mutex mutex_;
  std::filesystem::path staged_;  // Until it is committed.
  bool in_place_ = true;
  Descriptor held_;
};

// Thread-safe. Outlives its files.
class DataDir {
 public:
  // Makes the folder if need be, and locks it.
  static absl::StatusOr<std::unique_ptr<DataDir>> Open(const std::filesystem::path& root);

  // Clears away what a crash has left, sets damaged files aside, and returns the others, oldest
  // first. Reads only their headers.
  absl::StatusOr<std::vector<std::shared_ptr<ObjectFile>>> Recover();

  // Writes a file that does not count until it is committed. Fills in the header's `id`, `written`
  // and `blueprint`.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Stage(StoredHeader header, const Value& value,
                                                    Stream& stream);

  int64_t damaged_files() const { return damaged_files_; }

 private:
  friend class ObjectFile;

  explicit DataDir(const std::filesystem::path& root)
      : objects_(root / "objects"), damaged_(root / "damaged") {}

  void SyncOrExit() const;
  std::filesystem::path PathOf(const StoredHeader& header) const;
  // Null for a file that was set aside.
  absl::StatusOr<std::shared_ptr<ObjectFile>> Inspect(const std::filesystem::path& path);
  void SetAside(const std::filesystem::path& path, const absl::Status& fault);

  const std::filesystem::path objects_;
  const std::filesystem::path damaged_;
  Descriptor lock_;
  std::atomic<int64_t> damaged_files_ = 0;
};

}  // namespace sparsed
