#include "server/store/store.h"

#include <charconv>
#include <random>

#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr char kObject[] = "obj";
constexpr char kSession[] = "session";
constexpr char kPage[] = "page";

}  // namespace

std::string RandomToken(int words) {
  std::random_device random;
  std::string token;
  for (int i = 0; i < words; ++i) token += fmt::format("{:08x}{:08x}", random(), random());
  return token;
}

Store::Store(const Limits& limits, std::function<Clock::time_point()> now)
    : limits_(limits), now_(std::move(now)), token_(RandomToken(1)) {}

std::string Store::Format(const char* prefix, Id id) const {
  return fmt::format("{}:{}-{}", prefix, token_, id);
}

Store::Id Store::Parse(const char* prefix, const std::string& text) const {
  Id id = 0;
  std::from_chars(text.data() + (text.rfind('-') + 1), text.data() + text.size(), id);
  return text == Format(prefix, id) ? id : 0;
}

absl::Status Store::CheckName(const std::string& name) const {
  if (std::ssize(name) <= limits_.name_bytes) return absl::OkStatus();
  return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
               "a name has at most {} bytes (--max-name-bytes), and this one has {}",
               limits_.name_bytes, name.size());
}

absl::Status Store::CheckSession(const std::string& session) {
  const std::lock_guard lock(mutex_);
  return Owner(session).status();
}

absl::Status Store::Publish(std::span<Object> objects, const std::string& session) {
  for (const Object& object : objects) SPARSED_RETURN_IF_ERROR(CheckName(object.name));
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  SPARSED_RETURN_IF_ERROR(CheckRoom(std::ranges::count_if(
      objects, [&](const Object& object) { return !names_.contains(object.name); })));
  for (Object& object : objects) {
    const Id id = ++last_id_;
    object.handle = Format(kObject, id);
    objects_.emplace(id, std::make_shared<Object>(Object{object.handle, "", object.value}));
    object.name.empty() ? Lease(id, owner) : Bind(id, object.name, garbage);
  }
  return absl::OkStatus();
}

absl::StatusOr<Object> Store::Find(const v1::ObjectRef& ref) {
  return std::move(FindAll({&ref, 1}).front());
}

std::vector<absl::StatusOr<Object>> Store::FindAll(std::span<const v1::ObjectRef> refs) {
  std::vector<absl::StatusOr<Object>> found;
  found.reserve(refs.size());
  const std::lock_guard lock(mutex_);
  for (const v1::ObjectRef& ref : refs) {
    const absl::StatusOr<Id> id = Resolve(ref);
    id.ok() ? found.emplace_back(*objects_.at(*id)) : found.emplace_back(id.status());
  }
  return found;
}

absl::StatusOr<Store::Page> Store::List(const std::string& token, size_t size) {
  const Id first = Parse(kPage, token);
  if (first == 0 && !token.empty()) {
    return Invalid("the page token {} is not from this server", Quoted(token));
  }
  Page page;
  const std::lock_guard lock(mutex_);
  auto next = objects_.lower_bound(first);
  for (; next != objects_.end() && page.objects.size() < size; ++next) {
    page.objects.push_back(*next->second);
  }
  if (next != objects_.end()) page.next_token = Format(kPage, next->first);
  return page;
}

absl::StatusOr<Object> Store::Rename(const v1::ObjectRef& ref, const std::string& name,
                                     const std::string& session) {
  SPARSED_RETURN_IF_ERROR(CheckName(name));
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  SPARSED_ASSIGN_OR_RETURN(const Id id, Resolve(ref));
  Object& object = *objects_.at(id);
  if (name == object.name) return object;
  names_.erase(std::exchange(object.name, ""));
  leases_.Remove(id);
  name.empty() ? Lease(id, owner) : Bind(id, name, garbage);
  return object;
}

absl::Status Store::Delete(const v1::ObjectRef& ref, bool unless_named) {
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id id, Resolve(ref));
  if (!unless_named || objects_.at(id)->name.empty()) Remove(id, garbage);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Store::OpenSession(Clock::duration term) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(sessions_) >= limits_.sessions) {
    return Error(v1::ERROR_REASON_LIMIT_REACHED, "the server has {} sessions (--max-sessions)",
                 limits_.sessions);
  }
  const Id id = ++last_id_;
  sessions_.insert(id);
  leases_.Add(id, Leases::kNoOwner, term, now_());
  return Format(kSession, id);
}

absl::Status Store::KeepAlive(const std::string& session) {
  return session.empty() ? Invalid("session is not set") : CheckSession(session);
}

