// The safetensors format: one dense tensor, or the sparse layout of docs/formats.md.
#pragma once

#include "client/cpp/host_object.h"
#include "client/formats/io/stream.h"

namespace sparsed::formats {

absl::StatusOr<HostObject> ReadSafetensors(Source& source);

absl::Status WriteSafetensors(const HostObject& object, Sink& sink);

}  // namespace sparsed::formats
