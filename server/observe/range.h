// NVTX ranges, which Nsight Systems shows above the kernels that were queued within them.
#pragma once

namespace sparsed::observe {

// Lasts as long as it lives, on its thread, in the domain "sparsed". With no profiler attached it
// costs a few nanoseconds, and a CPU-only build has none.
class [[maybe_unused]] Range {
 public:
  Range(const Range&) = delete;
#ifdef SPARSED_WITH_NVTX
  explicit Range(const char* name);
  ~Range();
#else
  explicit Range(const char*) {}
#endif
};

}  // namespace sparsed::observe
