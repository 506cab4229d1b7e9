// Splits a row of a .csv or .txt file into cells. Every line given here is followed by "\n".
#pragma once

#include <string_view>
#include <vector>

namespace sparsed::formats {

// A separator is ',', ';', '|', '\t', or this, which stands for any run of spaces and tabs.
inline constexpr char kBlanks = ' ';

struct Cell {
  std::string_view text;  // Without quotes and the blanks around it.
  bool quoted = false;
};

// Skips the blanks that are not separators.
inline const char* SkipPadding(const char* cursor, char separator) {
  while (*cursor == ' ' || (*cursor == '\t' && separator != '\t')) ++cursor;
  return cursor;
}

// Whether the rest of the line, from `cursor` on, is a comment. A spreadsheet's error value, such
// as #N/A, is a cell.
bool StartsComment(const char* cursor);

// Whether the line holds anything but blanks, separators and a comment.
bool HasContent(const char* line);

// Returns the cell at `cursor`, and moves past its separator or to the "\n" that ends the line.
Cell NextCell(const char*& cursor, char separator);

// The cells of a line, without the empty ones at its end.
std::vector<Cell> SplitCells(const char* line, char separator);

// The separator that a line of numbers uses.
char FindSeparator(const char* line);

}  // namespace sparsed::formats
