// Reads gzip through zlib, because libarchive does not verify gzip's checksum.
#pragma once

#include <memory>

#include "client/formats/io/input_file.h"

namespace sparsed::formats {

// The decompressed bytes of `file`, which must outlive the result.
absl::StatusOr<std::unique_ptr<Source>> OpenGzip(InputFile& file);

}  // namespace sparsed::formats
