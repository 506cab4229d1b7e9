// Whether a file's decimal mark is a point or a comma, as its numbers show it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/formats/text/cells.h"

namespace sparsed::formats {

// What a run of lines has shown. A file with both marks groups thousands with one of them.
class DecimalMarks {
 public:
  // The start of a run that follows this one.
  DecimalMarks Continued() const;

  // The mark with which to scan a plain number between these separators.
  char Expected(char separator) const {
    return mark_ == ',' && separator != ',' && separator != kBlanks ? ',' : '.';
  }

  // Whether a number that has this mark tells nothing new, so that it need not go through Parse.
  bool IsSettled(char mark) const { return certain_ && mark_ == mark; }

  // `line` counts within the run.
  absl::StatusOr<double> Parse(const Cell& cell, char separator, int64_t line);

  bool Agrees(const DecimalMarks& later) const {
    return mark_ == '\0' || later.mark_ == '\0' || mark_ == later.mark_;
  }

  // Takes in a later run, which starts after `line`.
  void Append(const DecimalMarks& later, int64_t line);

  // Refuses a whole file in which no number has settled a doubt.
  absl::Status Finish() const;

 private:
  // A number such as 1,234, which is a decimal only if some other number shows that its mark is
  // one.
  struct Doubt {
    int64_t line = 0;
    std::string text;
  };

  char mark_ = '\0';  // '.', ',' or none yet.
  bool certain_ = false;
  std::optional<Doubt> doubt_;
};

}  // namespace sparsed::formats
