// What the stages of a sparse factorisation share. All of them run on the host.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::direct {

// A copy of a square matrix with fewer than 2^31 rows and entries together.
class HostMatrix {
 public:
  // Waits for the stream.
  static absl::StatusOr<HostMatrix> Of(const Csr& a, Stream& stream);

  int32_t rows() const { return static_cast<int32_t>(offsets_.size() - 1); }
  int32_t entries() const { return static_cast<int32_t>(indices_.size()); }
  // The type of the matrix that it was copied from.
  DType dtype() const { return dtype_; }

  // Calls visit(column, value) for each entry of the row.
  template <typename Visit>
  void ForEachIn(int32_t row, Visit visit) const {
    const auto offsets = offsets_.As<int32_t>();
    const auto indices = indices_.As<int32_t>();
    const auto values = values_.As<double>();
    for (int32_t at = offsets[row]; at < offsets[row + 1]; ++at) visit(indices[at], values[at]);
  }

 private:
  HostArray offsets_, indices_, values_;
  DType dtype_ = DType::kF64;
};

// A stage calls this now and then with the bytes that it has come to need beside ScratchBytes, and
// gives up if it fails. So its caller can limit it and cancel it.
using Checkpoint = absl::FunctionRef<absl::Status(int64_t bytes)>;

// The most that a HostMatrix and the working arrays of any stage take.
inline int64_t ScratchBytes(const CsrPattern& a) { return 64 * a.entries() + 600 * a.rows; }

}  // namespace sparsed::direct
