// Declares a kernel that is written once for both backends, in a folder named portable.
#pragma once

#include "kernels/runtime/dispatch.h"

// Declares Name in the namespaces cpu and cuda, and an entry point of the same name that calls the
// one for the backend of its parameter `stream`. Both lists are in parentheses.
//
// The one file that defines SPARSED_DEFINE_ENTRY_POINTS before any include gets the definitions.
#ifdef SPARSED_DEFINE_ENTRY_POINTS
// NOLINTBEGIN(misc-definitions-in-headers)
#define SPARSED_PORTABLE_KERNEL(Result, Name, parameters, arguments)          \
  SPARSED_DECLARE_FOR_BOTH_BACKENDS(Result Name parameters;)                  \
  Result Name parameters { return SPARSED_DISPATCH(stream, Name arguments); } \
  Result Name parameters
// NOLINTEND(misc-definitions-in-headers)
#else
#define SPARSED_PORTABLE_KERNEL(Result, Name, parameters, arguments) \
  SPARSED_DECLARE_FOR_BOTH_BACKENDS(Result Name parameters;)         \
  Result Name parameters
#endif
