// The redo log that makes a change of several files in one folder atomic.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/descriptor.h"

namespace sparsed {

// The change counts from the moment that its journal is in place: Redo then finishes it, however
// much of it was done before a crash. A folder has one journal at a time.
class Journal {
 public:
  static constexpr char kFileName[] = "sparsed.journal";

  // By file names. No name appears twice.
  struct Change {
    std::vector<std::pair<std::string, std::string>> renames;
    std::vector<std::string> removals;
  };

  // `descriptor` is that of `folder`, and outlives this.
  Journal(std::filesystem::path folder, const Descriptor& descriptor)
      : folder_(std::move(folder)), descriptor_(descriptor) {}

  // Puts the journal in place, or fails and leaves none. Sync the folder before the first step.
  absl::Status Begin(const Change& change) const;
  // Once every step is done: makes them last, and removes the journal.
  absl::Status End() const;
  // Finishes the change that a crash has interrupted, if there is one.
  absl::Status Redo() const;

  // A change to the folder's names can be lost until this returns.
  absl::Status SyncFolder() const;

 private:
  const std::filesystem::path folder_;
  const Descriptor& descriptor_;
};

}  // namespace sparsed
