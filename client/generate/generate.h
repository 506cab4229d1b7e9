// Example and benchmark matrices. The same options give the same numbers on any number of cores.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/host_object.h"

namespace sparsed::generate {

struct Options {
  int64_t size = 0;    // What it counts depends on the kind. Zero means the kind's default.
  int64_t degree = 0;  // Entries a row, for rmat and uniform. Zero means 16.
  uint64_t seed = 1;
};

struct Kind {
  std::string_view name;
  std::string_view description;
  int64_t default_size;
  absl::StatusOr<HostObject> (*make)(const Options&);
};

std::span<const Kind> Kinds();

// Values are f64. A sparse result is COO, in no particular order and perhaps with duplicates.
absl::StatusOr<HostObject> Generate(std::string_view kind, Options options);

// Numbers drawn evenly from [0, 1).
absl::StatusOr<HostArray> RandomValues(int64_t count, uint64_t seed);

}  // namespace sparsed::generate
