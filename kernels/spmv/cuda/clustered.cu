// The kernel for a matrix whose rows share columns with rows far away, as in an unordered mesh. A
// block gathers the distinct columns of its cluster from x once, into shared memory. Then a few
// lanes take each row, read its values where CSR has them, and write its sum where the user expects
// it. So no array is ever permuted, and a row costs a few accesses at random instead of one for
// each entry.
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/multiply.h"
#include "kernels/spmv/cuda/operands.cuh"

namespace sparsed::cuda::spmv {
namespace {

template <typename V>
struct ClusteredMatrix {
  using Pair = std::conditional_t<std::is_same_v<V, float>, float2, double2>;

  struct Row : ClusteredRow {
    unsigned end_code;
  };

  ClusteredMatrix(const Clustering& clustering, const DeviceArray& values)
      : clusters(clustering.clusters.data<Cluster>()),
        rows(clustering.rows.data<ClusteredRow>()),
        columns(clustering.columns.data<int32_t>()),
        codes(clustering.codes.data<uint32_t>()),
        pairs(values.data<Pair>()),
        whole_pairs(static_cast<unsigned>(values.size() / 2)) {}

  // Past the cluster's last row, one that has no entries.
  __device__ Row RowAt(const Cluster& cluster, int index) const {
    if (index >= cluster.rows) return {};
    const ClusteredRow* from = rows + static_cast<unsigned>(cluster.first_row + index);
    return {{__ldcs(&from->row), __ldcs(&from->first_pair), __ldcs(&from->first_code)},
            __ldcs(&from[1].first_code)};
  }

  // The part of a row's sum that falls to one of its lanes. `x` is by place in the cluster's list.
  // The whole warp calls it.
  template <typename T>
  __device__ T SumRow(const Row& row, unsigned lane, const T* x) const {
    T sum = 0;
    // Another row's value may be a NaN, so multiplying it by the zero at place 0 is not enough.
    const auto add = [&](V value, unsigned place) {
      sum = fma(static_cast<T>(place == 0 ? 0 : value), x[place], sum);
    };
    int count = row.end_code - row.first_code;
    if (count > 0 && row.first_pair + count > whole_pairs) [[unlikely]] {
      --count;
      if (lane == 0) add(pairs[whole_pairs].x, codes[row.end_code - 1]);
    }
    // __ldcs keeps A from pushing x and the result out of L2.
    const uint32_t* own_codes = Opaque(codes + (row.first_code + lane));
    const Pair* own_pairs = Opaque(pairs + (row.first_pair + lane));
#pragma unroll 1
    for (int left = count - lane; __any_sync(kFullWarp, left > 0);
         left -= kClusterLoads * kClusterLanes) {
      uint32_t code[kClusterLoads] = {};
      Pair pair[kClusterLoads] = {};
#pragma unroll
      for (int i = 0; i < kClusterLoads; ++i) {
        if (i * kClusterLanes >= left) continue;
        code[i] = __ldcs(own_codes + i * kClusterLanes);
        pair[i] = __ldcs(own_pairs + i * kClusterLanes);
      }
      __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
#pragma unroll
      for (int i = 0; i < kClusterLoads; ++i) {
        add(pair[i].x, code[i] & UINT16_MAX);
        add(pair[i].y, code[i] >> 16);
      }
      own_codes += kClusterLoads * kClusterLanes;
      own_pairs += kClusterLoads * kClusterLanes;
    }
    return sum;
  }

  const Cluster* clusters;
  const ClusteredRow* rows;
  const int32_t* columns;
  const uint32_t* codes;
  const Pair* pairs;
  unsigned whole_pairs;  // An odd number of values ends in half a pair.
};

// Copies the elements of x at `columns` to shared memory, after a zero. The whole block calls it.
// Also waits for earlier kernels.
template <typename T>
__device__ const T* GatherToShared(const T* x, const int32_t* columns, int count) {
  T* gathered = SharedAt<T>();
  if (threadIdx.x == 0) gathered[0] = 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kWideLoads * blockDim.x) {
    int column[kWideLoads];
    T element[kWideLoads];
    const auto place = [&](int i) -> int { return first + i * blockDim.x; };
#pragma unroll
    for (int i = 0; i < kWideLoads; ++i) column[i] = __ldcs(columns + min(place(i), count - 1));
    WaitForEarlierKernels();
#pragma unroll
    for (int i = 0; i < kWideLoads; ++i) element[i] = LoadX(x + column[i]);
#pragma unroll
    for (int i = 0; i < kWideLoads; ++i) {
      if (place(i) < count) gathered[1 + place(i)] = element[i];
    }
  }
  WaitForEarlierKernels();
  __syncthreads();
  return gathered;
}

template <typename T, typename V>
__global__ void __launch_bounds__(kMaxThreads, kBlocks)
    MultiplyCluster(const ClusteredMatrix<V> a, const Product<T> product, double* dots) {
  const Cluster cluster = a.clusters[blockIdx.x];
  const int stride = blockDim.x / kClusterLanes;
  const unsigned lane = threadIdx.x % kClusterLanes;
  int index = threadIdx.x / kClusterLanes;
  auto next = a.RowAt(cluster, index);
  const T* x = GatherToShared(product.x, a.columns + cluster.first_column, cluster.columns);
  LetNextKernelStart();

  double dot = 0;
#pragma unroll 1
  for (; (index & -(kWarpSize / kClusterLanes)) < cluster.rows; index += stride) {
    const auto row = next;
    next = a.RowAt(cluster, index + stride);
    const T sum = SumOverLanes(a.SumRow(row, lane, x), kClusterLanes);
    if (lane != 0 || index >= cluster.rows) continue;
    if (dots != nullptr) {
      dot = fma(static_cast<double>(LoadX(product.x + row.row)), static_cast<double>(sum), dot);
    }
    product.Store(row.row, sum);
  }
  if (dots != nullptr) StoreBlockSum(dot, dots + blockIdx.x);
}

}  // namespace

absl::Status MultiplyClustered(const Layout& layout, const SpmvOperands& product,
                               const DeviceArray& dots, Stream& stream) {
  const Clustering& clustering = layout.clustering;
  return VisitPrecisions(product.result, product.values, [&]<typename T, typename V>(T, V) {
    const int bytes = (1 + clustering.most_columns) * sizeof(T);
    return LaunchKernel(MultiplyCluster<T, V>,
                        {dim3(clustering.count), kMaxThreads, bytes, layout.card.hopper}, stream,
                        ClusteredMatrix<V>(clustering, product.values), Product<T>(product),
                        dots.data<double>());
  });
}

}  // namespace sparsed::cuda::spmv
