#include "server/store/outgoing.h"

#include "kernels/core/text.h"

namespace sparsed {

v1::ObjectInfo InfoOf(const Object& object) {
  const Value& value = object.value;
  const Matrix* matrix = value.matrix().get();
  v1::ObjectInfo info;
  info.set_handle(object.handle);
  info.set_name(object.name);
  info.set_kind(matrix == nullptr ? v1::OBJECT_KIND_DENSE : v1::OBJECT_KIND_SPARSE);
  info.set_dtype(ToMessage(value.values().dtype()));
  info.mutable_shape()->Assign(value.shape().begin(), value.shape().end());
  info.set_entries(value.values().size());
  info.set_bytes(matrix == nullptr ? value.values().bytes() : matrix->bytes());
  if (matrix != nullptr) {
    info.set_reordered(matrix->pattern()->upload_order().reordered);
    info.set_has_transpose(matrix->has_transpose());
    info.set_block_size(matrix->pattern()->block_size());
    if (info.block_size() > 0) info.set_kind(v1::OBJECT_KIND_BLOCK_SPARSE);
    if (const auto plan = matrix->pattern()->known_plan()) {
      const SpmvLayout layout = plan->layout();
      const auto bytes = static_cast<double>(value.values().bytes() + layout.index_bytes);
      info.set_layout(layout.summary);
      info.set_bytes_per_entry(info.entries() == 0 ? 0 : bytes / info.entries());
    }
  }
  return info;
}

PerArray<DeviceArray> ArraysOf(const Value& value) {
  if (value.matrix() == nullptr) return {value.values()};
  const CsrPattern& pattern = value.matrix()->pattern()->csr();
  return {.values = value.values(), .offsets = pattern.offsets, .column_indices = pattern.indices};
}

v1::Contents OutlineOf(const Value& value) {
  const PerArray<DeviceArray> arrays = ArraysOf(value);
  v1::Contents contents;
  const auto describe = [&](v1::ArrayField field) {
    v1::Array& array = MutableArray(contents, field);
    array.set_dtype(ToMessage(arrays[field].dtype()));
    array.set_length(arrays[field].size());
  };
  if (value.matrix() == nullptr) {
    contents.mutable_dense()->mutable_shape()->Assign(value.shape().begin(), value.shape().end());
  } else {
    v1::Sparse& sparse = *contents.mutable_sparse();
    sparse.set_block_size(value.matrix()->pattern()->block_size());
    sparse.set_format(sparse.block_size() == 0 ? v1::SPARSE_FORMAT_CSR : v1::SPARSE_FORMAT_BSR);
    sparse.set_rows(value.shape()[0]);
    sparse.set_columns(value.shape()[1]);
    describe(v1::ARRAY_FIELD_OFFSETS);
    describe(v1::ARRAY_FIELD_COLUMN_INDICES);
  }
  describe(v1::ARRAY_FIELD_VALUES);
  return contents;
}

absl::StatusOr<v1::Contents> ContentsOf(const Value& value, bool as_numbers, Stream& stream) {
  const PerArray<DeviceArray> arrays = ArraysOf(value);
  v1::Contents contents = OutlineOf(value);
  for (const v1::ArrayField field : kArrayFields) {
    const DeviceArray& from = arrays[field];
    if (from.empty()) continue;
    v1::Array& to = MutableArray(contents, field);
    if (as_numbers) {
      SPARSED_ASSIGN_OR_RETURN(const HostArray elements, stream.ToHost(from));
      const std::vector<double> numbers = elements.ToDoubles();
      to.mutable_numbers()->Assign(numbers.begin(), numbers.end());
    } else {
      to.mutable_data()->resize(from.bytes());
      SPARSED_RETURN_IF_ERROR(
          stream.CopyToHost(to.mutable_data()->data(), from.data(), from.bytes()));
    }
  }
  return contents;
}

absl::StatusOr<std::byte*> Locate(const PerArray<DeviceArray>& arrays, const v1::ChunkPlace& place,
                                  int64_t bytes) {
  if (!v1::ArrayField_IsValid(place.array())) {
    return Invalid("there is no array {}", static_cast<int>(place.array()));
  }
  const DeviceArray& array = arrays[place.array()];
  if (place.offset() < 0 || bytes < 0 || bytes > array.bytes() - place.offset()) {
    return Invalid("{} bytes at offset {} do not lie within {}, which has {} bytes", bytes,
                   place.offset(), FieldName(place.array()), array.bytes());
  }
  return array.data() + place.offset();
}

}  // namespace sparsed
