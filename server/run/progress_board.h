// The progress of the scheduled batches that have a request_id, for GetProgress.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "sparsed/v1/service.pb.h"

namespace sparsed {

// Thread-safe.
class ProgressBoard {
 public:
  // A batch counts as running while its entry lives. Ids are unique among entries.
  class Entry {
   public:
    Entry(ProgressBoard& board, std::string id) : board_(board), id_(std::move(id)) { Write({}); }
    Entry(const Entry&) = delete;
    ~Entry() {
      const std::lock_guard lock(board_.mutex_);
      board_.entries_.erase(id_);
    }

    void Write(v1::GetProgressResponse progress) {
      progress.set_running(true);
      const std::lock_guard lock(board_.mutex_);
      board_.entries_[id_] = std::move(progress);
    }

   private:
    ProgressBoard& board_;
    const std::string id_;
  };

  v1::GetProgressResponse Read(const std::string& id) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(id);
    return found == entries_.end() ? v1::GetProgressResponse() : found->second;
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::string, v1::GetProgressResponse> entries_;
};

}  // namespace sparsed
