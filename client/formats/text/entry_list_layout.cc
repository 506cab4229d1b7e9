// Works out from the first lines of a list of entries where its indices and values are.
#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/text/column_names.h"
#include "client/formats/text/entry_list.h"
#include "client/formats/text/matrix_market_header.h"
#include "client/formats/text/number.h"
#include "client/formats/text/table_layout.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Cells = std::vector<Cell>;

constexpr size_t kMaxSampleLines = 200;
constexpr int64_t kNone = EntryLayout::kNone;

struct Line {
  static Line At(int64_t number, const char* text) {
    const char separator = FindSeparator(text);
    return {number, text, separator, SplitCells(text, separator)};
  }

  std::string_view whole() const {
    size_t size = 0;
    while (text[size] != '\n') ++size;
    while (size > 0 && text[size - 1] == ' ') --size;
    return {text, size};
  }

  int64_t number;
  const char* text;
  char separator;
  Cells cells;
};

using Lines = std::span<const Line>;

bool IsIndex(const Cell& cell) { return ParseWholeNumber(cell.text).has_value(); }

// Whether the column at `place` rises by one from row to row.
bool Counts(Lines rows, size_t place) {
  const auto at = [&](const Line& row) {
    return place < row.cells.size() ? ParseWholeNumber(row.cells[place].text) : std::nullopt;
  };
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::optional<int64_t> number = at(rows[i]);
    if (!number || (i > 0 && *number - 1 != at(rows[i - 1]))) return false;
  }
  return true;
}

// R's write.table quotes the label of a row, and no number.
bool HasQuotedLabel(const Line& row) {
  return row.cells.size() > 2 && row.cells[0].quoted && !row.cells[1].quoted;
}

int64_t PlaceOf(Role role, const Cells& header, int64_t from = 0) {
  const auto found = std::ranges::find(header.begin() + from, header.end(), role, RoleOf);
  return found == header.end() ? kNone : found - header.begin();
}

bool NamesIndices(const Cells& header) {
  return PlaceOf(Role::kRow, header) != kNone && PlaceOf(Role::kColumn, header) != kNone;
}

// Notes what a comment says of the file: "# Nodes: 4 Edges: 5", or "# Directed graph: a.txt".
void ReadSnapComment(const char* cursor, int64_t line, EntryListStart& start) {
  const auto next = [&] { return absl::AsciiStrToLower(std::string(NextWord(cursor))); };
  const std::string first = next();
  const std::string second = next();
  const std::string third = next();
  start.snap |=
      first == "fromnodeid" || ((first == "directed" || first == "undirected") &&
                                (second == "graph:" || (second == "graph" && third == "(each")));
  if (first != "nodes:" || third != "edges:") return;
  const std::optional<int64_t> nodes = ParseWholeNumber(second);
  const std::optional<int64_t> edges = ParseWholeNumber(next());
  if (!nodes || !edges) return;
  start.snap = true;
  start.nodes = *nodes;
  start.edges = *edges;
  start.counts_line = line;
}

struct Sample {
  std::vector<Line> lines;     // Those with content.
  std::optional<Line> header;  // The last line above the numbers that names both indices.
  bool header_is_comment = false;
  std::optional<Line> comment;  // The last above the numbers that may name three columns.
};

// A title may have numbers too, but starts with a word. Below a header, so may an entry.
bool MayBeEntry(const Line& line, bool below_header) {
  return std::ranges::count_if(line.cells, IsNumber) >= 2 &&
         (below_header || ResemblesNumber(line.cells[0]));
}

// Unlike "type: real general" or "sparse data matrix".
bool MayNameColumns(const Line& comment) {
  return comment.cells.size() == 3 && comment.whole().find(':') == std::string_view::npos &&
         RoleOf(comment.cells[1]) != Role::kValue;
}

Sample TakeSample(std::string_view head, EntryListStart& start) {
  Sample sample;
  bool above_numbers = true;
  for (int64_t number = 1; !head.empty() && sample.lines.size() < kMaxSampleLines; ++number) {
    const char* text = head.data();
    head.remove_prefix(head.find('\n') + 1);
    const bool comment = !HasContent(text);
    if (comment && !above_numbers) continue;
    while (comment && (IsBlank(*text) || *text == '#' || *text == '%')) ++text;
    if (comment) ReadSnapComment(text, number, start);
    const Line line = Line::At(number, text);
    if (comment && MayNameColumns(line)) sample.comment = line;
    if (!comment) {
      sample.lines.push_back(line);
      above_numbers = above_numbers && !MayBeEntry(line, sample.header.has_value());
    }
    const bool outranked = comment && sample.header && !sample.header_is_comment;
    if (above_numbers && !outranked && NamesIndices(line.cells)) {
      sample.header = line;
      sample.header_is_comment = comment;
    }
  }
  return sample;
}

