// cuSPARSE's products at their best: each algorithm and format, converted and preprocessed
// beforehand.
#pragma once

#include <map>
#include <string>

#include "benchmarks/gpu_timer.h"
#include "kernels/sparse/csr.h"

namespace sparsed::bench {

// Calls that queue result = A * x on `stream`, by name: "csr_alg1", "csr_alg2" and, unless its
// padding would triple the matrix, "sell". `a` has i32 offsets.
absl::StatusOr<std::map<std::string, Call>> SpmvPeers(const CsrPattern& a,
                                                      const DeviceArray& values,
                                                      const DeviceArray& x,
                                                      const DeviceArray& result, Stream& stream);

// The same for row-major x and result of `width` columns: "csr_alg1" to "csr_alg3".
absl::StatusOr<std::map<std::string, Call>> SpmmPeers(const CsrPattern& a,
                                                      const DeviceArray& values,
                                                      const DeviceArray& x,
                                                      const DeviceArray& result, int64_t width,
                                                      Stream& stream);

}  // namespace sparsed::bench
