#include "client/formats/io/gzip.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>

#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

class GzipSource final : public Source {
 public:
  GzipSource(InputFile& file, gzFile stream) : file_(file), stream_(stream) {}
  ~GzipSource() override { gzclose(stream_); }

 private:
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override {
    const int got = gzread(stream_, into, bytes);
    int error = Z_OK;
    gzerror(stream_, &error);
    if (error == Z_ERRNO) return absl::ErrnoToStatus(errno, "cannot read");
    if (error == Z_BUF_ERROR) return Invalid("the gzip data is cut short");
    if (error != Z_OK) return Invalid("the gzip data is damaged or fails its checksum");
    file_.ReportProgress();
    return got;
  }

  InputFile& file_;
  gzFile stream_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenGzip(InputFile& file) {
  // zlib closes the descriptor that it is given.
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open");
  gzFile stream = gzdopen(descriptor, "rb");
  if (stream == nullptr) {
    close(descriptor);
    return absl::ResourceExhaustedError("out of memory");
  }
  gzbuffer(stream, 1 << 18);
  return std::make_unique<GzipSource>(file, stream);
}

}  // namespace sparsed::formats
