// The way from a value on the device to the messages that describe it or hold it.
#pragma once

#include "kernels/runtime/device.h"
#include "proto/cpp/arrays.h"
#include "server/objects/store.h"

namespace sparsed {

v1::ObjectKind ToMessage(Kind kind);

v1::ObjectInfo InfoOf(const Object& object);

// The types and lengths of the arrays, without their elements.
v1::Contents OutlineOf(const ValueLayout& layout);

// With the elements, as bytes or as numbers. Waits for the stream.
absl::StatusOr<v1::Contents> ContentsOf(const Value& value, bool as_numbers, Stream& stream);

// Refuses a chunk that reaches outside its array.
absl::Status CheckPlace(const v1::ChunkPlace& place, int64_t bytes, int64_t array_bytes);

}  // namespace sparsed
