#include "client/formats/io/unpack.h"

#include "client/formats/io/inflater.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {

absl::StatusOr<int64_t> InflationLimit::ReadSome(void* into, int64_t bytes) {
  SPARSED_ASSIGN_OR_RETURN(const int64_t got, unpacked_.Read(into, bytes));
  given_ += got;
  if (given_ <= kFreeBytes + kMaxRatio * file_.bytes_read()) return got;
  return Invalid(
      "the first {} inflate to {}, more than {} times as much; if that is right, decompress the "
      "file first",
      FormatBytes(file_.bytes_read()), FormatBytes(given_), kMaxRatio);
}

absl::StatusOr<std::unique_ptr<Decompressed>> Decompressed::Open(Source& packed,
                                                                 const InputFile& file) {
  std::unique_ptr<Decompressed> result(new Decompressed);
  SPARSED_ASSIGN_OR_RETURN(const std::string_view magic, packed.Peek(2));
  if (magic == "\x1f\x8b") result->gzip_ = std::make_unique<Inflater>(packed);
  SPARSED_ASSIGN_OR_RETURN(result->filters_,
                           ArchiveReader::OpenCompressed(result->gzip_ ? *result->gzip_ : packed));
  result->limit_ = std::make_unique<InflationLimit>(*result->filters_, file);
  return result;
}

}  // namespace sparsed::formats
