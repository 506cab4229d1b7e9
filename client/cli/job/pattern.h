// Names with placeholders, such as loads/{case}.npy. A brace that is meant as text is doubled.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sparsed::cli {

// What each placeholder stands for.
using Match = std::map<std::string, std::string>;

// Refuses stray braces, and placeholders that touch. The other functions take checked patterns.
absl::StatusOr<std::set<std::string>> PlaceholdersOf(std::string_view pattern);

// The pattern that matches only this text.
std::string Literally(std::string_view text);

// `match` has all of the pattern's placeholders.
std::string Expand(std::string_view pattern, const Match& match);

// Adds to `match` if the text fits. A placeholder takes as much as it can of one file's or folder's
// name, and at least one character.
bool Fits(std::string_view pattern, std::string_view text, Match& match);

// One for each file that fits. Hidden files fit only a pattern that spells out their dot.
absl::StatusOr<std::vector<Match>> FindFiles(const std::string& pattern);

}  // namespace sparsed::cli
