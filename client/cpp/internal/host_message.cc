#include "client/cpp/internal/host_message.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace sparsed {
namespace {

absl::StatusOr<HostArray> ArrayFrom(const v1::Array& message, v1::ArrayField field) {
  SPARSED_ASSIGN_OR_RETURN(const ArrayType type, TypeOf(message, field));
  if (HasNumbers(message)) return NumbersOf(message, type.dtype);
  SPARSED_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate(type.dtype, type.length));
  std::ranges::copy(std::as_bytes(std::span(message.data())), array.data());
  return array;
}

}  // namespace

PerArray<HostArray> ArraysOf(const HostObject& object) {
  const auto* sparse = std::get_if<HostSparse>(&object);
  if (sparse == nullptr) return {ValuesOf(object)};
  return {sparse->values, sparse->offsets, sparse->row_indices, sparse->column_indices};
}

v1::Contents ToMessage(const HostObject& object, bool with_elements) {
  v1::Contents contents;
  if (const auto* dense = std::get_if<HostDense>(&object)) {
    contents.mutable_dense()->mutable_shape()->Assign(dense->shape.begin(), dense->shape.end());
  } else {
    const auto& sparse = std::get<HostSparse>(object);
    const bool bsr = sparse.block_size != 0 && sparse.format == SparseFormat::kCsr;
    contents.mutable_sparse()->set_format(bsr ? v1::SPARSE_FORMAT_BSR : ToMessage(sparse.format));
    contents.mutable_sparse()->set_block_size(sparse.block_size);
    contents.mutable_sparse()->set_rows(sparse.rows);
    contents.mutable_sparse()->set_columns(sparse.columns);
  }
  const PerArray<HostArray> arrays = ArraysOf(object);
  for (const v1::ArrayField field : kArrayFields) {
    const HostArray& array = arrays[field];
    if (array.size() == 0 && field != v1::ARRAY_FIELD_VALUES) continue;
    v1::Array& message = MutableArray(contents, field);
    message.set_dtype(ToMessage(array.dtype()));
    message.set_length(array.size());
    if (with_elements && array.size() > 0) message.set_data(array.data(), array.bytes());
  }
  return contents;
}

absl::StatusOr<HostObject> FromMessage(const v1::Contents& contents) {
  PerArray<HostArray> arrays;
  for (const v1::ArrayField field : kArrayFields) {
    SPARSED_ASSIGN_OR_RETURN(arrays[field], ArrayFrom(*ArraysOf(contents)[field], field));
  }
  if (!contents.has_sparse()) {
    const auto& shape = contents.dense().shape();
    return HostDense{{shape.begin(), shape.end()}, arrays.values};
  }
  const v1::Sparse& sparse = contents.sparse();
  SPARSED_ASSIGN_OR_RETURN(const SparseFormat format, FromMessage(sparse.format()));
  return HostSparse{format,         sparse.rows(),      sparse.columns(),
                    arrays.offsets, arrays.row_indices, arrays.column_indices,
                    arrays.values,  sparse.block_size()};
}

}  // namespace sparsed
