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

// A run in shared memory, with whatever its products need to know of their entry of A.
template <typename Offset, typename Tag>
struct alignas(std::min<size_t>(std::bit_ceil(sizeof(Offset) + sizeof(Tag)), 16)) Source {
  Offset first;
  Tag tag;
};

// A lane's share of 32 neighbouring products.
template <typename Offset, typename Tag>
struct Product {
  Offset entry;  // Of B.
  Tag tag;
  int run;    // Counted from the run of lane 0.
  bool real;  // Lanes past the end repeat the last product.
};

// The products of up to 32 runs, handed out in order.
template <typename Offset, typename Tag>
class Expansion {
 public:
  __device__ Expansion(Run<Offset> run, Tag tag, Source<Offset, Tag>* sources) : sources_(sources) {
    const int end = SumThroughLane(run.length);
    total_ = FromLane(end, kWarpSize - 1);
    start_ = run.length > 0 ? end - run.length : -1;
    const int rank = __popc(__ballot_sync(kFullWarp, run.length > 0) & LanesBelow());
    __syncwarp();  // The last expansion has read its sources.
    if (run.length > 0) sources[rank] = {run.first - start_, tag};
    __syncwarp();
  }

  __device__ int left() const { return total_ - done_; }

  // Gives each lane kDepth products at once, so that their loads overlap.
  template <int kDepth, typename Consume>
  __device__ bool Next(Consume& consume) {
    Product<Offset, Tag> products[kDepth];
#pragma unroll
    for (Product<Offset, Tag>& product : products) {
      // Bit i is set if a run starts at lane i. The shift gives zero outside [0, 32).
      const unsigned starts = __reduce_or_sync(kFullWarp, __funnelshift_lc(0, 1, start_ - done_));
      product.run = __popc(starts & ((2u << Lane()) - 2));
      const Source<Offset, Tag> source = sources_[current_ + (starts & 1) + product.run];
      product.entry = source.first + min(done_ + Lane(), total_ - 1);
      product.tag = source.tag;
      product.real = done_ + Lane() < total_;
      current_ += __popc(starts);
      done_ += kWarpSize;
    }
    return consume(products);
  }

 private:
  const Source<Offset, Tag>* sources_;
  int start_;  // Where this lane's run starts among the products.
  int total_;
  int done_ = 0;
  int current_ = -1;  // The run of the last product handed out.
};

inline constexpr int kMaxDepth = 4;

// Passes the products of `entries` entries of A, in order, to consume(Product (&)[depth]), until it
// returns false; then so does this. All lanes call describe(entry, tag) together, which returns the
// entry's Run. Any 32 runs hold fewer than 2^31 products.
template <typename Offset, typename Tag, typename Describe, typename Consume>
__device__ bool ForEachProduct(int entries, Source<Offset, Tag>* sources, Describe describe,
                               Consume consume) {
  for (int first = 0; first < entries; first += kWarpSize) {
    Tag tag{};
    Run<Offset> run = describe(min(first + Lane(), entries - 1), tag);
    if (first + Lane() >= entries) run.length = 0;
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
