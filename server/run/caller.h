#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/objects/store.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// Who has sent a request, and what they may do.
struct Caller {
  Store* store = nullptr;  // Of their namespace.
  v1::Role role = v1::ROLE_ADMIN;
  std::shared_ptr<MemoryAccount> quota;  // Null means no bound.
  int64_t quota_bytes = 0;               // The quota's limit, for reports. Zero means none.
  bool has_rivals = false;               // Whether any token is of another namespace.
  // Tells clients apart, for fairness, where a request has no session.
  std::string peer;
  std::optional<Clock::time_point> deadline;

  // `action` completes the error message "... may not".
  absl::Status CheckRole(v1::Role needed, std::string_view action) const;
};

}  // namespace sparsed
