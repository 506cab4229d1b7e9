// Makes regions, and hands a region's descriptor to whoever shows its ticket.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "server/objects/region.h"
#include "server/run/fair_limit.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// Thread-safe.
class RegionBroker {
 public:
  // `host_budget` outlives every region.
  static absl::StatusOr<std::unique_ptr<RegionBroker>> Open(const std::string& socket_path,
                                                            MemoryBudget& host_budget);
  ~RegionBroker();

  const std::string& socket_path() const { return path_; }

  // Blocks.
  absl::StatusOr<v1::CreateRegionResponse> Create(const v1::CreateRegionRequest& request,
                                                  const Caller& caller, Stream& stream);

 private:
  struct Ticket {
    std::weak_ptr<Region> region;
    FairLimit::Hold place;
  };
  struct Client {
    Descriptor connection;
    Clock::time_point deadline;
    std::string ticket;
  };

  RegionBroker(std::string path, Descriptor listener, MemoryBudget& host_budget);

  absl::StatusOr<std::string> IssueTicket(const std::shared_ptr<Region>& region,
                                          const Caller& caller);
  void Serve(const std::stop_token& stop);
  // Reads what has arrived of the ticket. True once the connection can be closed.
  bool TryRedeem(Client& client);

  const std::string path_;
  const Descriptor listener_;
  MemoryBudget& host_budget_;
  std::mutex mutex_;
  FairLimit open_tickets_;
  std::map<std::string, Ticket> tickets_;
  std::jthread thread_;
};

}  // namespace sparsed
