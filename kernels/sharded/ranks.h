// The ranks of a group, as one of them sees them: the collectives, and how they fail together.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/runtime/communicator.h"
#include "kernels/sharded/partition.h"
#include "kernels/sharded/transport.h"

namespace sparsed {

// Every rank makes the same calls in the same order, from one thread. A call's `stream` is of this
// rank's device, or is host().
//
// A rank can fail by itself, as when it runs out of memory, and would leave the others waiting in a
// collective. So each collective begins with an agreement, over the hosts, that none has failed. A
// rank that has failed takes part in it from Conclude, and all then return its failure.
class Ranks final : public Communicator, public std::enable_shared_from_this<Ranks> {
 public:
  // Waits for the others. The arrays of host() may take `host_limit` bytes.
  static absl::StatusOr<std::shared_ptr<Ranks>> Connect(Rendezvous& rendezvous,
                                                        std::shared_ptr<Device> device,
                                                        int64_t host_limit);

  int rank() const { return rank_; }
  int size() const { return size_; }
  // For arrays on their way to or from the device.
  Stream& host() const { return *host_; }

  // Fails on all ranks if one has failed since the last agreement.
  absl::Status Agree();
  // Ends a piece of work, whose stream is idle, with this rank's outcome. All get the same result:
  // the failure of the lowest rank that has one.
  absl::Status Conclude(const absl::Status& outcome);
  // Runs `work` without agreements, which would hold the host back in every iteration of a solve.
  // It runs under an Overdraft, and any failure breaks the group.
  absl::Status RunUnchecked(absl::FunctionRef<absl::Status()> work);

  // As Transport::Exchange. `out` goes to the peers in the runs of `sent`, and `in` comes from them
  // in those of `received`. Both count elements, and this rank's own run is copied.
  absl::Status AllToAll(const DeviceArray& out, const Partition& sent, const DeviceArray& in,
                        const Partition& received, Stream& stream,
                        absl::FunctionRef<absl::Status()> meanwhile = absl::OkStatus);
  // This rank's run of an array that was split as `from`, when it is split as `to`.
  absl::StatusOr<DeviceArray> Repartition(const DeviceArray& own, const Partition& from,
                                          const Partition& to, Stream& stream);
  // From rank 0, where alone `whole` has elements, and to it. Each item has `width` elements.
  absl::StatusOr<DeviceArray> Scatter(const DeviceArray& whole, const Partition& items,
                                      int64_t width, Stream& stream);
  absl::StatusOr<DeviceArray> Gather(const DeviceArray& own, const Partition& items, int64_t width,
                                     Stream& stream);
  // `whole` gets the run of every rank.
  absl::Status Replicate(const DeviceArray& own, const Partition& elements,
                         const DeviceArray& whole, Stream& stream);
  absl::Status AllReduce(const DeviceArray& array, Stream& stream) override;

  // The rest take values on the host.
  template <typename T>
  absl::StatusOr<std::vector<T>> AllGather(const T& own) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_same_v<T, bool>);
    std::vector<T> all(size_);
    SPARSED_RETURN_IF_ERROR(AllGatherBytes(&own, sizeof(T), all.data(), host()));
    return all;
  }
  // The values of rank 0 replace those of the others.
  template <typename T>
  absl::Status Broadcast(std::span<T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    SPARSED_RETURN_IF_ERROR(Agree());
    return SendFrom(0, std::as_writable_bytes(values));
  }
  // Likewise, between two pieces of work, where no rank can have failed.
  absl::Status Announce(std::span<std::byte> bytes) { return SendFrom(0, bytes); }
  // The partition in which this rank has `count` items.
  absl::StatusOr<Partition> PartitionOf(int64_t count);
  absl::StatusOr<bool> Any(bool holds);
  // The runs in which this rank receives, if it sends in these.
  absl::StatusOr<Partition> ReceivedFor(const Partition& sent);

  // Any thread may call the following.

  // Fails for good once the group is broken.
  absl::Status Health() const;
  // Only the first cause counts. Returns the failure.
  absl::Status Break(const absl::Status& cause);

  struct Memory {
    int64_t limit = 0;
    int64_t used = 0;
  };
  // Of each rank, at the end of the last piece of work.
  std::vector<Memory> memory() const;

  // Of this rank, without the agreements.
  struct Traffic {
    int64_t collectives = 0;
    int64_t bytes_sent = 0;
    double seconds = 0;  // For which its stream has waited, beyond any work that overlapped.
  };
  Traffic traffic() const;

 private:
  Ranks(const Rendezvous& rendezvous, std::shared_ptr<Device> device)
      : rank_(rendezvous.rank()), size_(rendezvous.size()), device_(std::move(device)) {}

  Transport& TransportFor(Stream& stream) const;
  absl::Status Vote(const absl::Status& outcome, bool concludes);
  absl::Status SendFrom(int root, std::span<std::byte> bytes);
  absl::Status Exchange(std::span<const Message> sends, std::span<const Message> receives,
                        Stream& stream, absl::FunctionRef<absl::Status()> meanwhile);
  absl::Status AllGatherBytes(const void* own, int64_t bytes, void* all, Stream& stream);
  // For the outcome of a transport's call that began to hold up `stream` at `start`.
  absl::Status Count(const absl::Status& outcome, int64_t bytes,
                     absl::StatusOr<std::unique_ptr<Timestamp>> start, Stream& stream);

  const int rank_;
  const int size_;
  const std::shared_ptr<Device> device_;
  std::shared_ptr<Stream> host_;
  std::unique_ptr<Transport> between_hosts_;
  std::unique_ptr<Transport> between_gpus_;  // Null on the CPU backend.

  absl::Status verdict_;  // A failure that all know of, until Conclude.
  bool unchecked_ = false;
  Traffic running_total_;
  std::vector<std::pair<std::unique_ptr<Timestamp>, std::unique_ptr<Timestamp>>> waits_;

  mutable std::mutex mutex_;  // Guards the following.
  absl::Status broken_;
  std::vector<Memory> memory_;
  Traffic traffic_;
};

// As Ranks::AllGather, for code that also runs alone, where `ranks` is null.
template <typename T>
absl::StatusOr<std::vector<T>> FromEveryRank(Ranks* ranks, const T& own) {
  return ranks == nullptr ? std::vector<T>{own} : ranks->AllGather(own);
}

}  // namespace sparsed
