#include "kernels/runtime/cuda/device.h"

#include <cstdlib>
#include <limits>

#include "absl/strings/escaping.h"
#include "kernels/core/text.h"
#include "kernels/runtime/cuda/driver.h"
#include "kernels/runtime/cuda/open.h"
#include "kernels/runtime/cuda/probe.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/runtime/shortage.h"

namespace sparsed::cuda {
namespace {

absl::StatusOr<OwnedPool> CreatePool(int ordinal) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  OwnedPool pool;
  SPARSED_CUDA_TRY(cudaMemPoolCreate(Out(pool), &properties));
  // By default a pool gives its free memory back to the driver at every synchronisation.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  SPARSED_CUDA_TRY(cudaMemPoolSetAttribute(pool.get(), cudaMemPoolAttrReleaseThreshold, &keep));
  // Reusing memory must not make one request's stream wait for another's.
  int allow = 0;
  SPARSED_CUDA_TRY(
      cudaMemPoolSetAttribute(pool.get(), cudaMemPoolReuseAllowInternalDependencies, &allow));
  return pool;
}

// Kernels load lazily, so without this the first request would be the one to find out.
absl::Status CheckKernelsLoad(const cudaDeviceProp& card) {
  const cudaError_t error = RunProbeKernel();
  if (error == cudaSuccess) return absl::OkStatus();
  absl::Status failure = Failure(error, "an empty kernel");
  if (!absl::IsInternal(failure)) return failure;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto release = [](int version) {
    return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
  };
  return absl::NotFoundError(fmt::format(
      "this build's kernels do not load on the {}: {}. Build with CUDAARCHS={}{}, or use a driver "
      "for CUDA {} or later; this one is for {}",
      std::string(card.name), cudaGetErrorString(error), card.major, card.minor,
      release(CUDART_VERSION), release(driver)));
}

// The runtime's properties would give a MIG slice the UUID of its whole card.
absl::StatusOr<std::string> UuidOf(int ordinal) {
  CUdevice device = 0;
  CUuuid uuid{};
  SPARSED_DRIVER_TRY(cuDeviceGet, &device, ordinal);
  SPARSED_DRIVER_TRY(cuDeviceGetUuid, &uuid, device);
  const std::string hex = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  return fmt::format("{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(12, 4),
                     hex.substr(16, 4), hex.substr(20));
}

cudaError_t StartDriver(int& device_count) {
  // By default all streams share 8 hardware queues, where one's work waits behind another's.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  return cudaGetDeviceCount(&device_count);
}

}  // namespace

int CountGpus() {
  int count = 0;
  return StartDriver(count) == cudaSuccess ? count : 0;
}

absl::StatusOr<std::shared_ptr<Device>> OpenDevice(int ordinal, int64_t memory_limit) {
  int count = 0;
  if (const cudaError_t error = StartDriver(count); error != cudaSuccess) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return absl::NotFoundError(driver == 0 ? "no NVIDIA driver is installed"
                                           : cudaGetErrorString(error));
  }
  if (ordinal < 0 || ordinal >= count) {
    return Invalid("there is no GPU {}: this machine has {}, counted from 0", ordinal, count);
  }
  cudaDeviceProp properties{};
  SPARSED_CUDA_TRY(cudaGetDeviceProperties(&properties, ordinal));
  const std::string name = properties.name;
  if (properties.major < 8) {
    return absl::NotFoundError(fmt::format("the {} has compute capability {}.{}; 8.0 is the least",
                                           name, properties.major, properties.minor));
  }

  const absl::Status opened = Check(cudaSetDevice(ordinal), "cudaSetDevice");
  // The driver says "out of memory" also when memory is free but it has room for no more contexts.
  if (absl::IsResourceExhausted(opened)) {
    return WithContext(opened, "other processes have its memory, or too many of them use it");
  }
  SPARSED_RETURN_IF_ERROR(opened);
  SPARSED_RETURN_IF_ERROR(CheckKernelsLoad(properties));
  size_t free = 0;
  size_t total = 0;
  SPARSED_CUDA_TRY(cudaMemGetInfo(&free, &total));
  if (memory_limit > static_cast<int64_t>(total)) {
    return Invalid("the memory limit is {} but the {} has {}", FormatBytes(memory_limit), name,
                   FormatBytes(static_cast<int64_t>(total)));
  }
  if (memory_limit == 0) memory_limit = static_cast<int64_t>(free / 10 * 9);

  SPARSED_ASSIGN_OR_RETURN(OwnedPool pool, CreatePool(ordinal));
  SPARSED_ASSIGN_OR_RETURN(std::unique_ptr<Staging> staging, Staging::Create());
  SPARSED_ASSIGN_OR_RETURN(std::unique_ptr<Clock> clock, Clock::Start());
  SPARSED_ASSIGN_OR_RETURN(std::string uuid, UuidOf(ordinal));
  return std::make_shared<CudaDevice>(name, std::move(uuid), memory_limit, ordinal, std::move(pool),
                                      std::move(staging), std::move(clock));
}

