// Reads the input files of a run, and settles their types.
#pragma once

#include "client/cli/job/input_type.h"
#include "client/cli/job/runs.h"

namespace sparsed::cli {

// The types of all that the run reads. That of a file is the one to upload it in: its `dtype`, or
// else the promoted one. A file that no run has looked at is read, and its Source then holds its
// outline and its contents. Refuses a column of text that is likely to be broadcast by mistake.
absl::StatusOr<InputTypes> InspectInputs(const Job& job, const JobRun& run, const Client& client);

// Has the server check the steps of `request` on the inspected inputs, without their elements.
absl::StatusOr<v1::PrepareResponse> CheckSteps(const Job& job, const JobRun& run,
                                               const InputTypes& types, v1::ExecuteRequest request,
                                               const Client& client);

// Takes the contents out of a Source that has been inspected, or else reads its file again.
absl::StatusOr<HostObject> TakeContents(const JobInput& input, Source& source, DType dtype);

}  // namespace sparsed::cli
