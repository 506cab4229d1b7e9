// The way from a sparse matrix's arrays, which arrive in pieces on rank 0, to its shards.
#pragma once

#include "server/values/sharded_matrix.h"

namespace sparsed {

// The arrays of an upload or of a stored file. They are the ValueArrays, and one more.
inline constexpr int kRowIndices = kValueArrays.size();

// What is known of a matrix before its elements are. Its lengths have been checked.
struct SparseListing {
  // Of a stored file.
  static SparseListing Of(const ValueLayout& layout);

  // On the device, if no entries merge.
  int64_t stored_bytes() const;

  SparseFormat format = SparseFormat::kCsr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t entry_rows = 1;
  int64_t entry_columns = 1;
  std::array<ArrayType, kRowIndices + 1> arrays;
  bool keep_mapping = false;
  bool skip_analysis = false;
};

enum class Sharding {
  kIfLargeToHold,  // If it takes over half of rank 0's memory: for a stored file.
  // Over a quarter, since a sort takes three times as much again. It is for an upload in any
  // format, so that all forms of a matrix fare alike.
  kIfLargeToSort,
  kWheneverPossible,
};

// It decides from the sizes and rank 0's limit, and not from what is free, since the bits of a
// result depend on it. `group` may be null.
bool ShouldShard(const Group* group, const SparseListing& listing, Sharding policy);

// The ranks keep the arrays on their hosts, in equal parts, and hold room for their shards from the
// start. Each call blocks. Thread-safe.
class ShardedUpload {
 public:
  static absl::StatusOr<ShardedUpload> Begin(Group& group, const SparseListing& listing);

  // The bytes lie within that array.
  absl::Status Write(int array, int64_t offset, std::span<const HostBytes> pieces) const;
  // From memory that `stream` can copy.
  absl::Status Write(int array, int64_t offset, const std::byte* from, int64_t bytes,
                     Stream& stream) const;

  // Checks and sorts the entries. Every byte must have been written. The entries of a `stored` file
  // must be in order already.
  absl::StatusOr<Value> Finish(const ValueLayout* stored = nullptr) &&;

 private:
  ShardedUpload(std::shared_ptr<const GroupObject> object, const SparseListing& listing)
      : object_(std::move(object)), listing_(listing) {}

  std::shared_ptr<const GroupObject> object_;
  SparseListing listing_;
};

}  // namespace sparsed
