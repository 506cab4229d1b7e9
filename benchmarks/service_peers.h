// The peers of the service suite. Each call returns when its work is done.
#pragma once

#include <memory>

#include "benchmarks/gpu_timer.h"
#include "client/cpp/private_server.h"
#include "kernels/core/host_object.h"

namespace sparsed::bench {

struct BarePeer {
  std::unique_ptr<PrivateServer> server;
  Call round_trip;  // Launches an empty kernel and waits for it.
  // One stream of kBulkBytes, which neither end copies, parses or stores.
  Call upload;
  Call download;
};

// `bytes` has kBulkBytes, and outlives the peer.
absl::StatusOr<BarePeer> StartBarePeer(const HostArray& bytes);

// Copies `bytes`, which it pins, to the GPU.
absl::StatusOr<Call> PinnedCopy(HostArray bytes, Stream& stream);

// What a program without a resident matrix does for each product: copies A and x from pinned
// memory, calls cuSPARSE, and copies y back. `a` is CSR.
absl::StatusOr<Call> UploadAndMultiply(const HostSparse& a, const HostArray& x, const HostArray& y,
                                       Stream& stream);

}  // namespace sparsed::bench
