#include "kernels/solvers/cg/cuda/on_chip.h"
#include "kernels/solvers/cg/cuda/partition.h"
#include "kernels/solvers/cg/cuda/team.cuh"
#include "kernels/solvers/cg/cuda/tuning.h"

namespace sparsed::cuda {
namespace {

constexpr int kThreads = kOnChip.threads;

// For each subdomain: one for p . q, and three for r . r, r . z and ||W r||^2.
constexpr int kSumMailboxes = 4;

template <typename T>
struct OnChipOperands {
  CgView<T> v;
  const T* values;
  const Subdomain* subdomains;
  const uint16_t* columns;
  const int32_t* ghosts;
  const SubdomainRow* rows;
  Mailbox<double>* sums;  // kSumMailboxes for each part of each team.
  Mailbox<T>* z;          // One for each row of each team.
};

// A subdomain as its thread block holds it. The whole block calls each function.
template <typename T>
class HeldSubdomain {
 public:
  __device__ HeldSubdomain(std::byte* memory, const Subdomain& subdomain, int block_size)
      : subdomain_(subdomain), block_size_(block_size) {
    const SubdomainLayout layout(subdomain, sizeof(T), block_size);
    const auto place = [&]<typename U>(U*& array, int64_t offset) {
      array = reinterpret_cast<U*>(memory + static_cast<int>(offset));
    };
    place(values_, layout.values);
    place(p_, layout.p);
    place(z_, layout.z);
    place(r_, layout.r);
    place(x_, layout.x);
    place(inverses_, layout.inverses);
    place(ghosts_, layout.ghosts);
    place(rows_, layout.rows);
    place(columns_, layout.columns);
  }

  __device__ void Load(const OnChipOperands<T>& from, int column) const {
    const CgView<T>& v = from.v;
#pragma unroll 4
    for (int i = threadIdx.x; i < subdomain_.entries; i += kThreads) {
      values_[i] = __ldg(&from.values[subdomain_.first_entry + i]);
      columns_[i] = __ldg(&from.columns[subdomain_.first_entry + i]);
    }
    const auto inverse_count =
        static_cast<int>(SubdomainLayout::InverseCount(subdomain_, block_size_));
    for (int i = threadIdx.x; i < inverse_count; i += kThreads) {
      inverses_[i] = v.inverses[subdomain_.first_row * block_size_ + i];
    }
    for (int i = threadIdx.x; i < subdomain_.rows; i += kThreads) {
      const int row = subdomain_.first_row + i;
      rows_[i] = from.rows[row];
      p_[i] = v.p[v.At(row, column)];
      r_[i] = v.r[v.At(row, column)];
      x_[i] = v.x[v.InAll(row, column)];
    }
    for (int i = threadIdx.x; i < subdomain_.ghosts; i += kThreads) {
      ghosts_[i] = from.ghosts[subdomain_.first_ghost + i];
      p_[subdomain_.rows + i] = v.p[v.At(ghosts_[i], column)];
    }
    __syncthreads();
  }

  __device__ void Store(const CgView<T>& v, int column) const {
    for (int i = threadIdx.x; i < subdomain_.rows; i += kThreads) {
      const int row = subdomain_.first_row + i;
      v.p[v.At(row, column)] = p_[i];
      v.r[v.At(row, column)] = r_[i];
      v.x[v.InAll(row, column)] = x_[i];
    }
  }

  // Leaves q = A p in the place of z, and returns this thread's share of p . q.
  __device__ double Multiply() const {
    const int lanes = subdomain_.lanes;
    const int shift = __ffs(lanes) - 1;
    const int lane = threadIdx.x & (lanes - 1);
    const int first_of_warp = (threadIdx.x / kWarpSize * kWarpSize) >> shift;
    double p_q = 0;
    for (int base = 0; base + first_of_warp < subdomain_.rows; base += kThreads >> shift) {
      const int i = base + (threadIdx.x >> shift);
      const SubdomainRow row = i < subdomain_.rows ? rows_[i] : SubdomainRow{};
      const int end = row.begin + row.length;
      T sum = 0;
#pragma unroll 1
      for (int first = row.begin + lane; first < end; first += kOnChip.unroll * lanes) {
        T a[kOnChip.unroll];
        T p[kOnChip.unroll];
#pragma unroll
        for (int k = 0; k < kOnChip.unroll; ++k) {
          const int entry = first + k * lanes;
          a[k] = entry < end ? values_[entry] : 0;
          p[k] = entry < end ? p_[columns_[entry]] : 0;
        }
#pragma unroll
        for (int k = 0; k < kOnChip.unroll; ++k) sum += a[k] * p[k];
      }
      sum = SumOverLanes(sum, lanes);
      if (lane == 0 && i < subdomain_.rows) {
        z_[i] = sum;
        p_q += static_cast<double>(p_[i]) * sum;
      }
    }
    return p_q;
  }

