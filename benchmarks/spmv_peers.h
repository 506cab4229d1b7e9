// cuSPARSE's SpMV at its best: each algorithm and format, converted and preprocessed beforehand.
#pragma once

#include <map>
#include <string>

#include "benchmarks/gpu_timer.h"
#include "kernels/core/csr.h"

namespace sparsed::bench {

// Calls that queue result = A * x on `stream`, by name: "csr_alg1", "csr_alg2" and, unless its
// padding would triple the matrix, "sell". `a` has i32 offsets.
absl::StatusOr<std::map<std::string, Call>> SpmvPeers(const CsrPattern& a,
                                                      const DeviceArray& values,
                                                      const DeviceArray& x,
                                                      const DeviceArray& result, Stream& stream);

}  // namespace sparsed::bench
