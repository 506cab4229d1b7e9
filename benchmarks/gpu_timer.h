// Times work on a CUDA stream with events.
#pragma once

#include <functional>
#include <vector>

#include "kernels/runtime/device.h"

namespace sparsed::bench {

using Call = std::function<absl::Status()>;

// The sample that `fraction` of the samples do not exceed.
double Quantile(std::vector<double> samples, double fraction);

// Microseconds a call: the median of 7 runs of `calls` calls in a row, after one to warm up.
absl::StatusOr<double> TimeCalls(Stream& stream, int calls, const Call& call);

// Replays `calls` calls in a row as one CUDA graph.
absl::StatusOr<Call> GraphOf(Stream& stream, int calls, const Call& call);

// TimeCalls with the calls replayed as one graph, which leaves out the host's launch cost.
absl::StatusOr<double> TimeGraph(Stream& stream, int calls, const Call& call);

// Bytes read plus bytes written, a microsecond, by a large copy within the GPU.
absl::StatusOr<double> CopyBandwidth(Stream& stream);

}  // namespace sparsed::bench
