// The values of rows that fit no tile. A warp sums one window of a row's entries in C, over the
// whole row of A or over one segment of a long one.
#include "kernels/spgemm/cuda/accumulate.cuh"
#include "kernels/spgemm/cuda/large_rows.cuh"

namespace sparsed::cuda::spgemm {
namespace {

struct alignas(16) Window {
  int64_t a_begin;
  int64_t c_begin;
  int64_t sums_begin;  // In the array that the kernel writes.
  int32_t a_length;
  int16_t length;
  bool whole_row;
};

// Window `number` of a row that is cut into `windows`, with the sums going to C.
__device__ Window WindowOf(const LargeRow& row, int windows, int number) {
  const int extra = row.c_length % windows;
  const int64_t first = row.c_begin + number * (row.c_length / windows) + min(number, extra);
  const auto length = static_cast<int16_t>(row.c_length / windows + (number < extra));
  return {row.a_begin, first, first, row.a_length, length, windows == 1};
}

// Cuts the window's range of columns into equal buckets, and knows the first slot of each that has
// any. A bucket of one column, as in a narrow window, leaves nothing to search.
template <bool kMasked>
class Directory {
 public:
  using Place = int32_t;  // Not used.

  // `firsts` has room for `room` buckets, and the columns are in [low, high].
  __device__ Directory(uint16_t* firsts, int room, int32_t low, int32_t high, int length)
      : firsts_(firsts), low_(low), last_slot_((length - 1) * kSlotBytes) {
    shift_ = max(__clz(room) - __clz(high - low), 0);
    shift_ += (high - low) >> shift_ >= room;
    last_bucket_ = (high - low) >> shift_;
  }

  __device__ void Fill(const int32_t* columns, int length) {
    // Without a mask, no product falls in an empty bucket.
    if constexpr (kMasked) {
      for (int i = Lane(); i <= last_bucket_; i += kWarpSize) firsts_[i] = 0;
      __syncwarp();
    }
#pragma unroll 2
    for (int i = Lane(); i < length; i += kWarpSize) {
      const unsigned bucket = BucketOf(columns[i]);
      if (i == 0 || BucketOf(columns[i - 1]) != bucket) firsts_[bucket] = i * kSlotBytes;
    }
    __syncwarp();
    if (shift_ == 0) return;
    int deepest = 0;
#pragma unroll 2
    for (int i = Lane(); i < length; i += kWarpSize) {
      deepest = max(deepest, i * kSlotBytes - firsts_[BucketOf(columns[i])]);
    }
    first_step_ = FirstStep(__reduce_max_sync(kFullWarp, deepest) / kSlotBytes + 1);
  }

  __device__ Slots Row(Place) const { return {0, last_slot_}; }
  __device__ Slots Candidates(Place, int32_t column) const {
    const unsigned bucket = BucketOf(column);
    return {firsts_[kMasked ? min(bucket, unsigned(last_bucket_)) : bucket], last_slot_};
  }
  __device__ int first_step() const { return first_step_; }

  template <typename Product>
  __device__ int2 Rounds(const Product& product, bool adds) const {
    return {adds ? product.run() : -1, product.last_run()};
  }

 private:
  __device__ unsigned BucketOf(int32_t column) const { return unsigned(column - low_) >> shift_; }

