#include "server/objects/outgoing.h"

#include "kernels/core/text.h"
#include "server/observe/meters.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

PerArray<DeviceArray> ArraysOf(const Value& value) {
  if (value.matrix() == nullptr) return {value.values()};
  const CsrPattern& pattern = value.matrix()->pattern()->csr();
  return {.values = value.values(), .offsets = pattern.offsets, .column_indices = pattern.indices};
}

void DescribeShards(const ShardedMatrix& matrix, v1::ObjectInfo& info) {
  info.clear_bytes();
  for (const ShardSize& size : matrix.shards()) {
    v1::ShardInfo& shard = *info.add_shards();
    shard.set_first_row(size.first_row);
    shard.set_rows(size.rows);
    shard.set_entries(size.entries);
    shard.set_halo(size.halo);
    shard.set_bytes(size.bytes);
    info.set_bytes(info.bytes() + size.bytes);
  }
}

}  // namespace

v1::ObjectKind ToMessage(Kind kind) {
  constexpr std::array kKinds = {v1::OBJECT_KIND_DENSE, v1::OBJECT_KIND_SPARSE,
                                 v1::OBJECT_KIND_BLOCK_SPARSE};
  return kKinds[static_cast<int>(kind)];
}

v1::ObjectInfo InfoOf(const Object& object) {
  const ValueLayout& layout = object.storage->layout();
  const ValueType& type = layout.type;
  v1::ObjectInfo info;
  info.set_handle(object.handle);
  info.set_name(object.name);
  info.set_kind(ToMessage(type.kind));
  info.set_dtype(ToMessage(type.dtype));
  info.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  info.set_entries(layout.arrays[kValues].length);
  info.set_bytes(layout.bytes());
  info.set_reordered(type.order.reordered);
  info.set_computed(type.order.computed);
  info.set_block_size(type.block_size);
  info.set_persistent(object.persistent);
  info.set_pinned(object.pinned);
  info.set_version(object.revision.version);
  info.set_sequence(object.revision.sequence);
  info.set_location(object.location);
  info.set_sharded(type.sharded);
  if (const auto& sharded = object.value.sharded()) DescribeShards(*sharded, info);
  const Matrix* matrix = object.value.matrix().get();
  if (matrix == nullptr) return info;
  info.set_bytes(matrix->bytes());
  info.set_has_transpose(matrix->has_transpose());
  if (const auto plan = matrix->pattern()->known_plan()) {
    const SpmvLayout layout = plan->layout();
    const auto bytes = static_cast<double>(matrix->values().bytes() + layout.index_bytes);
    info.set_layout(layout.summary);
    info.set_bytes_per_entry(info.entries() == 0 ? 0 : bytes / info.entries());
  }
  return info;
}

v1::Contents OutlineOf(const ValueLayout& layout) {
  const ValueType& type = layout.type;
  v1::Contents contents;
  const auto describe = [&](v1::ArrayField field, ValueArray which) {
    v1::Array& array = MutableArray(contents, field);
    array.set_dtype(ToMessage(layout.arrays[which].dtype));
    array.set_length(layout.arrays[which].length);
  };
  if (type.kind == Kind::kDense) {
    contents.mutable_dense()->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  } else {
    v1::Sparse& sparse = *contents.mutable_sparse();
    sparse.set_block_size(type.block_size);
    sparse.set_format(type.block_size == 0 ? v1::SPARSE_FORMAT_CSR : v1::SPARSE_FORMAT_BSR);
    sparse.set_rows(type.shape[0]);
    sparse.set_columns(type.shape[1]);
    describe(v1::ARRAY_FIELD_OFFSETS, kOffsets);
    describe(v1::ARRAY_FIELD_COLUMN_INDICES, kIndices);
  }
  describe(v1::ARRAY_FIELD_VALUES, kValues);
  return contents;
}

absl::StatusOr<v1::Contents> ContentsOf(const Value& value, bool as_numbers, Stream& stream) {
  const PerArray<DeviceArray> arrays = ArraysOf(value);
  v1::Contents contents = OutlineOf(ValueLayoutOf(value));
  for (const v1::ArrayField field : kArrayFields) {
    const DeviceArray& from = arrays[field];
    if (from.empty()) continue;
    observe::CountBytesOut(from.bytes());
    v1::Array& to = MutableArray(contents, field);
    if (as_numbers) {
      SPARSED_ASSIGN_OR_RETURN(const HostArray elements, stream.ToHost(from));
      if (field == v1::ARRAY_FIELD_VALUES && from.dtype() == DType::kI64) {
        const std::span<const int64_t> integers = elements.As<int64_t>();
        to.mutable_integers()->Assign(integers.begin(), integers.end());
      } else {
        const std::vector<double> numbers = elements.ToDoubles();
        to.mutable_numbers()->Assign(numbers.begin(), numbers.end());
      }
    } else {
      to.mutable_data()->resize(from.bytes());
      SPARSED_RETURN_IF_ERROR(
          stream.CopyToHost(to.mutable_data()->data(), from.data(), from.bytes()));
    }
  }
  return contents;
}

absl::Status CheckPlace(const v1::ChunkPlace& place, int64_t bytes, int64_t array_bytes) {
  if (!v1::ArrayField_IsValid(place.array())) {
    return Invalid("there is no array {}", static_cast<int>(place.array()));
  }
  if (place.offset() < 0 || bytes < 0 || bytes > array_bytes - place.offset()) {
    return Invalid("{} bytes at offset {} do not lie within {}, which has {} bytes", bytes,
                   place.offset(), FieldName(place.array()), array_bytes);
  }
  return absl::OkStatus();
}

}  // namespace sparsed
