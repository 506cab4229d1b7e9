#include <cub/device/device_radix_sort.cuh>

#include "kernels/primitives/sort.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

absl::Status SortPairs(Pairs& pairs, int bits, Stream& stream) {
  const int64_t count = pairs.keys.size();
  if (count == 0) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const Pairs other, Pairs::Allocate(count, stream));
  cub::DoubleBuffer keys(pairs.keys.data<uint64_t>(), other.keys.data<uint64_t>());
  cub::DoubleBuffer values(pairs.values.data<int64_t>(), other.values.data<int64_t>());
  SPARSED_RETURN_IF_ERROR(RunCub(stream, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits,
                                           Native(stream));
  }));
  if (keys.selector != 0) pairs.keys = other.keys;
  if (values.selector != 0) pairs.values = other.values;
  return absl::OkStatus();
}

}  // namespace sparsed::cuda
