// Device memory that another process can map.
#include "kernels/core/host_device.h"
#include "kernels/runtime/cuda/device.h"
#include "kernels/runtime/cuda/driver.h"
#include "kernels/runtime/cuda/error.h"

namespace sparsed::cuda {

absl::StatusOr<ExportedMemory> CudaDevice::AllocateExported(int64_t bytes, Export how,
                                                            Stream& stream) {
  // The other process opens the whole of the driver's 2 MiB blocks, so nothing else may lie in
  // them.
  constexpr int64_t kBlock = 2 << 20;
  bytes = CeilDiv(bytes, kBlock) * kBlock;
  SPARSED_RETURN_IF_ERROR(budget().Reserve(bytes));
  MakeCurrent();
  SPARSED_ASSIGN_OR_RETURN(ExportedMemory memory, how == Export::kIpcHandle
                                                      ? AllocateWithIpcHandle(bytes)
                                                      : AllocateWithDescriptor(bytes));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data.get(), bytes));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return memory;
}

absl::StatusOr<ExportedMemory> CudaDevice::AllocateWithIpcHandle(int64_t bytes) {
  void* memory = nullptr;
  const absl::Status allocated =
      AllocateWith([&] { return cudaMalloc(&memory, bytes); }, "cudaMalloc", bytes);
  const std::shared_ptr<std::byte> exported(
      static_cast<std::byte*>(memory), [this, bytes, alive = shared_from_this()](std::byte* data) {
        MakeCurrent();
        cudaFree(data);
        budget().Release(bytes);
      });
  SPARSED_RETURN_IF_ERROR(allocated);
  cudaIpcMemHandle_t handle;
  SPARSED_CUDA_TRY(cudaIpcGetMemHandle(&handle, memory));
  return ExportedMemory{exported, {handle.reserved, sizeof(handle.reserved)}};
}

absl::StatusOr<ExportedMemory> CudaDevice::AllocateWithDescriptor(int64_t bytes) {
  struct Mapping {
    CUmemGenericAllocationHandle memory = 0;
    CUdeviceptr address = 0;
  };
  const std::shared_ptr<Mapping> mapping(
      new Mapping, [this, bytes, alive = shared_from_this()](const Mapping* made) {
        MakeCurrent();
        if (made->address != 0) {
          SPARSED_DRIVER(cuMemUnmap)(made->address, bytes);
          SPARSED_DRIVER(cuMemAddressFree)(made->address, bytes);
        }
        if (made->memory != 0) SPARSED_DRIVER(cuMemRelease)(made->memory);
        budget().Release(bytes);
        delete made;
      });
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal_};
  SPARSED_RETURN_IF_ERROR(AllocateWith(
      [&] { return SPARSED_DRIVER(cuMemCreate)(&mapping->memory, bytes, &properties, 0); },
      "cuMemCreate", bytes));

  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  int descriptor = -1;
  SPARSED_DRIVER_TRY(cuMemAddressReserve, &mapping->address, bytes, 0, 0, 0);
  SPARSED_DRIVER_TRY(cuMemMap, mapping->address, bytes, 0, mapping->memory, 0);
  SPARSED_DRIVER_TRY(cuMemSetAccess, mapping->address, bytes, &access, 1);
  SPARSED_DRIVER_TRY(cuMemExportToShareableHandle, &descriptor, mapping->memory,
                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  auto* const data = reinterpret_cast<std::byte*>(mapping->address);
  return ExportedMemory{.data = {mapping, data}, .descriptor = Descriptor(descriptor)};
}

}  // namespace sparsed::cuda