  uint16_t* const firsts_;
  const int32_t low_;
  const int last_slot_;
  int shift_;
  int last_bucket_;
  int first_step_ = 0;
};

template <typename Operands>
__global__ void __launch_bounds__(kThreads, 32 / kWarpsPerBlock)
    SumWindowsKernel(const __grid_constant__ Operands operands, const Window* windows,
                     int64_t count, typename Operands::T* all_sums) {
  using T = typename Operands::T;
  using Layout = Directory<Operands::kMasked>;
  using Sums = Accumulator<Operands, Layout>;
  constexpr int kBytes = ValuesTuning::kWindowEntries * (sizeof(T) + sizeof(int32_t)) +
                         ValuesTuning::kLeastBuckets * sizeof(uint16_t);
  struct Memory {
    alignas(16) char bytes[kBytes];  // The sums, the columns and the directory.
    typename Sums::Sources sources;
  };
  Memory& memory = WarpMemory<Memory>();
  if (WarpInGrid() >= count) return;
  const Window window = windows[WarpInGrid()];
  const int padded = (window.length + 3) & ~3;
  T* const held = reinterpret_cast<T*>(memory.bytes);
  auto* const columns = reinterpret_cast<int32_t*>(held + padded);
  auto* const firsts = reinterpret_cast<uint16_t*>(columns + padded);
  Sums sums(operands, window.c_begin, window.length, held, columns, memory.sources);

  const int32_t low = __ldg(operands.c.indices + window.c_begin);
  const int32_t high = __ldg(operands.c.indices + window.c_begin + window.length - 1);
  if (Lane() < window.a_length) {
    Prefetch(operands.a.indices + window.a_begin + Lane());
    Prefetch(operands.a_values + window.a_begin + Lane());
  }
  Layout directory(firsts, reinterpret_cast<uint16_t*>(memory.bytes + kBytes) - firsts, low, high,
                   window.length);
  Sums::WaitForColumns();
  directory.Fill(columns, window.length);

  const auto meet = [&](Run<typename Operands::Offset> row, int32_t& place) {
    place = 0;
    return window.whole_row ? row : operands.b.Within(row, low, high + 1);
  };
  const unsigned length = window.a_length;
  const unsigned segment = length > kLongRow ? kSegment : length;
  unsigned first = 0;
  do {
    sums.Sum(window.a_begin + first, min(segment, length - first), directory, meet);
    first == 0 ? sums.Store(all_sums + window.sums_begin)
               : sums.AddTo(all_sums + window.sums_begin);
    first += segment;
  } while (first < length);
}

// Writes to C, or to `partial_sums` if there are any.
absl::Status RunWindows(const NumericJob& job, const DeviceArray& windows,
                        const DeviceArray& partial_sums, Stream& stream) {
  const int64_t count = windows.bytes() / sizeof(Window);
  return WithOperands(job, [&]<typename Operands>(const Operands& operands) {
    SPARSED_CUDA_TRY(cudaFuncSetAttribute(SumWindowsKernel<Operands>,
                                          cudaFuncAttributePreferredSharedMemoryCarveout,
                                          ValuesTuning::kWindowSharedPercent));
    const DeviceArray& sums = partial_sums.empty() ? job.c.values : partial_sums;
    return Launch(SumWindowsKernel<Operands>, {count}, stream, operands, windows.data<Window>(),
                  count, sums.data<typename Operands::T>());
  });
}

SPARSED_HOST_DEVICE int SegmentsOf(const LargeRow& row) { return CeilDiv(row.a_length, kSegment); }

SPARSED_HOST_DEVICE int WindowsOfSegment(const LargeRow& row, int mean_b_length) {
  return ValuesTuning::Windows(kSegment, row.c_length, mean_b_length);
}

// A thread adds up one entry's segments. Its additions wait for one another, so its loads must not:
// the launch bounds give it the registers to keep them all in flight.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    AddSegmentsKernel(LargeRows large, int64_t sums, const T* partial_sums, T* c_values) {
  constexpr int kDepth = 64;
  const int64_t i = WarpInGrid() * kWarpSize + Lane();
  if (i >= sums) return;
  const LargeRow row = large.With<&LargeRow::first_sum>(i);
  const T* part = partial_sums + row.first_scratch + (i - row.first_sum);
  T sum = 0;
  int left = SegmentsOf(row);
  for (; left >= kDepth; left -= kDepth) {
    T terms[kDepth];
#pragma unroll
    for (T& term : terms) term = __ldg(std::exchange(part, part + row.c_length));
#pragma unroll
    for (const T term : terms) sum += term;
  }
#pragma unroll 8
  for (; left > 0; --left, part += row.c_length) sum += __ldg(part);
  c_values[row.c_begin + (i - row.first_sum)] = sum;
}

}  // namespace

