// Between objects in the client's memory and the messages that describe or hold them.
#pragma once

#include "kernels/core/host_object.h"
#include "proto/cpp/arrays.h"

namespace sparsed {

// They share the object's elements.
PerArray<HostArray> ArraysOf(const HostObject& object);

// Without `with_elements`, only the types and lengths of the arrays.
v1::Contents ToMessage(const HostObject& object, bool with_elements);

// An array that comes without its elements is allocated, and left for chunks to fill.
absl::StatusOr<HostObject> FromMessage(const v1::Contents& contents);

}  // namespace sparsed
