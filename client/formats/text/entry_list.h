// Edge lists and triplets: text with an entry on each line, as a row, a column and perhaps a value.
#pragma once

#include <cstdint>
#include <string_view>

#include "client/formats/text/cells.h"
#include "client/formats/text/line_reader.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

struct EntryLayout {
  static constexpr int64_t kNone = -1;

  char separator = kBlanks;
  int64_t first_line = 0;
  int64_t cells = 0;   // On each line.
  int64_t margin = 0;  // Cells at the start of each line that are empty.
  // Places among the cells. The others are not read.
  int64_t row = 0;
  int64_t column = 1;
  int64_t value = kNone;
  bool attributes = false;  // Whether NetworkX's dictionary follows the indices.
  bool named = false;       // Whether a header gave the places.
};

// What the first lines of a text file say, if it is taken for a list of entries.
struct EntryListStart {
  absl::StatusOr<EntryLayout> layout;
  int64_t header_line = 0;  // Of a header such as "row,col,value" above whole numbers, or zero.
  bool snap = false;        // Whether it has SNAP's comments, which may give the counts below.
  int64_t nodes = 0;
  int64_t edges = 0;
  int64_t counts_line = 0;
};

// `head` is whole lines, each ending in "\n".
EntryListStart FindEntryListStart(std::string_view head);

struct EntryListOptions {
  bool square = false;
  int base = 0;
};

// Gives COO in file order, of the least shape that holds the entries. `reader` is at the first
// line.
absl::StatusOr<HostObject> ReadEntryList(LineReader& reader, const EntryListStart& start,
                                         EntryListOptions options);

}  // namespace sparsed::formats
