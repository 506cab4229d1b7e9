// Owners of what lives on the server. Copies share it, and the last one frees it. Each keeps its
// client's session alive.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

class Connection;

v1::ObjectRef ByName(const std::string& name);
v1::ObjectRef ByHandle(const std::string& handle);

// An object that has a name by then is not freed.
class RemoteObject {
 public:
  RemoteObject() = default;
  RemoteObject(std::shared_ptr<Connection> connection, v1::ObjectInfo info);

  // As it was when the object was made.
  const v1::ObjectInfo& info() const { return info_; }
  v1::ObjectRef ref() const { return ByHandle(info_.handle()); }

 private:
  v1::ObjectInfo info_;
  std::shared_ptr<void> owner_;
};

class PreparedBatch {
 public:
  PreparedBatch(std::shared_ptr<Connection> connection, v1::PrepareResponse info);

  const std::string& id() const { return info_.prepared(); }
  // The types of its results and an estimate of its memory, as they were for the examples.
  const v1::PrepareResponse& info() const { return info_; }

 private:
  v1::PrepareResponse info_;
  std::shared_ptr<void> owner_;
};

// Memory shared with a server on this host.
class RemoteRegion {
 public:
  static absl::StatusOr<RemoteRegion> Create(const std::shared_ptr<Connection>& connection,
                                             int64_t bytes, v1::RegionKind kind);

  // Of a host region; empty for one on the GPU.
  std::span<std::byte> bytes() const {
    return {mapping_.get(), mapping_ ? static_cast<size_t>(size_) : 0};
  }
  // Of a GPU region, for cudaIpcOpenMemHandle. Close it before the region is freed.
  const std::string& cuda_ipc_handle() const { return made_.cuda_ipc_handle(); }

  v1::RegionSlice Slice(int64_t offset, int64_t length) const;

 private:
  v1::CreateRegionResponse made_;
  int64_t size_ = 0;
  std::shared_ptr<void> owner_;
  std::shared_ptr<std::byte> mapping_;
};

}  // namespace sparsed
