#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/io/growing_array.h"
#include "client/formats/text/cells.h"
#include "client/formats/text/decimal_marks.h"
#include "client/formats/text/integers.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/number.h"
#include "client/formats/text/table.h"
#include "client/formats/text/table_layout.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// Whether a row is like "1,05", "3,000.5" or "3 000", which nobody writes for two numbers.
bool IsOneNumberSplit(const char* row, char separator) {
  const auto skip_digits = [](const char* cursor) {
    while (absl::ascii_isdigit(*cursor)) ++cursor;
    return cursor;
  };
  const char* const split = skip_digits(row + (*row == '-' ? 1 : 0));
  if (split == row || *split != separator || split[1] != '0') return false;
  const int64_t digits = skip_digits(split + 1) - (split + 1);
  return separator == ',' ? digits > 1 : separator == kBlanks && digits == 3;
}

// Whether a line without content is like ",,": a spreadsheet's empty row, or a row of NaN that
// pandas wrote.
bool IsSeparatorsAlone(const char* line, char separator) {
  const std::string_view text(line, std::strcspn(line, "#%\n"));
  return separator != kBlanks && line[text.size()] == '\n' && text.find(separator) != text.npos;
}

// Parses the rows of one piece of the file.
struct Part {
  absl::Status ParseLine(const char*& cursor, const char* end) {
    ++lines;
    const char* const start = cursor;
    if (absl::ascii_isdigit(*cursor) || *cursor == '-' || HasContent(cursor)) {
      if (below_separators) {
        return Invalid(
            "the row of separators alone above this one may be empty, or a row of missing values; "
            "delete it, or write nan in each column");
      }
      SPARSED_RETURN_IF_ERROR(ParseRow(cursor, end));
      if (layout.columns == 2 && IsOneNumberSplit(start, layout.separator)) {
        return Invalid("{} may be one number or two; drop the separator or the 0 after it",
                       Quoted({start, cursor}));
      }
    } else if (IsSeparatorsAlone(cursor, layout.separator)) {
      below_separators = true;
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
        SPARSED_ASSIGN_OR_RETURN(const double value, marks.Parse(cell, layout.separator, lines));
        Keep(value, cell.text);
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
    const char mark = marks.Expected(layout.separator);
    double value = 0;
    const char* const after = ScanNumber(cursor, end, value, mark);
    if (after == nullptr) return false;
    const std::string_view text(cursor, after);
    if (!marks.IsSettled(mark) && std::find(cursor, after, mark) != after) return false;
    if (*after == '\n') {
      cursor = after;
    } else if (*after == layout.separator) {
      cursor = SkipPadding(after + 1, layout.separator);
    } else if (*after == ' ' && after[1] == '\n') {
      cursor = after + 1;
    } else {
      return false;
    }
    Keep(value, text);
    return true;
  }

  void Keep(double value, std::string_view text) {
    if (MayBeRounded(value) && IsRoundedInteger(text, value)) {
      beyond_i64 |= !rounded.Add(std::ssize(values), text);
    }
    values.push_back(value);
  }

  absl::Status EmptyCell(int64_t column) const {
    return Invalid("column {} is empty; write 0 or nan for a missing value",
                   layout.margin + column + 1);
  }

  TableLayout layout;
  DecimalMarks marks;
  bool below_separators = false;  // Whether a row of separators alone has been passed.
  int64_t lines = 0;
  std::vector<double> values;
  RoundedIntegers rounded;
  bool beyond_i64 = false;
};

struct Collector {
  Part NewPart(Part used) const {
    return {.layout = layout,
            .marks = marks.Continued(),
            .below_separators = below_separators,
            .values = Recycle(used.values)};
  }

  bool Agrees(const Part& part) const {
    if (below_separators && !part.values.empty()) return false;
    return marks.Agrees(part.marks);
  }

  absl::Status Take(const Part& part, int64_t line) {
    marks.Append(part.marks, line);
    rounded.Append(part.rounded, values.bytes() / SizeOf(DType::kF64));
    beyond_i64 |= part.beyond_i64;
    below_separators |= part.below_separators;
    return values.Append(part.values);
  }

  TableLayout layout;
  DecimalMarks marks;
  GrowingArray values;
  RoundedIntegers rounded;
  bool beyond_i64 = false;
  bool below_separators = false;
};

}  // namespace

absl::StatusOr<HostObject> ReadTable(LineReader& reader, TableKind kind) {
  SPARSED_ASSIGN_OR_RETURN(const TableStart start, ReadTableStart(reader, kind));
  Collector collector{start.layout};
  for (const NumberedLine& row : start.rows) {
    Part part = collector.NewPart({});
    const std::string text = row.skipped + row.text;
    const char* const end = text.data() + text.size();
    for (const char* cursor = text.data(); cursor != end;) {
      SPARSED_RETURN_IF_ERROR(AtLine(row.number, part.ParseLine(cursor, end)));
    }
    SPARSED_RETURN_IF_ERROR(collector.Take(part, row.number - part.lines));
  }
  SPARSED_RETURN_IF_ERROR(ParseRemainingLines(reader, collector));
  SPARSED_RETURN_IF_ERROR(collector.marks.Finish());

  HostDense array{{}, std::move(collector.values).Finish(DType::kF64)};
  if (!collector.rounded.empty() && !collector.beyond_i64) {
    // Beside a fraction they are real numbers, which round as any decimal does.
    absl::StatusOr<HostArray> integers = collector.rounded.Restore(array.values);
    if (!absl::IsInvalidArgument(integers.status())) {
      SPARSED_ASSIGN_OR_RETURN(array.values, std::move(integers));
    }
  }
  array.shape.push_back(array.values.size() / start.layout.columns);
  if (start.layout.columns > 1) array.shape.push_back(start.layout.columns);
  return array;
}

}  // namespace sparsed::formats
