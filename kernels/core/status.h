// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define SPARSED_RETURN_IF_ERROR(expression)                                 \
  do {                                                                      \
    if (absl::Status sparsed_status = (expression); !sparsed_status.ok()) { \
      return sparsed_status;                                                \
    }                                                                       \
  } while (false)

// SPARSED_ASSIGN_OR_RETURN(const Thing thing, MakeThing());
#define SPARSED_ASSIGN_OR_RETURN(target, ...) \
  SPARSED_ASSIGN_OR_RETURN_VIA(SPARSED_JOIN(sparsed_result_, __LINE__), target, __VA_ARGS__)

#define SPARSED_ASSIGN_OR_RETURN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  if (!result.ok()) return std::move(result).status();    \
  target = *std::move(result)

#define SPARSED_JOIN(a, b) SPARSED_JOIN_EXPANDED(a, b)
#define SPARSED_JOIN_EXPANDED(a, b) a##b
