// Dense data as rows of text: .csv and .txt.
#pragma once

#include "client/formats/io/stream.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Either kind is read with any separator. Commas are written for kCsv and spaces for kTxt.
enum class TableKind { kCsv, kTxt };

// Gives a matrix, or a vector if there is one column. It is f64, or i64 if all its values are
// integers and f64 would round one.
absl::StatusOr<HostObject> ReadTable(Source& source, TableKind kind);

absl::Status WriteTable(const HostDense& array, TableKind kind, Sink& sink);

}  // namespace sparsed::formats
