// Checks an operand before a kernel trusts its size.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/core/text.h"
#include "kernels/runtime/device_array.h"

namespace sparsed {

// An empty array passes for any type.
inline absl::Status CheckArray(std::string_view name, const DeviceArray& array, DType dtype,
                               int64_t size) {
  if (array.size() != size) return Invalid("{} has {} values, not {}", name, array.size(), size);
  if (array.empty() || array.dtype() == dtype) return absl::OkStatus();
  return Invalid("{} is {}, not {}", name, DTypeName(array.dtype()), DTypeName(dtype));
}

}  // namespace sparsed
