// Memory that the server makes and shares with a client on the same host.
#pragma once

#include <memory>
#include <string>

#include "kernels/core/descriptor.h"
#include "kernels/runtime/device.h"
#include "server/objects/store.h"

namespace sparsed {

// The client can write to it at any time. So indices are copied out before they are checked, and
// only kernels that no value can lead astray work in place. Stream::Copy takes its addresses.
struct Region {
  static constexpr ResourceKind kKind = {"region", "region", v1::ERROR_REASON_REGION_NOT_FOUND};

  std::shared_ptr<std::byte> data;
  int64_t bytes = 0;
  bool on_device = false;  // Whether kernels can address it.
  // One of these two. The descriptor stays until the client has collected it.
  std::string cuda_ipc_handle;
  Descriptor descriptor;
  Charge charge;
};

// A region counts as at least 1 MiB, which bounds the number of mappings too.
int64_t CountedRegionBytes(int64_t bytes);

// Zeroed and pinned. It counts against `budget`, which outlives it.
absl::StatusOr<std::shared_ptr<Region>> CreateHostRegion(int64_t bytes, MemoryBudget& budget,
                                                         Device& device);

// Zeroed. It counts against the device's budget.
absl::StatusOr<std::shared_ptr<Region>> CreateGpuRegion(int64_t bytes, Export how, Stream& stream);

// Holding one keeps the region's memory mapped.
struct RegionBytes {
  std::shared_ptr<std::byte> data;
  int64_t size = 0;
  bool on_device = false;

  // The first bytes as an array of a dense type, for a kernel to work on in place. Empty unless the
  // elements are floating-point, and lie on the device as an allocation of its own would.
  DeviceArray InPlace(const ValueType& type) const;

  bool Overlaps(const RegionBytes& other) const {
    return size > 0 && other.size > 0 && std::less()(data.get(), other.data.get() + other.size) &&
           std::less()(other.data.get(), data.get() + size);
  }
};

// Refuses a slice that reaches outside its region.
absl::StatusOr<RegionBytes> FindSlice(const v1::RegionSlice& slice, Store& store);

}  // namespace sparsed
