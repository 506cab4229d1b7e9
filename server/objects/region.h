// Memory that the server makes and shares with a client on the same host.
#pragma once

#include <memory>
#include <string>

#include "kernels/core/descriptor.h"
#include "kernels/runtime/device.h"
#include "server/objects/store.h"

namespace sparsed {

// The client can write to it at any time, so nothing is checked or computed in place: bytes are
// copied out first. Stream::Copy takes its addresses.
struct Region {
  static constexpr ResourceKind kKind = {"region", "region", v1::ERROR_REASON_REGION_NOT_FOUND};

  std::shared_ptr<std::byte> data;
  int64_t bytes = 0;
  std::string cuda_ipc_handle;  // Of a GPU region.
  Descriptor memfd;             // Of a host region, until the client has collected it.
  Charge charge;
};

// A region counts as at least 1 MiB, which bounds the number of mappings too.
int64_t CountedRegionBytes(int64_t bytes);

// Zeroed and pinned. It counts against `budget`, which outlives it.
absl::StatusOr<std::shared_ptr<Region>> CreateHostRegion(int64_t bytes, MemoryBudget& budget,
                                                         Device& device);

// Zeroed. It counts against the device's budget.
absl::StatusOr<std::shared_ptr<Region>> CreateGpuRegion(int64_t bytes, Stream& stream);

// Holding one keeps the region's memory mapped.
struct RegionBytes {
  std::shared_ptr<std::byte> data;
  int64_t size = 0;

  bool Overlaps(const RegionBytes& other) const {
    return size > 0 && other.size > 0 && std::less()(data.get(), other.data.get() + other.size) &&
           std::less()(other.data.get(), data.get() + size);
  }
};

// Refuses a slice that reaches outside its region.
absl::StatusOr<RegionBytes> FindSlice(const v1::RegionSlice& slice, Store& store);

}  // namespace sparsed
