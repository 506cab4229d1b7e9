#include "server/objects/incoming.h"

#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/ops/bsr.h"
#include "kernels/ops/expand_blocks.h"
#include "server/observe/meters.h"
#include "server/values/sharded_upload.h"

namespace sparsed {

absl::StatusOr<Incoming> Incoming::Check(const v1::Dense& dense, Store& store) {
  Incoming incoming;
  SPARSED_RETURN_IF_ERROR(incoming.CheckArrays(ArraysOf(dense), store));
  const ArrayType& values = incoming.types_.values;
  const Shape shape(dense.shape().begin(), dense.shape().end());
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, CheckedElementCount(shape));
  // The shape says how many values there are, so a message without them need not say it again.
  if (values.length == 0 && !HasElements(dense.values())) {
    incoming.types_.values.length = count;
    incoming.given_.values = count == 0;
  }
  if (values.length != count) {
    return Invalid("the shape is {}, which has {} element{}, but there are {} values",
                   FormatShape(shape), count, count == 1 ? "" : "s", values.length);
  }
  incoming.type_ = ValueType::Dense(values.dtype, shape);
  return incoming;
}

absl::StatusOr<Incoming> Incoming::Check(const v1::Sparse& sparse, Store& store) {
  Incoming incoming;
  SPARSED_RETURN_IF_ERROR(incoming.CheckArrays(ArraysOf(sparse), store));
  incoming.keep_mapping_ = sparse.keep_mapping();
  if (sparse.skip_analysis()) incoming.spmv_.form = SpmvForm::kCsr;
  SPARSED_RETURN_IF_ERROR(incoming.CheckEntryShape(sparse));
  if (sparse.format() == v1::SPARSE_FORMAT_BSR) {
    SPARSED_RETURN_IF_ERROR(incoming.CheckBlocks(sparse));
    return incoming;
  }
  if (sparse.block_size() != 0) return Invalid("only SPARSE_FORMAT_BSR has a block_size");
  SPARSED_ASSIGN_OR_RETURN(incoming.format_, FromMessage(sparse.format()));
  const PerArray<ArrayType>& types = incoming.types_;
  if (!IsReal(types.values.dtype)) {
    return Invalid("a sparse matrix holds f32 or f64, not {}", DTypeName(types.values.dtype));
  }
  const int64_t height = incoming.entry_rows_;
  const int64_t width = incoming.entry_columns_;
  const absl::Status lengths =
      CheckLengths(incoming.format_, sparse.rows() / height, sparse.columns() / width,
                   {types.offsets.length, types.row_indices.length, types.column_indices.length,
                    types.values.length / (height * width)});
  SPARSED_RETURN_IF_ERROR(height * width == 1 ? lengths
                                              : WithContext(lengths, "counting in blocks"));
  incoming.type_ =
      ValueType::Sparse(types.values.dtype, {sparse.rows(), sparse.columns()}, kUnknown);
  return incoming;
}

absl::Status Incoming::CheckEntryShape(const v1::Sparse& sparse) {
  if (sparse.entry_rows() == 0 && sparse.entry_columns() == 0) return absl::OkStatus();
  if (sparse.format() != v1::SPARSE_FORMAT_UNSPECIFIED &&
      sparse.format() != v1::SPARSE_FORMAT_CSR) {
    return Invalid("only SPARSE_FORMAT_CSR has entry_rows and entry_columns");
  }
  const int64_t height = sparse.entry_rows() == 0 ? 1 : sparse.entry_rows();
  const int64_t width = sparse.entry_columns() == 0 ? 1 : sparse.entry_columns();
  if (std::min({height, width, sparse.rows(), sparse.columns()}) < 0 ||
      std::max({height, width, sparse.rows(), sparse.columns()}) > kMaxDimension) {
    return Invalid("a matrix of {} by {} cannot have entries of {} by {}: each is from 0 to {}",
                   sparse.rows(), sparse.columns(), height, width, kMaxDimension);
  }
  if (sparse.rows() % height != 0 || sparse.columns() % width != 0 ||
      types_.values.length % (height * width) != 0) {
    return Invalid("entries of {} by {} do not divide a matrix of {} by {} with {} values", height,
                   width, sparse.rows(), sparse.columns(), types_.values.length);
  }
  entry_rows_ = height;
  entry_columns_ = width;
  return absl::OkStatus();
}

