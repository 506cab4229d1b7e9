#include "benchmarks/gpu_timer.h"

#include <algorithm>
#include <cmath>

#include "kernels/runtime/cuda/stream.h"

namespace sparsed::bench {

using cuda::Native;
using cuda::Out;

double Quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  return samples[static_cast<size_t>(std::ceil(fraction * samples.size())) - 1];
}

absl::StatusOr<double> TimeCalls(Stream& stream, int calls, const Call& call) {
  constexpr int kRuns = 7;
  cuda::OwnedEvent start;
  cuda::OwnedEvent stop;
  SPARSED_CUDA_TRY(cudaEventCreate(Out(start)));
  SPARSED_CUDA_TRY(cudaEventCreate(Out(stop)));
  SPARSED_RETURN_IF_ERROR(call());
  std::vector<double> times;
  for (int run = 0; run < kRuns; ++run) {
    SPARSED_CUDA_TRY(cudaEventRecord(start.get(), Native(stream)));
    for (int i = 0; i < calls; ++i) SPARSED_RETURN_IF_ERROR(call());
    SPARSED_CUDA_TRY(cudaEventRecord(stop.get(), Native(stream)));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
    float milliseconds = 0;
    SPARSED_CUDA_TRY(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    times.push_back(1e3 * milliseconds / calls);
  }
  return Quantile(times, 0.5);
}

absl::StatusOr<Call> GraphOf(Stream& stream, int calls, const Call& call) {
  cuda::OwnedGraph graph;
  const auto replay = std::make_shared<cuda::OwnedGraphExec>();
  SPARSED_CUDA_TRY(cudaStreamBeginCapture(Native(stream), cudaStreamCaptureModeRelaxed));
  for (int i = 0; i < calls; ++i) SPARSED_RETURN_IF_ERROR(call());
  SPARSED_CUDA_TRY(cudaStreamEndCapture(Native(stream), Out(graph)));
  SPARSED_CUDA_TRY(cudaGraphInstantiate(Out(*replay), graph.get()));
  return [replay, &stream] {
    return cuda::Check(cudaGraphLaunch(replay->get(), Native(stream)), "cudaGraphLaunch");
  };
}

absl::StatusOr<double> TimeGraph(Stream& stream, int calls, const Call& call) {
  SPARSED_ASSIGN_OR_RETURN(const Call replay, GraphOf(stream, calls, call));
  SPARSED_ASSIGN_OR_RETURN(const double time, TimeCalls(stream, 3, replay));
  return time / calls;
}

absl::StatusOr<double> CopyBandwidth(Stream& stream) {
  constexpr int64_t kBytes = int64_t{1} << 31;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray from, stream.AllocateScratch(kBytes));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray to, stream.AllocateScratch(kBytes));
  SPARSED_RETURN_IF_ERROR(stream.Zero(from.data(), kBytes));
  SPARSED_ASSIGN_OR_RETURN(const double time, TimeCalls(stream, 2, [&] {
                             return stream.Copy(to.data(), from.data(), kBytes);
                           }));
  return 2 * kBytes / time;
}

}  // namespace sparsed::bench
