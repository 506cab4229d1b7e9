// The store's sessions, and the resources that it holds for clients.
#include "proto/cpp/errors.h"
#include "server/objects/store.h"
#include "server/persist/random_token.h"

namespace sparsed {
namespace {

std::string SecretId(const char* prefix, Leases::Id id) {
  return fmt::format("{}:{}-{}", prefix, RandomToken(1), id);
}

}  // namespace

absl::StatusOr<std::string> Store::OpenSession(Clock::duration term) {
  const Id id = ++last_id_;
  std::string text = SecretId("session", id);
  const std::lock_guard lock(mutex_);
  if (std::ssize(sessions_) >= limits_.sessions) {
    return Error(v1::ERROR_REASON_LIMIT_REACHED, "the namespace has {} sessions (--max-sessions)",
                 limits_.sessions);
  }
  sessions_.emplace(id, text);
  leases_.Add(id, Leases::kNoOwner, term, options_.now());
  return text;
}

absl::Status Store::CheckSession(const std::string& session) {
  const std::lock_guard lock(mutex_);
  return Owner(session).status();
}

absl::Status Store::KeepAlive(const std::string& session) {
  return session.empty() ? Invalid("session is not set") : CheckSession(session);
}

absl::Status Store::CloseSession(const std::string& session) {
  if (session.empty()) return Invalid("session is not set");
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id id, Owner(session));
  Remove(id, RemovalCause::kSessionClosed, garbage);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Store::HoldResource(const ResourceKind& kind,
                                                std::shared_ptr<void> held,
                                                const std::string& session) {
  const bool is_transfer = kind.is_transfer;
  const Id id = ++last_id_;
  std::string text = SecretId(kind.prefix, id);
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  if (!is_transfer) SPARSED_RETURN_IF_ERROR(CheckRoom(1));
  if (is_transfer && transfers_ >= limits_.queued_requests) {
    return Error(v1::ERROR_REASON_QUEUE_FULL, "{} transfers are under way (--max-queued-requests)",
                 transfers_);
  }
  transfers_ += is_transfer;
  resources_.emplace(id, Resource{&kind, text, std::move(held)});
  if (is_transfer) {
    leases_.Add(id, owner, std::chrono::seconds(limits_.stall_seconds), options_.now());
  } else {
    Lease(id, owner);
  }
  return text;
}

absl::StatusOr<std::shared_ptr<void>> Store::FindResource(const ResourceKind& kind,
                                                          const std::string& text, bool release) {
  const Id id = NumberIn(text);
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  const auto found = resources_.find(id);
  if (found == resources_.end() || found->second.kind != &kind || found->second.text != text) {
    if (kind.is_transfer) {
      return Error(kind.not_found,
                   "the {} has ended, or stood still for {} s (--max-stall-seconds)", kind.noun,
                   limits_.stall_seconds);
    }
    return Error(kind.not_found, "there is no {} {}: it has ended or expired, or never was",
                 kind.noun, Quoted(text));
  }
  std::shared_ptr<void> held = found->second.held;
  release ? Remove(id, RemovalCause::kDeleted, garbage) : leases_.Renew(id, options_.now());
  return held;
}

size_t Store::Expire() {
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  const std::vector<Id> overdue = leases_.Overdue(options_.now());
  for (const Id id : overdue) {
    Remove(id, sessions_.contains(id) ? RemovalCause::kSessionExpired : RemovalCause::kIdle,
           garbage);
  }
  return overdue.size();
}

absl::StatusOr<Store::Id> Store::Owner(const std::string& session) {
  if (session.empty()) return Leases::kNoOwner;
  const auto found = sessions_.find(NumberIn(session));
  if (found == sessions_.end() || found->second != session) {
    return Error(
        v1::ERROR_REASON_SESSION_NOT_FOUND,
        "there is no session {}: it was closed, its lease ran out, or the server restarted",
        Quoted(session));
  }
  leases_.Renew(found->first, options_.now());
  return found->first;
}

void Store::Lease(Id id, Id owner) {
  // The session may have ended while the caller waited for the disk.
  if (sessions_.contains(owner)) return leases_.Add(id, owner, Leases::kNoTerm, options_.now());
  leases_.Add(id, Leases::kNoOwner, std::chrono::seconds(limits_.idle_seconds), options_.now());
}

}  // namespace sparsed
