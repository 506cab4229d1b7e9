// The way from a Dense or Sparse message to a value on the device.
#pragma once

#include "kernels/runtime/device.h"
#include "proto/cpp/arrays.h"
#include "server/objects/region.h"
#include "server/values/value.h"

namespace sparsed {

class ShardedUpload;
struct SparseListing;

// A message that has passed every check which needs no elements. It points into the message, which
// must stay until Begin or Load has returned, and it pins the regions that the message names.
class Incoming {
 public:
  static absl::StatusOr<Incoming> Check(const v1::Dense& dense, Store& store);
  static absl::StatusOr<Incoming> Check(const v1::Sparse& sparse, Store& store);

  // The entries of a sparse matrix are unknown, since duplicates will merge.
  const ValueType& type() const { return type_; }
  int64_t listed_entries() const { return types_[v1::ARRAY_FIELD_VALUES].length; }
  int64_t bytes(v1::ArrayField field) const { return types_[field].bytes(); }
  SparseFormat format() const { return format_; }
  const PerArray<RegionBytes>& regions() const { return regions_; }
  bool InRegion() const;

  // Whether the message holds this array's elements, or it has none.
  bool IsGiven(v1::ArrayField field) const { return given_[field]; }
  absl::Status RequireElements() const;

  // Allocates every array, and queues the copies of those that are given.
  absl::StatusOr<PerArray<DeviceArray>> Begin(Stream& stream) const;

  // Checks and sorts the filled arrays.
  absl::StatusOr<Value> Finish(const PerArray<DeviceArray>& arrays, Stream& stream) const;

  // Both, for a message that has all its elements.
  absl::StatusOr<Value> Load(Stream& stream) const;

  // For a sparse matrix that goes to a group: what it lists, and the copies of Begin.
  SparseListing listing() const;
  absl::Status CopyTo(const ShardedUpload& upload, Stream& stream) const;

 private:
  absl::Status CheckArrays(const PerArray<const v1::Array*>& arrays, Store& store);
  absl::Status CheckEntryShape(const v1::Sparse& sparse);
  absl::Status CheckBlocks(const v1::Sparse& sparse);
  absl::StatusOr<Value> FinishBlocks(const PerArray<DeviceArray>& arrays, Stream& stream) const;
  template <typename Assembled>
  Value MatrixOf(const Assembled& assembly, DeviceArray values) const;
  absl::Status CheckArray(v1::ArrayField field, Store& store);
  absl::Status Copy(v1::ArrayField field, const DeviceArray& to, Stream& stream) const;

  ValueType type_;
  SparseFormat format_ = SparseFormat::kCsr;
  int64_t entry_rows_ = 1;
  int64_t entry_columns_ = 1;
  bool keep_mapping_ = false;
  SpmvPlanOptions spmv_;
  PerArray<const v1::Array*> arrays_;
  PerArray<ArrayType> types_;
  PerArray<bool> given_;
  PerArray<RegionBytes> regions_;
};

// Its place among SparseListing::arrays.
int ListedArrayOf(v1::ArrayField field);

}  // namespace sparsed
