// Sums products onto a stretch of C's entries in shared memory. The products of one run fall on
// different entries, so a warp adds one run of a row at a time: that needs no atomic operations,
// and fixes the order of every sum.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/numeric.h"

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
      : a(job.a.pattern),
        a_values(job.a.values.data<T>()),
        b(job.b.pattern),
        b_values(job.b.values.data<T>()),
        c(job.c.pattern),
        c_values(job.c.values.data<T>()) {}

  PatternView a;
  const T* a_values;
  RightRows<Offset> b;
  const T* b_values;
  PatternView c;
  T* c_values;
};

// The masked kernels serve any target, so they alone are compiled for a B with 64-bit offsets.
template <typename Use>
absl::Status WithOperands(const NumericJob& job, Use use) {
  return VisitReal(job.c.values.dtype(), [&]<typename T>(T) {
    if (job.b.pattern.offsets.dtype() == DType::kI64) {
      return use(SumOperands<T, int64_t, Target::kMask>(job));
    }
    if (job.target == Target::kMask) return use(SumOperands<T, int32_t, Target::kMask>(job));
    return use(SumOperands<T, int32_t, Target::kProduct>(job));
  });
}

// A held entry of C is named by its slot: the offset of its column in bytes, which saves an
// instruction in each step of a search.
inline constexpr int kSlotBytes = sizeof(int32_t);

// The slots that a column may be in.
struct Slots {
  int first;
  int last;
};

// The first step of a bisection of `length` slots, which is less than a slot if it needs none.
__device__ inline int FirstStep(int length) {
  return length > 1 ? kSlotBytes << (31 - __clz(length - 1)) : 0;
}

// A `Layout` says what the held entries are: the rows of a tile, or a window of one row. It has
//   Place                      what a product knows of its row of C, in four bytes
//   Row(place)                 the slots of that row
//   Candidates(place, column)  those of them that may hold `column`
//   first_step()               which bisects any candidates
//   Rounds(product, adds)      the round in which the product is added, and the warp's last one
template <typename Operands, typename Layout>
class Accumulator {
  using T = typename Operands::T;
  using Offset = typename Operands::Offset;
  using Place = typename Layout::Place;
  static constexpr bool kMasked = Operands::kMasked;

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

 public:
  using Sources = Source<Offset, Tag>[kWarpSize];

  // Starts to copy the columns of the `count` entries of C from `first`. `sums` is aligned to 16
  // bytes, and has room for `count` rounded up to that.
  __device__ Accumulator(const Operands& operands, int64_t first, int count, T* sums,
                         int32_t* columns, Sources& sources)
      : operands_(operands), count_(count), sums_(sums), columns_(columns), sources_(sources) {
    const int32_t* from = operands.c.indices + first;
    __syncwarp();
    ForEachEntry([&](int i) { __pipeline_memcpy_async(columns + i, from + i, sizeof(int32_t)); });
    __pipeline_commit();
  }

  __device__ static void WaitForColumns() {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  // Sets the sums to those of the products of `count` entries of A from `first`. For each 32 of
  // them, all lanes call meet(row of B, place), which returns the part of that row to multiply. The
  // columns have arrived by the end of the first call.
  template <typename Meet>
  __device__ void Sum(int64_t first, unsigned count, const Layout& layout, Meet meet) {
    __syncwarp();
#pragma unroll 1
    for (int i = Lane(); i * sizeof(uint4) < count_ * sizeof(T); i += kWarpSize) {
      reinterpret_cast<uint4*>(sums_)[i] = {};
    }
    if (kMasked && count == 0) return WaitForColumns();
    const T* const factors = operands_.a_values + first;
    T factor = __ldg(factors + min(unsigned(Lane()), count - 1));
    const auto describe = [&](unsigned entry, Run<Offset> row, Tag& tag) {
      Place place;
      Run<Offset> run = meet(row, place);
      tag.place = place;
      tag.factor = factor;
      factor = __ldg(factors + min(entry + kWarpSize, count - 1));
      if constexpr (kMasked) {
        const Slots slots = layout.Row(place);
        const int length = (slots.last - slots.first) / kSlotBytes + 1;
        if (run.length > LongestReadRow(length)) {
          tag.searched = run;
          run = {slots.first / kSlotBytes, length};
        }
      }
      return run;
    };
    ForEachProduct({operands_.a.indices + first, count}, operands_.b, sources_, describe,
                   [&](auto& products) {
                     Add(products, layout);
                     return true;
                   });
    __syncwarp();
  }

  __device__ void Store(T* to) const {
    ForEachEntry([&](int i) { __stcs(to + i, sums_[i]); });
  }

  __device__ void AddTo(T* to) const {
#pragma unroll 1
    for (int i = Lane(); i < count_; i += kWarpSize) to[i] += sums_[i];
  }

 private:
  template <typename Visit>
  __device__ void ForEachEntry(Visit visit) const {
    constexpr int kDepth = 4;
#pragma unroll 1
    for (int first = Lane(); first < count_; first += kDepth * kWarpSize) {
#pragma unroll
      for (int i = 0; i < kDepth * kWarpSize; i += kWarpSize) {
        if (i < count_ - first) visit(first + i);
      }
    }
  }

  __device__ int32_t ColumnAt(int slot) const {
    return *reinterpret_cast<const int32_t*>(reinterpret_cast<const char*>(columns_) + slot);
  }

  __device__ T& SumAt(int slot) const {
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(sums_) + slot * (sizeof(T) / kSlotBytes));
  }

