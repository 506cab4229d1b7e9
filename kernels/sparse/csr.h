// Sparse matrices in a device's memory.
#pragma once

#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/core/shape.h"
#include "kernels/runtime/device_array.h"

namespace sparsed {

// Where a matrix's entries are. Columns are in range and rise strictly within each row: kernels
// rely on that, so a pattern from outside must come through Assemble (kernels/ops/assemble.h).
struct CsrPattern {
  int64_t rows = 0;
  int64_t columns = 0;
  DeviceArray offsets;  // rows + 1 of them; i32, or i64 past 2^31 - 1 entries.
  DeviceArray indices;  // The column of each entry, i32.

  int64_t entries() const { return indices.size(); }
  int64_t bytes() const { return offsets.bytes() + indices.bytes(); }
};

struct Csr {
  CsrPattern pattern;
  DeviceArray values;  // f32 or f64.
};

// Offsets of either width, for code that reads too few of them to be compiled for each.
class OffsetsView {
 public:
  OffsetsView() = default;
  explicit OffsetsView(const DeviceArray& offsets, int64_t first = 0)
      : data_(offsets.data() + first * SizeOf(offsets.dtype())),
        wide_(offsets.dtype() == DType::kI64) {}

  SPARSED_HOST_DEVICE int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<int64_t*>(data_)[i] : static_cast<int32_t*>(data_)[i];
  }
  SPARSED_HOST_DEVICE void Set(int64_t i, int64_t offset) const {
    if (wide_) {
      static_cast<int64_t*>(data_)[i] = offset;
    } else {
      static_cast<int32_t*>(data_)[i] = static_cast<int32_t>(offset);
    }
  }

 private:
  void* data_ = nullptr;
  bool wide_ = false;
};

// Entries as they arrive: unchecked, in any order, perhaps with duplicates. Each array is i32 or
// i64, and the one that the format does not use is empty.
struct RawPattern {
  SparseFormat format = SparseFormat::kCsr;
  int64_t rows = 0;
  int64_t columns = 0;
  DeviceArray offsets;
  DeviceArray row_indices;
  DeviceArray column_indices;

  int64_t entries() const {
    return (format == SparseFormat::kCsr ? column_indices : row_indices).size();
  }
};

// How the values of a RawPattern become those of its CsrPattern: stored entry e is the sum, from
// left to right, of the raw values order[starts[e]] to order[starts[e + 1] - 1]. An empty array
// stands for 0, 1, 2...; both have the type IndexTypeFor(raw entries).
struct EntryMap {
  DeviceArray order;
  DeviceArray starts;

  bool identity() const { return order.empty(); }
  int64_t bytes() const { return order.bytes() + starts.bytes(); }
};

// The value of a stored entry, from the arrays of an EntryMap that is not the identity.
template <typename T, typename Position>
SPARSED_HOST_DEVICE T MappedValue(const Position* order, const Position* starts,
                                  const T* raw_values, int64_t entry) {
  if (starts == nullptr) return raw_values[order[entry]];
  T sum = raw_values[order[starts[entry]]];
  for (Position at = starts[entry] + 1; at < starts[entry + 1]; ++at) sum += raw_values[order[at]];
  return sum;
}

struct Assembly {
  CsrPattern pattern;
  EntryMap map;
};

}  // namespace sparsed
