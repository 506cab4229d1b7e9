// The load balancing of every product kernel. Each entry of A meets a run of entries in one row of
// B. A warp lays those runs end to end and gives each lane one product at a time, so no lane waits
// for another, however the lengths of B's rows vary.
#pragma once

#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

template <typename Offset>
struct Run {
  Offset first = 0;
  int length = 0;
};

// The pattern of B.
template <typename Offset>
struct RightRows {
  explicit RightRows(const CsrPattern& b)
      : offsets(b.offsets.data<Offset>()), indices(b.indices.data<int32_t>()) {}

  __device__ Run<Offset> Row(int32_t row) const {
    const Offset first = __ldg(offsets + row);
    return {first, static_cast<int>(__ldg(offsets + row + 1) - first)};
  }
  __device__ int32_t Column(Offset entry) const { return __ldg(indices + entry); }

  // The entries of `run` in the columns [low, high). The two bisections wait for memory together.
  __device__ Run<Offset> Within(Run<Offset> run, int32_t low, int32_t high) const {
    Offset begin = run.first;
    Offset end = run.first;
    for (unsigned left = run.length; left > 0; left /= 2) {
      const int32_t at_begin = Column(begin + left / 2);
      const int32_t at_end = Column(end + left / 2);
      if (at_begin < low) begin += left - left / 2;
      if (at_end < high) end += left - left / 2;
    }
    return {begin, static_cast<int>(end - begin)};
  }

  const Offset* offsets;
  const int32_t* indices;
};

// Each lane has a stretch of elements, perhaps empty, and the stretches lie end to end. This walks
// the elements 32 at a time, and gives each the Value of its stretch.
template <typename Value>
class Stretches {
 public:
  // `table` has room for a Value for each lane.
  __device__ Stretches(int start, int length, int total, const Value& value, Value* table)
      : table_(table), last_(length > 0 && start + length < total ? start + length - 1 : -1) {
    const int rank = __popc(__ballot_sync(kFullWarp, length > 0) & LanesBelow());
    __syncwarp();  // The last walk has read the table.
    if (length > 0) table[rank] = value;
    __syncwarp();
  }

  // Bit i of `ends` is set if lane i has the last element of a stretch. The last stretch has no
  // end, so lanes past the elements stay in it.
  __device__ Value Next(unsigned& ends) {
    // The shift gives zero outside [0, 32).
    ends = __reduce_or_sync(kFullWarp, __funnelshift_lc(0, 1, last_));
    const Value value = table_[__popc(ends & LanesBelow())];
    table_ += __popc(ends);
    last_ -= kWarpSize;
    return value;
  }

 private:
  const Value* table_;
  int last_;
};

// A run in shared memory, with whatever its products need to know of their entry of A.
template <typename Offset, typename Tag>
struct alignas(std::min<size_t>(std::bit_ceil(sizeof(Offset) + sizeof(Tag)), 16)) Source {
  Offset first;
  Tag tag;
};

struct NoTag {};

// A lane's share of 32 neighbouring products.
template <typename Offset, typename Tag>
struct Product {
  // This lane's run and the last lane's, counted from that of lane 0.
  __device__ int run() const { return __popc(ends & LanesBelow()); }
  __device__ int last_run() const { return __popc(ends << 1); }

  Offset entry;  // Of B.
  Tag tag;
  unsigned ends;
  bool real;  // Lanes past the end repeat the last product.
};

// The products of up to 32 runs, handed out in order.
template <typename Offset, typename Tag>
class Expansion {
 public:
  __device__ Expansion(Run<Offset> run, Tag tag, Source<Offset, Tag>* sources)
      : start_(SumThroughLane(run.length) - run.length),
        total_(__reduce_add_sync(kFullWarp, run.length)),
        runs_(start_, run.length, total_, {run.first - start_, tag}, sources) {}

  __device__ int left() const { return total_ - done_; }

  // Gives each lane kDepth products at once, so that their loads overlap. Only the last 32 of them
  // may reach past the end.
  template <int kDepth, typename Consume>
  __device__ bool Next(Consume& consume) {
    Product<Offset, Tag> products[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const Source<Offset, Tag> source = runs_.Next(products[i].ends);
      const int position = done_ + Lane() + i * kWarpSize;
      products[i].real = i + 1 < kDepth || position < total_;
      products[i].entry = source.first + (products[i].real ? position : total_ - 1);
      products[i].tag = source.tag;
    }
    done_ += kDepth * kWarpSize;
    return consume(products);
  }

 private:
  const int start_;  // Where this lane's run starts among the products.
  const int total_;
  Stretches<Source<Offset, Tag>> runs_;
  int done_ = 0;
};

inline constexpr int kMaxDepth = 4;

// Some entries of A, of which there is at least one.
struct Entries {
  const int32_t* columns;
  unsigned count;
};

// Passes the products of `entries`, in order, to consume(Product (&)[depth]), until it returns
// false; then so does this. For each 32 entries, all lanes call describe(entry, row of B, tag),
// which returns the entry's Run; lanes past the end have no row. Any 32 runs hold fewer than 2^31
// products.
template <typename Offset, typename Tag, typename Describe, typename Consume>
__device__ bool ForEachProduct(Entries entries, RightRows<Offset> b, Source<Offset, Tag>* sources,
                               Describe describe, Consume consume) {
  // An entry's column is fetched two turns ahead and its row's offsets one, so that a turn waits
  // only for the products themselves.
  const auto column_of = [&](unsigned entry) {
    return __ldg(entries.columns + min(entry, entries.count - 1));
  };
  const Offset* next = b.offsets + column_of(Lane());
  int32_t ahead = column_of(Lane() + kWarpSize);
  Offset begin = __ldg(next);
  Offset end = __ldg(next + 1);
  for (unsigned first = 0; first < entries.count; first += kWarpSize) {
    const unsigned entry = first + Lane();
    const Run<Offset> row = {begin, entry < entries.count ? static_cast<int>(end - begin) : 0};
    Tag tag{};
    const Run<Offset> run = describe(entry, row, tag);
    if (first + kWarpSize < entries.count) {
      begin = __ldg(b.offsets + ahead);
      end = __ldg(b.offsets + ahead + 1);
      ahead = column_of(entry + 2 * kWarpSize);
    }
    Expansion<Offset, Tag> expansion(run, tag, sources);
    while (expansion.left() > (kMaxDepth - 1) * kWarpSize) {
      if (!expansion.template Next<kMaxDepth>(consume)) return false;
    }
    if (expansion.left() > kWarpSize && !expansion.template Next<2>(consume)) return false;
    if (expansion.left() > 0 && !expansion.template Next<1>(consume)) return false;
  }
  return true;
}

}  // namespace sparsed::cuda::spgemm
