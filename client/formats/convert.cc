// Between types, between the sparse formats, and between sparse matrices and dense arrays.
#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "client/formats/binary/elements.h"
#include "client/formats/check.h"
#include "client/formats/entries.h"
#include "client/formats/file.h"
#include "client/formats/io/growing_array.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

template <typename T>
absl::Status Compress(std::span<const T> dense, HostSparse& matrix) {
  const int64_t entries = std::ranges::count_if(dense, [](T value) { return value != 0; });
  SPARSED_ASSIGN_OR_RETURN(HostArray offsets, HostArray::Allocate(DType::kI64, matrix.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(matrix.column_indices, HostArray::Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(matrix.values, HostArray::Allocate(DTypeOf<T>(), entries));
  int64_t entry = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    offsets.As<int64_t>()[row] = entry;
    for (int32_t column = 0; column < matrix.columns; ++column) {
      const T value = dense[row * matrix.columns + column];
      if (value == 0) continue;
      matrix.column_indices.As<int32_t>()[entry] = column;
      matrix.values.As<T>()[entry++] = value;
    }
  }
  offsets.As<int64_t>().back() = entries;
  SPARSED_ASSIGN_OR_RETURN(matrix.offsets, offsets.Cast(IndexTypeFor(entries)));
  return absl::OkStatus();
}

// A counting sort by row, then a sort of each row by column. Duplicates keep their order.
template <typename T>
absl::StatusOr<HostSparse> SortAndMerge(const HostSparse& matrix) {
  struct Entry {
    int32_t column;
    int64_t place;  // Among the given entries.
  };
  const int64_t count = matrix.values.size();
  std::vector<Entry> entries(count);
  // Shifted by one, so that the scatter leaves the start of each row in starts[row].
  std::vector<int64_t> starts(matrix.rows + 2);
  ForEachEntry(matrix, 0, count, [&](int64_t, int64_t row, int64_t) { ++starts[row + 2]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  ForEachEntry(matrix, 0, count, [&](int64_t entry, int64_t row, int64_t column) {
    entries[starts[row + 1]++] = {static_cast<int32_t>(column), entry};
  });

  std::vector<int64_t> offsets(matrix.rows + 1);
  std::vector<int32_t> columns;
  std::vector<T> values;
  columns.reserve(count);
  values.reserve(count);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const std::span<Entry> line(entries.data() + starts[row], entries.data() + starts[row + 1]);
    if (!std::ranges::is_sorted(line, {}, &Entry::column)) {
      std::ranges::sort(line, {},
                        [](const Entry& entry) { return std::pair(entry.column, entry.place); });
    }
    for (const Entry& entry : line) {
      const T value = matrix.values.As<T>()[entry.place];
      if (std::ssize(columns) > offsets[row] && columns.back() == entry.column) {
        values.back() += value;
      } else {
        columns.push_back(entry.column);
        values.push_back(value);
      }
    }
    offsets[row + 1] = std::ssize(columns);
  }
  HostSparse csr{SparseFormat::kCsr, matrix.rows, matrix.columns};
  const DType offset_type = IndexTypeFor(offsets.back());
  SPARSED_ASSIGN_OR_RETURN(csr.offsets, HostArray::From(std::move(offsets)).Cast(offset_type));
  csr.column_indices = HostArray::From(std::move(columns));
  csr.values = HostArray::From(std::move(values));
  return csr;
}

}  // namespace

absl::Status CastValues(HostObject& object, DType dtype) {
  if (const auto* matrix = std::get_if<HostSparse>(&object);
      matrix && matrix->block_size == 0 && !IsReal(dtype)) {
    return Invalid("a sparse matrix holds f32 or f64, not {}", DTypeName(dtype));
  }
  SPARSED_ASSIGN_OR_RETURN(HostArray values, ValuesOf(object).Cast(dtype));
  std::visit([&](auto& held) { held.values = std::move(values); }, object);
  return absl::OkStatus();
}

absl::StatusOr<HostSparse> ToSortedCsr(const HostSparse& given) {
  SPARSED_ASSIGN_OR_RETURN(const HostSparse matrix, WithoutBlocks(given));
  SPARSED_RETURN_IF_ERROR(Check(matrix));
  return VisitReal(matrix.values.dtype(), [&]<typename T>(T) { return SortAndMerge<T>(matrix); });
}

absl::StatusOr<HostDense> ToDense(const HostSparse& given) {
  SPARSED_ASSIGN_OR_RETURN(const HostSparse matrix, WithoutBlocks(given));
  SPARSED_RETURN_IF_ERROR(Check(matrix));
  absl::StatusOr<HostArray> dense =
      AllocateZeros(matrix.values.dtype(), matrix.rows * matrix.columns);
  if (!dense.ok()) {
    return WithContext(dense.status(), fmt::format("cannot make a {}x{} matrix dense", matrix.rows,
                                                   matrix.columns));
  }
  VisitReal(matrix.values.dtype(), [&]<typename T>(T) {
    ForEachEntry(matrix, 0, matrix.values.size(), [&](int64_t entry, int64_t row, int64_t column) {
      dense->As<T>()[row * matrix.columns + column] += matrix.values.As<T>()[entry];
    });
  });
  return HostDense{{matrix.rows, matrix.columns}, *std::move(dense)};
}

absl::StatusOr<HostSparse> ToSparse(const HostDense& array) {
  SPARSED_RETURN_IF_ERROR(Check(array));
  if (array.shape.size() != 1 && array.shape.size() != 2) {
    return Invalid("only a vector or a matrix can be made sparse, and the shape is {}",
                   FormatShape(array.shape));
  }
  HostSparse matrix{.rows = array.shape[0],
                    .columns = array.shape.size() == 2 ? array.shape[1] : 1};
  SPARSED_RETURN_IF_ERROR(CheckDimensions(matrix.rows, matrix.columns));
  SPARSED_ASSIGN_OR_RETURN(const HostArray values, AsSparseValues(array.values));
  SPARSED_RETURN_IF_ERROR(
      VisitReal(values.dtype(), [&]<typename T>(T) { return Compress(values.As<T>(), matrix); }));
  return matrix;
}

}  // namespace sparsed::formats
