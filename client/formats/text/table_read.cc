#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/io/growing_array.h"
#include "client/formats/text/cells.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/number.h"
#include "client/formats/text/table.h"
#include "client/formats/text/table_layout.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// The decimal marks seen so far. A file with both may be grouping thousands with one of them.
struct Marks {
  bool point = false;
  bool comma = false;
};

// A number such as 1,234, which is a decimal only if some other number shows that commas are.
struct Doubt {
  int64_t line = 0;
  std::string text;
};

bool MayGroupThousands(std::string_view number) {
  number.remove_prefix(number.find_first_of("0123456789,"));
  const size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number[0] != '0' && number.size() == comma + 4 &&
         std::ranges::all_of(number.substr(comma + 1), absl::ascii_isdigit);
}

// Whether a row is like 1,05 or 3,000, which nobody writes for two numbers.
bool IsOneNumberSplitByComma(std::string_view row) {
  const size_t comma = row.find(",0");
  return comma != row.npos && absl::ascii_isdigit(row[comma + 2]) &&
         ParseNumber(row.substr(0, row.find_last_not_of(" \n") + 1), ',');
}

// Parses the rows of one piece of the file.
struct Part {
  absl::Status ParseLine(const char*& cursor, const char* end) {
    ++lines;
    const char* const start = cursor;
    if (absl::ascii_isdigit(*cursor) || *cursor == '-' || HasContent(cursor)) {
      SPARSED_RETURN_IF_ERROR(ParseRow(cursor, end));
      if (layout.columns == 2 && layout.separator == ',' &&
          IsOneNumberSplitByComma({start, cursor + 1})) {
        return Invalid("{} may be one number or two; write it without the comma or the leading 0",
                       Quoted({start, cursor}));
      }
    }
    while (*cursor++ != '\n') {
    }
    return absl::OkStatus();
  }

  absl::Status ParseRow(const char*& cursor, const char* end) {
    for (int64_t i = 0; i < layout.margin; ++i) {
      const Cell cell = NextCell(cursor, layout.separator);
      if (layout.row_labels || cell.text.empty()) continue;
      return Invalid("column {} holds {}, but is empty on line {}", i + 1, Quoted(cell.text),
                     layout.first_line);
    }
    int64_t count = 0;
    bool gap = false;  // Empty cells are allowed only at the end of the row.
    cursor = SkipPadding(cursor, layout.separator);
    while (*cursor != '\n') {
      if (!ScanCell(cursor, end)) {
        const Cell cell = NextCell(cursor, layout.separator);
        if (cell.text.empty()) {
          gap = true;
          continue;
        }
        SPARSED_RETURN_IF_ERROR(ParseCell(cell));
      }
      if (gap) return EmptyCell(count);
      ++count;
    }
    if (count == layout.columns) return absl::OkStatus();
    if (gap && count < layout.columns) return EmptyCell(count);
    const bool by_comma = layout.separator == ',' && layout.columns <= 2;
    return Invalid("this row has {} value{}, but line {} has {}{}", count, count == 1 ? "" : "s",
                   layout.first_line, layout.columns,
                   by_comma ? "; if the commas are decimal marks, write points instead" : "");
  }

  // The quick path, for a plain number that tells nothing new about the decimal mark.
  bool ScanCell(const char*& cursor, const char* end) {
    const bool comma = certain_comma && layout.separator != ',' && layout.separator != kBlanks;
    double value = 0;
    const char* const after = ScanNumber(cursor, end, value, comma ? ',' : '.');
    if (after == nullptr) return false;
    if (!comma && !marks.point && std::find(cursor, after, '.') != after) return false;
    if (*after == '\n') {
      cursor = after;
    } else if (*after == layout.separator) {
      cursor = SkipPadding(after + 1, layout.separator);
    } else if (*after == ' ' && after[1] == '\n') {
      cursor = after + 1;
    } else {
      return false;
    }
    values.push_back(value);
    return true;
  }

  absl::Status ParseCell(const Cell& cell) {
    const bool comma =
        cell.text.find(',') != cell.text.npos && (cell.quoted || layout.separator != kBlanks);
    const std::optional<double> value = ParseNumber(cell.text, comma ? ',' : '.');
    if (!value) return Invalid("{}", WhyNotANumber(cell.text));
    marks.comma |= comma;
    marks.point |= cell.text.find('.') != cell.text.npos;
    if (marks.comma && marks.point) {
      return Invalid(
          "{} has a {}, but earlier numbers have a {}; use one decimal mark and no thousands "
          "separators",
          Quoted(cell.text), comma ? "comma" : "point", comma ? "point" : "comma");
    }
    if (comma && (layout.separator == ';' || !MayGroupThousands(cell.text))) {
      certain_comma = true;
    } else if (comma && !doubt) {
      doubt = Doubt{lines, std::string(cell.text)};
    }
    values.push_back(*value);
    return absl::OkStatus();
  }

  absl::Status EmptyCell(int64_t column) const {
    return Invalid("column {} is empty; write 0 or nan for a missing value",
                   layout.margin + column + 1);
  }

  TableLayout layout;
  Marks marks;
  bool certain_comma = false;
  std::optional<Doubt> doubt;
  int64_t lines = 0;
  std::vector<double> values;
};

struct Collector {
  Part NewPart() const { return {layout, marks, certain_comma}; }

  bool Agrees(const Part& part) const {
    return !(marks.point && part.marks.comma) && !(marks.comma && part.marks.point);
  }

  absl::Status Take(const Part& part, int64_t line) {
    marks.point |= part.marks.point;
    marks.comma |= part.marks.comma;
    certain_comma |= part.certain_comma;
    if (!doubt && part.doubt) doubt = Doubt{line + part.doubt->line, part.doubt->text};
    return values.Append(part.values);
  }

  TableLayout layout;
  Marks marks;
  bool certain_comma = false;
  std::optional<Doubt> doubt;
  GrowingArray values;
};

}  // namespace

absl::StatusOr<HostObject> ReadTable(Source& source, TableKind kind) {
  LineReader reader(source);
  SPARSED_ASSIGN_OR_RETURN(const TableStart start, ReadTableStart(reader, kind));
  Collector collector{start.layout};
  for (const NumberedLine& row : start.rows) {
    Part part = collector.NewPart();
    const char* cursor = row.text.data();
    SPARSED_RETURN_IF_ERROR(AtLine(row.number, part.ParseLine(cursor, cursor + row.text.size())));
    SPARSED_RETURN_IF_ERROR(collector.Take(part, row.number - 1));
  }
  SPARSED_RETURN_IF_ERROR(ParseRemainingLines(reader, collector));
  if (collector.doubt && !collector.certain_comma) {
    return AtLine(
        collector.doubt->line,
        Invalid("the comma in {} may mark decimals or thousands; write a point or nothing",
                Quoted(collector.doubt->text)));
  }

  HostDense array{{}, std::move(collector.values).Finish(DType::kF64)};
  array.shape.push_back(array.values.size() / start.layout.columns);
  if (start.layout.columns > 1) array.shape.push_back(start.layout.columns);
  return array;
}

}  // namespace sparsed::formats
