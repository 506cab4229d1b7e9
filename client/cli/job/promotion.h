// Chooses the types that a job's input files are read as, so that each step gets one type.
#pragma once

#include <map>
#include <string>

#include "client/cli/job/input_type.h"

namespace sparsed::cli {

// By name, the type of each input once it is promoted, by NumPy's rules, with all that must share
// its type: the other operands of its steps, their results, and so on. Integers that meet a step or
// a number that needs floating point become f64. A mask stays one, since numbers would mean
// something else to Gather and Map. Where the steps are valid already, no type changes. The steps
// need not have been checked.
std::map<std::string, DType> PromotedTypes(const v1::ExecuteRequest& request,
                                           const InputTypes& operands);

}  // namespace sparsed::cli
