#include "server/rpc/tokens.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/core/shape.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "server/persist/sha256.h"
#include "server/rpc/sizes.h"

namespace sparsed {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 4096;
constexpr size_t kMaxNamespaceBytes = 63;
constexpr absl::string_view kHashed = "sha256:";

bool IsHashed(const std::string& token) { return absl::StartsWithIgnoreCase(token, kHashed); }

std::string DigestOf(const std::string& token) {
  return IsHashed(token) ? absl::AsciiStrToLower(token.substr(kHashed.size()))
                         : Sha256().Add(token).Finish();
}

absl::Status CheckToken(const std::string& token) {
  if (IsHashed(token)) {
    const std::string digest = DigestOf(token);
    if (digest.size() == Sha256::kDigits && std::ranges::all_of(digest, absl::ascii_isxdigit)) {
      return absl::OkStatus();
    }
    return Invalid("sha256: must be followed by {} hexadecimal digits", Sha256::kDigits);
  }
  const auto may_hold = [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '\''; };
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, may_hold)) {
    return Invalid("a token is {} to {} printable ASCII characters, without quotes", kMinTokenBytes,
                   kMaxTokenBytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Grant> GrantOf(const std::vector<std::string>& words) {
  Grant grant{words[1]};
  const auto may_hold = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (grant.space.size() > kMaxNamespaceBytes || !std::ranges::all_of(grant.space, may_hold)) {
    return Invalid("a namespace is up to {} letters, digits, '-', '_' and '.'", kMaxNamespaceBytes);
  }
  absl::AsciiStrToLower(&grant.space);
  if (!v1::Role_Parse("ROLE_" + absl::AsciiStrToUpper(words[2]), &grant.role) ||
      grant.role == v1::ROLE_UNSPECIFIED) {
    return Invalid("the role is read, write or admin");
  }
  if (words.size() == 3) return grant;
  // A number and its unit may stand apart, but two numbers may be the halves of "1,5GiB".
  const bool one_size =
      words.size() == 4 || (words.size() == 5 && absl::ascii_isalpha(words[4].front()));
  const auto quota = ParseNumber(absl::StrJoin(words.begin() + 3, words.end(), " "), true);
  if (!one_size || !quota || !(*quota >= 1 && *quota <= kMaxElements)) {
    return Invalid("the quota is a size such as 1.5GiB, or is left out");
  }
  grant.quota = static_cast<int64_t>(*quota);
  return grant;
}

absl::Status AddLine(absl::string_view line, Grants& grants) {
  std::vector<std::string> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t,;"), absl::SkipEmpty());
  words.erase(std::ranges::find(words, '#', [](const std::string& word) { return word.front(); }),
              words.end());
  if (words.empty()) return absl::OkStatus();
  if (words.size() < 3) return Invalid("a line is TOKEN NAMESPACE ROLE [QUOTA], or a # comment");
  SPARSED_RETURN_IF_ERROR(CheckToken(words[0]));
  SPARSED_ASSIGN_OR_RETURN(const Grant grant, GrantOf(words));
  if (grants.emplace(DigestOf(words[0]), grant).first->second == grant) return absl::OkStatus();
  return Invalid("an earlier line grants the same token something else");
}

}  // namespace

absl::StatusOr<Grants> ParseTokens(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) return Invalid("it is not UTF-8 or ASCII text");
  const char* const line_end = text.find('\n') != std::string_view::npos ? "\n" : "\r";
  Grants grants;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(std::string(text), line_end)) {
    const absl::Status added = AddLine(absl::StripAsciiWhitespace(line), grants);
    SPARSED_RETURN_IF_ERROR(WithContext(added, fmt::format("line {}", ++number)));
  }
  return grants;
}

}  // namespace sparsed
