// Who is in a group, and whether they are all still there. The members never change: a group that
// loses one exits.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "kernels/sharded/transport.h"
#include "server/rpc/tls.h"

namespace sparsed {

struct GroupOptions {
  int rank = 0;
  int size = 1;
  std::string address;  // Of rank 0, as host:port.
  std::string secret;
  // What all ranks must have in common.
  std::string build;
  std::string backend;
  // Beyond loopback, rank 0 serves with these, and the others then trust `authorities`: a PEM file,
  // or if it is empty those of the system.
  TlsOptions tls;
  std::string authorities;
  std::chrono::seconds start_timeout{300};
};

inline constexpr std::chrono::milliseconds kBeatPeriod(200);
// A rank that has been silent for this long counts as hung.
inline constexpr std::chrono::seconds kMaxSilence(6);

// Thread-safe.
class Membership : public Rendezvous {
 public:
  // Neither waits for the other ranks. Port 0 lets rank 0 take a free one.
  static absl::StatusOr<std::unique_ptr<Membership>> Lead(const GroupOptions& options);
  static absl::StatusOr<std::unique_ptr<Membership>> Follow(const GroupOptions& options);

  // Whether all ranks have joined. A Rendezvous is of use only then.
  virtual bool is_complete() const = 0;
  // Fails for good, and names the rank, once one does not fit in, has not come in time, is gone or
  // is silent.
  virtual absl::Status Health() = 0;

  // Rank 0's, with the port that it took.
  virtual std::string address() const = 0;
  // This one included.
  virtual int ranks_on_host() const = 0;

  // Only rank 0 can stop a group in good order, so the others pass their wish on to it.
  virtual void AskToStop() = 0;
  virtual bool is_asked_to_stop() const = 0;
};

}  // namespace sparsed
