// Dense data as rows of text: .csv, .tsv and .txt.
#pragma once

#include "client/formats/io/stream.h"
#include "client/formats/text/line_reader.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Each kind is read with any separator. They are written with commas, tabs and spaces.
enum class TableKind { kCsv, kTsv, kTxt };

// Gives a matrix, or a vector if there is one column. It is f64, or i64 if all its values are
// integers and f64 would round one.
absl::StatusOr<HostObject> ReadTable(LineReader& reader, TableKind kind);

absl::Status WriteTable(const HostDense& array, TableKind kind, Sink& sink);

}  // namespace sparsed::formats
