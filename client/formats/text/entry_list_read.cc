#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "client/formats/check.h"
#include "client/formats/io/growing_array.h"
#include "client/formats/text/decimal_marks.h"
#include "client/formats/text/entry_list.h"
#include "client/formats/text/integers.h"
#include "client/formats/text/number.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// The weight in what NetworkX's write_edgelist puts after an edge: {} or {'weight': 2.5}.
absl::StatusOr<double> ParseAttributes(const char* cursor) {
  size_t size = 0;
  while (cursor[size] != '\n') ++size;
  const absl::string_view whole = absl::StripAsciiWhitespace({cursor, size});
  if (whole == "{}") return 1;
  absl::string_view text = whole;
  if (absl::ConsumePrefix(&text, "{'weight': ") && absl::ConsumeSuffix(&text, "}")) {
    // NumPy 2 spells a scalar as np.float64(2.5).
    if (absl::ConsumePrefix(&text, "np.") && absl::ConsumeSuffix(&text, ")")) {
      text.remove_prefix(text.find('(') + 1);
    }
    if (const std::optional<double> weight = ParseNumber(std::string(text))) return *weight;
  }
  return Invalid(
      "expected {{}} or a weight alone, not {}; save the graph with "
      "networkx.write_weighted_edgelist",
      Quoted(std::string(whole)));
}

// Whether an index such as 1.2346e+05 has a fraction, and fewer digits than its integer.
bool LacksDigits(std::string_view text, double index) {
  const std::string_view mantissa = text.substr(0, text.find_first_of("eEdD"));
  return mantissa.size() < text.size() && mantissa.find_first_of(".,") != std::string_view::npos &&
         index >= std::pow(10.0, std::ranges::count_if(mantissa, absl::ascii_isdigit));
}

// Parses the entries of one piece of the file.
struct Part {
  absl::Status ParseLine(const char*& cursor, const char* end) {
    ++lines;
    if (!(plain && ScanEntry(cursor, end)) && HasContent(cursor)) {
      SPARSED_RETURN_IF_ERROR(ParseEntry(cursor));
    }
    while (*cursor++ != '\n') {
    }
    return absl::OkStatus();
  }

  // The quick path, for plain digits that are in range and a plain value. Moves to the line's end,
  // or leaves the whole line to ParseEntry.
  bool ScanEntry(const char*& start, const char* end) {
    const char* cursor = SkipPadding(start, layout.separator);
    int32_t row = 0;
    int32_t column = 0;
    if (!ScanIndex(cursor, row) || !ScanSeparator(cursor) || !ScanIndex(cursor, column)) {
      return false;
    }
    double value = 1;
    if (layout.value != EntryLayout::kNone) {
      if (!ScanSeparator(cursor)) return false;
      const char mark = marks.Expected(layout.separator);
      const char* const after = ScanNumber(cursor, end, value, mark);
      if (after == nullptr || MayBeRounded(value)) return false;
      if (!marks.IsSettled(mark) && std::find(cursor, after, mark) != after) return false;
      cursor = after;
    }
    cursor = SkipPadding(cursor, kBlanks);
    if (*cursor != '\n') return false;
    Keep(row, column, value);
    start = cursor;
    return true;
  }

  bool ScanIndex(const char*& cursor, int32_t& index) const {
    const char* const first = cursor;
    int64_t number = 0;
    for (; *cursor >= '0' && *cursor <= '9' && number < kMaxDimension; ++cursor) {
      number = number * 10 + (*cursor - '0');
    }
    index = static_cast<int32_t>(number - base);
    return cursor != first && number >= base && number < kMaxDimension;
  }

  bool ScanSeparator(const char*& cursor) const {
    if (*cursor != layout.separator && (*cursor != '\t' || layout.separator != kBlanks)) {
      return false;
    }
    cursor = SkipPadding(cursor + 1, layout.separator);
    return true;
  }

