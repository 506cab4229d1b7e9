// NumPy's .npy format, alone or as a member of an .npz archive.
#pragma once

#include <string>
#include <string_view>

#include "client/formats/io/stream.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Each reader consumes `source` to its end.
absl::StatusOr<HostDense> ReadNpy(Source& source);

// An array that is a single short ASCII string.
absl::StatusOr<std::string> ReadNpyString(Source& source);

// NumPy's name for a type, such as "<f8". Refuses bf16, which has none.
absl::StatusOr<std::string_view> NpyTypeName(DType dtype);

// Everything that precedes the bytes of a row-major array.
std::string NpyHeader(std::string_view type_name, const Shape& shape);

absl::Status WriteNpy(const HostDense& array, Sink& sink);

}  // namespace sparsed::formats
