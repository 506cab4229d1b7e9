#include "server/values/value_layout.h"

#include "kernels/runtime/memory_account.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {

int64_t ValueLayout::bytes() const {
  int64_t bytes = 0;
  for (const ArrayType& array : arrays) bytes += array.bytes();
  return bytes;
}

int64_t ValueLayout::counted_bytes() const {
  int64_t bytes = 0;
  for (const ArrayType& array : arrays) bytes += CountedBytes(array.bytes());
  return bytes;
}

ValueLayout ValueLayoutOf(const Value& value) {
  if (value.sharded() != nullptr) return value.sharded()->layout();
  ValueLayout layout{value.type()};
  const PerValueArray<DeviceArray> arrays = ValueArraysOf(value);
  for (const ValueArray which : kValueArrays)
    layout.arrays[which] = {arrays[which].dtype(), arrays[which].size()};
  if (value.matrix() == nullptr) return layout;
  layout.spmv = value.matrix()->pattern()->spmv_options();
  layout.arrays[kIndices].dtype = DType::kI32;  // Also when there are none.
  return layout;
}

PerValueArray<DeviceArray> ValueArraysOf(const Value& value) {
  if (value.matrix() == nullptr) return {value.values()};
  const Pattern& pattern = *value.matrix()->pattern();
  return {value.values(), pattern.csr().offsets, pattern.csr().indices, pattern.upload_map().order,
          pattern.upload_map().starts};
}

absl::Status CopyToHost(const Value& value, ValueArray which, int64_t offset,
                        std::span<std::byte> to, Stream& stream) {
  if (value.sharded() != nullptr) return value.sharded()->Read(which, offset, to);
  return stream.CopyToHost(to.data(), ValueArraysOf(value)[which].data() + offset, std::ssize(to));
}

Value Rebuild(const ValueLayout& layout, const PerValueArray<DeviceArray>& arrays) {
  const ValueType& type = layout.type;
  if (type.kind == Kind::kDense) return {type.shape, arrays[kValues]};
  const int64_t size = std::max<int64_t>(type.block_size, 1);
  const CsrPattern csr{CeilDiv(type.shape[0], size), CeilDiv(type.shape[1], size), arrays[kOffsets],
                       arrays[kIndices]};
  const auto pattern = std::make_shared<Pattern>(
      BsrPattern{type.shape[0], type.shape[1], static_cast<int>(type.block_size), csr}, type.order,
      EntryMap{arrays[kMapOrder], arrays[kMapStarts]}, layout.spmv);
  return Value(std::make_shared<Matrix>(pattern, arrays[kValues]));
}

}  // namespace sparsed
