// Makes this process a rank of a group, as its flags say.
#pragma once

#include <csignal>
#include <memory>

#include "server/flags.h"
#include "server/group/group.h"
#include "server/rpc/group/membership.h"

namespace sparsed {

// Fills in the rank, the size and the device from --devices or from a launcher's variables, and
// checks the group's flags. Call it before any thread starts: it sets variables for NCCL.
absl::Status ResolveGroupFlags(Arguments& arguments);

// The processes that --devices has started.
class LocalRanks {
 public:
  // Waits for them, so that their devices are free once rank 0 has exited.
  ~LocalRanks();

  absl::Status Start(const Arguments& arguments, const std::string& address,
                     const std::string& secret);
  // Fails, and names the rank, once one has exited.
  absl::Status Health();

 private:
  std::vector<pid_t> processes_;
};

struct JoinedGroup {
  LocalRanks local_ranks;
  std::unique_ptr<Membership> membership;
  std::shared_ptr<Group> group;
};

// Waits for all ranks. If one fails meanwhile, or one of the blocked `signals` comes, this may exit
// the process, since a transport cannot be interrupted.
absl::Status JoinGroup(const Arguments& arguments, const std::shared_ptr<Device>& device,
                       const sigset_t& signals, JoinedGroup& joined);

}  // namespace sparsed
