// Joins nodes into aggregates, and chooses the aggregates that each node is interpolated from.
//
// Roots at least three strong ties apart take their neighbours (Bell, Dalton and Olson, SIAM J.
// Sci. Comput. 2012). Each node that is left joins the aggregate that it is most strongly tied to.
// Ranks exchange their ghosts' state between the passes, so aggregates take no notice of shards.
#include "kernels/primitives/rows.h"
#include "kernels/sharded/shard_view.h"
#include "kernels/solvers/hash.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// A node's root, before the aggregates are numbered.
constexpr int32_t kIsolated = -1;
constexpr int32_t kFree = -2;

// A node's key in the search for roots. The undecided have random ones between these.
constexpr uint32_t kNoRoot = 0;
constexpr uint32_t kRoot = UINT32_MAX;
SPARSED_HOST_DEVICE bool IsUndecided(uint32_t key) { return key != kNoRoot && key != kRoot; }

struct CouplingView : PatternView {
  explicit CouplingView(const amg::Couplings& couplings)
      : PatternView(couplings.graph.pattern),
        values(couplings.graph.values.data<float>()),
        heights(couplings.heights.data<double>()),
        numbers(couplings.halo, couplings.graph.pattern.rows),
        columns(couplings.graph.pattern.columns) {}

  // The diagonal has minus the scale against which the node's ties count as small.
  SPARSED_HOST_DEVICE double Strength(int64_t node, int64_t entry) const {
    const int32_t other = indices[entry];
    if (heights != nullptr) return -values[entry] * (heights[node] * heights[other]);
    return other == node ? -sqrtf(values[entry]) : sqrtf(values[entry]);
  }
  SPARSED_HOST_DEVICE double Own(int64_t node) const {
    return heights != nullptr ? heights[node] * heights[node] : 1;
  }

  const float* values;
  const double* heights;
  HaloView numbers;
  int64_t columns;
};

// The sums of a node's ties to the first few groups that its neighbours are in.
struct TieTable {
  static constexpr int kSize = 12;

  SPARSED_HOST_DEVICE TieTable(const CouplingView& ties, int64_t node, const int32_t* group_of) {
    SPARSED_UNROLL
    for (int i = 0; i < kSize; ++i) {
      groups[i] = -1;
      sums[i] = 0;
    }
    const int64_t begin = ties.Offset(node);
    const int64_t length = ties.Offset(node + 1) - begin;
    const int64_t end =
        begin + (length < amg::kMaxSmoothedLength ? length : amg::kMaxSmoothedLength);
    const double unit = 1 / ties.Own(node);
    for (int64_t entry = begin; entry < end; ++entry) {
      const int32_t other = ties.indices[entry];
      const int32_t group = group_of[other];
      if (group >= 0 && other != node) Add(group, ties.Strength(node, entry) * unit);
    }
  }

  // Removes the group with the largest sum, if that is above `floor`, or returns -1.
  SPARSED_HOST_DEVICE int32_t TakeStrongest(float floor) {
    int32_t best = -1;
    SPARSED_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (!(sums[i] > floor)) continue;
      floor = sums[i];
      best = groups[i];
    }
    Remove(best);
    return best;
  }
  SPARSED_HOST_DEVICE void Remove(int32_t group) {
    SPARSED_UNROLL
    for (int i = 0; i < kSize; ++i) sums[i] = groups[i] == group ? 0 : sums[i];
  }

  // No index depends on the data, which keeps these in registers.
  int32_t groups[kSize];
  float sums[kSize];

 private:
  SPARSED_HOST_DEVICE void Add(int32_t group, float strength) {
    SPARSED_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (groups[i] != group && groups[i] >= 0) continue;
      groups[i] = group;
      sums[i] += strength;
      return;
    }
  }
};

struct TieSummary {
  SPARSED_HOST_DEVICE TieSummary operator+(const TieSummary& other) const {
    return {fmax(strongest, other.strongest), sum + other.sum};
  }

  double strongest = 0;
  double sum = 0;
};

// Sets each entry of `strong` to its column if it is a strong tie, and otherwise to its row. Sets
// each node's root to kFree, or to kIsolated if its diagonal dominates, and its limit to the least
// tie that is strong for it.
absl::Status FindStrongTies(const CouplingView& ties, const GhostExchange& halo, double threshold,
                            int32_t* strong, int32_t* roots, const DeviceArray& least,
                            Stream& stream) {
  double* limits = least.data<double>();
  SPARSED_RETURN_IF_ERROR(ReduceRows<TieSummary>(
      ties, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t node, int64_t entry)->TieSummary {
        const double strength = fmax(ties.Strength(node, entry), 0.0);
        return {strength, strength};
      },
      Plus(),
      SPARSED_LAMBDA(int64_t node, const TieSummary& total) {
        const bool tied = total.sum > amg::kMinTiedShare * ties.Own(node);
        roots[node] = tied ? kFree : kIsolated;
        limits[node] = tied ? threshold * total.strongest : INFINITY;
      }));
  SPARSED_RETURN_IF_ERROR(halo.Update(least, stream));
  return ForEachEntry(
      ties, stream, SPARSED_LAMBDA(int64_t node, int64_t entry) {
        const int32_t other = ties.indices[entry];
        const bool is_strong = ties.Strength(node, entry) >= fmax(limits[node], limits[other]);
        strong[entry] = is_strong ? other : static_cast<int32_t>(node);
      });
}

