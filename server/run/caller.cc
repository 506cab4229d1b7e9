#include "server/run/caller.h"

#include "proto/cpp/errors.h"

namespace sparsed {

absl::Status Caller::CheckRole(v1::Role needed, std::string_view action) const {
  if (role >= needed) return absl::OkStatus();
  return Error(v1::ERROR_REASON_PERMISSION_DENIED, "a token with the role {} may not {}",
               role == v1::ROLE_READ ? "read" : "write", action);
}

}  // namespace sparsed
