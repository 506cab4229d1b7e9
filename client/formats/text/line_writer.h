// Formats text on all cores and writes it in order.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/formats/io/stream.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Calls format(begin, end, text) to append the text of items [begin, end), for ranges that cover
// [0, count), from several threads at once.
absl::Status WriteItems(Sink& sink, int64_t count,
                        absl::FunctionRef<void(int64_t, int64_t, std::string&)> format);

void AppendInteger(int64_t value, std::string& text);

// Appends the shortest text that gives element `i` back when read as f64 and cast to its type.
// Integers have all their digits, booleans are 0 and 1, and the 16-bit types are written as f32.
void AppendElement(const HostArray& values, int64_t i, std::string& text);

struct Extents {
  int64_t rows;
  int64_t columns;
};

// A scalar or vector is one column. Refuses a batch, which text cannot hold.
absl::StatusOr<Extents> ExtentsInText(const HostDense& array);

}  // namespace sparsed::formats