absl::Status Store::CloseSession(const std::string& session) {
  if (session.empty()) return Invalid("session is not set");
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id id, Owner(session));
  Remove(id, garbage);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Store::HoldResource(const ResourceKind& kind,
                                                std::shared_ptr<void> held,
                                                const std::string& session) {
  const bool is_transfer = kind.is_transfer;
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  if (!is_transfer) SPARSED_RETURN_IF_ERROR(CheckRoom(1));
  if (is_transfer && transfers_ >= limits_.queued_requests) {
    return Error(v1::ERROR_REASON_QUEUE_FULL, "{} transfers are under way (--max-queued-requests)",
                 transfers_);
  }
  transfers_ += is_transfer;
  const Id id = ++last_id_;
  resources_.emplace(id, Resource{&kind, std::move(held)});
  if (is_transfer) {
    leases_.Add(id, owner, std::chrono::seconds(limits_.stall_seconds), now_());
  } else {
    Lease(id, owner);
  }
  return Format(kind.prefix, id);
}

absl::StatusOr<std::shared_ptr<void>> Store::FindResource(const ResourceKind& kind,
                                                          const std::string& text, bool release) {
  const Id id = Parse(kind.prefix, text);
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  const auto found = resources_.find(id);
  if (found == resources_.end() || found->second.kind != &kind) {
    if (kind.is_transfer) {
      return Error(kind.not_found,
                   "the {} has ended, or stood still for {} s (--max-stall-seconds)", kind.noun,
                   limits_.stall_seconds);
    }
    return Error(kind.not_found, "there is no {} {}: it has ended or expired, or never was",
                 kind.noun, Quoted(text));
  }
  std::shared_ptr<void> held = found->second.held;
  release ? Remove(id, garbage) : leases_.Renew(id, now_());
  return held;
}

size_t Store::Expire() {
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  const std::vector<Id> overdue = leases_.Overdue(now_());
  for (const Id id : overdue) Remove(id, garbage);
  return overdue.size();
}

Store::Counts Store::counts() const {
  const std::lock_guard lock(mutex_);
  return {std::ssize(objects_), std::ssize(sessions_)};
}

absl::StatusOr<Store::Id> Store::Resolve(const v1::ObjectRef& ref) {
  if (ref.has_name()) {
    if (const auto found = names_.find(ref.name()); found != names_.end()) return found->second;
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object is named {}", Quoted(ref.name()));
  }
  if (!ref.has_handle()) return Invalid("neither a handle nor a name is given");
  const Id id = Parse(kObject, ref.handle());
  if (!objects_.contains(id)) {
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object has the handle {}: {}",
                 Quoted(ref.handle()),
                 id == 0 ? "it is not from this server since its last start"
                         : "it was deleted or has expired");
  }
  leases_.Renew(id, now_());
  return id;
}

absl::StatusOr<Store::Id> Store::Owner(const std::string& session) {
  if (session.empty()) return Leases::kNoOwner;
  const Id id = Parse(kSession, session);
  if (!sessions_.contains(id)) {
    return Error(
        v1::ERROR_REASON_SESSION_NOT_FOUND,
        "there is no session {}: it was closed, its lease ran out, or the server restarted",
        Quoted(session));
  }
  leases_.Renew(id, now_());
  return id;
}

absl::Status Store::CheckRoom(int64_t more) const {
  if (std::ssize(objects_) + std::ssize(resources_) - transfers_ + more <= limits_.objects) {
    return absl::OkStatus();
  }
  return Error(v1::ERROR_REASON_LIMIT_REACHED,
               "the server holds at most {} objects (--max-objects)", limits_.objects);
}

void Store::Lease(Id id, Id owner) {
  const Clock::duration idle = std::chrono::seconds(limits_.idle_seconds);
  leases_.Add(id, owner, owner == Leases::kNoOwner ? idle : Leases::kNoTerm, now_());
}

void Store::Bind(Id id, const std::string& name, Garbage& garbage) {
  if (const auto displaced = names_.find(name); displaced != names_.end()) {
    Remove(displaced->second, garbage);
  }
  names_.emplace(name, id);
  objects_.at(id)->name = name;
}

void Store::Remove(Id id, Garbage& garbage) {
  for (const Id owned : leases_.Remove(id)) Remove(owned, garbage);
  sessions_.erase(id);
  if (auto object = objects_.extract(id)) {
    names_.erase(object.mapped()->name);
    garbage.push_back(std::move(object.mapped()));
  } else if (auto resource = resources_.extract(id)) {
    transfers_ -= resource.mapped().kind->is_transfer;
    garbage.push_back(std::move(resource.mapped().held));
  }
}

}  // namespace sparsed
