#include "client/formats/io/stream.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {

absl::StatusOr<int64_t> Source::Read(void* into, int64_t bytes) {
  constexpr int64_t kLargestStep = 16 << 20;
  auto done = static_cast<int64_t>(peeked_.copy(static_cast<char*>(into), bytes));
  peeked_.erase(0, done);
  while (done < bytes) {
    const int64_t wanted = std::min(bytes - done, kLargestStep);
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, ReadSome(static_cast<char*>(into) + done, wanted));
    if (got == 0) break;
    done += got;
  }
  return done;
}

absl::StatusOr<std::string_view> Source::Peek(int64_t bytes) {
  if (std::ssize(peeked_) < bytes) {
    std::string next(bytes, '\0');
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, Read(next.data(), bytes));
    next.resize(got);
    peeked_ = std::move(next);
  }
  return std::string_view(peeked_).substr(0, bytes);
}

absl::StatusOr<int64_t> Source::Discard(int64_t bytes) {
  std::array<char, 32 << 10> waste;
  int64_t done = 0;
  while (done < bytes) {
    const int64_t wanted = std::min<int64_t>(bytes - done, waste.size());
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, Read(waste.data(), wanted));
    done += got;
    if (got < wanted) break;
  }
  return done;
}

absl::Status Source::ExpectEnd() {
  char byte = 0;
  SPARSED_ASSIGN_OR_RETURN(const int64_t got, Read(&byte, 1));
  return got == 0 ? absl::OkStatus() : Invalid("there are more bytes than the header declares");
}

absl::Status WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const int64_t written = TEMP_FAILURE_RETRY(write(descriptor, bytes.data(), bytes.size()));
    if (written < 0) return absl::ErrnoToStatus(errno, "cannot write");
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

}  // namespace sparsed::formats
