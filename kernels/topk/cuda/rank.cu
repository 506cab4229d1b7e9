// A warp streams a short row, or a piece of a long one, past a BestList. The best of the pieces
// are the entries of the next level, whose rows are at least 32 times shorter. So the elements are
// read once, and a huge row is shared out like any other.
#include "kernels/primitives/balanced_rows.h"
#include "kernels/primitives/ordered_key.h"
#include "kernels/primitives/sort.h"
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/topk/cuda/best_list.cuh"
#include "kernels/topk/cuda/tuning.h"
#include "kernels/topk/kernels.h"

namespace sparsed::cuda {
namespace topk {
namespace {

// The rows after `depth` rounds, in which each piece has given way to k items.
struct Level {
  __host__ __device__ int64_t Shrunk(int64_t offset, int rounds) const {
    for (int round = 0; round < rounds; ++round) offset = CeilDiv(offset, piece) * k;
    return offset;
  }
  __host__ __device__ int64_t Offset(int64_t row) const { return Shrunk(given.Offset(row), depth); }
  int64_t entries() const { return Shrunk(given.entries(), depth); }

  // Whether the row is short now, and was not before.
  __device__ bool Finishes(int64_t row) const {
    const auto length = [&](int rounds) {
      return Shrunk(given.Offset(row + 1), rounds) - Shrunk(given.Offset(row), rounds);
    };
    return length(depth) <= piece && (depth == 0 || length(depth - 1) > piece);
  }

  int64_t rows;
  AnyRows given;
  int64_t piece;
  int k;
  int depth;
};

// The first `pieces` tasks are pieces, and the others rows.
template <typename Source, typename Key = typename Source::Key>
__global__ void __launch_bounds__(RankTuning::kMaxWarpsPerBlock* kWarpSize)
    RankKernel(Level level, Source source, int64_t pieces, int capacity, Item<Key>* candidates,
               AnyRows results, int32_t* places) {
  extern __shared__ uint4 memory[];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  for (int64_t task = int64_t{blockIdx.x} * warps + warp; task < pieces + level.rows;
       task += int64_t{gridDim.x} * warps) {
    const bool is_piece = task < pieces;
    if (!is_piece && !level.Finishes(task - pieces)) continue;
    const Piece part = is_piece ? PieceOf(level, task, level.piece)
                                : Piece{task - pieces, level.Offset(task - pieces),
                                        level.Offset(task - pieces + 1)};
    if (part.begin >= part.end) continue;
    BestList<Key> list(reinterpret_cast<Item<Key>*>(memory) + warp * capacity, capacity, level.k);
    OfferAll(source, part.begin, static_cast<int>(part.end - part.begin),
             static_cast<uint32_t>(part.begin - level.Offset(part.row)), list);
    if (is_piece) {
      for (int i = lane; i < level.k; i += kWarpSize) candidates[task * level.k + i] = list[i];
    } else {
      int32_t* best = places + results.Offset(part.row);
      for (int i = lane; i < list.size(); i += kWarpSize) best[i] = list[i].index;
    }
    __syncwarp();  // The list has been read before the next task fills it.
  }
}

// No row of this level has more than `longest` entries.
template <typename Source>
absl::Status RankFrom(Level level, Source source, int64_t longest, const Ranking& ranking,
                      Stream& stream) {
  using Key = typename Source::Key;
  constexpr int64_t kSharedBytes = 48 << 10;
  const int64_t pieces = longest > level.piece ? CeilDiv(level.entries(), level.piece) : 0;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch(pieces * level.k * sizeof(Item<Key>)));
  const int capacity = RankTuning::Capacity(level.k);
  const int64_t list_bytes = capacity * sizeof(Item<Key>);
  const auto warps = static_cast<unsigned>(
      std::min<int64_t>(RankTuning::kMaxWarpsPerBlock, kSharedBytes / list_bytes));
  const auto blocks =
      static_cast<unsigned>(std::min<int64_t>(CeilDiv(pieces + level.rows, warps), 1 << 16));
  RankKernel<<<blocks, warps * kWarpSize, warps * list_bytes, Native(stream)>>>(
      level, source, pieces, capacity, memory.data<Item<Key>>(), ranking.results, ranking.places);
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "RankKernel"));
  if (pieces == 0) return absl::OkStatus();
  ++level.depth;
  return RankFrom(level, Candidates<Key>{memory.data<Item<Key>>()}, level.Shrunk(longest, 1),
                  ranking, stream);
}

template <typename Source>
absl::Status RankAll(Source source, const Ranking& ranking, Stream& stream) {
  const AnyRows& a = ranking.rows;
  const int64_t k = std::min(ranking.k, a.longest());
  return RankFrom({a.rows, a, RankTuning::Piece(k), static_cast<int>(k), 0}, source, a.longest(),
                  ranking, stream);
}

constexpr int kMaximaThreads = 256;