  // Updates r and z, and sends z to the subdomains that have the row as a ghost. Returns this
  // thread's shares of the sums that end an iteration.
  template <int kSums>
  __device__ Totals<kSums> Step(const CgCycle& state, const T* weights, Mailbox<T>* mailboxes,
                                uint32_t stamp) const {
    Totals<kSums> sums{};
    const auto set_z = [&](int i, T r, T z) {
      if (rows_[i].is_ghost) mailboxes[subdomain_.first_row + i].Send(z, stamp);
      z_[i] = z;
      sums[0] += static_cast<double>(r) * r;
      sums[1] += static_cast<double>(r) * z;
      if constexpr (kSums == 3) {
        double weighted = block_size_ == 1 ? z : r;
        if (weights != nullptr) weighted *= __ldg(&weights[subdomain_.first_row + i]);
        sums[2] += state.WeightedSquare(weighted);
      }
    };
    for (int i = threadIdx.x; i < subdomain_.rows; i += kThreads) {
      const T r = r_[i] - static_cast<T>(state.alpha) * z_[i];
      if (block_size_ <= 1) set_z(i, r, block_size_ == 0 ? r : inverses_[i] * r);
      r_[i] = r;
    }
    if (block_size_ <= 1) return sums;

    __syncthreads();  // Each row of a block needs all the block's r.
    for (int i = threadIdx.x; i < subdomain_.rows; i += kThreads) {
      const int first = i - i % block_size_;
      // An inverse lies column by column, so neighbouring rows read different banks.
      const T* inverse = inverses_ + first * block_size_ + (i - first);
      T z = 0;
      for (int k = 0; k < min(block_size_, subdomain_.rows - first); ++k) {
        z += inverse[k * block_size_] * r_[first + k];
      }
      set_z(i, r_[i], z);
    }
    return sums;
  }

  // The last threads go first, since the first ones receive the sums.
  __device__ void ReceiveGhosts(const Mailbox<T>* mailboxes, uint32_t stamp) const {
    for (int i = kThreads - 1 - threadIdx.x; i < subdomain_.ghosts; i += kThreads) {
      const Mailbox<T>& mailbox = mailboxes[ghosts_[i]];
      T z;
      while (!mailbox.TryReceive(z, stamp)) {
      }
      z_[subdomain_.rows + i] = z;
    }
  }

  // Takes the step along p, and turns p. A ghost gets the bits that its owner computes.
  __device__ void UpdateDirection(const CgCycle& state, const CgView<T>& v, int column) const {
    if (state.best == CgBest::kSave) {
      for (int i = threadIdx.x; i < subdomain_.rows; i += kThreads) {
        v.best[v.At(subdomain_.first_row + i, column)] = x_[i];
      }
    }
    for (int i = threadIdx.x; i < subdomain_.rows + subdomain_.ghosts; i += kThreads) {
      const T p = p_[i];
      p_[i] = fma(static_cast<T>(state.beta), p, z_[i]);
      if (i < subdomain_.rows) x_[i] = state.Stepped(x_[i], p);
    }
    __syncthreads();
  }

