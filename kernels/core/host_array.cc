#include "kernels/core/host_array.h"

#include <unistd.h>

#include <cmath>
#include <limits>
#include <new>

#include "kernels/core/cgroup.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

// Converts `value`, and returns false if `To` cannot stand for it.
template <typename To, typename From>
bool Convert(From value, To& result) {
  if constexpr (std::is_integral_v<From> && std::is_arithmetic_v<To>) {
    result = static_cast<To>(value);
    return std::is_floating_point_v<To> || result == value;
  } else if constexpr (std::is_same_v<To, Bool>) {
    const auto number = static_cast<double>(value);
    result = Bool(number);
    return number == 0 || number == 1;
  } else if constexpr (std::is_integral_v<To>) {
    constexpr auto kLowest = static_cast<double>(std::numeric_limits<To>::min());
    const auto number = static_cast<double>(value);
    const bool exact = number >= kLowest && number < -kLowest && number == std::trunc(number);
    result = exact ? static_cast<To>(number) : 0;
    return exact;
  } else {
    const auto number = static_cast<double>(value);
    result = static_cast<To>(number);
    return std::isinf(static_cast<double>(result)) == std::isinf(number);
  }
}

template <typename To, typename From>
absl::Status ConvertAll(std::span<const From> from, std::span<To> to) {
  const int64_t bad =
      ParallelFindFirst(std::ssize(from), [&](int64_t i) { return !Convert(from[i], to[i]); });
  if (bad == std::ssize(from)) return absl::OkStatus();
  return Invalid("element {} is {}, which {} cannot hold", bad, static_cast<double>(from[bad]),
                 DTypeName(DTypeOf<To>()));
}

}  // namespace

absl::StatusOr<HostArray> HostArray::Allocate(DType dtype, int64_t size) {
  if (size >= 0 && size <= HostMemoryBytes() / SizeOf(dtype)) {
    if (auto* data = new (std::nothrow) std::byte[size * SizeOf(dtype)]) {
      return HostArray(dtype, size, std::shared_ptr<std::byte[]>(data));
    }
  }
  return absl::ResourceExhaustedError(
      fmt::format("{} elements of {} do not fit in this machine's {} of memory", size,
                  DTypeName(dtype), FormatBytes(HostMemoryBytes())));
}

absl::StatusOr<HostArray> HostArray::Cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  SPARSED_ASSIGN_OR_RETURN(HostArray result, Allocate(dtype, size_));
  SPARSED_RETURN_IF_ERROR(VisitDType(dtype_, [&]<typename From>(From) {
    return VisitDType(dtype,
                      [&]<typename To>(To) { return ConvertAll(As<From>(), result.As<To>()); });
  }));
  return result;
}

std::vector<double> HostArray::ToDoubles() const {
  std::vector<double> numbers(size_);
  VisitDType(dtype_, [&]<typename T>(T) {
    std::ranges::transform(As<T>(), numbers.begin(), [](T v) { return static_cast<double>(v); });
  });
  return numbers;
}

int64_t HostMemoryBytes() {
  static const int64_t bytes = [] {
    const int64_t physical = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    return std::min(ReadCgroupLimits().memory_bytes.value_or(physical), physical);
  }();
  return bytes;
}

}  // namespace sparsed