absl::Status Incoming::CheckBlocks(const v1::Sparse& sparse) {
  const int64_t size = sparse.block_size();
  const int64_t blocks = types_.column_indices.length;
  SPARSED_RETURN_IF_ERROR(CheckBsrShape(sparse.rows(), sparse.columns(), size, blocks));
  type_ = ValueType::BlockSparse(types_.values.dtype, {sparse.rows(), sparse.columns()}, size,
                                 kUnknown);
  if (!type_.CanHold(type_.dtype)) {
    return Invalid("a block-sparse matrix holds f16, bf16 or f32, not {}", DTypeName(type_.dtype));
  }
  const PerArray<int64_t> lengths = {blocks * size * size, CeilDiv(sparse.rows(), size) + 1, 0,
                                     blocks};
  for (const v1::ArrayField field : kArrayFields) {
    if (types_[field].length == lengths[field]) continue;
    return Invalid("{} has {} elements, but BSR with {} rows and {} blocks of {} needs {}",
                   FieldName(field), types_[field].length, sparse.rows(), blocks, size,
                   lengths[field]);
  }
  return absl::OkStatus();
}

absl::Status Incoming::CheckArrays(const PerArray<const v1::Array*>& arrays, Store& store) {
  arrays_ = arrays;
  for (const v1::ArrayField field : kArrayFields) {
    SPARSED_RETURN_IF_ERROR(WithContext(CheckArray(field, store), FieldName(field)));
  }
  return absl::OkStatus();
}

absl::Status Incoming::CheckArray(v1::ArrayField field, Store& store) {
  const v1::Array& array = *arrays_[field];
  if (array.has_region()) {
    SPARSED_ASSIGN_OR_RETURN(regions_[field], FindSlice(array.region(), store));
  }
  SPARSED_ASSIGN_OR_RETURN(types_[field], TypeOf(array, field));
  given_[field] = HasElements(array) || types_[field].length == 0;
  if (field != v1::ARRAY_FIELD_VALUES && types_[field].length > 0 &&
      !IsInteger(types_[field].dtype)) {
    return Invalid("must be i32 or i64, not {}", DTypeName(types_[field].dtype));
  }
  return absl::OkStatus();
}

bool Incoming::InRegion() const {
  return std::ranges::any_of(kArrayFields, [&](auto field) { return regions_[field].size > 0; });
}

absl::Status Incoming::RequireElements() const {
  for (const v1::ArrayField field : kArrayFields) {
    if (given_[field]) continue;
    return Invalid("{} needs {} elements in data, numbers or region, and has none",
                   FieldName(field), types_[field].length);
  }
  return absl::OkStatus();
}

absl::StatusOr<PerArray<DeviceArray>> Incoming::Begin(Stream& stream) const {
  PerArray<DeviceArray> arrays;
  for (const v1::ArrayField field : kArrayFields) {
    auto array = stream.Allocate(types_[field].dtype, types_[field].length);
    if (!array.ok()) return WithContext(array.status(), FieldName(field));
    arrays[field] = *std::move(array);
  }
  for (const v1::ArrayField field : kArrayFields) {
    SPARSED_RETURN_IF_ERROR(WithContext(Copy(field, arrays[field], stream), FieldName(field)));
  }
  return arrays;
}

