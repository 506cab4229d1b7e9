// Dense arrays and sparse matrices in the client's memory: what files hold, and what is uploaded
// and downloaded.
#pragma once

#include <cstdint>
#include <variant>

#include "kernels/core/host_array.h"
#include "kernels/core/shape.h"

namespace sparsed {

struct HostDense {
  Shape shape;
  HostArray values;  // Row-major, of any type.
};

// Indices count from zero and are i32 or i64. Entries may come in any order, and duplicates stand
// for their sum. The index array that a format does not use is empty.
struct HostSparse {
  SparseFormat format = SparseFormat::kCsr;
  int64_t rows = 0;
  int64_t columns = 0;
  HostArray offsets;         // CSR: rows + 1 of them. CSC: columns + 1.
  HostArray row_indices;     // CSC and COO.
  HostArray column_indices;  // CSR and COO.
  HostArray values;          // f32 or f64.
  // If not zero, the matrix is block-sparse: CSR whose offsets and indices count square blocks of
  // this size, each with row-major values of f16, bf16 or f32.
  int64_t block_size = 0;
};

using HostObject = std::variant<HostDense, HostSparse>;

inline const HostArray& ValuesOf(const HostObject& object) {
  return std::visit([](const auto& held) -> const HostArray& { return held.values; }, object);
}

}  // namespace sparsed
