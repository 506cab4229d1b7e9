// Inflates deflated data through zlib. libarchive can too, but does not verify gzip's checksum.
#pragma once

#include <zlib.h>

#include <vector>

#include "client/formats/io/stream.h"

namespace sparsed::formats {

// The inflated bytes of `packed`, which must outlive this. Streams may follow one another.
class Inflater final : public Source {
 public:
  // Takes both gzip's wrapper and zlib's.
  explicit Inflater(Source& packed);
  ~Inflater() override { inflateEnd(&stream_); }

 private:
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;

  Source& packed_;
  std::vector<Bytef> input_;
  z_stream stream_ = {};
  int64_t taken_ = 0;
  bool between_streams_ = false;
};

}  // namespace sparsed::formats
