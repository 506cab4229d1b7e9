#include "client/formats/text/table_layout.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/formats/text/number.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Cells = std::vector<Cell>;
using Lines = std::span<const NumberedLine>;

constexpr size_t kMaxSampleLines = 200;
constexpr size_t kMaxSampleBytes = 1 << 20;

Cells Split(const NumberedLine& line, char separator) {
  return SplitCells(line.text.c_str(), separator);
}

std::string_view WholeText(const NumberedLine& line) {
  return std::string_view(line.text).substr(0, line.text.find_last_not_of(" \n") + 1);
}

bool IsEmpty(const Cell& cell) { return cell.text.empty(); }

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// Whether the cells read 0, 1, 2 and so on, which is how pandas labels columns that have no names.
bool CountFromZero(std::span<const Cell> cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].text != std::to_string(i)) return false;
  }
  return !cells.empty();
}

absl::StatusOr<std::vector<NumberedLine>> ReadSample(LineReader& reader) {
  std::vector<NumberedLine> lines;
  std::string skipped;
  size_t bytes = 0;
  while (lines.size() < kMaxSampleLines && (bytes < kMaxSampleBytes || lines.size() < 5)) {
    SPARSED_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, reader.NextLine());
    if (!line) break;
    if (absl::StripTrailingAsciiWhitespace(std::string(*line)).find("%MatrixMarket ") < 2) {
      return AtLine(reader.line(), Invalid("a Matrix Market banner must be the first line"));
    }
    std::string text = std::string(*line) + '\n';
    if (!HasContent(text.c_str())) {
      skipped += text;
      continue;
    }
    bytes += text.size();
    lines.push_back({reader.line(), std::move(text), std::exchange(skipped, {})});
  }
  return lines;
}

// The first line that is all numbers, apart from a label. Failing that, says what is wrong with the
// first line that has anything like a number.
absl::StatusOr<size_t> FindFirstRow(Lines lines) {
  absl::Status nearest;
  for (size_t i = 0; i < lines.size(); ++i) {
    const char separator = FindSeparator(lines[i].text.c_str());
    const Cells cells = Split(lines[i], separator);
    if (cells.empty() || HasEmptyCorner(cells)) continue;
    const bool labelled = i > 0 && HasEmptyCorner(Split(lines[i - 1], separator));
    const auto wrong =
        std::find_if(cells.begin() + (labelled ? 1 : 0), cells.end(),
                     [](const Cell& cell) { return !IsEmpty(cell) && !IsNumber(cell); });
    if (wrong == cells.end()) return i;
    if (nearest.ok() && std::ranges::any_of(cells, [](const Cell& cell) {
          return !IsEmpty(cell) && ResemblesNumber(cell);
        })) {
      nearest = AtLine(lines[i].number, Invalid("{}", WhyNotANumber(wrong->text)));
    }
  }
  const std::string none =
      fmt::format("no line up to {} is a row of numbers in UTF-8 text", lines.back().number);
  return nearest.ok() ? Invalid("{}", none)
                      : Invalid("{} ({})", std::string(nearest.message()), none);
}

enum class FirstColumn { kCounts, kNames, kOther };

FirstColumn ClassifyFirstColumn(Lines rows, char separator) {
  bool from_zero = true;
  bool from_one = true;
  bool names = true;
  for (size_t i = 0; i < rows.size(); ++i) {
    const char* cursor = rows[i].text.c_str();
    const Cell cell = NextCell(cursor, separator);
    from_zero &= cell.text == std::to_string(i);
    from_one &= cell.text == std::to_string(i + 1);
    names &= !IsEmpty(cell) && !IsNumber(cell);
  }
  if (from_zero || from_one) return FirstColumn::kCounts;
  return names ? FirstColumn::kNames : FirstColumn::kOther;
}

// How many cells are empty at the start of every row, as when a sheet starts in column B.
int64_t EmptyMargin(Lines rows, char separator) {
  int64_t margin = INT64_MAX;
  for (const NumberedLine& row : rows) {
    const Cells cells = Split(row, separator);
    margin = std::min(margin, std::ranges::find_if_not(cells, IsEmpty) - cells.begin());
    if (margin == 0) break;
  }
  return margin;
}

// Whether each row is like 1,5: two integers, or one number with a decimal comma.
bool MayHaveDecimalCommas(Lines rows) {
  return std::ranges::all_of(
      rows, [](const NumberedLine& row) { return ParseNumber(WholeText(row), ',').has_value(); });
}

