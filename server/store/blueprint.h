// A value taken apart into its arrays, so that it can leave the device and be put together again.
#pragma once

#include <array>

#include "proto/cpp/arrays.h"
#include "server/store/value.h"

namespace sparsed {

// A dense value has only the first. The last two are a matrix's upload map.
enum Part { kValues, kOffsets, kIndices, kMapOrder, kMapStarts };
inline constexpr std::array kParts = {kValues, kOffsets, kIndices, kMapOrder, kMapStarts};

template <typename T>
using PerPart = std::array<T, kParts.size()>;

// All that there is to a value but its elements and what can be worked out from them.
struct Blueprint {
  ValueType type;
  SpmvPlanOptions spmv;
  PerPart<ArrayType> arrays;

  int64_t bytes() const;
  // As a budget counts them.
  int64_t counted_bytes() const;
};

Blueprint BlueprintOf(const Value& value);
PerPart<DeviceArray> PartsOf(const Value& value);

// Trusts the arrays' elements.
Value Rebuild(const Blueprint& blueprint, const PerPart<DeviceArray>& parts);

}  // namespace sparsed
