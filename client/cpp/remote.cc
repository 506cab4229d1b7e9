#include "client/cpp/remote.h"

#include <sys/mman.h>

#include <cerrno>

#include "client/cpp/internal/connection.h"
#include "proto/cpp/side_socket.h"

namespace sparsed {
namespace {

// Makes the call once the last copy of the result is gone.
template <typename Request, typename Response>
std::shared_ptr<void> CallOnRelease(std::shared_ptr<Connection> connection,
                                    Connection::Method<Request, Response> method, Request request) {
  return {nullptr, [connection = std::move(connection), method,
                    request = std::move(request)](void*) { connection->Tell(method, request); }};
}

}  // namespace

v1::ObjectRef ByName(const std::string& name) {
  v1::ObjectRef ref;
  ref.set_name(name);
  return ref;
}

v1::ObjectRef ByHandle(const std::string& handle) {
  v1::ObjectRef ref;
  ref.set_handle(handle);
  return ref;
}

RemoteObject::RemoteObject(std::shared_ptr<Connection> connection, v1::ObjectInfo info)
    : info_(std::move(info)) {
  if (!info_.name().empty()) return;
  v1::DeleteObjectRequest request;
  *request.mutable_object() = ref();
  request.set_unless_named(true);
  owner_ =
      CallOnRelease(std::move(connection), &Connection::Stub::DeleteObject, std::move(request));
}

PreparedBatch::PreparedBatch(std::shared_ptr<Connection> connection, v1::PrepareResponse info)
    : info_(std::move(info)) {
  owner_ = {nullptr, [connection = std::move(connection), id = id()](void*) {
              v1::ReleasePreparedRequest request;
              request.set_prepared(id);
              connection->Tell(&Connection::Stub::ReleasePrepared, request);
              connection->ForgetPrepared(id);
            }};
}

absl::StatusOr<RemoteRegion> RemoteRegion::Create(const std::shared_ptr<Connection>& connection,
                                                  int64_t bytes, v1::RegionKind kind) {
  v1::CreateRegionRequest request;
  request.set_kind(kind);
  request.set_bytes(bytes);
  RemoteRegion region;
  region.size_ = bytes;
  SPARSED_ASSIGN_OR_RETURN(region.made_,
                           connection->CallInSession(&Connection::Stub::CreateRegion, request));
  v1::ReleaseRegionRequest release;
  release.set_region(region.made_.region());
  region.owner_ = CallOnRelease(connection, &Connection::Stub::ReleaseRegion, std::move(release));
  if (kind == v1::REGION_KIND_GPU) return region;

  SPARSED_ASSIGN_OR_RETURN(const Descriptor memfd,
                           RedeemTicket(region.made_.socket_path(), region.made_.ticket()));
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the region");
  region.mapping_.reset(static_cast<std::byte*>(data),
                        [bytes](std::byte* mapped) { munmap(mapped, bytes); });
  return region;
}

v1::RegionSlice RemoteRegion::Slice(int64_t offset, int64_t length) const {
  v1::RegionSlice slice;
  slice.set_region(made_.region());
  slice.set_offset(offset);
  slice.set_length(length);
  return slice;
}

}  // namespace sparsed
