#include "client/formats/text/decimal_marks.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/number.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

bool MayGroupThousands(std::string_view number, char mark) {
  number.remove_prefix(number.find_first_of("0123456789,."));
  const size_t at = number.find(mark);
  return at >= 1 && at <= 3 && number[0] != '0' && number.size() == at + 4 &&
         std::ranges::all_of(number.substr(at + 1), absl::ascii_isdigit);
}

}  // namespace

DecimalMarks DecimalMarks::Continued() const {
  DecimalMarks next;
  next.mark_ = mark_;
  next.certain_ = certain_;
  return next;
}

absl::StatusOr<double> DecimalMarks::Parse(const Cell& cell, char separator, int64_t line) {
  const bool comma = cell.text.find(',') != cell.text.npos && (cell.quoted || separator != kBlanks);
  const char mark = comma ? ',' : '.';
  const std::optional<double> value = ParseNumber(cell.text, mark);
  if (!value) return Invalid("{}", WhyNotANumber(cell.text));
  if (cell.text.find(mark) == cell.text.npos) return *value;
  if (mark_ != '\0' && mark_ != mark) {
    return Invalid(
        "{} has a {}, but earlier numbers have a {}; use one decimal mark and no thousands "
        "separators",
        Quoted(cell.text), comma ? "comma" : "point", comma ? "point" : "comma");
  }
  mark_ = mark;
  // Spreadsheets separate with semicolons where the comma marks decimals.
  const char usual = separator == ';' ? ',' : '.';
  if (mark == usual || !MayGroupThousands(cell.text, mark)) {
    certain_ = true;
  } else if (!doubt_) {
    doubt_ = Doubt{line, std::string(cell.text)};
  }
  return *value;
}

void DecimalMarks::Append(const DecimalMarks& later, int64_t line) {
  if (mark_ == '\0') mark_ = later.mark_;
  certain_ |= later.certain_;
  if (!doubt_ && later.doubt_) doubt_ = Doubt{line + later.doubt_->line, later.doubt_->text};
}

absl::Status DecimalMarks::Finish() const {
  if (!doubt_ || certain_) return absl::OkStatus();
  return AtLine(doubt_->line,
                Invalid("the {} in {} may mark decimals or thousands; add a 0 after the last digit "
                        "for decimals, or drop the mark for thousands",
                        mark_ == ',' ? "comma" : "point", Quoted(doubt_->text)));
}

}  // namespace sparsed::formats
