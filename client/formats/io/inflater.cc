#include "client/formats/io/inflater.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {

Inflater::Inflater(Source& packed) : packed_(packed), input_(64 << 10) {
  constexpr int kGzipOrZlib = 32 + MAX_WBITS;
  inflateInit2(&stream_, kGzipOrZlib);  // If this fails, so does inflate.
}

absl::StatusOr<int64_t> Inflater::ReadSome(void* into, int64_t bytes) {
  stream_.next_out = static_cast<Bytef*>(into);
  stream_.avail_out = bytes;
  while (stream_.avail_out == bytes) {
    if (stream_.avail_in == 0) {
      SPARSED_ASSIGN_OR_RETURN(stream_.avail_in, packed_.Read(input_.data(), std::ssize(input_)));
      stream_.next_in = input_.data();
      taken_ += stream_.avail_in;
    }
    if (between_streams_) {
      if (stream_.avail_in == 0) break;
      // Some writers fill their last block with zeros.
      for (; stream_.avail_in > 0 && *stream_.next_in == 0; --stream_.avail_in) ++stream_.next_in;
      if (stream_.avail_in == 0) continue;
      inflateReset(&stream_);
    }
    const int result = inflate(&stream_, Z_NO_FLUSH);
    between_streams_ = result == Z_STREAM_END;
    if (result != Z_OK && result != Z_STREAM_END) {
      return Invalid("the compressed data {} at byte {}",
                     result == Z_BUF_ERROR ? "is cut short" : "is damaged or fails its checksum",
                     taken_ - stream_.avail_in);
    }
  }
  return bytes - stream_.avail_out;
}

}  // namespace sparsed::formats
