// The safetensors format: a dense tensor, or the sparse layout of docs/formats.md.
#pragma once

#include "client/formats/io/input_file.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

absl::StatusOr<HostObject> ReadSafetensors(Source& source);

// One of any number of tensors. The others are not read.
absl::StatusOr<HostObject> ReadTensor(InputFile& file, const std::string& name);

absl::Status WriteSafetensors(const HostObject& object, Sink& sink);

}  // namespace sparsed::formats
