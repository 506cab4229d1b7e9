// The Matrix Market exchange format.
#pragma once

#include "client/formats/io/stream.h"
#include "client/formats/text/line_reader.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// A coordinate matrix gives COO in file order, each mirrored entry right after its original. An
// array gives a dense matrix, or a vector if it has one column, and a vector of either kind gives a
// dense vector. Values are f64, but dense ones that are declared as integers, and are i64, stay so.
absl::StatusOr<HostObject> ReadMatrixMarket(LineReader& reader);

// Writes a general matrix. A dense vector is written as one column, which every reader knows.
absl::Status WriteMatrixMarket(const HostObject& object, Sink& sink);

}  // namespace sparsed::formats