  template <int kDepth>
  __device__ void Add(Product<Offset, Tag> (&products)[kDepth], const Layout& layout) {
    int32_t columns[kDepth];
    T terms[kDepth];
    Slots slots[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if constexpr (kMasked) SearchRowOfB(products[i]);
      columns[i] = operands_.b.Column(products[i].entry);
      terms[i] = __ldg(operands_.b_values + products[i].entry);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i)
      slots[i] = layout.Candidates(products[i].tag.place, columns[i]);
#pragma unroll 1
    for (int step = layout.first_step(); step >= kSlotBytes; step >>= 1) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int probe = min(slots[i].first + step, slots[i].last);
        if (ColumnAt(probe) <= columns[i]) slots[i].first = probe;
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const bool adds = products[i].real && (!kMasked || ColumnAt(slots[i].first) == columns[i]);
      const auto [round, last] = layout.Rounds(products[i], adds);
      const T term = Times(products[i].tag.factor, terms[i]);
      // Runs that short leave too few products to be taken at a greater depth.
      if (kDepth == 1 && count_ <= kWarpSize && last >= ValuesTuning::kManyRounds) {
        AddInRegisters(adds ? slots[i].first : -1, term);
      } else {
        AddInRounds(round, last, SumAt(slots[i].first), term);
      }
    }
  }

  // A negative `round` adds nothing. Two rounds to a turn halve the cost of the loop.
  __device__ static void AddInRounds(int round, int last, T& sum, T term) {
    int now = 0;
#pragma unroll 1
    do {
      if (round == now) sum += term;
      __syncwarp();
      if (round == now + 1) sum += term;
      __syncwarp();
      now += 2;
    } while (now <= last);
  }

  // Each lane takes one sum and sees all products in order, so no addition waits for shared memory.
  __device__ void AddInRegisters(int slot, T term) {
    T sum = Lane() < count_ ? sums_[Lane()] : 0;
#pragma unroll 8
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const T other = FromLane(term, lane);
      if (FromLane(slot, lane) == Lane() * kSlotBytes) sum += other;
    }
    if (Lane() < count_) sums_[Lane()] = sum;
    __syncwarp();
  }

  // Under a mask: looks up the column of the product's entry of C in the row of B, and makes the
  // product name that entry of B. Clears `real` if B lacks the column.
  __device__ void SearchRowOfB(Product<Offset, Tag>& product) const {
    const Run<Offset> row = product.tag.searched;
    if (row.length == 0) return;
    const int32_t column = columns_[product.entry];
    product.entry = row.first;
    for (unsigned left = row.length; left > 1; left -= left / 2) {
      if (operands_.b.Column(product.entry + left / 2) <= column) product.entry += left / 2;
    }
    product.real &= operands_.b.Column(product.entry) == column;
  }

  const Operands& operands_;
  const int count_;
  T* const sums_;
  const int32_t* const columns_;
  Sources& sources_;
};

}  // namespace sparsed::cuda::spgemm
