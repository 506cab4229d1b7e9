#include "kernels/spgemm/cuda/rows.h"

#include "kernels/core/status.h"

namespace sparsed::cuda::spgemm {

absl::StatusOr<DeviceCounters> DeviceCounters::Create(int64_t most_long_rows, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray memory,
      stream.AllocateScratch(sizeof(Counters) + most_long_rows * sizeof(LongRow)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), sizeof(Counters)));
  return DeviceCounters(std::move(memory));
}

absl::StatusOr<Counters> DeviceCounters::Read(Stream& stream) const {
  Counters result{};
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&result, counters(), sizeof(result)));
  return result;
}

}  // namespace sparsed::cuda::spgemm