  absl::Status ParseEntry(const char* cursor) {
    int32_t row = 0;
    int32_t column = 0;
    double value = 1;
    for (int64_t place = 0; place < layout.cells; ++place) {
      const Cell cell = NextCell(cursor, layout.separator);
      const bool is_read = place == layout.row || place == layout.column || place == layout.value;
      // Between blanks, a missing cell moves the later ones.
      if (cell.text.empty() && (is_read || (layout.separator == kBlanks && !cell.quoted))) {
        return Invalid("column {} is empty, but {} has {}", place + 1, Model(), layout.cells);
      }
      if (place < layout.margin && !cell.text.empty()) {
        return Invalid("column {} holds {}, but is empty on line {}", place + 1, Quoted(cell.text),
                       layout.first_line);
      }
      if (place == layout.value) {
        SPARSED_ASSIGN_OR_RETURN(value, ParseValue(cell));
      } else if (is_read) {
        SPARSED_ASSIGN_OR_RETURN((place == layout.row ? row : column), ParseIndex(cell));
      }
    }
    if (layout.attributes) {
      SPARSED_ASSIGN_OR_RETURN(value, ParseAttributes(cursor));
    }
    while (!layout.attributes && *cursor != '\n') {
      const Cell extra = NextCell(cursor, layout.separator);
      if (extra.text.empty()) continue;
      return Invalid("{} follows the {} columns that {} has", Quoted(extra.text), layout.cells,
                     Model());
    }
    Keep(row, column, value);
    return absl::OkStatus();
  }

  // Programs that hold indices as floating point write 3.0 or 3e+00.
  absl::StatusOr<int32_t> ParseIndex(const Cell& cell) {
    const absl::StatusOr<double> number = marks.Parse(cell, layout.separator, lines);
    if (!number.ok()) return WithContext(number.status(), "expected an index");
    if (*number != std::trunc(*number)) return Invalid("{} is not an index", Quoted(cell.text));
    if (*number < base) {
      return Invalid("index {} is out of range: they count from {}{}", Escaped(cell.text), base,
                     *number == 0 ? "; pass --base 0 if they count from 0" : "");
    }
    if (*number - base >= kMaxDimension) {
      return Invalid(
          "index {} is out of range: a matrix has at most {} rows and columns; number the nodes "
          "anew, without gaps",
          Quoted(cell.text), kMaxDimension);
    }
    if (LacksDigits(cell.text, *number)) {
      return Invalid(
          "index {} may have been rounded; save all its digits, as MATLAB's writematrix "
          "does, or R after options(scipen = 99)",
          Quoted(cell.text));
    }
    return static_cast<int32_t>(*number - base);
  }

  absl::StatusOr<double> ParseValue(const Cell& cell) {
    SPARSED_ASSIGN_OR_RETURN(const double value, marks.Parse(cell, layout.separator, lines));
    if (!IsRoundedInteger(cell.text, value)) return value;
    return Invalid("f64 cannot hold the integer {} exactly", Quoted(cell.text));
  }

  void Keep(int32_t row, int32_t column, double value) {
    rows.push_back(row);
    columns.push_back(column);
    last_row = std::max(last_row, row);
    last_column = std::max(last_column, column);
    if (weighted) values.push_back(value);
  }

  // What sets the number of columns, for a message.
  std::string Model() const {
    return layout.named ? "the header" : fmt::format("line {}", layout.first_line);
  }

  EntryLayout layout;
  int base = 0;
  bool weighted = false;
  bool plain = false;  // Whether a line is its row, its column and any value, in that order.
  DecimalMarks marks;
  int64_t lines = 0;
  int32_t last_row = 0;
  int32_t last_column = 0;
  std::vector<int32_t> rows;
  std::vector<int32_t> columns;
  std::vector<double> values;
};

struct Collector {
  Part NewPart(Part used) const {
    return {.layout = layout,
            .base = base,
            .weighted = weighted(),
            .plain = layout.row == 0 && layout.column == 1 && layout.cells == (weighted() ? 3 : 2),
            .marks = marks.Continued(),
            .rows = Recycle(used.rows),
            .columns = Recycle(used.columns),
            .values = Recycle(used.values)};
  }

  bool Agrees(const Part& part) const { return marks.Agrees(part.marks); }

