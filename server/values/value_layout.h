// A value taken apart into its arrays, so that it can leave the device and be put together again.
#pragma once

#include <array>

#include "proto/cpp/arrays.h"
#include "server/values/value.h"

namespace sparsed {

// A dense value has only the first. The last two are a matrix's upload map.
enum ValueArray { kValues, kOffsets, kIndices, kMapOrder, kMapStarts };
inline constexpr std::array kValueArrays = {kValues, kOffsets, kIndices, kMapOrder, kMapStarts};

template <typename T>
using PerValueArray = std::array<T, kValueArrays.size()>;

// All that there is to a value but its elements and what can be worked out from them.
struct ValueLayout {
  ValueType type;
  SpmvPlanOptions spmv;
  PerValueArray<ArrayType> arrays;

  int64_t bytes() const;
  // As a budget counts them.
  int64_t counted_bytes() const;
};

ValueLayout ValueLayoutOf(const Value& value);
// A sharded matrix has none.
PerValueArray<DeviceArray> ValueArraysOf(const Value& value);
// Some bytes of one of them, also if it is sharded. Waits.
absl::Status CopyToHost(const Value& value, ValueArray which, int64_t offset,
                        std::span<std::byte> to, Stream& stream);

// Trusts the arrays' elements.
Value Rebuild(const ValueLayout& layout, const PerValueArray<DeviceArray>& arrays);

}  // namespace sparsed