// Makes aggregates of roots and their neighbours. In each round a node whose random key is the
// largest within two ties becomes a root. The number of rounds is fixed, so the host never waits.
// The few nodes that they leave undecided stay free.
absl::Status GrowAggregates(const CouplingView& graph, const GhostExchange& halo,
                            const int32_t* strong, int32_t* roots, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kI32, 2 * graph.columns));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  uint32_t* keys = memory.data<uint32_t>();
  uint32_t* nearby = keys + graph.columns;  // The largest key of a node and its neighbours.
  const auto update_keys = [&] { return halo.Update(memory.View(0, graph.columns), stream); };
  const auto is_free = SPARSED_LAMBDA(int64_t node)->bool { return roots[node] == kFree; };
  SPARSED_RETURN_IF_ERROR(ReduceRows<int32_t>(
      graph, stream, is_free,
      SPARSED_LAMBDA(int64_t node, int64_t entry)->int32_t { return strong[entry] != node; },
      Plus(),
      SPARSED_LAMBDA(int64_t node, int32_t neighbours) {
        if (neighbours > 0) nearby[node] = keys[node] = 1 + Hash31(graph.numbers.Global(node), 0);
      }));
  for (int round = 1; round <= amg::kRootRounds; ++round) {
    SPARSED_RETURN_IF_ERROR(update_keys());
    SPARSED_RETURN_IF_ERROR(ReduceRows<uint32_t>(
        graph, stream, SPARSED_LAMBDA(int64_t node)->bool { return IsUndecided(nearby[node]); },
        SPARSED_LAMBDA(int64_t, int64_t entry)->uint32_t { return keys[strong[entry]]; }, Larger(),
        SPARSED_LAMBDA(int64_t node, uint32_t largest) {
          nearby[node] = Larger()(largest, keys[node]);
        }));
    SPARSED_RETURN_IF_ERROR(halo.Update(memory.View(graph.columns, graph.columns), stream));
    SPARSED_RETURN_IF_ERROR(ReduceRows<uint32_t>(
        graph, stream, SPARSED_LAMBDA(int64_t node)->bool { return IsUndecided(keys[node]); },
        SPARSED_LAMBDA(int64_t, int64_t entry)->uint32_t { return nearby[strong[entry]]; },
        Larger(),
        SPARSED_LAMBDA(int64_t node, uint32_t largest) {
          largest = Larger()(largest, nearby[node]);
          keys[node] = largest == kRoot        ? kNoRoot
                       : largest == keys[node] ? kRoot
                                               : 1 + Hash31(graph.numbers.Global(node), round);
        }));
  }
  SPARSED_RETURN_IF_ERROR(update_keys());
  return ReduceRows<int32_t>(
      graph, stream, is_free,
      SPARSED_LAMBDA(int64_t, int64_t entry)->int32_t {
        return keys[strong[entry]] == kRoot ? graph.numbers.Global(strong[entry]) + 1 : 0;
      },
      Larger(),
      SPARSED_LAMBDA(int64_t node, int32_t past_root) {
        if (past_root > 0) roots[node] = past_root - 1;
        if (keys[node] == kRoot) roots[node] = graph.numbers.Global(node);
      });
}

// A node joins only by a tie that is strong for it. In the last pass, one that has none to any
// aggregate becomes a root.
absl::Status JoinNeighbours(const CouplingView& ties, const double* limits, const int32_t* roots,
                            int32_t* joined, bool last, Stream& stream) {
  return ForEach(
      ties.rows, stream, SPARSED_LAMBDA(int64_t node) {
        joined[node] = roots[node];
        if (roots[node] != kFree) return;
        const int32_t root =
            TieTable(ties, node, roots).TakeStrongest(limits[node] / ties.Own(node) / 2);
        joined[node] = root >= 0 ? root : last ? ties.numbers.Global(node) : kFree;
      });
}

}  // namespace

