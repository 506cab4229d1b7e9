// Dense data as rows of text: .csv and .txt.
#pragma once

#include "client/cpp/host_object.h"
#include "client/formats/io/stream.h"

namespace sparsed::formats {

// Either kind is read with any separator. Commas are written for kCsv and spaces for kTxt.
enum class TableKind { kCsv, kTxt };

// Gives an f64 matrix, or a vector if there is one column.
absl::StatusOr<HostObject> ReadTable(Source& source, TableKind kind);

absl::Status WriteTable(const HostDense& array, TableKind kind, Sink& sink);

}  // namespace sparsed::formats
