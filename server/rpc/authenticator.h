// Decides whose a call is.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "server/objects/namespaces.h"
#include "server/rpc/tokens.h"
#include "server/run/caller.h"

namespace sparsed {

// Thread-safe, but for Reload.
class Authenticator {
 public:
  // Without a `token_file`, every caller that gets this far is an admin of the default namespace.
  static absl::StatusOr<std::unique_ptr<Authenticator>> Open(const std::string& token_file,
                                                             Namespaces& namespaces);

  bool wants_tokens() const { return !path_.empty(); }

  // Follows the file. While that is unreadable or wrong, the last good tokens hold.
  void Reload();

  // `authorization` is the call's metadata of that name. The result has no peer or deadline yet.
  absl::StatusOr<Caller> Check(std::string_view authorization) const;

  // What the server shows when it calls itself. It grants nothing.
  std::string own_authorization() const { return "Bearer " + own_token_; }

 private:
  Authenticator(std::string path, Namespaces& namespaces);

  Caller CallerWith(const Grant& grant);
  absl::Status Load();

  const std::string path_;
  Namespaces& namespaces_;
  const std::string own_token_;
  const Caller everyone_;
  std::optional<std::string> loaded_text_;
  absl::Status last_outcome_;

  mutable std::mutex mutex_;
  std::map<std::string, Caller> callers_;  // As Grants.
};

}  // namespace sparsed