absl::StatusOr<Csr> NodeMembership(int64_t rows, int node_size, bool transposed, Stream& stream) {
  Csr result{{rows, rows / node_size}};
  if (transposed) std::swap(result.pattern.rows, result.pattern.columns);
  const int64_t count = result.pattern.rows;
  SPARSED_ASSIGN_OR_RETURN(result.pattern.offsets, stream.Allocate(DType::kI32, count + 1));
  SPARSED_ASSIGN_OR_RETURN(result.pattern.indices, stream.Allocate(DType::kI32, rows));
  SPARSED_ASSIGN_OR_RETURN(result.values, stream.Allocate(DType::kF32, rows));
  const PatternView pattern(result.pattern);
  float* values = result.values.data<float>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      rows + 1, stream, SPARSED_LAMBDA(int64_t i) {
        if (i <= count) pattern.SetOffset(i, transposed ? i * node_size : i);
        if (i == rows) return;
        pattern.indices[i] = static_cast<int32_t>(transposed ? i : i / node_size);
        values[i] = 1;
      }));
  return result;
}

absl::StatusOr<DeviceArray> FindRoots(const amg::Couplings& couplings, const GhostExchange& halo,
                                      double threshold, Stream& stream) {
  const CouplingView ties(couplings);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kI32, ties.columns));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray other, stream.Allocate(DType::kI32, ties.columns));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray flags, stream.Allocate(DType::kI32, ties.entries()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray limits, stream.Allocate(DType::kF64, ties.columns));
  int32_t* roots = result.data<int32_t>();
  int32_t* strong = flags.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(FindStrongTies(ties, halo, threshold, strong, roots, limits, stream));
  SPARSED_RETURN_IF_ERROR(GrowAggregates(ties, halo, strong, roots, stream));
  for (const bool last : {false, true}) {
    SPARSED_RETURN_IF_ERROR(halo.Update(result, stream));
    SPARSED_RETURN_IF_ERROR(JoinNeighbours(ties, limits.data<double>(), result.data<int32_t>(),
                                           other.data<int32_t>(), last, stream));
    std::swap(result, other);
  }
  SPARSED_RETURN_IF_ERROR(halo.Update(result, stream));
  return result;
}

absl::StatusOr<DeviceArray> CountRoots(const DeviceArray& roots, int64_t first, int64_t nodes,
                                       Stream& stream) {
  const int32_t* root_of = roots.data<int32_t>();
  return CountBefore(
      nodes, stream, SPARSED_LAMBDA(int64_t node)->bool { return root_of[node] == first + node; });
}

absl::StatusOr<CsrPattern> ChooseSources(const amg::LevelMatrix& level,
                                         const amg::Couplings& couplings,
                                         const amg::Aggregates& aggregates, int max_sources,
                                         Stream& stream) {
  const CouplingView ties(couplings);
  const int64_t nodes = ties.rows;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray lists,
                           stream.Allocate(DType::kI32, nodes * max_sources));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, stream.Allocate(DType::kI64, nodes + 1));
  int32_t* sources = lists.data<int32_t>();  // A column for each node.
  int64_t* before = counts.data<int64_t>();
  const int32_t* aggregate_of = aggregates.of_node.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      nodes + 1, stream, SPARSED_LAMBDA(int64_t node) {
        before[node] = 0;
        if (node == nodes || aggregate_of[node] < 0) return;
        int32_t* list = sources + node;
        int count = 1;
        list[0] = aggregate_of[node];
        if (ties.Length(node) <= amg::kMaxSmoothedLength) {
          TieTable table(ties, node, aggregate_of);
          float floor = 0;
          for (const float sum : table.sums) floor = fmaxf(floor, amg::kMinSourceShare * sum);
          table.Remove(list[0]);
          for (; count < max_sources; ++count) {
            const int32_t next = table.TakeStrongest(floor);
            if (next < 0) break;
            int at = count;
            for (; at > 0 && list[(at - 1) * nodes] > next; --at)
              list[at * nodes] = list[(at - 1) * nodes];
            list[at * nodes] = next;
          }
        }
        before[node] = count;
      }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(before, nodes + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const int64_t blocks, stream.ReadIndex(counts, nodes));

  const int node_size = level.node_size;
  const int width = level.width;
  const int64_t entries = blocks * node_size * width;
  CsrPattern result{level.rows(), aggregates.count * width};
  SPARSED_ASSIGN_OR_RETURN(result.offsets, stream.Allocate(IndexTypeFor(entries), result.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(result.indices, stream.Allocate(DType::kI32, entries));
  const PatternView p(result);
  SPARSED_RETURN_IF_ERROR(ForEach(
      p.rows + 1, stream, SPARSED_LAMBDA(int64_t row) {
        if (row == p.rows) return p.SetOffset(row, entries);
        const int node = static_cast<int>(row) / node_size;
        const int64_t count = before[node + 1] - before[node];
        int64_t at = (before[node] * node_size + (row - int64_t{node} * node_size) * count) * width;
        p.SetOffset(row, at);
        for (int i = 0; i < count; ++i) {
          for (int c = 0; c < width; ++c) p.indices[at++] = sources[i * nodes + node] * width + c;
        }
      }));
  return result;
}

}  // namespace sparsed::SPARSED_BACKEND
