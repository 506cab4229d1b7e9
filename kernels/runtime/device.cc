#include "kernels/runtime/device.h"

#include "kernels/core/shape.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/memory_account.h"
#include "kernels/runtime/reservation.h"

namespace sparsed {
namespace {

thread_local Stream* free_on = nullptr;

}  // namespace

FreeOn::FreeOn(Stream& stream) : outer_(std::exchange(free_on, &stream)) {}

FreeOn::~FreeOn() { free_on = outer_; }

absl::StatusOr<DeviceArray> Stream::Allocate(DType dtype, int64_t size) {
  if (size < 0 || size > kMaxElements) return Invalid("an array cannot have {} elements", size);
  if (size == 0) return DeviceArray(dtype, 0, nullptr);

  const int64_t bytes = size * SizeOf(dtype);
  const int64_t counted = Overdraft::applies() ? 0 : CountedBytes(bytes);
  Charge charge;
  if (counted > 0) {
    // First, so that nobody's objects make room for an allocation that its account refuses.
    SPARSED_ASSIGN_OR_RETURN(charge, Charge::Take(ChargeTo::current(), counted));
    SPARSED_RETURN_IF_ERROR(device_->budget().Reserve(counted));
  }
  const absl::StatusOr<void*> data = AllocateBytes(bytes);
  if (!data.ok()) {
    device_->budget().Release(counted);
    return data.status();
  }
  auto release = [stream = shared_from_this(), counted,
                  charge = std::move(charge)](std::byte* memory) {
    const bool redirect = free_on != nullptr && free_on->device_ == stream->device_;
    (redirect ? *free_on : *stream).FreeBytes(memory);
    stream->device_->budget().Release(counted);
  };
  return DeviceArray(dtype, size, {static_cast<std::byte*>(*data), std::move(release)});
}

absl::StatusOr<DeviceArray> Stream::AllocateScratch(int64_t bytes) {
  return Allocate(DType::kI64, (bytes + 7) / 8);
}

absl::Status Stream::CopyToDevice(void* to, const void* from, int64_t bytes) {
  const HostBytes piece(static_cast<const std::byte*>(from), bytes);
  return CopyPiecesToDevice(to, {&piece, 1});
}

absl::StatusOr<DeviceArray> Stream::ToDevice(const HostArray& array) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, Allocate(array.dtype(), array.size()));
  SPARSED_RETURN_IF_ERROR(CopyToDevice(result.data(), array.data(), array.bytes()));
  return result;
}

absl::StatusOr<HostArray> Stream::ToHost(const DeviceArray& array) {
  SPARSED_ASSIGN_OR_RETURN(HostArray result, HostArray::Allocate(array.dtype(), array.size()));
  SPARSED_RETURN_IF_ERROR(CopyToHost(result.data(), array.data(), array.bytes()));
  return result;
}

absl::StatusOr<int64_t> Stream::ReadIndex(const DeviceArray& array, int64_t position) {
  return VisitIndex(array.dtype(), [&]<typename Index>(Index index) -> absl::StatusOr<int64_t> {
    SPARSED_RETURN_IF_ERROR(CopyToHost(&index, array.data<Index>() + position, sizeof(index)));
    return index;
  });
}

}  // namespace sparsed
