#include "server/rpc/authenticator.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/cpp/errors.h"
#include "server/persist/random_token.h"
#include "server/persist/sha256.h"

namespace sparsed {
namespace {

constexpr uintmax_t kMaxFileBytes = 16 << 20;
constexpr absl::string_view kScheme = "Bearer ";

absl::StatusOr<std::string> ReadText(const std::string& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) return Invalid("{}", error.message());
  if (bytes > kMaxFileBytes) return Invalid("it is larger than {}", FormatBytes(kMaxFileBytes));
  std::string text(bytes, '\0');
  if (std::ifstream(path).read(text.data(), std::ssize(text))) return text;
  return Invalid("it cannot be read");
}

}  // namespace

Authenticator::Authenticator(std::string path, Namespaces& namespaces)
    : path_(std::move(path)),
      namespaces_(namespaces),
      own_token_(RandomToken(2)),
      everyone_(CallerWith({kDefaultNamespace, v1::ROLE_ADMIN})) {}

absl::StatusOr<std::unique_ptr<Authenticator>> Authenticator::Open(const std::string& token_file,
                                                                   Namespaces& namespaces) {
  std::unique_ptr<Authenticator> authenticator(new Authenticator(token_file, namespaces));
  if (!authenticator->wants_tokens()) return authenticator;
  SPARSED_RETURN_IF_ERROR(WithContext(authenticator->Load(), "--tokens " + Quoted(token_file)));
  return authenticator;
}

Caller Authenticator::CallerWith(const Grant& grant) {
  Store& store = namespaces_[grant.space];
  return {&store, grant.role, std::make_shared<Quota>(store.usage(), grant.quota), grant.quota};
}

absl::Status Authenticator::Load() {
  SPARSED_ASSIGN_OR_RETURN(std::string text, ReadText(path_));
  if (text == loaded_text_) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const Grants grants, ParseTokens(text));
  loaded_text_ = std::move(text);
  std::map<std::string, Caller> callers;
  std::set<std::string> spaces;
  for (const auto& [digest, grant] : grants) spaces.insert(grant.space);
  for (const auto& [digest, grant] : grants) {
    callers[digest] = CallerWith(grant);
    callers[digest].has_rivals = spaces.size() > 1;
  }
  spdlog::log(grants.empty() ? spdlog::level::warn : spdlog::level::info, "{} tokens in {}",
              grants.size(), Escaped(path_));
  const std::lock_guard lock(mutex_);
  callers_.swap(callers);
  return absl::OkStatus();
}

void Authenticator::Reload() {
  if (!wants_tokens()) return;
  const absl::Status outcome = Load();
  if (std::exchange(last_outcome_, outcome) == outcome || outcome.ok()) return;
  spdlog::error("keeping the old tokens: --tokens {}: {}", Quoted(path_),
                std::string(outcome.message()));
}

absl::StatusOr<Caller> Authenticator::Check(std::string_view authorization) const {
  if (!wants_tokens()) return everyone_;
  const absl::string_view text(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(text, kScheme)) {
    return Error(v1::ERROR_REASON_UNAUTHENTICATED,
                 "this server needs a token, as the metadata \"authorization: Bearer TOKEN\"");
  }
  const absl::string_view token = absl::StripAsciiWhitespace(text.substr(kScheme.size()));
  const std::string digest = Sha256().Add({token.data(), token.size()}).Finish();
  const std::lock_guard lock(mutex_);
  if (const auto found = callers_.find(digest); found != callers_.end()) return found->second;
  return Error(v1::ERROR_REASON_UNAUTHENTICATED, "this server does not know that token");
}

}  // namespace sparsed
