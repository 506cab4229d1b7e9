// Sums products onto a stretch of C's entries in shared memory. A product finds its entry by
// bisection. The products of one run fall on different entries, so a warp adds one run of a row at
// a time: that needs no atomic operations, and fixes the order of every sum.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/launch.h"

namespace sparsed::cuda::spgemm {

// The compiler never fuses these into a multiply-add, so they round as the CPU backend does.
__device__ inline float Times(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double Times(double a, double b) { return __dmul_rn(a, b); }

template <typename Real, typename Index, Target kKind>
struct SumOperands {
  using T = Real;
  using Offset = Index;
  static constexpr bool kMasked = kKind == Target::kMask;

  explicit SumOperands(const NumericJob& job)
      : a(job.a),
        a_values(job.a_values.data<T>()),
        b(job.b.pattern),
        b_values(job.b.values.data<T>()),
        c(job.c),
        c_values(job.c_values.data<T>()),
        resume(job.resume) {}

  Rows a;
  const T* a_values;
  RightRows<Offset> b;
  const T* b_values;
  Rows c;
  T* c_values;
  bool resume;
};

// The row of a tile that an entry of A adds to. It is packed into one word, so that one load from
// shared memory fetches it with its run.
struct Place {
  __device__ static Place Of(int first, int last, int rank) {
    return {first | last << 8 | rank << 16};
  }

  // The row's first and last entry, counted within the tile.
  __device__ int first() const { return bits & 0xff; }
  __device__ int last() const { return bits >> 8 & 0xff; }
  // The position of A's entry within its own row.
  __device__ int rank() const { return bits >> 16; }

  int bits;
};

// Holds up to kEntries entries of C. With kManyRows they are the rows of a tile, and otherwise a
// window of one row.
template <typename Operands, int kEntries, bool kManyRows>
class Accumulator {
  using T = typename Operands::T;
  using Offset = typename Operands::Offset;
  static constexpr bool kMasked = Operands::kMasked;
  static_assert(!kManyRows || kEntries <= 256);

 public:
  // For one entry of A: the row of C that it adds to, and the entries of B that it multiplies.
  // `place` is not read if the run is empty.
  struct Meeting {
    Place place;
    Run<Offset> run;
  };

  __device__ Accumulator(const Operands& operands, int64_t first, int count)
      : operands_(operands), values_(operands.c_values + first), count_(count) {
    const int32_t* columns = operands.c.indices + first;
    __syncwarp();
#pragma unroll 4
    for (int i = Lane(); i < count; i += kWarpSize) {
      // The columns arrive while the first entries of A are fetched.
      __pipeline_memcpy_async(memory_.columns + i, columns + i, sizeof(int32_t));
      memory_.sums[i] = operands.resume ? values_[i] : 0;
    }
    __pipeline_commit();
  }

  // Adds the products of `entries` entries of A, and stores the sums. All lanes call meet(entry)
  // together. No row that is held is longer than `longest`.
  template <typename Meet>
  __device__ void Sum(int64_t first, int entries, int longest, Meet meet) {
    const auto describe = [&](int entry, Tag& tag) {
      tag.factor = __ldg(operands_.a_values + first + entry);
      const Meeting meeting = meet(entry);
      tag.place = meeting.place;
      __pipeline_wait_prior(0);
      if constexpr (kMasked) {
        const int length = LastOf(tag.place) - FirstOf(tag.place) + 1;
        if (meeting.run.length > LongestReadRow(length)) {
          tag.searched = meeting.run;
          return Run<Offset>{FirstOf(tag.place), length};
        }
      }
      return meeting.run;
    };
    ForEachProduct(entries, memory_.sources, describe, [&](auto& products) {
      Add(products, longest);
      return true;
    });
    __pipeline_wait_prior(0);
    __syncwarp();
#pragma unroll 4
    for (int i = Lane(); i < count_; i += kWarpSize) __stcs(values_ + i, memory_.sums[i]);
  }

 private:
  struct __attribute__((packed, aligned(4))) PlainTag {
    Place place;
    T factor;
  };
  struct MaskedTag {
    Place place;
    T factor;
    // If this is not empty, the products walk the row of C, and look for its columns here.
    Run<Offset> searched;
  };
  using Tag = std::conditional_t<kMasked, MaskedTag, PlainTag>;

  struct Memory {
    T sums[kEntries];
    int32_t columns[kEntries];
    Source<Offset, Tag> sources[kWarpSize];
  };

  __device__ int FirstOf(Place place) const { return kManyRows ? place.first() : 0; }
  __device__ int LastOf(Place place) const { return kManyRows ? place.last() : count_ - 1; }

  // The bisection counts in bytes, which saves an instruction in each step.
  static constexpr int kSlotBytes = sizeof(int32_t);
  __device__ int32_t ColumnAt(int bytes) const {
    return *reinterpret_cast<const int32_t*>(reinterpret_cast<char*>(memory_.columns) + bytes);
  }

  template <int kDepth>
  __device__ void Add(Product<Offset, Tag> (&products)[kDepth], int longest) {
    int32_t columns[kDepth];
    T terms[kDepth];
    int slots[kDepth];
    int lasts[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if constexpr (kMasked) SearchRowOfB(products[i]);
      columns[i] = operands_.b.Column(products[i].entry);
      terms[i] = __ldg(operands_.b_values + products[i].entry);
      slots[i] = FirstOf(products[i].tag.place) * kSlotBytes;
      lasts[i] = LastOf(products[i].tag.place) * kSlotBytes;
    }
#pragma unroll 1
    for (unsigned left = longest; left > 1; left -= left / 2) {
      const int step = left / 2 * kSlotBytes;
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int probe = kManyRows ? min(slots[i] + step, lasts[i]) : slots[i] + step;
        if (ColumnAt(probe) <= columns[i]) slots[i] = probe;
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const Product<Offset, Tag>& product = products[i];
      const bool adds = product.real && (!kMasked || ColumnAt(slots[i]) == columns[i]);
      // The runs of one row must be added in separate rounds, in order, while runs of different
      // rows may share a round. Both counts rise from run to run within a row, so their minimum
      // does too.
      const int round = kManyRows ? min(product.run, product.tag.place.rank()) : product.run;
      AddInRounds(adds ? round : -1, memory_.sums[unsigned(slots[i]) / kSlotBytes],
                  Times(product.tag.factor, terms[i]));
    }
  }

  __device__ static void AddInRounds(int round, T& sum, T term) {
    const int last = __reduce_max_sync(kFullWarp, round);
    for (int now = 0; now <= last; ++now) {
      if (round == now) sum += term;
      __syncwarp();
    }
  }

  // Under a mask: looks up the column of the product's entry of C in the row of B, and makes the
  // product name that entry of B. Clears `real` if B lacks the column.
  __device__ void SearchRowOfB(Product<Offset, Tag>& product) const {
    const Run<Offset> row = product.tag.searched;
    if (row.length == 0) return;
    const int32_t column = memory_.columns[product.entry];
    product.entry = row.first;
    for (unsigned left = row.length; left > 1; left -= left / 2) {
      if (operands_.b.Column(product.entry + left / 2) <= column) product.entry += left / 2;
    }
    product.real &= operands_.b.Column(product.entry) == column;
  }

  Memory& memory_ = WarpMemory<Memory>();
  const Operands& operands_;
  T* const values_;
  const int count_;
};

}  // namespace sparsed::cuda::spgemm
