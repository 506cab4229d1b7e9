// Splits a text file into lines, holding only a window of it in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "client/formats/io/growing_array.h"
#include "client/formats/io/stream.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed::formats {

// Drops a byte-order mark and ends every line with "\n", whether the file had LF, CRLF, CR or, on
// its last line, nothing. Returned text is valid until the next call.
class LineReader {
 public:
  explicit LineReader(Source& source) : source_(source) {}

  // The whole lines within the first MiB, or else the first line. Call it first: the calls below
  // return them again.
  absl::StatusOr<std::string_view> PeekHead();

  // The next line without its "\n", which does follow it in memory. Nothing at the end.
  absl::StatusOr<std::optional<std::string_view>> NextLine();

  // The next window of whole lines, cut into pieces for threads to share. Empty at the end.
  absl::StatusOr<std::vector<std::string_view>> NextPieces();

  // How many lines NextLine has returned.
  int64_t line() const { return line_; }

 private:
  absl::Status Refill();

  Source& source_;
  GrowingArray window_;
  std::string_view lines_;  // The whole lines in the window that are not yet returned.
  int64_t whole_ = 0;       // Where the window's unfinished last line starts.
  int64_t line_ = 0;
  bool started_ = false;
  bool ended_ = false;
};

// An empty vector that has taken over the memory of `used`.
template <typename T>
std::vector<T> Recycle(std::vector<T>& used) {
  used.clear();
  return std::move(used);
}

// `status` with "line N: " before its message.
absl::Status AtLine(int64_t line, const absl::Status& status);

// Parses the rest of `reader` on all cores. A Collector has:
//   Part NewPart(Part used) const          a parser that knows what has been taken so far, and
//                                          writes to the memory of `used`, which is paged in
//   bool Agrees(const Part&) const         whether a part can follow what has been taken
//   Status Take(const Part&, int64_t line) called in file order with the line before the part
// and a Part has:
//   Status ParseLine(const char*& cursor, const char* end)   moves `cursor` past one line
//
// Parts that run side by side cannot see each other. One that fails or disagrees is therefore
// parsed again once all before it are taken, which finds the file's first error and its line.
template <typename Collector>
absl::Status ParseRemainingLines(LineReader& reader, Collector& collector) {
  struct Outcome {
    decltype(collector.NewPart({})) part;
    int64_t lines = 0;
    absl::Status status;
  };
  const auto parse = [&](std::string_view text, Outcome& slot) {
    // Neighbouring slots share a cache line, so the work happens in a local variable.
    Outcome outcome{collector.NewPart(std::move(slot.part))};
    const char* const end = text.data() + text.size();
    for (const char* cursor = text.data(); cursor != end;) {
      ++outcome.lines;
      if (absl::Status status = outcome.part.ParseLine(cursor, end); !status.ok()) {
        outcome.status = std::move(status);
        break;
      }
    }
    slot = std::move(outcome);
  };

  std::vector<Outcome> outcomes;
  for (int64_t line = reader.line();;) {
    SPARSED_ASSIGN_OR_RETURN(const std::vector<std::string_view> pieces, reader.NextPieces());
    if (pieces.empty()) return absl::OkStatus();
    outcomes.resize(std::max(outcomes.size(), pieces.size()));
    ParallelFor(std::ssize(pieces), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) parse(pieces[i], outcomes[i]);
    });
    for (size_t i = 0; i < pieces.size(); ++i) {
      Outcome& outcome = outcomes[i];
      if (!outcome.status.ok() || !collector.Agrees(outcome.part)) {
        parse(pieces[i], outcome);
        SPARSED_RETURN_IF_ERROR(AtLine(line + outcome.lines, outcome.status));
      }
      SPARSED_RETURN_IF_ERROR(collector.Take(outcome.part, line));
      line += outcome.lines;
    }
  }
}

}  // namespace sparsed::formats
