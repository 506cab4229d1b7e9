// The element types of binary files, and how they become ours.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/io/stream.h"
#include "kernels/core/host_array.h"
#include "kernels/core/shape.h"

namespace sparsed::formats {

struct ElementType {
  enum class Kind { kFloat, kBrainFloat, kSigned, kUnsigned, kBool };

  Kind kind = Kind::kFloat;
  int bytes = 8;  // 1, 2, 4 or 8; floats have at least 2.
  bool big_endian = false;
};

// Reads `count` elements, at most kMaxElements. Our own types are kept. Other integers become the
// narrower of i32 and i64 that covers their type; u64 becomes i64, or f64 if some are beyond that
// and all are exact there.
absl::StatusOr<HostArray> ReadElements(Source& source, ElementType type, int64_t count);

// Integers and booleans become f64 if every value is exact there, and 16-bit floats become f32.
absl::StatusOr<HostArray> AsSparseValues(const HostArray& elements);

// Reorders the elements of an array whose first index varies fastest.
absl::StatusOr<HostArray> FromFortranOrder(const HostArray& from, const Shape& shape);

// The first few of a file's array names, quoted, for a message.
std::string ListNames(const std::vector<std::string>& names);

}  // namespace sparsed::formats
