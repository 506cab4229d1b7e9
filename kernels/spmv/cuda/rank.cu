// Numbers the columns from the most used one down, by a counting sort of their rounded counts.
// A rank says only where an element of x is copied to, so the order among equals changes no bit.
#include <algorithm>
#include <array>

#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/spmv/cuda/analysis.h"
#include "kernels/spmv/cuda/tuning.h"

namespace sparsed::cuda::spmv {
namespace {

constexpr int kBuckets = 128;

struct Bucket {
  unsigned long long columns;
  unsigned long long entries;
};

// Four buckets to each doubling of a positive count, the largest counts first.
__device__ int BucketOf(int count) {
  const int zeros = __clz(count);
  return 4 * zeros + 3 - (static_cast<unsigned>(count) << zeros >> 29 & 3);
}

// Adds each used column to its bucket, and calls place(column, the bucket's columns before it).
// Neighbours in a bucket stay neighbours, so that copying x by rank reads it mostly in order.
template <typename Place>
absl::Status FillBuckets(const DeviceArray& counts, Bucket* buckets, Stream& stream, Place place) {
  return ForEach(
      counts.size(), stream, [=, counts = counts.data<int>()] __device__(int64_t column) {
        const int count = counts[column];
        if (count == 0) return;
        Bucket& bucket = buckets[BucketOf(count)];
        const unsigned peers = __match_any_sync(__activemask(), BucketOf(count));
        const int earlier = __popc(peers & ((1u << threadIdx.x % kWarpSize) - 1));
        // Counts are below 2^31, so their halves add up within 32 bits.
        const auto high = static_cast<unsigned long long>(__reduce_add_sync(peers, count >> 16));
        const unsigned low = __reduce_add_sync(peers, count & 0xffff);
        unsigned first = 0;
        if (earlier == 0) {
          first = atomicAdd(&bucket.columns, __popc(peers));
          atomicAdd(&bucket.entries, (high << 16) + low);
        }
        place(column, __shfl_sync(peers, first, __ffs(peers) - 1) + earlier);
      });
}

struct Nowhere {
  __device__ void operator()(int64_t, int) const {}
};

// Replaces a column's count with its rank.
struct AtRank {
  int* counts;
  int32_t* columns;

  __device__ void operator()(int64_t column, int rank) const {
    counts[column] = rank;
    columns[rank] = static_cast<int32_t>(column);
  }
};

double HotEntries(const std::array<Bucket, kBuckets>& buckets) {
  double entries = 0;
  unsigned long long room = kHotColumns;
  for (const Bucket& bucket : buckets) {
    const unsigned long long taken = std::min(room, bucket.columns);
    if (taken > 0) entries += static_cast<double>(bucket.entries) * taken / bucket.columns;
    room -= taken;
  }
  return entries;
}

}  // namespace

absl::StatusOr<Ranking> RankColumns(const CsrPattern& pattern, double least_share, Stream& stream) {
  std::array<Bucket, kBuckets> found;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, stream.Allocate(DType::kI32, pattern.columns));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray buckets, stream.AllocateScratch(sizeof(found)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(counts.data(), counts.bytes()));
  SPARSED_RETURN_IF_ERROR(stream.Zero(buckets.data(), buckets.bytes()));
  int* by_column = counts.data<int>();
  const int32_t* indices = pattern.indices.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(pattern.entries(), stream, [=] __device__(int64_t entry) {
    atomicAdd(&by_column[indices[entry]], 1);
  }));
  SPARSED_RETURN_IF_ERROR(FillBuckets(counts, buckets.data<Bucket>(), stream, Nowhere()));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(found.data(), buckets.data(), sizeof(found)));
  Ranking ranking;
  if (HotEntries(found) < least_share * pattern.entries()) return ranking;

  unsigned long long used = 0;
  for (Bucket& bucket : found) used += std::exchange(bucket.columns, used);
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(buckets.data(), found.data(), sizeof(found)));
  SPARSED_ASSIGN_OR_RETURN(ranking.columns, stream.Allocate(DType::kI32, used));
  SPARSED_ASSIGN_OR_RETURN(ranking.indices, stream.Allocate(DType::kI32, pattern.entries()));
  SPARSED_RETURN_IF_ERROR(FillBuckets(counts, buckets.data<Bucket>(), stream,
                                      AtRank{by_column, ranking.columns.data<int32_t>()}));
  int32_t* ranks = ranking.indices.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(pattern.entries(), stream, [=] __device__(int64_t entry) {
    ranks[entry] = by_column[indices[entry]];
  }));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return ranking;
}

}  // namespace sparsed::cuda::spmv