// A team of 2^lane_bits lanes takes each chunk. `data` is the only traffic to speak of.
template <typename T>
__global__ void __launch_bounds__(kMaximaThreads)
    ChunkMaximaKernel(Elements<T> source, int64_t length, int chunk, int lane_bits, unsigned chunks,
                      int64_t count, Item<KeyOf<T>>* maxima) {
  constexpr int kLoads = RankTuning::kLoads;
  const int lanes = 1 << lane_bits;
  const int64_t team = (int64_t{blockIdx.x} * kMaximaThreads + threadIdx.x) >> lane_bits;
  const int64_t taken = min(team, count - 1);
  const int64_t row = taken / chunks;
  const auto own = static_cast<unsigned>(taken - row * chunks);
  const T* data = source.data + row * length + int64_t{own} * chunk;
  // A place past the row's end reads its last element again.
  const auto last = static_cast<int>(min(int64_t{chunk}, length - int64_t{own} * chunk)) - 1;
  KeyOf<T> highest = 0;
  for (int at = threadIdx.x & (lanes - 1); at < chunk; at += kLoads * lanes) {
    T loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) loaded[i] = data[min(at + i * lanes, last)];
#pragma unroll
    for (const T value : loaded) highest = max(highest, source.ItemOf(value, 0).key);
  }
  highest = FoldOverLanes(highest, lanes, Larger());
  if (team < count && (threadIdx.x & (lanes - 1)) == 0) maxima[team] = {highest, own};
}

// An element outside the k chunks with the best maxima is beaten by those k maxima. So a long dense
// row needs one plain pass, which no order of its elements can slow, and two short rankings.
template <typename T>
absl::Status RankByChunks(const Ranking& ranking, Elements<T> source, int chunk, Stream& stream) {
  using Key = KeyOf<T>;
  const int64_t rows = ranking.rows.rows;
  const int64_t length = ranking.rows.longest();
  const int64_t k = ranking.k;
  const int64_t chunks = CeilDiv(length, chunk);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch(rows * ((chunks + k * chunk) * sizeof(Item<Key>) +
                                                          k * sizeof(int32_t))));
  Item<Key>* maxima = memory.data<Item<Key>>();
  Item<Key>* items = maxima + rows * chunks;
  auto* best_chunks = reinterpret_cast<int32_t*>(items + rows * k * chunk);
  const int lane_bits = BitsFor(std::min(chunk / RankTuning::kLoads, kWarpSize));
  const auto blocks = static_cast<unsigned>(CeilDiv(rows * chunks << lane_bits, kMaximaThreads));
  ChunkMaximaKernel<<<blocks, kMaximaThreads, 0, Native(stream)>>>(
      source, length, chunk, lane_bits, static_cast<unsigned>(chunks), rows * chunks, maxima);
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "ChunkMaximaKernel"));
  SPARSED_RETURN_IF_ERROR(RankAll(Candidates<Key>{maxima},
                                  {{rows, chunks}, {}, k, false, {rows, k}, best_chunks}, stream));

  const int chunk_bits = BitsFor(chunk);
  SPARSED_RETURN_IF_ERROR(ForEach(rows * k * chunk, stream, [=] __device__(int64_t i) {
    const int64_t row = (i >> chunk_bits) / k;
    const int64_t place = int64_t{best_chunks[i >> chunk_bits]} * chunk + (i & (chunk - 1));
    Item<Key> item = Item<Key>::None();
    if (place < length) item = source.ItemOf(source.data[row * length + place], place);
    const Key bar = maxima[row * chunks + best_chunks[row * k + k - 1]].key;
    items[i] = item.key >= bar ? item : Item<Key>::None();
  }));
  return RankAll(Candidates<Key>{items},
                 {{rows, k * chunk}, {}, k, false, ranking.results, ranking.places}, stream);
}

// Two stable sorts of all the entries: by key, and then by row.
template <typename T>
absl::Status RankBySorting(const Ranking& ranking, Elements<T> source, Stream& stream) {
  const AnyRows a = ranking.rows;
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<AnyRows> row_of, FindRows(a, table, stream));
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(a.entries(), stream));
  uint64_t* keys = pairs.keys.data<uint64_t>();
  int64_t* entries = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(a.entries(), stream, [=] __device__(int64_t i) {
    keys[i] = ~source.ItemOf(source.data[i], 0).key;
    entries[i] = i;
  }));
  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, 8 * sizeof(KeyOf<T>), stream));
  keys = pairs.keys.data<uint64_t>();
  entries = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(
      ForEach(a.entries(), stream, [=] __device__(int64_t i) { keys[i] = row_of(entries[i]); }));
  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, BitsFor(a.rows), stream));
  keys = pairs.keys.data<uint64_t>();
  entries = pairs.values.data<int64_t>();
  const AnyRows results = ranking.results;
  const int64_t k = ranking.k;
  int32_t* places = ranking.places;
  return ForEach(a.entries(), stream, [=] __device__(int64_t i) {
    const int64_t begin = a.Offset(keys[i]);
    if (i - begin >= k) return;
    places[results.Offset(keys[i]) + i - begin] = static_cast<int32_t>(entries[i] - begin);
  });
}

}  // namespace
}  // namespace topk

absl::Status RankRows(const Ranking& ranking, Stream& stream) {
  using topk::RankTuning;
  const AnyRows& a = ranking.rows;
  const int64_t k = std::min(ranking.k, a.longest());
  return VisitDType(ranking.values.dtype(), [&]<typename T>(T) {
    const topk::Elements<T> source{ranking.values.data<T>(), ranking.smallest ? ~KeyOf<T>{0} : 0};
    if (k > RankTuning::kMaxListed) return topk::RankBySorting(ranking, source, stream);
    const int chunk = a.are_equal() ? RankTuning::Chunk(a.longest(), k) : 0;
    return chunk > 0 ? topk::RankByChunks(ranking, source, chunk, stream)
                     : topk::RankAll(source, ranking, stream);
  });
}

}  // namespace sparsed::cuda
