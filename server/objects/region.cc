#include "server/objects/region.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

absl::Status CheckSize(int64_t bytes) {
  if (bytes > 0 && bytes <= kMaxElements) return absl::OkStatus();
  return Invalid("a region cannot have {} bytes", bytes);
}

absl::Status NoMemory(int64_t bytes) {
  return Error(v1::ERROR_REASON_OUT_OF_MEMORY, "cannot make {} of shared memory: {}",
               FormatBytes(bytes), std::generic_category().message(errno));
}

struct Mapping {
  ~Mapping() {
    pin.reset();
    if (data != MAP_FAILED) munmap(data, bytes);
    budget.Release(CountedRegionBytes(bytes));
  }

  MemoryBudget& budget;
  int64_t bytes;
  void* data = MAP_FAILED;
  std::shared_ptr<void> pin;
};

}  // namespace

int64_t CountedRegionBytes(int64_t bytes) {
  return std::clamp<int64_t>(bytes, 1 << 20, kMaxElements);
}

absl::StatusOr<std::shared_ptr<Region>> CreateHostRegion(int64_t bytes, MemoryBudget& budget,
                                                         Device& device) {
  SPARSED_RETURN_IF_ERROR(CheckSize(bytes));
  if (!budget.Reserve(CountedRegionBytes(bytes)).ok()) {
    return Error(v1::ERROR_REASON_LIMIT_REACHED,
                 "a region of {} does not fit: {} of {} are in use (--max-region-bytes)",
                 FormatBytes(bytes), FormatBytes(budget.used()), FormatBytes(budget.limit()));
  }
  const std::shared_ptr<Mapping> mapping(new Mapping{budget, bytes});
  Descriptor memfd(memfd_create("sparsed-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // If the client could shrink the file, the server's next read of it would die of SIGBUS.
  if (!memfd.valid() || ftruncate(memfd.get(), bytes) != 0 ||
      fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return NoMemory(bytes);
  }
  mapping->data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd.get(), 0);
  if (mapping->data == MAP_FAILED) return NoMemory(bytes);
  SPARSED_ASSIGN_OR_RETURN(mapping->pin, device.Pin(mapping->data, bytes));
  return std::make_shared<Region>(Region{.data = {mapping, static_cast<std::byte*>(mapping->data)},
                                         .bytes = bytes,
                                         .on_device = device.backend() == Backend::kCpu,
                                         .descriptor = std::move(memfd)});
}

absl::StatusOr<std::shared_ptr<Region>> CreateGpuRegion(int64_t bytes, Export how, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSize(bytes));
  SPARSED_ASSIGN_OR_RETURN(ExportedMemory memory,
                           stream.device().AllocateExported(bytes, how, stream));
  return std::make_shared<Region>(
      Region{memory.data, bytes, /*on_device=*/true, memory.handle, std::move(memory.descriptor)});
}

DeviceArray RegionBytes::InPlace(const ValueType& type) const {
  // NVIDIA's libraries choose their kernels, and so their bits, by the alignment.
  constexpr uintptr_t kAlignment = 256;
  const bool aligned = reinterpret_cast<uintptr_t>(data.get()) % kAlignment == 0;
  const bool fits = type.kind == Kind::kDense && type.bytes() > 0 && type.bytes() <= size;
  if (!on_device || !aligned || !fits || !IsFloatingPoint(type.dtype)) return {};
  return {type.dtype, ElementCount(type.shape), data};
}

absl::StatusOr<RegionBytes> FindSlice(const v1::RegionSlice& slice, Store& store) {
  SPARSED_ASSIGN_OR_RETURN(const auto region, store.Lookup<Region>(slice.region()));
  if (slice.offset() < 0 || slice.length() < 0 || slice.length() > region->bytes - slice.offset()) {
    return Invalid("{} bytes at offset {} do not lie within a region of {} bytes", slice.length(),
                   slice.offset(), region->bytes);
  }
  return RegionBytes{
      {region->data, region->data.get() + slice.offset()}, slice.length(), region->on_device};
}

}  // namespace sparsed