// Without a name that says so, the value is in the one other column that is no label or time.
absl::StatusOr<int64_t> FindUnnamedValue(const Line& header, const EntryLayout& layout) {
  int64_t value = kNone;
  for (int64_t i = 0; i < layout.cells; ++i) {
    if (i == layout.row || i == layout.column || header.cells[i].text.empty() ||
        NamesLabel(header.cells[i])) {
      continue;
    }
    if (value != kNone) {
      return AtLine(header.number,
                    Invalid("{} or {} may hold the values; name one \"weight\", or delete both",
                            Quoted(header.cells[value].text), Quoted(header.cells[i].text)));
    }
    value = i;
  }
  if (value == kNone || NamesQuantity(header.cells[value])) return value;
  return AtLine(
      header.number,
      Invalid("{} may hold the values; name it \"weight\" if so, or \"label\" to ignore it",
              Quoted(header.cells[value].text)));
}

absl::StatusOr<EntryLayout> LayoutByNames(const Line& header, Lines rows) {
  const Line& first = rows[0];
  EntryLayout layout{.cells = std::ssize(header.cells), .named = true};
  for (const auto& [role, place] : {std::pair{Role::kRow, &layout.row},
                                    {Role::kColumn, &layout.column},
                                    {Role::kValue, &layout.value}}) {
    *place = PlaceOf(role, header.cells);
    if (const int64_t again = PlaceOf(role, header.cells, *place + 1); again != kNone) {
      return AtLine(header.number,
                    Invalid("{} and {} name the same thing; rename the one to ignore",
                            Quoted(header.cells[*place].text), Quoted(header.cells[again].text)));
    }
  }
  if (layout.value == kNone) {
    SPARSED_ASSIGN_OR_RETURN(layout.value, FindUnnamedValue(header, layout));
  }
  // R's write.table and a printed data frame give no name to the labels of the rows.
  if (std::ssize(first.cells) == layout.cells + 1 &&
      (first.cells[0].quoted ||
       (layout.value != kNone && first.separator == kBlanks && Counts(rows, 0) &&
        (first.cells[0].text == "0" || first.cells[0].text == "1")))) {
    for (int64_t* place : {&layout.cells, &layout.row, &layout.column, &layout.value}) {
      if (*place != kNone) ++*place;
    }
  }
  return layout;
}

// The place of the first index, if the line is two numbers and perhaps more, after any empty cells
// or a label.
std::optional<int64_t> FirstIndexPlace(Lines lines, size_t i) {
  const Cells& cells = lines[i].cells;
  const auto is_labelled = [&](size_t row) {
    if (row == 0 || row >= lines.size()) return false;
    const Cells& names = lines[row - 1].cells;
    const Cells& below = lines[row].cells;
    if (HasQuotedLabel(lines[row]) && below.size() == names.size() + 1) return names.back().quoted;
    return HasEmptyCorner(names) && below.size() == names.size() && !below[0].text.empty();
  };
  if (is_labelled(i + 1)) return std::nullopt;
  const int64_t place = is_labelled(i) ? 1 : std::ranges::find_if(cells, [](const Cell& cell) {
                                               return !cell.text.empty();
                                             }) - cells.begin();
  if (place + 2 > std::ssize(cells) || !IsNumber(cells[place]) || !IsNumber(cells[place + 1])) {
    return std::nullopt;
  }
  return place;
}

// Refuses a line above the first entry that may be an entry with a mistake in it, or that shows
// the columns to be in another order.
absl::Status CheckIsTitle(const Line& line, const EntryLayout& layout) {
  if (const int64_t value = PlaceOf(Role::kValue, line.cells);
      layout.value != kNone && std::ssize(line.cells) == layout.cells && value != kNone &&
      value != layout.value) {
    return AtLine(line.number, Invalid("{} is not the last column; name the indices src and dst, "
                                       "or start this line with # if it is a title",
                                       Quoted(line.cells[value].text)));
  }
  if (HasEmptyCorner(line.cells) && layout.margin < layout.row) return absl::OkStatus();
  const auto resembles = [&](int64_t place) {
    return place < std::ssize(line.cells) && !line.cells[place].text.empty() &&
           ResemblesNumber(line.cells[place]);
  };
  if (!resembles(layout.row) &&
      !(resembles(layout.column) && std::ssize(line.cells) == layout.cells)) {
    return absl::OkStatus();
  }
  return AtLine(line.number,
                Invalid("{} is no pair of indices; if it is a title or a header, start it with #",
                        Quoted(line.whole())));
}

