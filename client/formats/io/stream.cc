#include "client/formats/io/stream.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {

absl::StatusOr<int64_t> Source::Read(void* into, int64_t bytes) {
  constexpr int64_t kLargestStep = 16 << 20;
  int64_t done = 0;
  while (done < bytes) {
    const int64_t wanted = std::min(bytes - done, kLargestStep);
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, ReadSome(static_cast<char*>(into) + done, wanted));
    if (got == 0) break;
    done += got;
  }
  return done;
}

absl::Status Source::ExpectEnd() {
  char byte = 0;
  SPARSED_ASSIGN_OR_RETURN(const int64_t got, Read(&byte, 1));
  return got == 0 ? absl::OkStatus() : Invalid("there are more bytes than the header declares");
}

}  // namespace sparsed::formats
