// The file of --tokens. docs/security.md describes it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

struct Grant {
  std::string space;
  v1::Role role = v1::ROLE_READ;
  int64_t quota = 0;  // Zero means none.

  bool operator==(const Grant&) const = default;
};

// By the SHA-256 of each token, so that the time of a lookup says nothing about any of them.
using Grants = std::map<std::string, Grant>;

// An error names the line and never quotes it: any part of it may be a token.
absl::StatusOr<Grants> ParseTokens(std::string_view text);

}  // namespace sparsed
