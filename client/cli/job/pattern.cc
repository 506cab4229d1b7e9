#include "client/cli/job/pattern.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

namespace fs = std::filesystem;

// Matching backtracks over each one.
constexpr size_t kMaxPlaceholders = 4;

// Takes the text up to the next placeholder off the front of `pattern`.
std::string TakeText(std::string_view& pattern) {
  std::string text;
  while (!pattern.empty()) {
    const bool doubled = pattern.starts_with("{{") || pattern.starts_with("}}");
    if (!doubled && (pattern.front() == '{' || pattern.front() == '}')) break;
    text += pattern.front();
    pattern.remove_prefix(doubled ? 2 : 1);
  }
  return text;
}

// Takes `{name}` off the front of `pattern`, if that is what stands there.
std::optional<std::string> TakePlaceholder(std::string_view& pattern) {
  const size_t end = pattern.find('}');
  if (!pattern.starts_with('{') || end == std::string_view::npos || end == 1) return std::nullopt;
  std::string name(pattern.substr(1, end - 1));
  const auto is_letter = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!std::ranges::all_of(name, is_letter)) return std::nullopt;
  pattern.remove_prefix(end + 1);
  return name;
}

absl::Status Find(const fs::path& folder, fs::path::iterator part, const fs::path::iterator& end,
                  const Match& so_far, std::vector<Match>& found) {
  std::error_code error;
  if (part == end) {
    // A broken link counts, so that its run fails and says so.
    if (exists(fs::symlink_status(folder, error)) && !fs::is_directory(folder, error)) {
      found.push_back(so_far);
    }
    return absl::OkStatus();
  }
  const std::string pattern = (part++)->string();
  if (PlaceholdersOf(pattern)->empty()) {
    return Find(folder / Expand(pattern, {}), part, end, so_far, found);
  }
  const fs::path listed = folder.empty() ? "." : folder;
  for (fs::directory_iterator entry(listed, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    Match match = so_far;
    if ((name.starts_with('.') && !pattern.starts_with('.')) || !Fits(pattern, name, match))
      continue;
    SPARSED_RETURN_IF_ERROR(Find(folder / name, part, end, match, found));
  }
  if (!error || error == std::errc::no_such_file_or_directory ||
      error == std::errc::not_a_directory) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(error.value(), "cannot list " + Escaped(listed.string()));
}

}  // namespace

absl::StatusOr<std::set<std::string>> PlaceholdersOf(std::string_view pattern) {
  const std::string whole = Quoted(pattern);
  std::set<std::string> names;
  for (TakeText(pattern); !pattern.empty();) {
    const std::optional<std::string> name = TakePlaceholder(pattern);
    if (!name) {
      return Invalid("{} has a brace that is no {{placeholder}}; double it to mean a brace", whole);
    }
    names.insert(*name);
    if (TakeText(pattern).empty() && pattern.starts_with('{')) {
      return Invalid("{} needs some text between its placeholders", whole);
    }
  }
  if (names.size() <= kMaxPlaceholders) return names;
  return Invalid("{} has more than {} placeholders", whole, kMaxPlaceholders);
}

std::string Literally(std::string_view text) {
  return absl::StrReplaceAll(std::string(text), {{"{", "{{"}, {"}", "}}"}});
}

std::string Expand(std::string_view pattern, const Match& match) {
  std::string text = TakeText(pattern);
  while (!pattern.empty()) {
    text += match.at(TakePlaceholder(pattern).value());
    text += TakeText(pattern);
  }
  return text;
}

bool Fits(std::string_view pattern, std::string_view text, Match& match) {
  const auto take = [&text](const std::string& expected) {
    if (!text.starts_with(expected)) return false;
    text.remove_prefix(expected.size());
    return true;
  };
  while (take(TakeText(pattern))) {
    if (pattern.empty()) return text.empty();
    const std::string name = TakePlaceholder(pattern).value();
    if (match.contains(name)) {
      if (take(match[name])) continue;
      return false;
    }
    for (size_t length = std::min(text.find('/'), text.size()); length > 0; --length) {
      const std::string value = match[name] = text.substr(0, length);
      // In the name of an output, these would lead to another folder.
      if (value != "." && value != ".." && Fits(pattern, text.substr(length), match)) return true;
    }
    match.erase(name);
    return false;
  }
  return false;
}

absl::StatusOr<std::vector<Match>> FindFiles(const std::string& pattern) {
  const fs::path path(pattern);
  std::vector<Match> found;
  SPARSED_RETURN_IF_ERROR(Find({}, path.begin(), path.end(), {}, found));
  return found;
}

}  // namespace sparsed::cli
