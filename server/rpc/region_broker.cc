#include "server/rpc/region_broker.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <list>
#include <vector>

#include "proto/cpp/errors.h"
#include "proto/cpp/side_socket.h"
#include "server/persist/random_token.h"

namespace sparsed {
namespace {

// Each open ticket and each client holds a file descriptor, of which gRPC needs its share.
constexpr int64_t kMaxTickets = 256;
constexpr size_t kMaxClients = 64;
constexpr auto kClientTimeout = std::chrono::seconds(2);
constexpr int kPollMs = 100;

}  // namespace

absl::StatusOr<std::unique_ptr<RegionBroker>> RegionBroker::Open(const std::string& socket_path,
                                                                 MemoryBudget& host_budget) {
  // Clients are told the path, and run in other folders.
  const std::string path = std::filesystem::absolute(socket_path);
  SPARSED_ASSIGN_OR_RETURN(Descriptor listener, ListenAt(path));
  return std::unique_ptr<RegionBroker>(new RegionBroker(path, std::move(listener), host_budget));
}

RegionBroker::RegionBroker(std::string path, Descriptor listener, MemoryBudget& host_budget)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      host_budget_(host_budget),
      open_tickets_(kMaxTickets),
      thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

RegionBroker::~RegionBroker() {
  unlink(path_.c_str());
  thread_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);  // Wakes the thread.
}

absl::StatusOr<v1::CreateRegionResponse> RegionBroker::Create(
    const v1::CreateRegionRequest& request, const Caller& caller, Stream& stream) {
  Store& store = *caller.store;
  SPARSED_RETURN_IF_ERROR(store.KeepAlive(request.session()));
  if (!v1::RegionKind_IsValid(request.kind())) {
    return Invalid("there is no kind of region {}", static_cast<int>(request.kind()));
  }
  SPARSED_ASSIGN_OR_RETURN(Charge charge,
                           Charge::Take(caller.quota, CountedRegionBytes(request.bytes())));
  v1::CreateRegionResponse response;
  std::shared_ptr<Region> region;
  if (request.kind() == v1::REGION_KIND_GPU || request.kind() == v1::REGION_KIND_GPU_DESCRIPTOR) {
    const Export how =
        request.kind() == v1::REGION_KIND_GPU ? Export::kIpcHandle : Export::kDescriptor;
    SPARSED_ASSIGN_OR_RETURN(region, CreateGpuRegion(request.bytes(), how, stream));
  } else {
    SPARSED_ASSIGN_OR_RETURN(region,
                             CreateHostRegion(request.bytes(), host_budget_, stream.device()));
  }
  response.set_cuda_ipc_handle(region->cuda_ipc_handle);
  if (region->descriptor.valid()) {
    SPARSED_ASSIGN_OR_RETURN(*response.mutable_ticket(), IssueTicket(region, caller));
    response.set_socket_path(path_);
  }
  region->charge = std::move(charge);
  SPARSED_ASSIGN_OR_RETURN(*response.mutable_region(), store.Hold(region, request.session()));
  return response;
}

absl::StatusOr<std::string> RegionBroker::IssueTicket(const std::shared_ptr<Region>& region,
                                                      const Caller& caller) {
  const std::lock_guard lock(mutex_);
  std::erase_if(tickets_, [](const auto& ticket) { return ticket.second.region.expired(); });
  const std::optional<FairLimit::Hold> place = open_tickets_.TryTake(caller, 1);
  if (!place) {
    return Error(v1::ERROR_REASON_LIMIT_REACHED,
                 "{} regions are waiting for their tickets to be used", tickets_.size());
  }
  return tickets_.emplace(RandomToken(kTicketBytes / 16), Ticket{region, *place}).first->first;
}

void RegionBroker::Serve(const std::stop_token& stop) {
  std::list<Client> clients;
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched = {{listener_.get(), POLLIN}};
    for (const Client& client : clients) watched.push_back({client.connection.get(), POLLIN});
    poll(watched.data(), watched.size(), clients.empty() ? 10 * kPollMs : kPollMs);
    if ((watched[0].revents & POLLIN) != 0 && !stop.stop_requested()) {
      if (clients.size() == kMaxClients) clients.pop_front();
      Descriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (connection.valid()) {
        clients.push_back({std::move(connection), Clock::now() + kClientTimeout});
      } else {
        poll(nullptr, 0, kPollMs);  // Out of descriptors. The client waits in the backlog.
      }
    }
    clients.remove_if(
        [&](Client& client) { return TryRedeem(client) || Clock::now() > client.deadline; });
  }
}

bool RegionBroker::TryRedeem(Client& client) {
  std::array<char, kTicketBytes> buffer{};
  const ssize_t got = recv(client.connection.get(), buffer.data(),
                           kTicketBytes - client.ticket.size(), MSG_DONTWAIT);
  if (got <= 0) return got == 0 || errno != EAGAIN;
  client.ticket.append(buffer.data(), got);
  if (client.ticket.size() < kTicketBytes) return false;

  std::unique_lock lock(mutex_);
  const auto ticket = tickets_.extract(client.ticket);
  lock.unlock();
  if (const std::shared_ptr<Region> region = ticket ? ticket.mapped().region.lock() : nullptr) {
    SendDescriptor(client.connection, std::exchange(region->descriptor, {}));
  }
  return true;
}

}  // namespace sparsed