absl::Status Incoming::Copy(v1::ArrayField field, const DeviceArray& to, Stream& stream) const {
  if (to.empty() || !given_[field]) return absl::OkStatus();
  observe::CountBytesIn(to.bytes());
  const v1::Array& array = *arrays_[field];
  if (array.has_region()) return stream.Copy(to.data(), regions_[field].data.get(), to.bytes());
  if (!HasNumbers(array)) {
    return stream.CopyToDevice(to.data(), array.data().data(), to.bytes());
  }
  SPARSED_ASSIGN_OR_RETURN(const HostArray numbers, NumbersOf(array, to.dtype()));
  return stream.CopyToDevice(to.data(), numbers.data(), to.bytes());
}

template <typename Assembled>
Value Incoming::MatrixOf(const Assembled& assembly, DeviceArray values) const {
  UploadOrder order;
  if (!assembly.map.identity()) order = {true, keep_mapping_, types_.values.length};
  const auto pattern = std::make_shared<Pattern>(assembly.pattern, order,
                                                 keep_mapping_ ? assembly.map : EntryMap(), spmv_);
  return Value(std::make_shared<Matrix>(pattern, std::move(values)));
}

absl::StatusOr<Value> Incoming::FinishBlocks(const PerArray<DeviceArray>& arrays,
                                             Stream& stream) const {
  SPARSED_ASSIGN_OR_RETURN(const BsrAssembly assembly,
                           AssembleBsr({type_.shape[0], type_.shape[1], type_.block_size,
                                        arrays.offsets, arrays.column_indices},
                                       stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values,
                           MapBlockValues(assembly.pattern, assembly.map, arrays.values, stream));
  return MatrixOf(assembly, values);
}

absl::StatusOr<Value> Incoming::Finish(const PerArray<DeviceArray>& arrays, Stream& stream) const {
  if (type_.kind == Kind::kDense) return Value(type_.shape, arrays.values);
  if (type_.kind == Kind::kBlockSparse) return FinishBlocks(arrays, stream);
  const RawPattern listed{
      format_,        type_.shape[0] / entry_rows_, type_.shape[1] / entry_columns_,
      arrays.offsets, arrays.row_indices,           arrays.column_indices};
  SPARSED_ASSIGN_OR_RETURN(const Assembly assembly,
                           AssembleFromBlocks(listed, entry_rows_, entry_columns_, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values,
                           MapValues(assembly.map, arrays.values, stream));
  return MatrixOf(assembly, values);
}

absl::StatusOr<Value> Incoming::Load(Stream& stream) const {
  SPARSED_ASSIGN_OR_RETURN(const PerArray<DeviceArray> arrays, Begin(stream));
  return Finish(arrays, stream);
}

int ListedArrayOf(v1::ArrayField field) {
  return PerArray<int>{kValues, kOffsets, kRowIndices, kIndices}[field];
}

SparseListing Incoming::listing() const {
  SparseListing listing{format_, type_.shape[0], type_.shape[1], entry_rows_, entry_columns_};
  for (const v1::ArrayField field : kArrayFields)
    listing.arrays[ListedArrayOf(field)] = types_[field];
  listing.keep_mapping = keep_mapping_;
  listing.skip_analysis = spmv_.form.has_value();
  return listing;
}

absl::Status Incoming::CopyTo(const ShardedUpload& upload, Stream& stream) const {
  for (const v1::ArrayField field : kArrayFields) {
    if (!given_[field]) continue;
    observe::CountBytesIn(bytes(field));
    const v1::Array& array = *arrays_[field];
    absl::StatusOr<HostArray> numbers = NumbersOf(array, types_[field].dtype);
    SPARSED_RETURN_IF_ERROR(WithContext(numbers.status(), FieldName(field)));
    const std::byte* from = array.has_region()  ? regions_[field].data.get()
                            : HasNumbers(array) ? numbers->data()
                                                : std::as_bytes(std::span(array.data())).data();
    SPARSED_RETURN_IF_ERROR(upload.Write(ListedArrayOf(field), 0, from, bytes(field), stream));
  }
  return absl::OkStatus();
}

}  // namespace sparsed
