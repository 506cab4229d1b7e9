// Reads the input files of a run, and settles their types.
#pragma once

#include "client/cli/job/estimate.h"
#include "client/cli/job/runs.h"

namespace sparsed::cli {

// Of all that the run reads, with each file in the type that it is to be uploaded in: its `dtype`,
// or else the promoted one. A file that no run has looked at is read, and its Source then holds its
// outline and its contents. Refuses a column of text that is likely to be broadcast by mistake.
absl::StatusOr<OperandSizes> InspectInputs(const Job& job, const JobRun& run, const Client& client);

// Takes the contents out of a Source that has been inspected, or else reads its file again.
absl::StatusOr<HostObject> TakeContents(const JobInput& input, Source& source, DType dtype);

}  // namespace sparsed::cli
