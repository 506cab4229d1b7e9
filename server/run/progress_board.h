// How far each batch has come that has a request_id and has gone to the scheduler.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "sparsed/v1/service.pb.h"

namespace sparsed {

// Thread-safe.
class ProgressBoard {
 public:
  // A batch counts as running while its line lives. No two lines have one id.
  class Line {
   public:
    Line(ProgressBoard& board, std::string id) : board_(board), id_(std::move(id)) { Write({}); }
    Line(const Line&) = delete;
    ~Line() {
      const std::lock_guard lock(board_.mutex_);
      board_.lines_.erase(id_);
    }

    void Write(v1::GetProgressResponse progress) {
      progress.set_running(true);
      const std::lock_guard lock(board_.mutex_);
      board_.lines_[id_] = std::move(progress);
    }

   private:
    ProgressBoard& board_;
    const std::string id_;
  };

  v1::GetProgressResponse Read(const std::string& id) const {
    const std::lock_guard lock(mutex_);
    const auto found = lines_.find(id);
    return found == lines_.end() ? v1::GetProgressResponse() : found->second;
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::string, v1::GetProgressResponse> lines_;
};

}  // namespace sparsed
