// Works out from the first lines of a .csv or .txt file where its numbers are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/text/cells.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/table.h"

namespace sparsed::formats {

struct TableLayout {
  char separator = kBlanks;
  int64_t margin = 0;       // Cells at the start of each row that hold no data.
  bool row_labels = false;  // Whether the margin holds labels; if not, it is empty.
  int64_t columns = 0;      // Cells of data in each row.
  int64_t first_line = 0;
};

struct NumberedLine {
  int64_t number = 0;
  std::string text;     // Ends in "\n".
  std::string skipped;  // The lines without content just above it.
};

struct TableStart {
  TableLayout layout;
  std::vector<NumberedLine> rows;  // The rows of data that were read to find the layout.
};

// With either decimal mark.
bool IsNumber(const Cell& cell);

// Whether a cell is a number, a mistyped one or the mark of a missing one, rather than a name.
bool ResemblesNumber(const Cell& cell);

// Whether a header leaves its first column unnamed, as pandas and R do above row labels.
bool HasEmptyCorner(const std::vector<Cell>& header);

// Skips titles and a header. Refuses a line that could be either a header or data.
absl::StatusOr<TableStart> ReadTableStart(LineReader& reader, TableKind kind);

}  // namespace sparsed::formats