// Refuses rows without a header in which a comma may either part two numbers or mark decimals. In
// a .csv file that has no other separator, the extension settles it.
absl::Status CheckCommas(Lines rows, const TableLayout& layout, TableKind kind) {
  if (kind != TableKind::kCsv && layout.separator == ',' && MayHaveDecimalCommas(rows)) {
    return AtLine(rows[0].number,
                  Invalid("the comma may mark decimals or part two numbers; write a point for the "
                          "one, or a space for the other"));
  }
  if (layout.separator == ';' && layout.margin + layout.columns == 1 &&
      std::ranges::all_of(
          rows, [](const NumberedLine& row) { return row.text.find(',') != row.text.npos; })) {
    return AtLine(rows[0].number,
                  Invalid("the comma may mark decimals or part numbers; write a point for the one, "
                          "or drop the semicolon that ends the row for the other"));
  }
  return absl::OkStatus();
}

// Refuses a first row of 0, 1, 2 that pandas may have written. Where such a row is common as data,
// it is doubted only if, as from pandas, no later value is a bare integer.
absl::Status CheckNotColumnLabels(Lines rows, const TableLayout& layout, TableKind kind) {
  const bool narrow = layout.columns <= 2;
  const bool plain_text = layout.separator == kBlanks && kind == TableKind::kTxt;
  if (rows.size() < 2 || (narrow && plain_text) ||
      !CountFromZero(Split(rows[0], layout.separator))) {
    return absl::OkStatus();
  }
  const auto has_integer = [&](const NumberedLine& row) {
    return std::ranges::any_of(Split(row, layout.separator), [](const Cell& cell) {
      return IsDigits(cell.text.substr(cell.text.starts_with('-') ? 1 : 0));
    });
  };
  if ((narrow || plain_text) && std::ranges::any_of(rows.subspan(1), has_integer)) {
    return absl::OkStatus();
  }
  return AtLine(rows[0].number,
                Invalid("this row counts from 0, so it may be the column labels that pandas "
                        "writes; delete it if so, or write its first value as 0.0 if it is data"));
}

absl::Status MayBeData(const NumberedLine& line, const Cell& wrong) {
  return AtLine(line.number, Invalid("{}; if this line is a title or a header, start it with #",
                                     WhyNotANumber(wrong.text)));
}

// Refuses a line above the data that may be a row with a mistake in it.
absl::Status CheckIsTitle(const NumberedLine& line, const TableLayout& layout) {
  Cells cells = Split(line, layout.separator);
  const bool full_width = std::ssize(cells) == layout.margin + layout.columns;
  std::erase_if(cells, IsEmpty);
  const auto numbers = std::ranges::count_if(cells, IsNumber);
  if (!std::ranges::all_of(cells, ResemblesNumber) && !IsNumber(cells[0]) &&
      (!full_width || numbers == 0) && 2 * numbers <= std::ssize(cells)) {
    return absl::OkStatus();
  }
  const auto wrong = std::ranges::find_if_not(cells, IsNumber);
  if (wrong != cells.end()) return MayBeData(line, *wrong);
  return AtLine(line.number, Invalid("a cell is empty; write 0 or nan for a missing value"));
}

// Refuses a last line above the data that may be a value with a word before it. "Sensor 1" is a
// likely name, so it is doubted only right below a line that may be the header; "about 1.5" above
// a single column always is.
absl::Status CheckNotWordedValue(Lines above, int64_t width, char separator) {
  const NumberedLine& line = above.back();
  const NumberedLine& upper = above[above.size() - std::min<size_t>(above.size(), 2)];
  const bool below_header = upper.number + 1 == line.number &&
                            (width == 1 || std::ssize(Split(upper, separator)) == width);
  const auto doubted = [&](const Cell& word) {
    return IsNumber(word) && (below_header || (width == 1 && !IsDigits(word.text)));
  };
  for (const Cell& cell : width == 1 ? Cells{{WholeText(line)}} : Split(line, separator)) {
    const std::string words = std::string(cell.text) + '\n';
    if (std::ranges::any_of(SplitCells(words.c_str(), kBlanks), doubted)) {
      return MayBeData(line, cell);
    }
  }
  return absl::OkStatus();
}

// Refuses a line just above the data that names more or fewer columns than there are, where that
// suggests that the rows are not split as their writer meant.
absl::Status CheckWidth(const NumberedLine& line, Lines rows, const TableLayout& layout) {
  const int64_t names = std::ssize(Split(line, layout.separator)) - layout.margin;
  if (names == layout.columns) return absl::OkStatus();
  std::string_view doubt;
  if (names == 1 && layout.separator == ',' && MayHaveDecimalCommas(rows)) {
    doubt = ", so it may be one number with a decimal comma";
  } else if (names + 1 == layout.columns && rows.size() > 1 &&
             ClassifyFirstColumn(rows, layout.separator) == FirstColumn::kCounts) {
    doubt = ", so the first column may be row labels";
  } else if (names <= 1 || layout.separator == kBlanks) {
    return absl::OkStatus();
  }
  return AtLine(line.number,
                Invalid("the header has {} column{}, but line {} fills {}{}; if this line is a "
                        "title, start it with #",
                        names, names == 1 ? "" : "s", layout.first_line, layout.columns, doubt));
}