  absl::Status Take(const Part& part, int64_t line) {
    marks.Append(part.marks, line);
    last_row = std::max(last_row, part.last_row);
    last_column = std::max(last_column, part.last_column);
    SPARSED_RETURN_IF_ERROR(rows.Append(part.rows));
    SPARSED_RETURN_IF_ERROR(columns.Append(part.columns));
    return values.Append(part.values);
  }

  bool weighted() const { return layout.value != EntryLayout::kNone || layout.attributes; }

  EntryLayout layout;
  int base = 0;
  DecimalMarks marks;
  int32_t last_row = 0;
  int32_t last_column = 0;
  GrowingArray rows;
  GrowingArray columns;
  GrowingArray values;
};

// Refuses a first line that fits as "rows columns entries" or as "nodes edges", which many programs
// write above their lists.
absl::Status CheckFirstIsEntry(const HostSparse& matrix, const Collector& read) {
  const std::span<const int32_t> rows = matrix.row_indices.As<int32_t>();
  const std::span<const int32_t> columns = matrix.column_indices.As<int32_t>();
  const int64_t later = std::ssize(rows) - 1;
  if (later < 1 || rows[0] != read.last_row || read.layout.named) return absl::OkStatus();
  int64_t loops = 0;
  int32_t last = 0;
  for (int64_t i = 1; i <= later; ++i) {
    loops += static_cast<int>(rows[i] == columns[i]);
    last = std::max({last, rows[i], columns[i]});
  }
  // An edge that is listed in both directions may count once.
  const auto counts = [&](double edges) {
    return edges == later || (later > 2 && (2 * edges == later || 2 * edges == later + loops));
  };
  const bool fits =
      read.weighted()
          ? columns[0] == read.last_column && counts(matrix.values.As<double>()[0])
          : (later > 2 ? last <= rows[0] : last < rows[0]) && counts(columns[0] + read.base);
  if (!fits) return absl::OkStatus();
  return AtLine(read.layout.first_line,
                Invalid("this line may give the size and the number of entries; start it with # "
                        "if so, or put a header such as row,col{} above it",
                        read.weighted() ? ",value" : ""));
}

}  // namespace

absl::StatusOr<HostObject> ReadEntryList(LineReader& reader, const EntryListStart& start,
                                         EntryListOptions options) {
  SPARSED_RETURN_IF_ERROR(start.layout.status());
  SPARSED_RETURN_IF_ERROR(AtLine(start.counts_line, CheckDimensions(start.nodes, start.nodes)));
  while (reader.line() + 1 < start.layout->first_line) {
    SPARSED_RETURN_IF_ERROR(reader.NextLine().status());
  }
  Collector collector{*start.layout, options.base};
  SPARSED_RETURN_IF_ERROR(ParseRemainingLines(reader, collector));
  SPARSED_RETURN_IF_ERROR(collector.marks.Finish());

  HostSparse matrix{.format = SparseFormat::kCoo,
                    .rows = collector.last_row + 1,
                    .columns = collector.last_column + 1,
                    .row_indices = std::move(collector.rows).Finish(DType::kI32),
                    .column_indices = std::move(collector.columns).Finish(DType::kI32),
                    .values = std::move(collector.values).Finish(DType::kF64)};
  const int64_t entries = matrix.row_indices.size();
  if (entries < start.edges) {
    return Invalid(
        "the file is cut short: line {} declares {} edges, but {} follow; delete that line if "
        "this is meant",
        start.counts_line, start.edges, entries);
  }
  if (!collector.weighted()) {
    SPARSED_ASSIGN_OR_RETURN(matrix.values, HostArray::Allocate(DType::kF64, entries));
    const std::span<double> values = matrix.values.As<double>();
    ParallelForEach(entries, [&](int64_t i) { values[i] = 1; });
  }
  SPARSED_RETURN_IF_ERROR(CheckFirstIsEntry(matrix, collector));
  // The last nodes may have no edges.
  if (options.square)
    matrix.rows = matrix.columns = std::max({matrix.rows, matrix.columns, start.nodes});
  return matrix;
}

}  // namespace sparsed::formats