void CudaDevice::MakeCurrent() const {
  thread_local int current = -1;
  if (std::exchange(current, ordinal_) != ordinal_) cudaSetDevice(ordinal_);
}

absl::StatusOr<std::shared_ptr<Stream>> CudaDevice::CreateStreamWith(Priority priority) {
  auto stream = std::make_shared<CudaStream>(*this);
  SPARSED_RETURN_IF_ERROR(stream->Open(priority));
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [](const std::weak_ptr<Stream>& known) { return known.expired(); });
  streams_.push_back(stream);
  return stream;
}

// No work ever goes to this stream, so an error can only be one of the whole context.
absl::Status CudaDevice::Health() {
  MakeCurrent();
  const cudaError_t error = cudaStreamQuery(cudaStreamPerThread);
  if (error == cudaErrorNotReady || error == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return absl::OkStatus();
  }
  return Check(error, "cudaStreamQuery");
}

absl::StatusOr<std::shared_ptr<void>> CudaDevice::Pin(void* memory, int64_t bytes) {
  MakeCurrent();
  SPARSED_CUDA_TRY(cudaHostRegister(memory, bytes, cudaHostRegisterDefault));
  return std::shared_ptr<void>(memory, [this, alive = shared_from_this()](void* pinned) {
    MakeCurrent();
    cudaHostUnregister(pinned);
  });
}

absl::StatusOr<void*> CudaDevice::Allocate(int64_t bytes, cudaStream_t stream) {
  void* data = nullptr;
  const auto from_pool = [&] { return cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream); };
  SPARSED_RETURN_IF_ERROR(AllocateWith(from_pool, "cudaMallocFromPoolAsync", bytes));
  return data;
}

// The pool fragments, so an allocation within the budget can fail while memory lies unused.
absl::Status CudaDevice::AllocateWith(absl::FunctionRef<cudaError_t()> allocate, const char* name,
                                      int64_t bytes) {
  cudaError_t error = allocate();
  absl::Status trimmed;
  const auto trim_and_allocate = [&] {
    cudaGetLastError();
    trimmed = TrimPool();
    if (trimmed.ok()) error = allocate();
    return !trimmed.ok() || error != cudaErrorMemoryAllocation;
  };
  if (error == cudaErrorMemoryAllocation && !trim_and_allocate())
    budget().OnDriverRefusal(bytes, trim_and_allocate);
  if (!trimmed.ok() || error == cudaSuccess) return trimmed;
  absl::Status failure = WithContext(Failure(error, name),
                                     fmt::format("the GPU has no {} to give", FormatBytes(bytes)));
  if (error == cudaErrorMemoryAllocation) SetShortfall(failure, bytes);
  return failure;
}

absl::Status CudaDevice::TrimPool() {
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Stream>> streams = streams_;
  lock.unlock();
  for (const std::weak_ptr<Stream>& known : streams) {
    if (const std::shared_ptr<Stream> stream = known.lock()) {
      SPARSED_CUDA_TRY(cudaStreamSynchronize(Native(*stream)));
    }
  }
  return Check(cudaMemPoolTrimTo(pool_.get(), 0), "cudaMemPoolTrimTo");
}

}  // namespace sparsed::cuda