absl::StatusOr<TableLayout> FindLayout(Lines above, Lines rows, TableKind kind) {
  TableLayout layout{.separator = FindSeparator(rows[0].text.c_str()),
                     .first_line = rows[0].number};
  const int64_t width = std::ssize(Split(rows[0], layout.separator));
  const Cells header = above.empty() ? Cells() : Split(above.back(), layout.separator);
  layout.margin = EmptyMargin(rows, layout.separator);
  if (layout.margin == 0 && std::ssize(header) == width && HasEmptyCorner(header)) {
    if (ClassifyFirstColumn(rows, layout.separator) == FirstColumn::kOther) {
      return AtLine(above.back().number,
                    Invalid("the first column has no name, so it may be row labels; name it if it "
                            "is data, or save the table without it (index=False in pandas)"));
    }
    layout.margin = 1;
    layout.row_labels = true;
  }
  layout.columns = width - layout.margin;

  const bool has_header =
      layout.row_labels || (std::ssize(header) == width && CheckIsTitle(above.back(), layout).ok());
  // Whatever stands above a header is a title, unless it is as wide as the data and may be data.
  for (const NumberedLine& line : above.first(above.size() - (has_header ? 1 : 0))) {
    const Cells cells = Split(line, layout.separator);
    const bool like_data = std::ssize(cells) == width && ResemblesNumber(cells[layout.margin]);
    if (!has_header || like_data) SPARSED_RETURN_IF_ERROR(CheckIsTitle(line, layout));
  }
  if (!above.empty()) SPARSED_RETURN_IF_ERROR(CheckNotWordedValue(above, width, layout.separator));
  if (!has_header) {
    if (!above.empty()) SPARSED_RETURN_IF_ERROR(CheckWidth(above.back(), rows, layout));
    SPARSED_RETURN_IF_ERROR(CheckCommas(rows, layout, kind));
    SPARSED_RETURN_IF_ERROR(CheckNotColumnLabels(rows, layout, kind));
  }
  return layout;
}

}  // namespace

bool IsNumber(const Cell& cell) { return ParseNumber(cell.text) || ParseNumber(cell.text, ','); }

bool ResemblesNumber(const Cell& cell) {
  const std::string text = absl::AsciiStrToLower(std::string(cell.text));
  for (const std::string_view mark :
       {"", "na", "n/a", "<na>", "null", "none", "-", "--", "?", ".", "true", "false"}) {
    if (text == mark) return true;
  }
  if (IsNumber(cell) || (text[0] == '#' && text.size() > 1)) return true;
  // LibreOffice's error values, and the full-width digits of East Asian keyboards.
  if (text.starts_with("err:") || (text >= "\uff10" && text < "\uff1a")) return true;
  // x1 is a name, but l5 and O5 have a letter in place of the digit that it looks like.
  if (absl::ascii_isalpha(text[0]) && IsDigits(text.substr(1))) {
    return text[0] == 'l' || text[0] == 'o';
  }
  const size_t digit = text.find_first_of("0123456789");
  if (digit == text.npos) return false;
  const auto letters = std::count_if(text.begin(), text.begin() + digit, absl::ascii_isalpha);
  if (letters == 0) return digit <= 4;  // Room for a sign and a currency symbol.
  return letters == 1 && IsNumber({cell.text.substr(1)});
}

bool HasEmptyCorner(const Cells& header) {
  if (header.size() < 2 || !(IsEmpty(header[0]) || header[0].text == "Unnamed: 0")) return false;
  const auto names = std::span(header).subspan(1);
  return CountFromZero(names) || std::ranges::none_of(names, ResemblesNumber);
}

absl::StatusOr<TableStart> ReadTableStart(LineReader& reader, TableKind kind) {
  SPARSED_ASSIGN_OR_RETURN(std::vector<NumberedLine> lines, ReadSample(reader));
  if (lines.empty()) return Invalid("the file holds no numbers");
  SPARSED_ASSIGN_OR_RETURN(const size_t first, FindFirstRow(lines));
  SPARSED_ASSIGN_OR_RETURN(const TableLayout layout, FindLayout(Lines(lines).first(first),
                                                                Lines(lines).subspan(first), kind));
  lines.erase(lines.begin(), lines.begin() + first);
  return TableStart{layout, std::move(lines)};
}

}  // namespace sparsed::formats
