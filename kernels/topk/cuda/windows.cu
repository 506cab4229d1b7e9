// A warp takes one row of A and a range of columns. It slides a window of dense sums over that
// range, with a cursor in each row of B that it meets, and shows each finished window to a
// BestList. Only B is read, and only k entries a task are written.
#include "kernels/primitives/ordered_key.h"
#include "kernels/sparse/new_matrix.h"
#include "kernels/spgemm/summation_order.h"
#include "kernels/topk/cuda/best_list.cuh"
#include "kernels/topk/cuda/tuning.h"
#include "kernels/topk/cuda/windows.h"

namespace sparsed::cuda {
namespace topk {
namespace {

// So each sum takes its products in the order of A's columns.
static_assert(WindowTuning::kMaxRowEntries <= kLongRow);

template <typename T>
constexpr int kWindow = WindowTuning::kWindowBytes / sizeof(T);

__device__ float Times(float a, float b) { return __fmul_rn(a, b); }
__device__ double Times(double a, double b) { return __dmul_rn(a, b); }

// A sum starts as -0, and each product is added to +0 first. That changes no sum that starts from
// +0, and no sum then stays -0: so -0 marks the columns on which no product has fallen.
template <typename T>
__device__ T Untouched() {
  return -T{0};
}
template <typename T>
__device__ bool IsTouched(T sum) {
  return std::bit_cast<KeyOf<T>>(sum) != std::bit_cast<KeyOf<T>>(Untouched<T>());
}

template <typename T>
struct Job {
  PatternView a;
  const T* a_values;
  PatternView b;
  const T* b_values;
  int64_t columns;
  int tasks_per_row;
  int windows_per_task;
  int k;
  int capacity;
  double threshold;
  Item<KeyOf<T>>* candidates;  // k for each task. An item's index is its column.
};

// What is left of a row of B, and the entry of A that it meets.
template <typename T>
struct Run {
  __device__ Run OfLane(int lane) const {
    return {__shfl_sync(kFullWarp, next, lane), __shfl_sync(kFullWarp, length, lane),
            __shfl_sync(kFullWarp, factor, lane)};
  }

