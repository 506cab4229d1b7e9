#include "server/run/idempotency_cache.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr size_t kLongestId = 255;

// What keeping a reply takes, beside its bytes.
constexpr int64_t kReplyOverhead = 96;

// What remembering an id takes, beside its reply.
int64_t BytesOf(const std::string& id) { return 256 + 2 * std::ssize(id); }

size_t HashOf(const v1::ExecuteRequest& request) {
  std::string bytes(request.ByteSizeLong(), 0);
  {
    google::protobuf::io::ArrayOutputStream sink(bytes.data(), static_cast<int>(bytes.size()));
    google::protobuf::io::CodedOutputStream output(&sink);
    output.SetSerializationDeterministic(true);  // Otherwise `inputs` comes in any order.
    request.SerializeWithCachedSizes(&output);
  }
  return std::hash<std::string>()(bytes);
}

Cancel Answer(const OnReply& on_reply, Reply reply) {
  on_reply(std::move(reply));
  return [] {};
}

}  // namespace

IdempotencyCache::Packed IdempotencyCache::Pack(const Reply& reply) {
  if (!reply.ok()) return reply.status();
  std::string bytes;
  if (reply->SerializeToString(&bytes)) return bytes;
  return Error(v1::ERROR_REASON_REPLY_EXPIRED, "the request has run, but its reply was too large");
}

Reply IdempotencyCache::Unpack(const Packed& packed) {
  if (!packed.ok()) return packed.status();
  v1::ExecuteResponse response;
  if (response.ParseFromString(*packed)) return response;
  return absl::InternalError("the request has run, but its reply cannot be read back");
}

Cancel IdempotencyCache::Run(const v1::ExecuteRequest& request, OnReply on_reply,
                             absl::FunctionRef<absl::StatusOr<Cancel>(OnReply)> start) {
  const std::string& id = request.request_id();
  if (id.size() > kLongestId) {
    return Answer(on_reply, Invalid("a request_id has at most {} bytes", kLongestId));
  }
  const size_t hash = HashOf(request);
  std::unique_lock lock(mutex_);
  const auto [found, is_new] = entries_.try_emplace(id, Entry{hash});
  if (found->second.body_hash != hash) {
    lock.unlock();
    return Answer(on_reply,
                  Error(v1::ERROR_REASON_REQUEST_ID_REUSED,
                        "the request_id {} was used for a different request", Quoted(id)));
  }
  if (!is_new && found->second.callers.empty()) {
    const std::shared_ptr<const Packed> reply = found->second.reply;
    lock.unlock();
    if (reply != nullptr) return Answer(on_reply, Unpack(*reply));
    return Answer(on_reply,
                  Error(v1::ERROR_REASON_REPLY_EXPIRED,
                        "the request {} has run, but its reply had to make room for later "
                        "ones (--max-replay-bytes)",
                        Quoted(id)));
  }
  const uint64_t caller = ++last_caller_;
  found->second.callers.emplace(caller, std::move(on_reply));
  lock.unlock();

  if (is_new) {
    absl::StatusOr<Cancel> cancel =
        start([this, id = id](Reply reply) { End(id, std::move(reply), true); });
    if (!cancel.ok()) End(id, cancel.status(), false);
    lock.lock();
    const auto running = entries_.find(id);
    if (running != entries_.end() && running->second.callers.contains(caller)) {
      running->second.cancel = *std::move(cancel);
    }
  }
  return [this, id = id, caller] { Leave(id, caller); };
}

void IdempotencyCache::End(const std::string& id, Reply reply, bool remember) {
  const auto kept = std::make_shared<const Packed>(Pack(reply));
  const size_t size = kept->ok() ? (*kept)->size() : kept->status().message().size();
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(id);
  std::map<uint64_t, OnReply> callers = std::exchange(entry.callers, {});
  if (remember) {
    entry = {.body_hash = entry.body_hash,
             .ended = now_(),
             .reply = kept,
             .reply_bytes = kReplyOverhead + static_cast<int64_t>(size)};
    ended_.push_back(id);
    id_bytes_ += BytesOf(id);
    reply_bytes_ += entry.reply_bytes;
    // Replies are evicted before ids, since an id alone still prevents a second run. Ids may take
    // up to half of the limit.
    while (id_bytes_ > limits_.replay_bytes / 2) ForgetOldest();
    while (id_bytes_ + reply_bytes_ > limits_.replay_bytes) DropOldestReply();
  } else {
    entries_.erase(id);
  }
  lock.unlock();
  // Leave never removes the last caller. Usually it is the only one, and the reply is not copied.
  while (callers.size() > 1) callers.extract(callers.begin()).mapped()(reply);
  callers.begin()->second(std::move(reply));
}

void IdempotencyCache::Leave(const std::string& id, uint64_t caller) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || !found->second.callers.contains(caller)) return;
  Entry& entry = found->second;
  if (entry.callers.size() == 1) {
    const Cancel cancel = entry.cancel;
    lock.unlock();
    return cancel();
  }
  const OnReply on_reply = std::move(entry.callers.extract(caller).mapped());
  lock.unlock();
  on_reply(Error(v1::ERROR_REASON_CANCELLED, "cancelled; the batch goes on for its other callers"));
}

void IdempotencyCache::Expire() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point oldest = now_() - std::chrono::seconds(limits_.replay_seconds);
  while (!ended_.empty() && entries_.at(ended_.front()).ended <= oldest) ForgetOldest();
}

void IdempotencyCache::DropOldestReply() {
  Entry& entry = entries_.at(ended_[without_reply_++]);
  reply_bytes_ -= std::exchange(entry.reply_bytes, 0);
  entry.reply.reset();
}

void IdempotencyCache::ForgetOldest() {
  if (without_reply_ == 0) DropOldestReply();
  --without_reply_;
  id_bytes_ -= BytesOf(ended_.front());
  entries_.erase(ended_.front());
  ended_.pop_front();
}

}  // namespace sparsed
