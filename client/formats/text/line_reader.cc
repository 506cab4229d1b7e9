#include "client/formats/text/line_reader.h"

#include <algorithm>
#include <cstring>

#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr int64_t kPieceBytes = 128 << 10;
constexpr int64_t kPiecesPerCore = 8;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Turns the CR of a CRLF into a space and any other CR into LF, so that no byte has to move.
void UnifyLineEnds(char* begin, char* end) {
  while ((begin = static_cast<char*>(std::memchr(begin, '\r', end - begin))) != nullptr) {
    *begin = begin + 1 != end && begin[1] == '\n' ? ' ' : '\n';
  }
}

}  // namespace

absl::Status LineReader::Refill() {
  if (!lines_.empty() || ended_) return absl::OkStatus();
  int64_t size = window_.bytes() - whole_;
  if (size > 0) std::memmove(window_.data(), window_.data() + whole_, size);
  for (whole_ = 0; whole_ == 0 && !ended_;) {
    const int64_t wanted = kPieceBytes * kPiecesPerCore * CoreCount();
    SPARSED_RETURN_IF_ERROR(window_.Resize(size + wanted));
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, source_.Read(window_.data() + size, wanted));
    const std::string_view fresh(window_.data() + size, got);
    ended_ = got < wanted;
    if (ended_) {
      size += got;
      if (size > 0 && window_.data()[size - 1] != '\n') window_.data()[size++] = '\n';
      whole_ = size;
    } else {
      // A CR in the last byte does not count, because it may be the first half of a CRLF.
      const size_t last = fresh.find_last_of("\r\n", got - (fresh.back() == '\r' ? 2 : 1));
      if (last != fresh.npos) whole_ = size + last + 1;
      size += got;
    }
  }
  SPARSED_RETURN_IF_ERROR(window_.Resize(size));
  UnifyLineEnds(window_.data(), window_.data() + whole_);
  lines_ = std::string_view(window_.data(), whole_);
  while (!started_ && lines_.starts_with(kByteOrderMark)) {
    lines_.remove_prefix(kByteOrderMark.size());
  }
  started_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> LineReader::PeekHead() {
  SPARSED_RETURN_IF_ERROR(Refill());
  // The window of one core, less a byte-order mark and half a CRLF, is the same on any machine.
  const size_t last = lines_.rfind('\n', kPieceBytes * kPiecesPerCore - 8);
  return lines_.substr(0, (last == lines_.npos ? lines_.find('\n') : last) + 1);
}

absl::StatusOr<std::optional<std::string_view>> LineReader::NextLine() {
  SPARSED_RETURN_IF_ERROR(Refill());
  if (lines_.empty()) return std::nullopt;
  const std::string_view line = lines_.substr(0, lines_.find('\n'));
  lines_.remove_prefix(line.size() + 1);
  ++line_;
  return line;
}

absl::StatusOr<std::vector<std::string_view>> LineReader::NextPieces() {
  SPARSED_RETURN_IF_ERROR(Refill());
  std::vector<std::string_view> pieces;
  while (!lines_.empty()) {
    const size_t last = lines_.find('\n', std::min<size_t>(kPieceBytes, lines_.size() - 1));
    pieces.push_back(lines_.substr(0, last + 1));
    lines_.remove_prefix(last + 1);
  }
  return pieces;
}

absl::Status AtLine(int64_t line, const absl::Status& status) {
  return status.ok() ? status : WithContext(status, fmt::format("line {}", line));
}

}  // namespace sparsed::formats
