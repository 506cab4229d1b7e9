// What Prepare tells of a program without running it: its results' types, and its peak memory.
#pragma once

#include <span>

#include "server/plan/check.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// What the estimate needs to know of an external, beside its type.
struct ExternalData {
  // False for an object, whose memory is taken already.
  bool is_loaded = false;
  // Of a sparse matrix that is loaded: its entries before duplicates merge, and whether it is
  // certain that they must be sorted.
  int64_t listed_entries = 0;
  bool needs_sorting = false;
};

// Fills in all but `prepared`. `externals` has one for each of the program's. Fails if an operation
// leaves a size unknown without a MemoryUse::likely_size.
absl::StatusOr<v1::PrepareResponse> Estimate(const Program& program, const Checked& checked,
                                             std::span<const ExternalData> externals);

}  // namespace sparsed
