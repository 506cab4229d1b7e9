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
  // k for each task, the best first. Those that it lacks have the column -1.
  int32_t* best_columns;
  T* best_values;
};

// What is left of a row of B.
template <typename T>
struct Run {
  const int32_t* columns;
  const T* values;
  int length;
};

// Adds the products of up to kLoads warps' worth of the run that fall in the window, from entry
// `done` on. Returns how many they were.
template <int kLoads, typename T>
__device__ int AddProducts(const Run<T>& run, int done, T factor, int first_column, T* sums) {
  unsigned places[kLoads];
  T values[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int ahead = i * kWarpSize + threadIdx.x;
    const bool exists = ahead < run.length - done;
    places[i] = exists ? __ldg(run.columns + done + ahead) - first_column : kWindow<T>;
    values[i] = exists ? __ldg(run.values + done + ahead) : 0;
  }
  int added = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const bool inside = places[i] < kWindow<T>;
    if (inside) sums[places[i]] += Times(factor, values[i]) + T{0};
    added += __popc(__ballot_sync(kFullWarp, inside));
  }
  return added;
}

// The products of one run fall on different sums, so the warp adds a run at a time.
template <typename T>
__device__ void FillWindow(const Job<T>& job, int64_t a_begin, int a_length, int first_column,
                           int* cursors, T* sums) {
  constexpr int kLoads = WindowTuning::kLoads;
  const int lane = threadIdx.x;
  for (int base = 0; base < a_length; base += kWarpSize) {
    int64_t next = 0;
    int left = 0;
    T factor = 0;
    if (base + lane < a_length) {
      const int32_t inner = job.a.indices[a_begin + base + lane];
      factor = job.a_values[a_begin + base + lane];
      next = job.b.Offset(inner) + cursors[base + lane];
      left = static_cast<int>(job.b.Offset(inner + 1) - next);
    }
    const bool meets = left > 0 && job.b.indices[next] - first_column < kWindow<T>;
    for (unsigned todo = __ballot_sync(kFullWarp, meets); todo != 0; todo &= todo - 1) {
      const int owner = __ffs(todo) - 1;
      const int64_t from = __shfl_sync(kFullWarp, next, owner);
      const Run<T> run{job.b.indices + from, job.b_values + from,
                       __shfl_sync(kFullWarp, left, owner)};
      const T scale = __shfl_sync(kFullWarp, factor, owner);
      int done = AddProducts<1>(run, 0, scale, first_column, sums);
      for (bool more = done == kWarpSize; more;) {
        const int added = AddProducts<kLoads>(run, done, scale, first_column, sums);
        done += added;
        more = added == kLoads * kWarpSize;
      }
      if (lane == owner) cursors[base + lane] += done;
      __syncwarp();  // The next run sees these sums.
    }
  }
}

// Leaves the window untouched again.
template <typename T>
__device__ void OfferWindow(T* sums, int width, int first_column, double threshold,
                            BestList<KeyOf<T>>& list) {
  constexpr int kCount = RankTuning::kLoads;
  static_assert(kWindow<T> % (kCount * kWarpSize) == 0);
  for (int base = threadIdx.x; base - static_cast<int>(threadIdx.x) < width;
       base += kCount * kWarpSize) {
    Item<KeyOf<T>> items[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int at = base + i * kWarpSize;
      const T sum = sums[at];
      sums[at] = Untouched<T>();
      const bool counts = IsTouched(sum) && !(threshold >= 0 && fabs(sum) <= threshold);
      items[i] = counts ? Item<KeyOf<T>>{OrderedKey(sum), static_cast<uint32_t>(first_column + at)}
                        : Item<KeyOf<T>>::None();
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
  for (int i = lane; i < job.k; i += kWarpSize) {
    job.best_columns[first + i] = static_cast<int32_t>(list[i].index);
    job.best_values[first + i] = ValueOfKey<T>(list[i].key);
  }
}

// The best of each task, as a matrix. Its rows are not sorted, but equal values are by column.
template <typename T>
absl::StatusOr<Csr> FindCandidates(const Csr& a, int64_t longest, const Csr& b, int k,
                                   int64_t max_candidates, double threshold, Stream& stream) {
  const int64_t rows = a.pattern.rows;
  const int64_t columns = b.pattern.columns;
  const int64_t windows = CeilDiv(columns, kWindow<T>);
  const int64_t wanted = std::clamp<int64_t>(max_candidates / k, 1, WindowTuning::kTasks);
  const int64_t windows_per_task = CeilDiv(windows, CeilDiv(wanted, rows));
  const int64_t tasks_per_row = CeilDiv(windows, windows_per_task);
  const int64_t length = tasks_per_row * k;
  const auto offset_of = [=] __device__(int64_t row) -> int64_t { return row * length; };
  SPARSED_ASSIGN_OR_RETURN(
      const Csr padded, NewMatrix(rows, columns, rows * length, DTypeOf<T>(), stream, offset_of));
  int32_t* found = padded.pattern.indices.data<int32_t>();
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
                   found,
                   padded.values.data<T>()};
  const size_t bytes =
      WindowTuning::kWindowBytes + job.capacity * sizeof(Item<KeyOf<T>>) + longest * sizeof(int);
  const auto tasks = static_cast<unsigned>(rows * tasks_per_row);
  WindowsKernel<<<tasks, kWarpSize, bytes, Native(stream)>>>(job);
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "WindowsKernel"));
  return KeepEntries(padded, stream, [=] __device__(int64_t i) -> bool { return found[i] >= 0; });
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
  const absl::StatusOr<Csr> candidates = VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return topk::FindCandidates<T>(a, longest, b, static_cast<int>(k), max_candidates, threshold,
                                   stream);
  });
  SPARSED_RETURN_IF_ERROR(candidates.status());
  return cuda::KeepLargest(*candidates, k, stream);
}

}  // namespace sparsed::cuda
