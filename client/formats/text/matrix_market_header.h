// The banner and the size line of a Matrix Market file.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/formats/text/line_reader.h"

namespace sparsed::formats {

struct MatrixMarketHeader {
  // A real Hermitian matrix is symmetric.
  enum class Symmetry { kGeneral, kSymmetric, kSkew };

  bool vector = false;
  bool coordinate = false;
  bool pattern = false;
  bool integer = false;
  Symmetry symmetry = Symmetry::kGeneral;
  int64_t rows = 0;
  int64_t columns = 1;
  int64_t entries = 0;  // The lines of data that are promised: a claim, not to be allocated.
  int64_t size_line = 0;
};

// Whether the first of these lines that is not empty is meant as a banner.
bool StartsWithBanner(std::string_view lines);

// Leaves `reader` after the size line.
absl::StatusOr<MatrixMarketHeader> ReadMatrixMarketHeader(LineReader& reader);

// The functions below work within a line that ends in "\n", and never move past it.

inline bool IsBlank(char c) { return c == ' ' || c == '\t'; }

inline const char* SkipBlanks(const char* cursor) {
  while (IsBlank(*cursor)) ++cursor;
  return cursor;
}

// Returns the next run of characters that are not blank, and moves `cursor` to its end. Empty at
// the end of the line or at a comment.
std::string_view NextWord(const char*& cursor);

// A size or an index. Programs that hold them as floating point write 3.0 or 3e+00.
std::optional<int64_t> ParseWholeNumber(std::string_view word);

}  // namespace sparsed::formats
