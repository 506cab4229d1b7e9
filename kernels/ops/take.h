// Indices, and the operations that take arrays apart and put them together. Each allocates its
// result, and none waits unless it says so.
#pragma once

#include <span>
#include <string_view>

#include "kernels/dense/elementwise.h"
#include "kernels/runtime/device.h"
#include "kernels/sparse/indices.h"

namespace sparsed {

// What indices choose from, and the words for it in a refusal.
struct IndexedAxis {
  int64_t extent = 0;
  bool wrap_negative = false;
  std::string_view field = "indices";
  std::string_view unit = "rows";
};

// `array` is i32 or i64, or a mask of bool with the axis's extent. Waits, to refuse an index out of
// range or to count the mask.
absl::StatusOr<Indices> CheckIndices(const DeviceArray& array, const IndexedAxis& axis,
                                     Stream& stream);

// Some rows or columns of a sparse matrix, by an array that CheckIndices takes. Waits.
absl::StatusOr<Csr> Take(const Csr& a, bool columns, const DeviceArray& array,
                         const IndexedAxis& axis, Stream& stream);

// x[:, indices[i], :] for each i. With `columns`, the middle axis stands for two, and it is
// x[:, indices[i], columns[i], :].
absl::StatusOr<DeviceArray> Gather(const DeviceArray& x, const AxisSplit& axis,
                                   const Indices& indices, const Indices* columns, Stream& stream);

// A row of `width` zeros for each place of the indices' extent, to which row i of `values` is added
// at indices[i]. sparsed.v1.Scatter has the arithmetic.
absl::StatusOr<DeviceArray> Scatter(const DeviceArray& values, int64_t width,
                                    const Indices& indices, Stream& stream);

// Sets arrays of one type side by side, each as a matrix of `rows` rows. There is at least one.
absl::StatusOr<DeviceArray> Concatenate(std::span<const DeviceArray> parts, int64_t rows,
                                        Stream& stream);

}  // namespace sparsed