 private:
  const Subdomain subdomain_;
  const int block_size_;
  T* values_;
  T* p_;
  T* z_;
  T* r_;
  T* x_;
  T* inverses_;
  int32_t* ghosts_;
  SubdomainRow* rows_;
  uint16_t* columns_;
};

// Block (subdomain, column) holds one part of the system for one right-hand side. Each keeps its
// own copy of p on its ghosts, and updates that from their z, which travels beside r . z. So the
// textbook iteration waits for other blocks twice, once for each sum, and not a third time for p.
//
// Every thread has a copy of the state, and all make the same decisions. Nothing is stored before
// the first sum, which shows that every block has loaded.
//
// Where all rows weigh the same, ||W r|| says what ||r|| does, and two sums are exchanged, not
// three.
template <typename T, int kSums>
__global__ void __launch_bounds__(kThreads, 1) OnChipKernel(OnChipOperands<T> operands, int count) {
  extern __shared__ __align__(16) std::byte memory[];
  const CgView<T>& v = operands.v;
  const int column = blockIdx.y;
  CgCycle state = v.states[column];
  if (state.phase != CgPhase::kIterate) return;
  const bool leads = blockIdx.x == 0 && threadIdx.x == kThreads - 1;
  Mailbox<double>* const sum_mailboxes = operands.sums + column * gridDim.x * kSumMailboxes;
  Mailbox<T>* const z_mailboxes = operands.z + column * v.rows;

  const HeldSubdomain<T> held(memory, operands.subdomains[blockIdx.x], v.block_size);
  held.Load(operands, column);
  for (int stamp = 1; stamp <= count && state.phase == CgPhase::kIterate; ++stamp) {
    state.ChooseStep(SumOverTeam<T, 1>({held.Multiply()}, sum_mailboxes, stamp, [] {})[0]);
    if (state.phase != CgPhase::kIterate) break;
    const Totals<kSums> sums = SumOverTeam<T, kSums>(
        held.template Step<kSums>(state, v.weights, z_mailboxes, stamp), sum_mailboxes + gridDim.x,
        stamp, [&] { held.ReceiveGhosts(z_mailboxes, stamp); });
    state.EndIteration(sums[0], sums[1], kSums == 3 ? sums[kSums - 1] : 0);
    if (leads) v.Record(column, state);
    held.UpdateDirection(state, v, column);
  }
  held.Store(v, column);
  if (leads) static_cast<CgCycle&>(v.states[column]) = state;
}

}  // namespace

absl::Status AllowSharedMemory(DType dtype, int bytes) {
  return VisitReal(dtype, [&]<typename T>(T) {
    for (const auto kernel : {OnChipKernel<T, 2>, OnChipKernel<T, 3>}) {
      SPARSED_CUDA_TRY(
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    }
    return absl::OkStatus();
  });
}

absl::Status IterateOnChip(const OnChipPlan& plan, const DeviceArray& values, const CgGroup& group,
                           int count, Stream& stream) {
  const int teams = group.columns.width;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) -> absl::Status {
    const int64_t sum_bytes = teams * plan.subdomains * kSumMailboxes * sizeof(Mailbox<double>);
    DeviceArray mailboxes;
    if (plan.subdomains > 1) {
      SPARSED_ASSIGN_OR_RETURN(
          mailboxes, stream.AllocateScratch(sum_bytes + teams * group.rows * sizeof(Mailbox<T>)));
      SPARSED_RETURN_IF_ERROR(stream.Zero(mailboxes.data(), mailboxes.bytes()));
    }
    OnChipOperands<T> operands{
        CgView<T>(group),
        values.data<T>(),
        plan.subdomain_table.data<Subdomain>(),
        plan.local_columns.data<uint16_t>(),
        plan.ghosts.data<int32_t>(),
        plan.row_table.data<SubdomainRow>(),
        mailboxes.data<Mailbox<double>>(),
        mailboxes.empty() ? nullptr : reinterpret_cast<Mailbox<T>*>(mailboxes.data() + sum_bytes)};
    void* arguments[] = {&operands, &count};
    // Blocks that wait for one another must all be running, whatever other streams have queued.
    return Check(cudaLaunchCooperativeKernel(group.weighs ? OnChipKernel<T, 3> : OnChipKernel<T, 2>,
                                             dim3(plan.subdomains, teams), kThreads, arguments,
                                             plan.shared_bytes, Native(stream)),
                 "OnChipKernel");
  });
}

}  // namespace sparsed::cuda
