// The arrays of sparsed/v1/data.proto, as both ends of a connection read and write them.
#pragma once

#include <array>
#include <string_view>

#include "kernels/core/host_array.h"
#include "kernels/core/shape.h"
#include "sparsed/v1/data.pb.h"

namespace sparsed {

v1::DType ToMessage(DType dtype);
absl::StatusOr<DType> FromMessage(v1::DType dtype, DType if_unspecified = DType::kF64);

v1::SparseFormat ToMessage(SparseFormat format);
absl::StatusOr<SparseFormat> FromMessage(v1::SparseFormat format);

inline constexpr std::array kArrayFields = {v1::ARRAY_FIELD_VALUES, v1::ARRAY_FIELD_OFFSETS,
                                            v1::ARRAY_FIELD_ROW_INDICES,
                                            v1::ARRAY_FIELD_COLUMN_INDICES};

// One T for each array of an object. A dense object uses only `values`.
template <typename T>
struct PerArray {
  T values{};
  T offsets{};
  T row_indices{};
  T column_indices{};

  T& operator[](v1::ArrayField field) {
    if (field == v1::ARRAY_FIELD_OFFSETS) return offsets;
    if (field == v1::ARRAY_FIELD_ROW_INDICES) return row_indices;
    return field == v1::ARRAY_FIELD_COLUMN_INDICES ? column_indices : values;
  }
  const T& operator[](v1::ArrayField field) const { return const_cast<PerArray&>(*this)[field]; }
};

// "values", "offsets", "row_indices" or "column_indices".
std::string_view FieldName(v1::ArrayField field);

// Each points into the message, or to an empty array.
PerArray<const v1::Array*> ArraysOf(const v1::Dense& dense);
PerArray<const v1::Array*> ArraysOf(const v1::Sparse& sparse);
PerArray<const v1::Array*> ArraysOf(const v1::Contents& contents);

// `contents` is already dense or sparse, and has such an array.
v1::Array& MutableArray(v1::Contents& contents, v1::ArrayField field);

struct ArrayType {
  DType dtype = DType::kF64;
  int64_t length = 0;

  int64_t bytes() const { return length * SizeOf(dtype); }
};

// Checks that the fields of `array` agree with one another.
absl::StatusOr<ArrayType> TypeOf(const v1::Array& array, v1::ArrayField field);

inline bool HasNumbers(const v1::Array& array) {
  return !array.numbers().empty() || !array.integers().empty();
}

// Such an array, written into a step, takes the type of the step's other operands.
inline bool IsUntyped(const v1::Array& array) {
  return HasNumbers(array) && array.dtype() == v1::D_TYPE_UNSPECIFIED;
}

inline bool HasElements(const v1::Array& array) {
  return !array.data().empty() || HasNumbers(array) || array.has_region();
}

// From 2^53 on, several integers are read as the same double.
inline bool MayBeRoundedInteger(double number) { return number >= 0x1p53 || number <= -0x1p53; }

// The `numbers` or `integers` of an array as its type.
absl::StatusOr<HostArray> NumbersOf(const v1::Array& array, DType dtype);

}  // namespace sparsed
