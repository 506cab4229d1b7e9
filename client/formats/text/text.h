// Decides which of the text formats a file is in, and reads it.
#pragma once

#include "client/formats/file.h"
#include "client/formats/file_type.h"
#include "client/formats/io/stream.h"

namespace sparsed::formats {

// A Matrix Market banner decides, then the options, then the file's comments and header, and last
// `by_name`, which is what its extension says.
absl::StatusOr<HostObject> ReadText(Source& source, Format by_name, const ReadOptions& options);

}  // namespace sparsed::formats
