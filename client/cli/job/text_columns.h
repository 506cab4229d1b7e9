// Finds a column of text that was read as a vector and would broadcast to a square by mistake.
#pragma once

#include "client/cli/job/input_type.h"

namespace sparsed::cli {

// The first step that broadcasts an n x 1 matrix with a vector of n that comes from an input that
// may be a column, or null. `results` is the server's reply to Prepare for these steps.
const v1::Step* FindDoubtfulBroadcast(const v1::ExecuteRequest& request, const InputTypes& types,
                                      const v1::PrepareResponse& results);

}  // namespace sparsed::cli