// One line of words above the entries is a header. Two, or one with a value, may be named nodes.
absl::Status CheckNotNamedNodes(Lines above, const Line& first, const EntryLayout& layout) {
  const auto fits = [&](const Line& line) {
    return line.separator == first.separator && line.cells.size() == first.cells.size();
  };
  if (above.empty() || layout.row != layout.margin) return absl::OkStatus();
  const Line& last = above.back();
  const bool has_value = layout.attributes
                             ? last.whole().ends_with('}')
                             : layout.value != kNone && fits(last) && IsNumber(last.cells.back()) &&
                                   last.number + 1 == first.number;
  const bool two = above.size() > 1 && fits(last) && !NamesQuantity(last.cells.back()) &&
                   fits(above[above.size() - 2]);
  if (!has_value && !two) return absl::OkStatus();
  const Line& line = two ? above[above.size() - 2] : last;
  return AtLine(line.number, Invalid("{} may be an entry, but nodes must be numbers, not names; if "
                                     "it is a title, start it with #",
                                     Quoted(line.whole())));
}

// pandas labels columns 0, 1, 2. It shows where the next row sorts no later, or where whole values
// are written as 2.0.
absl::Status CheckNotColumnLabels(Lines rows) {
  const auto value = [](const Line& row) { return row.cells.size() == 3 ? row.cells[2].text : ""; };
  const auto starts = [&](size_t i, std::string_view column) {
    return i < rows.size() && rows[i].cells.size() > 1 && rows[i].cells[0].text == "0" &&
           rows[i].cells[1].text == column;
  };
  if (!starts(0, "1") || (rows[0].cells.size() > 2 && value(rows[0]) != "2")) {
    return absl::OkStatus();
  }
  if (!(rows[0].separator == ',' && (starts(1, "0") || starts(1, "1"))) &&
      std::ranges::none_of(rows, [&](const Line& row) { return value(row).ends_with(".0"); })) {
    return absl::OkStatus();
  }
  return AtLine(rows[0].number,
                Invalid("this row may be the column labels that pandas writes; delete it if so, or "
                        "put a header such as row,col{} above it if it is an entry",
                        value(rows[0]).empty() ? "" : ",value"));
}

// Whether three columns may be a row's label and two indices. `above` is the line over them.
bool MayStartWithLabels(const Line* above, Lines rows) {
  const auto ends_in_index = [](const Line& row) {
    return !row.cells.empty() && ParseNumber(row.cells.back().text).value_or(-1) >= 0 &&
           row.cells.back().text.find('.') == std::string_view::npos;
  };
  const Line& first = rows[0];
  const size_t names =
      above != nullptr && above->separator == first.separator ? above->cells.size() : 0;
  if (names == 2) {
    // A title of two words may stand there too, but labels do not repeat.
    std::set<std::string_view> labels;
    for (const Line& row : rows) labels.insert(row.cells.empty() ? "" : row.cells[0].text);
    return IsBlank(*above->text) || labels.size() == rows.size();
  }
  if (HasQuotedLabel(first)) return true;
  if (!Counts(rows, 0) || !std::ranges::all_of(rows, ends_in_index)) return false;
  if (names == 3) return rows.size() > 1;
  // Short lists and paths are typed with spaces, which pandas seldom writes.
  return first.cells[0].text == "0" &&
         (first.separator == kBlanks ? rows.size() >= 10 && !Counts(rows, 1) : rows.size() >= 3);
}

// Refuses three columns that may be anything but two indices and a value, in that order.
absl::Status CheckThirdIsValue(const Sample& sample, size_t first, const EntryLayout& layout) {
  const Lines rows = Lines(sample.lines).subspan(first);
  const Line* const above = first > 0 ? &sample.lines[first - 1] : nullptr;
  const Line* const header = above == nullptr && sample.comment ? &*sample.comment : above;
  const int64_t width = header == nullptr ? 0 : std::ssize(header->cells);
  if (header != nullptr && (width == 3 || width == layout.cells)) {
    const auto names = std::span(header->cells).last(3);
    if (NamesQuantity(names[2]) && !IsNamed(names[2], {"x", "v"})) return absl::OkStatus();
    const auto odd = std::ranges::find_if(
        names, [](const Cell& name) { return NamesLabel(name) || RoleOf(name) == Role::kValue; });
    if (odd != names.end()) {
      return AtLine(header->number,
                    Invalid("{} leaves open which columns are read; name the indices src and dst, "
                            "or delete this line if it is a title",
                            Quoted(odd->text)));
    }
  }
  if (layout.row != 0 || !MayStartWithLabels(above, rows)) return absl::OkStatus();
  return AtLine(rows[0].number,
                Invalid("the first column may label the rows, as pandas and R do; head the columns "
                        "id,row,col if so, or row,col,value if not"));
}