absl::Status SumWindows(const NumericJob& job, std::span<LargeRow> rows, int64_t windows,
                        Classes* classes, Stream& stream) {
  const int mean_b_length = job.mean_b_length();
  // The large rows' windows take longest, so they start first.
  const int64_t slow = LayOut(rows, &LargeRow::first_task, [&](const LargeRow& row) {
    return ValuesTuning::Windows(row.a_length, row.c_length, mean_b_length);
  });
  if (slow + windows == 0) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch((slow + windows) * sizeof(Window)));
  Window* const list = memory.data<Window>();
  const auto window_of = [mean_b_length] __device__(const LargeRow& row, int number) {
    return WindowOf(row, ValuesTuning::Windows(row.a_length, row.c_length, mean_b_length), number);
  };

  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const LargeRows large, LargeRows::Upload(rows, table, stream));
  SPARSED_RETURN_IF_ERROR(ForEach(slow, stream, [=] __device__(int64_t i) {
    const LargeRow& row = large.With<&LargeRow::first_task>(i);
    list[i] = window_of(row, i - row.first_task);
  }));
  const PatternView a(job.a.pattern);
  const PatternView c(job.c.pattern);
  SPARSED_RETURN_IF_ERROR(ListTasks(
      windows > 0 ? a.rows : 0, &classes->listed_windows, stream,
      [=] __device__(int64_t row) {
        const int a_length = a.Length(row);
        const int c_length = c.Length(row);
        const bool listed = a_length <= ValuesTuning::kLargeRow &&
                            !ValuesTuning::FitsTile(a_length, c_length, mean_b_length);
        return listed ? ValuesTuning::Windows(a_length, c_length, mean_b_length) : 0;
      },
      [=] __device__(int64_t place, int64_t row, int32_t number) {
        list[slow + place] = window_of(
            {a.Offset(row), c.Offset(row), int32_t(a.Length(row)), int32_t(c.Length(row))}, number);
      }));
  return RunWindows(job, memory, {}, stream);
}

int64_t BytesToSumSegments(const NumericJob& job, const LargeRow& row) {
  return SegmentsOf(row) * (row.c_length * int64_t{SizeOf(job.c.values.dtype())} +
                            WindowsOfSegment(row, job.mean_b_length()) * int64_t{sizeof(Window)});
}

absl::Status SumSegments(const NumericJob& job, std::span<LargeRow> rows, Stream& stream) {
  const int mean_b_length = job.mean_b_length();
  const int64_t windows = LayOut(rows, &LargeRow::first_task, [&](const LargeRow& row) {
    return int64_t{SegmentsOf(row)} * WindowsOfSegment(row, mean_b_length);
  });
  const int64_t parts = LayOut(rows, &LargeRow::first_scratch, [](const LargeRow& row) {
    return int64_t{SegmentsOf(row)} * row.c_length;
  });
  const int64_t sums =
      LayOut(rows, &LargeRow::first_sum, [](const LargeRow& row) { return row.c_length; });
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const LargeRows large, LargeRows::Upload(rows, table, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray list,
                           stream.AllocateScratch(windows * sizeof(Window)));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray partial_sums,
                           stream.Allocate(job.c.values.dtype(), parts));
  Window* const listed = list.data<Window>();
  SPARSED_RETURN_IF_ERROR(ForEach(windows, stream, [=] __device__(int64_t i) {
    const LargeRow& row = large.With<&LargeRow::first_task>(i);
    const int per_segment = WindowsOfSegment(row, mean_b_length);
    const int64_t segment = (i - row.first_task) / per_segment;
    Window window = WindowOf(row, per_segment, (i - row.first_task) % per_segment);
    window.a_begin += segment * kSegment;
    window.a_length = min(row.a_length - segment * kSegment, int64_t{kSegment});
    window.sums_begin += row.first_scratch + segment * row.c_length - row.c_begin;
    listed[i] = window;
  }));
  SPARSED_RETURN_IF_ERROR(RunWindows(job, list, partial_sums, stream));
  return VisitReal(partial_sums.dtype(), [&]<typename T>(T) {
    return Launch(AddSegmentsKernel<T>, {CeilDiv(sums, kWarpSize)}, stream, large, sums,
                  partial_sums.data<T>(), job.c.values.data<T>());
  });
}

}  // namespace sparsed::cuda::spgemm
