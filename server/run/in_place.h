// Finds the operands and outputs of a batch that its kernels can use where they lie in a region.
#pragma once

#include <vector>

#include "server/plan/check.h"
#include "server/run/bindings.h"

namespace sparsed {

// By slot: a view of the region, or else an empty array. It has no elements if no slot has a view.
//
// A client may write to a region at any time. So a value lies there only if every step that makes
// or reads it is marked Kernel::in_place, and it neither becomes an object nor goes in the reply.
std::vector<DeviceArray> FindInPlace(const Program& program, const Checked& checked,
                                     const Bindings& bindings);

}  // namespace sparsed