  int64_t next;
  int length;
  T factor;
};

// One lane's entry of a run.
template <typename T>
struct Term {
  unsigned place;  // In the window, or else past its end.
  T value;
};

// The warp's worth of entries from `done` on.
template <typename T>
__device__ Term<T> LoadTerm(const Job<T>& job, const Run<T>& run, int done, int first_column) {
  const int ahead = done + threadIdx.x;
  if (ahead >= run.length) return {kWindow<T>, 0};
  return {static_cast<unsigned>(__ldg(job.b.indices + run.next + ahead) - first_column),
          __ldg(job.b_values + run.next + ahead)};
}

// Returns how many of the warp's terms fall in the window.
template <typename T>
__device__ int AddTerm(const Term<T>& term, T factor, T* sums) {
  const bool inside = term.place < kWindow<T>;
  if (inside) sums[term.place] += Times(factor, term.value) + T{0};
  return __popc(__ballot_sync(kFullWarp, inside));
}

// Adds all of the run that falls in the window, and returns how much that is.
template <typename T>
__device__ int AddRun(const Job<T>& job, const Run<T>& run, const Term<T>& first, int first_column,
                      T* sums) {
  constexpr int kLoads = WindowTuning::kLoads;
  int done = AddTerm(first, run.factor, sums);
  for (int loaded = kWarpSize; done == loaded; loaded += kLoads * kWarpSize) {
    Term<T> terms[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      terms[i] = LoadTerm(job, run, loaded + i * kWarpSize, first_column);
    }
#pragma unroll
    for (const Term<T>& term : terms) done += AddTerm(term, run.factor, sums);
  }
  __syncwarp();  // The next run sees these sums.
  return done;
}

// The products of one run fall on different sums, so the warp adds a run at a time. Most runs are
// short, and their time is the latency of one load, which several share.
template <typename T>
__device__ void FillWindow(const Job<T>& job, int64_t a_begin, int a_length, int first_column,
                           int* cursors, T* sums) {
  constexpr int kRuns = WindowTuning::kRuns;
  const int lane = threadIdx.x;
  for (int base = 0; base < a_length; base += kWarpSize) {
    Run<T> own = {};
    if (base + lane < a_length) {
      const int32_t inner = job.a.indices[a_begin + base + lane];
      own.factor = job.a_values[a_begin + base + lane];
      own.next = job.b.Offset(inner) + cursors[base + lane];
      own.length = static_cast<int>(job.b.Offset(inner + 1) - own.next);
    }
    const bool meets = own.length > 0 && job.b.indices[own.next] - first_column < kWindow<T>;
    for (unsigned todo = __ballot_sync(kFullWarp, meets); todo != 0;) {
      int owners[kRuns];
      Run<T> runs[kRuns];
      Term<T> firsts[kRuns];
#pragma unroll
      for (int i = 0; i < kRuns; ++i, todo &= todo - 1) {
        owners[i] = __ffs(todo) - 1;
        runs[i] = own.OfLane(owners[i]);
        if (todo == 0) runs[i].length = 0;
        firsts[i] = LoadTerm(job, runs[i], 0, first_column);
      }
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        const int done = AddRun(job, runs[i], firsts[i], first_column, sums);
        if (lane == owners[i]) cursors[base + lane] += done;
      }
    }
  }
}

// Leaves the window untouched again.
template <typename T>
__device__ void OfferWindow(T* sums, int width, int first_column, double threshold,
                            BestList<KeyOf<T>>& list) {
  using Key = KeyOf<T>;
  constexpr int kCount = 16 / sizeof(T);
  struct alignas(16) Sums {
    T at[kCount];
  };
  for (int base = 0; base < width; base += kCount * kWarpSize) {
    const int first = base + kCount * threadIdx.x;
    Sums& stored = *reinterpret_cast<Sums*>(sums + first);
    const Sums own = stored;
    Sums cleared;
    // Once the list is full, nearly all sums fail this test. It passes NaN, and all until then.
    const T bar = list.bar() == 0 ? -INFINITY : ValueOfKey<T>(list.bar());
    bool may_pass = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      cleared.at[i] = Untouched<T>();
      may_pass |= !(own.at[i] < bar);
    }
    stored = cleared;
    if (!__any_sync(kFullWarp, may_pass)) continue;
    Item<Key> items[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool counts = IsTouched(own.at[i]) && !(fabs(own.at[i]) <= threshold);
      items[i] =
          counts ? Item<Key>{OrderedKey(own.at[i]), static_cast<uint32_t>(first_column + first + i)}
                 : Item<Key>::None();
    }
    list.Offer(items);
  }
  __syncwarp();
}

// Shared memory holds the window, then the list, then the cursors.
template <typename T>
__global__ void __launch_bounds__(kWarpSize) WindowsKernel(Job<T> job) {
  extern __shared__ uint4 memory[];
  T* sums = reinterpret_cast<T*>(memory);
  auto* items = reinterpret_cast<Item<KeyOf<T>>*>(sums + kWindow<T>);
  auto* cursors = reinterpret_cast<int*>(items + job.capacity);
  const int lane = threadIdx.x;
  // Tasks that run together take the same columns, and so share the popular rows of B in L2.
  const int64_t row = blockIdx.x % job.a.rows;
  const int64_t part = blockIdx.x / job.a.rows;
  const int64_t begin = part * job.windows_per_task * kWindow<T>;
  const int64_t end = min(job.columns, begin + int64_t{job.windows_per_task} * kWindow<T>);
  const int64_t a_begin = job.a.Offset(row);
  const auto a_length = static_cast<int>(job.a.Length(row));

  for (int i = lane; i < kWindow<T>; i += kWarpSize) sums[i] = Untouched<T>();
  for (int i = lane; i < a_length; i += kWarpSize) {
    const int32_t inner = job.a.indices[a_begin + i];
    cursors[i] =
        begin == 0 ? 0 : static_cast<int>(job.b.Find(inner, begin).entry - job.b.Offset(inner));
  }
  __syncwarp();

  BestList<KeyOf<T>> list(items, job.capacity, job.k);
  for (int64_t column = begin; column < end; column += kWindow<T>) {
    FillWindow(job, a_begin, a_length, static_cast<int>(column), cursors, sums);
    OfferWindow(sums, static_cast<int>(min(end - column, int64_t{kWindow<T>})),
                static_cast<int>(column), job.threshold, list);
  }
  list.Cut();
  const int64_t first = (row * job.tasks_per_row + part) * job.k;
  for (int i = lane; i < job.k; i += kWarpSize) job.candidates[first + i] = list[i];
}

// A warp leaves the best k of a row's candidates at their beginning, in the order of their columns.
template <typename Key>
__global__ void __launch_bounds__(kWarpSize)
    MergeKernel(Item<Key>* candidates, int per_row, int k, int capacity, int32_t* lengths) {
  extern __shared__ uint4 memory[];
  auto* items = reinterpret_cast<Item<Key>*>(memory);
  Item<Key>* own = candidates + int64_t{blockIdx.x} * per_row;
  BestList<Key> list(items, capacity, k);
  OfferAll(Candidates<Key>{own}, 0, per_row, 0, list);
  for (int i = threadIdx.x; i < list.size(); i += kWarpSize) {
    int lower = 0;
    for (int j = 0; j < list.size(); ++j) lower += items[j].index < items[i].index;
    own[lower] = items[i];
  }
  if (threadIdx.x == 0) lengths[blockIdx.x] = list.size();
}

template <typename T>
absl::StatusOr<Csr> Collect(const Item<KeyOf<T>>* candidates, int64_t per_row,
                            const int32_t* lengths, int64_t rows, int64_t columns, int k,
                            Stream& stream) {
  const auto length_of = [=] __device__(int64_t row) -> int64_t { return lengths[row]; };
  SPARSED_ASSIGN_OR_RETURN(Csr best,
                           NewMatrixOfLengths(rows, columns, DTypeOf<T>(), stream, length_of));
  const PatternView c(best.pattern);
  T* values = best.values.data<T>();
  SPARSED_RETURN_IF_ERROR(ForEach(rows * k, stream, [=] __device__(int64_t i) {
    const int64_t row = i / k;
    const int64_t at = i % k;
    if (at >= lengths[row]) return;
    const Item<KeyOf<T>> item = candidates[row * per_row + at];
    c.indices[c.Offset(row) + at] = static_cast<int32_t>(item.index);
    values[c.Offset(row) + at] = ValueOfKey<T>(item.key);
  }));
  return best;
}

template <typename T>
absl::StatusOr<Csr> FindBest(const Csr& a, int64_t longest, const Csr& b, int k,
                             int64_t max_candidates, double threshold, Stream& stream) {
  using Candidate = Item<KeyOf<T>>;
  const int64_t rows = a.pattern.rows;
  const int64_t columns = b.pattern.columns;
  const int64_t windows = CeilDiv(columns, kWindow<T>);
  const int64_t wanted = std::clamp<int64_t>(max_candidates / k, 1, WindowTuning::kTasks);
  const int64_t windows_per_task = CeilDiv(windows, CeilDiv(wanted, rows));
  const int64_t tasks_per_row = CeilDiv(windows, windows_per_task);
  const int64_t per_row = tasks_per_row * k;
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray memory,
      stream.AllocateScratch(rows * (per_row * sizeof(Candidate) + sizeof(int32_t))));
  auto* candidates = memory.data<Candidate>();
  auto* lengths = reinterpret_cast<int32_t*>(candidates + rows * per_row);
  const Job<T> job{PatternView(a.pattern),
                   a.values.data<T>(),
                   PatternView(b.pattern),
                   b.values.data<T>(),
                   columns,
                   static_cast<int>(tasks_per_row),
                   static_cast<int>(windows_per_task),
                   k,
                   RankTuning::Capacity(k),
                   threshold,
                   candidates};
  const size_t list_bytes = job.capacity * sizeof(Candidate);
  const size_t bytes = WindowTuning::kWindowBytes + list_bytes + longest * sizeof(int);
  const auto tasks = static_cast<unsigned>(rows * tasks_per_row);
  WindowsKernel<<<tasks, kWarpSize, bytes, Native(stream)>>>(job);
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "WindowsKernel"));
  MergeKernel<<<static_cast<unsigned>(rows), kWarpSize, list_bytes, Native(stream)>>>(
      candidates, static_cast<int>(per_row), k, job.capacity, lengths);
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "MergeKernel"));
  return Collect<T>(candidates, per_row, lengths, rows, columns, k, stream);
}

}  // namespace
}  // namespace topk

bool SuitsWindows(const RowBlock& block, const Csr& b, int64_t k) {
  using Tuning = topk::WindowTuning;
  const int64_t windows =
      CeilDiv(b.pattern.columns * SizeOf(b.values.dtype()), Tuning::kWindowBytes);
  const double runs = 1.0 * windows * (block.entries + Tuning::kRunsPerWindow * block.rows);
  return k >= 1 && k <= Tuning::kMaxK && block.longest <= Tuning::kMaxRowEntries &&
         runs * Tuning::kProductsPerRun < block.products;
}

absl::StatusOr<Csr> BestInWindows(const Csr& a, int64_t longest, const Csr& b, int64_t k,
                                  int64_t max_candidates, double threshold, Stream& stream) {
  return VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return topk::FindBest<T>(a, longest, b, static_cast<int>(k), max_candidates, threshold, stream);
  });
}

}  // namespace sparsed::cuda
