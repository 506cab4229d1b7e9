// Brings a whole tile into shared memory, for the kernels in which threads take rows. Global memory
// is read in order, whatever the rows are like, and no register waits for it.
#pragma once

#include "kernels/runtime/cuda/barrier.cuh"
#include "kernels/spmv/cuda/operands.cuh"

namespace sparsed::cuda::spmv {

// Entry i of a row has the value values[i] and the column shift + ColumnAt(list + i).
template <typename T>
struct StagedRow {
  const T* values;
  int length;
  int list;
  int shift;
};

// Shared memory holds the tile's code, then its columns if those are in CSR, then its values.
template <typename T>
class Staged {
 public:
  __device__ static int Bytes(const Tile& tile) { return ValuesAt(tile) + Count(tile) * sizeof(T); }

  // The whole block calls it, once. Also waits for earlier kernels.
  template <typename Sum>
  __device__ static void Load(const Matrix<Sum, T>& a, const Tile& tile) {
#if __CUDA_ARCH__ >= 900
    // A bulk copy cannot stop within a chunk, as the arrays' ends may.
    if (a.bulk_copies && First(tile) + Count(tile) <= a.entries) return LoadInBulk(a, tile);
#endif
    const auto copy = [](int to, const void* from, int bytes) {
      const int whole = bytes / kChunk * kChunk;
      for (int at = threadIdx.x * kChunk; at < whole; at += blockDim.x * kChunk) {
        CopyUpToChunk(SharedAddress(SharedAt(to + at)), static_cast<const char*>(from) + at,
                      kChunk);
      }
      // compute-sanitizer counts a copy of part of a chunk as a read of all of it.
      if (const int word = whole / 4 + threadIdx.x; word < bytes / 4) {
        SharedAt<uint32_t>(to)[word] = static_cast<const uint32_t*>(from)[word];
      }
    };
    const int count = Lead(tile) + tile.entries;
    copy(0, a.code + tile.code, ColumnsAt(tile));
    if (tile.form == Form::kCsr) copy(ColumnsAt(tile), a.indices + First(tile), count * 4);
    WaitForEarlierKernels();
    copy(ValuesAt(tile), a.values + First(tile), count * sizeof(T));
    CommitCopies();
    WaitForCopies<0>();
    __syncthreads();
  }

  __device__ static StagedRow<T> RowOfRun(const Tile& tile, unsigned row) {
    const RunMask mask = SharedAt<RunMask>()[row / 32];
    const Run run = SharedAt<Run>(tile.runs_at())[mask.last_run + __popc(mask.starts << ~row % 32)];
    const unsigned shift = run.shift + (tile.form == Form::kSlidingRuns ? row : 0);
    return {Values(tile) + (run.entry + static_cast<int>(row) * run.length), run.length, run.list,
            static_cast<int>(shift)};
  }

  // In RowAt and ColumnAt, kCsr also covers the forms of runs, whose columns are 32 bits too.
  template <Form kForm>
  __device__ static StagedRow<T> RowAt(const Tile& tile, unsigned row) {
    if (kForm == Form::kCsr && tile.has_runs()) return RowOfRun(tile, row);
    const uint16_t* starts = SharedAt<uint16_t>();
    const int lists = kForm == Form::kCsr ? ColumnsAt(tile) / 4 + Lead(tile)
                                          : tile.starts_bytes() / 2 + tile.skipped();
    const int begin = starts[row];
    return {Values(tile) + begin, starts[row + 1] - begin, lists + begin, tile.first_column};
  }
  template <Form kForm>
  __device__ static int ColumnAt(int place) {
    return kForm == Form::kCsr ? SharedAt<int32_t>()[place] : SharedAt<uint16_t>()[place];
  }

 private:
  // Copies start and end at multiples of four entries, which are whole chunks.
  __device__ static int Lead(const Tile& tile) { return static_cast<unsigned>(tile.entry) % 4; }
  __device__ static int64_t First(const Tile& tile) { return tile.entry - Lead(tile); }
  __device__ static int Count(const Tile& tile) { return (Lead(tile) + tile.entries + 3) / 4 * 4; }

  __device__ static int ColumnsAt(const Tile& tile) { return tile.code_chunks * kChunk; }
  __device__ static int ValuesAt(const Tile& tile) {
    return ColumnsAt(tile) + (tile.form == Form::kCsr ? Count(tile) * 4 : 0);
  }
  __device__ static const T* Values(const Tile& tile) {
    return SharedAt<T>(ValuesAt(tile)) + Lead(tile);
  }

#if __CUDA_ARCH__ >= 900
  template <typename Sum>
  __device__ static void LoadInBulk(const Matrix<Sum, T>& a, const Tile& tile) {
    __shared__ Barrier landed;
    if (threadIdx.x == 0) {
      const auto copy = [&](int to, const void* from, int bytes) {
        if (bytes > 0) landed.CopyOnce(SharedAt(to), from, bytes);
      };
      landed.Init(1);
      FenceBarrierInit();
      landed.ArriveExpecting(Bytes(tile));
      copy(0, a.code + tile.code, ColumnsAt(tile));
      copy(ColumnsAt(tile), a.indices + First(tile), ValuesAt(tile) - ColumnsAt(tile));
      WaitForEarlierKernels();
      copy(ValuesAt(tile), a.values + First(tile), Count(tile) * sizeof(T));
    }
    __syncthreads();
    landed.WaitFor(0);
  }
#endif
};

}  // namespace sparsed::cuda::spmv