absl::StatusOr<EntryLayout> LayoutByPlaces(const Sample& sample, size_t first, int64_t place) {
  const Lines lines = sample.lines;
  const Line& line = lines[first];
  EntryLayout layout{.cells = std::ssize(line.cells),
                     .margin = line.cells[0].text.empty() ? place : 0,
                     .row = place,
                     .column = place + 1};
  if (layout.cells > place + 2 && line.cells[place + 2].text.starts_with('{')) {
    layout.attributes = true;
    layout.cells = place + 2;
  } else if (layout.cells == place + 3) {
    layout.value = place + 2;
  } else if (layout.cells > place + 3) {
    return AtLine(line.number,
                  Invalid("this row has {} columns, but an entry is two indices and perhaps a "
                          "value; drop the others, or name all in a header such as src,dst,weight,"
                          "time",
                          layout.cells - place));
  }
  for (const Line& above : lines.first(first)) SPARSED_RETURN_IF_ERROR(CheckIsTitle(above, layout));
  SPARSED_RETURN_IF_ERROR(CheckNotNamedNodes(lines.first(first), line, layout));
  if (first == 0) SPARSED_RETURN_IF_ERROR(CheckNotColumnLabels(lines));
  if (layout.value != kNone) SPARSED_RETURN_IF_ERROR(CheckThirdIsValue(sample, first, layout));
  return layout;
}

// Typed lists mix tabs and spaces, which differ only beside decimal commas and empty cells.
char SeparatorOf(Lines rows, const EntryLayout& layout) {
  const auto has_comma = [](const Line& row) {
    return row.whole().find(',') != std::string_view::npos;
  };
  const bool all_read = layout.cells == (layout.value == kNone ? 2 : 3);
  const bool blanks =
      rows[0].separator == '\t' && all_read && std::ranges::none_of(rows, has_comma);
  return blanks ? kBlanks : rows[0].separator;
}

// Whether a line that names both indices heads the columns, and is no sentence with "from" and
// "to".
bool IsHeaderOf(const Line& header, bool comment, const Line& first) {
  const int64_t extra = std::ssize(first.cells) - std::ssize(header.cells);
  if (comment) return extra == 0 && MayBeEntry(first, /*below_header=*/true);
  if (header.separator != kBlanks || header.cells.size() <= 3) return true;
  return (first.separator == kBlanks || first.separator == '\t') &&
         (extra == 0 || (extra == 1 && first.cells[0].quoted));
}

absl::StatusOr<EntryLayout> FindLayout(const Sample& sample, EntryListStart& start) {
  const Lines lines = sample.lines;
  if (lines.empty()) return Invalid("the file lists no entries, or none in its first MiB");
  const auto finish = [&](absl::StatusOr<EntryLayout> layout, size_t first) {
    if (layout.ok()) {
      layout->separator = SeparatorOf(lines.subspan(first), *layout);
      layout->first_line = lines[first].number;
    }
    return layout;
  };

  if (const std::optional<Line>& header = sample.header) {
    const auto first =
        std::ranges::find_if(lines, [&](const Line& line) { return line.number > header->number; });
    if (first == lines.end() && !sample.header_is_comment) {
      return Invalid("the file lists no entries below its header");
    }
    if (first != lines.end() && IsHeaderOf(*header, sample.header_is_comment, *first)) {
      if (std::ranges::count_if(first->cells, IsIndex) >= 2) start.header_line = header->number;
      return finish(LayoutByNames(*header, {first, lines.end()}), first - lines.begin());
    }
  }
  for (size_t first = 0; first < lines.size(); ++first) {
    if (const std::optional<int64_t> place = FirstIndexPlace(lines, first)) {
      return finish(LayoutByPlaces(sample, first, *place), first);
    }
  }
  return AtLine(lines.back().number,
                Invalid("{} does not start with two indices in UTF-8 text, nor does a line above; "
                        "nodes must be numbers, not names",
                        Quoted(lines.back().whole())));
}

}  // namespace

EntryListStart FindEntryListStart(std::string_view head) {
  EntryListStart start;
  const Sample sample = TakeSample(head, start);
  start.layout = FindLayout(sample, start);
  return start;
}

}  // namespace sparsed::formats
