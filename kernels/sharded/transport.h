// Moves bytes between the ranks of a group: by NCCL between GPUs, and by Gloo between hosts.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "kernels/runtime/device.h"

namespace sparsed {

// Bytes in the memory of the transport's kind of device. There is at least one.
struct Message {
  int peer;
  std::byte* data;
  int64_t bytes;
};

// Every rank makes the same calls in the same order, from one thread. No call has a time limit: a
// process whose peer is gone must exit. After a failure the transport is of no more use.
class Transport {
 public:
  virtual ~Transport() = default;

  // At most one message goes to each peer, and one comes from it. They follow the work that is
  // queued on `stream`, and overlap the work that `meanwhile` queues there.
  virtual absl::Status Exchange(std::span<const Message> sends, std::span<const Message> receives,
                                Stream& stream, absl::FunctionRef<void()> meanwhile) = 0;

  // `all` gets the `bytes` at `own` of every rank, in rank order.
  virtual absl::Status AllGather(const void* own, int64_t bytes, void* all, Stream& stream) = 0;

  // Reports a failure of work that is still queued. Any thread may call it.
  virtual absl::Status Health() { return absl::OkStatus(); }
};

// Where ranks leave each other the addresses at which a transport listens.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The address at which the other ranks reach this host, without a port.
  virtual std::string host() const = 0;

  virtual absl::Status Set(const std::string& key, const std::string& value) = 0;
  // Waits until some rank has set it.
  virtual absl::StatusOr<std::string> Get(const std::string& key) = 0;
};

// Each waits for all the ranks.
namespace cpu {
absl::StatusOr<std::unique_ptr<Transport>> ConnectGloo(Rendezvous& rendezvous);
}
namespace vendor {
absl::StatusOr<std::unique_ptr<Transport>> ConnectNccl(Rendezvous& rendezvous, Device& gpu);
}

}  // namespace sparsed
