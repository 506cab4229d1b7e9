#include "client/formats/text/cells.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace sparsed::formats {
namespace {

constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

bool IsOneOf(char c, std::string_view choices) { return choices.find(c) != choices.npos; }

std::string_view Trimmed(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : {std::string_view(" "), {"\t"}, kNoBreakSpace}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

// The quote that closes the one at `open`, or null. Two quotes in a row stand for one.
const char* ClosingQuote(const char* open) {
  for (const char* cursor = open + 1; *cursor != '\n'; ++cursor) {
    if (*cursor != '"') continue;
    if (cursor[1] != '"') return cursor;
    ++cursor;
  }
  return nullptr;
}

}  // namespace

bool StartsComment(const char* cursor) {
  if (*cursor != '#') return false;
  // Error values are translated, but each is one word in capitals: #REF!, #NOM?, #N/A or #NV.
  const char* end = cursor + 1;
  while (!IsOneOf(*end, " \t,;|\n")) ++end;
  const std::string_view word(cursor + 1, end);
  if (word.size() < 2 || std::ranges::any_of(word, absl::ascii_islower)) return true;
  return !IsOneOf(word.back(), "!?") && word.find('/') == word.npos && word != "NV";
}

bool HasContent(const char* line) {
  const char* const start = SkipPadding(line, kBlanks);
  if (*start == '%' || StartsComment(start)) return false;
  const char* cursor = start;
  while (IsOneOf(*cursor, " \t,;|\"\x1a")) ++cursor;
  if (*cursor != '\n') return true;
  // A lone "" is how pandas writes a missing value in a single column.
  return Trimmed({start, cursor}) == "\"\"";
}

Cell NextCell(const char*& cursor, char separator) {
  const auto ends_cell = [&](char c) {
    return c == '\n' || c == separator || (separator == kBlanks && c == '\t');
  };
  const char* const begin = SkipPadding(cursor, separator);
  const char* const quote = *begin == '"' ? ClosingQuote(begin) : nullptr;
  const char* end = quote == nullptr ? begin : quote + 1;
  for (; !ends_cell(*end); ++end) {
    if ((end == begin || end[-1] == ' ') && StartsComment(end)) break;
  }

  cursor = end;
  if (*end == '#') {
    while (*cursor != '\n') ++cursor;
  } else if (*end != '\n') {
    cursor = SkipPadding(end + 1, separator);
  }
  const std::string_view text = Trimmed({begin, end});
  if (quote == nullptr || text.data() + text.size() != quote + 1) return {text};
  return {Trimmed({begin + 1, quote}), true};
}

std::vector<Cell> SplitCells(const char* line, char separator) {
  std::vector<Cell> cells;
  while (*line != '\n') cells.push_back(NextCell(line, separator));
  while (!cells.empty() && cells.back().text.empty()) cells.pop_back();
  return cells;
}

char FindSeparator(const char* line) {
  bool comma = false;
  bool tab = false;
  bool quoted = false;
  char previous = '\0';  // The last character that is not blank.
  for (const char* cursor = line; *cursor != '\n'; ++cursor) {
    if (*cursor == '"') quoted = !quoted;
    if (!quoted) {
      if (StartsComment(cursor)) break;
      if (*cursor == ';' || *cursor == '|') return *cursor;
      comma |= *cursor == ',';
      // A tab at either end of the line or beside a comma is padding.
      if (*cursor == '\t' && previous != '\0' && previous != ',') {
        cursor = SkipPadding(cursor, kBlanks) - 1;
        tab |= !IsOneOf(cursor[1], ",#\n");
      }
    }
    if (*cursor != ' ' && *cursor != '\t') previous = *cursor;
  }
  if (tab) return '\t';
  return comma ? ',' : kBlanks;
}

}  // namespace sparsed::formats
