// The client of several servers. docs/cluster.md has the rules and their reasons.
//
//   SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, Cluster::Connect("gpu1:7770,gpu2:7770"));
//   SPARSED_RETURN_IF_ERROR(cluster.Put(matrix, {.name = "A"}, {.replicas = 2}).status());
//   SPARSED_RETURN_IF_ERROR(cluster.Run({ByName("A")}, {}, [&](const Member& member) {
//     return member.client.Execute(batch).status();
//   }));
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/member.h"
#include "kernels/core/status.h"

namespace sparsed {

class Membership;

struct Placement {
  // How many servers get a copy.
  int replicas = 1;
  // Names with the same key go to the same servers. Empty means the name itself.
  std::string affinity;
};

// An object on one of the servers.
struct ObjectCopy {
  std::string server;
  v1::ObjectInfo info;
};
// Never empty.
using Copies = std::vector<ObjectCopy>;

// The member that Cluster::Run has given some work to.
class Assignment : public Member {
 public:
  Assignment(const Member& member, absl::FunctionRef<absl::Status()> publish)
      : Member(member), publish_(publish) {}
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;

  // Has the other servers drop the names that the work has bound, now and not when it ends, so
  // that no older copy stays should this process die. The work must bind no more afterwards.
  absl::Status Publish() const { return publish_(); }

 private:
  absl::FunctionRef<absl::Status()> publish_;
};

template <typename T>
struct Answer {
  std::string server;
  absl::StatusOr<T> value;
};

// Thread-safe, and copies share their connections. Reads need one server that holds the object.
// Writes need every server: they change nothing if one is down, and otherwise name those that
// failed on the way. With one server, each call is the Client's own and nothing more.
class Cluster {
 public:
  // `servers` has addresses with commas between them. One that is up is enough.
  static absl::StatusOr<Cluster> Connect(const std::string& servers = kDefaultAddress,
                                         const ClientOptions& options = {});
  // Of one server.
  Cluster(std::string address, Client client);

  // Counts those that are down too.
  int size() const;

  // Binds `options.name` on the servers that `placement` chooses, and deletes it on the others.
  // Of writes of one name at the same time, all succeed and one is left.
  absl::StatusOr<Copies> Put(const HostObject& object, const UploadOptions& options,
                             const Placement& placement = {}) const;
  // The same for an unnamed object that `make` makes on each of those servers in turn. `update` has
  // its name.
  using Maker = absl::FunctionRef<absl::StatusOr<RemoteObject>(const Member&)>;
  absl::StatusOr<Copies> Put(Maker make, const ObjectUpdate& update,
                             const Placement& placement = {}) const;

  // The newest copies on the servers that are up.
  absl::StatusOr<Copies> Find(const v1::ObjectRef& ref) const;
  // Changes every copy where it is. A handle stands for one copy, here and in Delete.
  absl::StatusOr<Copies> Update(const v1::ObjectRef& ref, const ObjectUpdate& update) const;
  absl::Status Delete(const v1::ObjectRef& ref) const;

  // Calls `work` with the least busy server that holds all of `reads`. If that server fails, loses
  // an object or lacks the memory, `work` is called again with another, so it must be fit to start
  // over. `writes` are the names that it binds, through the client that it is given: their older
  // copies are deleted on the other servers, and work that may have bound one is never repeated.
  using Work = absl::FunctionRef<absl::Status(const Assignment&)>;
  absl::Status Run(const std::vector<v1::ObjectRef>& reads, const std::vector<std::string>& writes,
                   Work work) const;

  // Puts a question to all servers at the same time. One that is down answers with its failure.
  template <typename T>
  std::vector<Answer<T>> Ask(absl::FunctionRef<absl::StatusOr<T>(const Client&)> question) const {
    std::vector<Answer<T>> answers(size());
    ForEachServer(
        [&](int i, const std::string& address, const absl::StatusOr<const Client*>& client) {
          answers[i] = {address, client.ok() ? question(**client) : client.status()};
          return answers[i].value.status();
        });
    return answers;
  }
  std::vector<Answer<std::vector<v1::ObjectInfo>>> List() const;

  // As Client::CloseSession, on every server.
  void CloseSessions() const;

 private:
  explicit Cluster(std::shared_ptr<Membership> membership) : membership_(std::move(membership)) {}

  // Null if there are several.
  std::shared_ptr<const Member> Only() const;

  // Calls `visit` for all servers at the same time, with each one's client or with why it is down.
  // The status that `visit` returns may mark the server as down.
  using Visitor = absl::FunctionRef<absl::Status(int index, const std::string& address,
                                                 const absl::StatusOr<const Client*>& client)>;
  void ForEachServer(Visitor visit) const;

  std::shared_ptr<Membership> membership_;
};

}  // namespace sparsed
