// An object whose bytes are still arriving.
#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "server/objects/incoming.h"
#include "server/values/sharded_upload.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// Holds all the memory that the header declares from the start. Chunks may come from any thread, on
// any stream. Each call waits for its stream.
class Upload {
 public:
  static constexpr ResourceKind kKind = {"upload", "upload", v1::ERROR_REASON_UPLOAD_NOT_FOUND,
                                         /*is_transfer=*/true};

  static absl::StatusOr<std::shared_ptr<Upload>> Begin(
      const v1::UploadHeader& header, Store& store, Stream& stream,
      const std::shared_ptr<MemoryAccount>& quota = nullptr);

  absl::Status Write(const v1::ChunkPlace& place, std::span<const HostBytes> pieces,
                     Stream& stream);
  absl::Status Write(const v1::ChunkPlace& place, const RegionBytes& from, Stream& stream);

  // Checks, analyses and publishes the object. Whatever the outcome, the upload is over. It is
  // refused if a byte was never written, since that byte would be someone else's.
  absl::StatusOr<Object> Finish(Store& store, Stream& stream, const StillWanted& wanted = nullptr);

 private:
  // The byte ranges that have been written: their ends by their starts, none touching another.
  using Ranges = std::map<int64_t, int64_t>;

  explicit Upload(const std::shared_ptr<MemoryAccount>& quota) : quota_(quota), charge_(quota) {}

  absl::Status Write(const v1::ChunkPlace& place, int64_t bytes, Stream& stream,
                     absl::FunctionRef<absl::Status()> copy);
  absl::Status CheckComplete() const;
  // Each gives the arrays their place: on this device, or on the ranks of the store's group.
  absl::Status BeginWhole(Store& store, Stream& stream);
  absl::Status BeginShards(Store& store);
  absl::StatusOr<Value> FinishWhole(Store& store, Stream& stream);

  const std::shared_ptr<MemoryAccount> quota_;
  RequestCharge charge_;
  Incoming incoming_;
  std::string name_;
  std::string session_;
  std::optional<bool> persist_;
  std::optional<v1::WriteOrder> order_;
  bool pin_ = false;

  std::shared_mutex phase_;  // Shared by writers, so that none is at work once Finish has begun.
  bool finished_ = false;
  // One of these two.
  PerArray<DeviceArray> arrays_;
  std::optional<ShardedUpload> shards_;
  Charge shards_charge_;

  std::mutex mutex_;
  PerArray<Ranges> written_;
};

}  // namespace sparsed
