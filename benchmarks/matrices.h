// The patterns that the suites run on, and random values for them.
#pragma once

#include <array>
#include <filesystem>
#include <string_view>

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::bench {

struct Generated {
  std::string_view kind;
  int64_t size;
  int64_t degree = 0;
};

inline constexpr auto kSpmvCases = std::to_array<Generated>({
    {"poisson2d", 4096},
    {"stencil27", 160},
    {"fem3", 72},
    {"road", 4096},
    {"circuit", 1 << 22},
    {"rmat", 22},
    {"uniform", 1 << 22},
});

absl::StatusOr<CsrPattern> GeneratePattern(const Generated& generated, Stream& stream);

absl::StatusOr<CsrPattern> ReadPattern(const std::filesystem::path& path, Stream& stream);

// Copies of `pattern` along the diagonal: at least one, and no more than 32-bit indices allow.
absl::StatusOr<CsrPattern> Repeated(const CsrPattern& pattern, int64_t copies, Stream& stream);

// Numbers from [0, 1).
absl::StatusOr<DeviceArray> RandomArray(DType dtype, int64_t size, uint64_t seed, Stream& stream);

}  // namespace sparsed::bench
