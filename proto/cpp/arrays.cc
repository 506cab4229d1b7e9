#include "proto/cpp/arrays.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

absl::StatusOr<int64_t> GivenLength(const v1::Array& array, DType dtype) {
  const int forms = !array.data().empty() + !array.numbers().empty() + !array.integers().empty() +
                    array.has_region();
  if (forms > 1) return Invalid("only one of data, numbers, integers and region may be set");
  if (HasNumbers(array)) return array.numbers_size() + array.integers_size();
  const int64_t bytes = array.has_region() ? array.region().length() : std::ssize(array.data());
  if (bytes % SizeOf(dtype) != 0) {
    return Invalid("{} bytes are not a whole number of {} elements", bytes, DTypeName(dtype));
  }
  return bytes / SizeOf(dtype);
}

}  // namespace

v1::DType ToMessage(DType dtype) {
  switch (dtype) {
    case DType::kF16: return v1::D_TYPE_F16;
    case DType::kBF16: return v1::D_TYPE_BF16;
    case DType::kF32: return v1::D_TYPE_F32;
    case DType::kF64: return v1::D_TYPE_F64;
    case DType::kI32: return v1::D_TYPE_I32;
    case DType::kI64: return v1::D_TYPE_I64;
    case DType::kBool: return v1::D_TYPE_BOOL;
  }
  __builtin_unreachable();
}

absl::StatusOr<DType> FromMessage(v1::DType dtype, DType if_unspecified) {
  switch (dtype) {
    case v1::D_TYPE_UNSPECIFIED: return if_unspecified;
    case v1::D_TYPE_F16: return DType::kF16;
    case v1::D_TYPE_BF16: return DType::kBF16;
    case v1::D_TYPE_F32: return DType::kF32;
    case v1::D_TYPE_F64: return DType::kF64;
    case v1::D_TYPE_I32: return DType::kI32;
    case v1::D_TYPE_I64: return DType::kI64;
    case v1::D_TYPE_BOOL: return DType::kBool;
    default: return Invalid("there is no dtype {}", static_cast<int>(dtype));
  }
}

v1::SparseFormat ToMessage(SparseFormat format) {
  if (format == SparseFormat::kCsr) return v1::SPARSE_FORMAT_CSR;
  return format == SparseFormat::kCsc ? v1::SPARSE_FORMAT_CSC : v1::SPARSE_FORMAT_COO;
}

absl::StatusOr<SparseFormat> FromMessage(v1::SparseFormat format) {
  if (!v1::SparseFormat_IsValid(format)) {
    return Invalid("there is no sparse format {}", static_cast<int>(format));
  }
  if (format == v1::SPARSE_FORMAT_COO) return SparseFormat::kCoo;
  return format == v1::SPARSE_FORMAT_CSC ? SparseFormat::kCsc : SparseFormat::kCsr;
}

std::string_view FieldName(v1::ArrayField field) {
  return PerArray<std::string_view>{"values", "offsets", "row_indices", "column_indices"}[field];
}

PerArray<const v1::Array*> ArraysOf(const v1::Dense& dense) {
  const v1::Array* none = &v1::Array::default_instance();
  return {&dense.values(), none, none, none};
}

PerArray<const v1::Array*> ArraysOf(const v1::Sparse& sparse) {
  return {&sparse.values(), &sparse.offsets(), &sparse.row_indices(), &sparse.column_indices()};
}

PerArray<const v1::Array*> ArraysOf(const v1::Contents& contents) {
  return contents.has_sparse() ? ArraysOf(contents.sparse()) : ArraysOf(contents.dense());
}

v1::Array& MutableArray(v1::Contents& contents, v1::ArrayField field) {
  if (contents.has_dense()) return *contents.mutable_dense()->mutable_values();
  v1::Sparse& sparse = *contents.mutable_sparse();
  if (field == v1::ARRAY_FIELD_OFFSETS) return *sparse.mutable_offsets();
  if (field == v1::ARRAY_FIELD_ROW_INDICES) return *sparse.mutable_row_indices();
  if (field == v1::ARRAY_FIELD_COLUMN_INDICES) return *sparse.mutable_column_indices();
  return *sparse.mutable_values();
}

absl::StatusOr<ArrayType> TypeOf(const v1::Array& array, v1::ArrayField field) {
  ArrayType type{.length = array.length()};
  SPARSED_ASSIGN_OR_RETURN(
      type.dtype,
      FromMessage(array.dtype(), field == v1::ARRAY_FIELD_VALUES ? DType::kF64 : DType::kI32));
  if (HasElements(array)) {
    SPARSED_ASSIGN_OR_RETURN(type.length, GivenLength(array, type.dtype));
    if (array.length() != 0 && array.length() != type.length) {
      return Invalid("length is {} but {} elements are given", array.length(), type.length);
    }
  }
  if (type.length < 0 || type.length > kMaxElements) {
    return Invalid("an array has from 0 to {} elements, not {}", kMaxElements, type.length);
  }
  return type;
}

absl::StatusOr<HostArray> NumbersOf(const v1::Array& array, DType dtype) {
  if (!array.integers().empty()) {
    return HostArray::From<int64_t>({array.integers().begin(), array.integers().end()}).Cast(dtype);
  }
  if (dtype == DType::kI64) {
    const auto rounded = std::ranges::find_if(array.numbers(), MayBeRoundedInteger);
    if (rounded != array.numbers().end()) {
      return Invalid("{} may have been rounded: give an i64 of 2^53 or more in integers", *rounded);
    }
  }
  return HostArray::From<double>({array.numbers().begin(), array.numbers().end()}).Cast(dtype);
}

}  // namespace sparsed
