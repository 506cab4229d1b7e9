// The requests that the batch fuzzer starts from, and how it changes them.
#pragma once

#include "sparsed/v1/service.pb.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {

// Serialised sparsed.v1.ExecuteRequests that succeed, with every operation among them.
Seeds BatchSeeds();

// The same with one or two sizes at their ends: an empty array may have any other extents.
Seeds EdgeCases();

std::string MutateBatch(const std::string& input, uint32_t seed);

// Gives elements to the small operands that have none, so that a change of shape or type leaves
// them valid. Square ones become positive definite.
void FillOperands(v1::ExecuteRequest& request);

}  // namespace sparsed::fuzz
