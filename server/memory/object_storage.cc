#include "server/memory/object_storage.h"

#include "absl/cleanup/cleanup.h"
#include "kernels/runtime/memory_account.h"
#include "proto/cpp/errors.h"
#include "server/memory/reclaimer.h"
#include "server/observe/watchdog_scope.h"
#include "server/persist/data_dir.h"

namespace sparsed {

struct ObjectStorage::HostCopy {
  ~HostCopy() { budget.Release(bytes); }

  MemoryBudget& budget;
  int64_t bytes;
  PerValueArray<HostArray> arrays;
};

ObjectStorage::Use& ObjectStorage::Use::operator=(Use&& other) noexcept {
  std::swap(storage_, other.storage_);
  std::swap(value_, other.value_);
  return *this;
}

ObjectStorage::Use::~Use() {
  if (storage_ == nullptr) return;
  value_ = {};
  std::unique_lock lock(storage_->mutex_);
  const bool was_last = --storage_->users_ == 0;
  const int64_t held_bytes = was_last ? storage_->held_bytes_ : 0;
  lock.unlock();
  if (storage_->reclaimer_ == nullptr) return;
  if (was_last) storage_->reclaimer_->NoteIdle(*storage_);
  Contention& contention = storage_->reclaimer_->contention();
  contention.held_bytes -= held_bytes;
  --contention.object_uses;
}

ObjectStorage::ObjectStorage(ValueLayout layout, std::shared_ptr<Reclaimer> reclaimer,
                             std::function<void()> on_lost)
    : layout_(std::move(layout)), reclaimer_(std::move(reclaimer)), on_lost_(std::move(on_lost)) {}

std::shared_ptr<ObjectStorage> ObjectStorage::Create(const Value& value,
                                                     std::shared_ptr<Reclaimer> reclaimer,
                                                     std::function<void()> on_lost) {
  std::shared_ptr<ObjectStorage> storage(
      new ObjectStorage(ValueLayoutOf(value), std::move(reclaimer), std::move(on_lost)));
  storage->value_ = value;
  storage->CountResident(1);
  return storage;
}

std::shared_ptr<ObjectStorage> ObjectStorage::Create(std::shared_ptr<ObjectFile> file,
                                                     std::shared_ptr<Reclaimer> reclaimer,
                                                     std::function<void()> on_lost) {
  std::shared_ptr<ObjectStorage> storage(
      new ObjectStorage(file->header().layout, std::move(reclaimer), std::move(on_lost)));
  storage->file_ = std::move(file);
  return storage;
}

void ObjectStorage::CountResident(int sign) const {
  if (reclaimer_ == nullptr || layout_.type.sharded) return;
  reclaimer_->resident_bytes_ += sign * layout_.counted_bytes();
}

void ObjectStorage::CountIn(Usage usage) {
  if (usage_ != nullptr) return;
  usage_ = std::move(usage);
  *usage_ += layout_.counted_bytes();
}

ObjectStorage::~ObjectStorage() {
  if (usage_ != nullptr) *usage_ -= layout_.counted_bytes();
  if (value_) CountResident(-1);
  if (reclaimer_ != nullptr) reclaimer_->Forget(*this);
}

ObjectStorage::State ObjectStorage::Peek() const {
  const std::lock_guard lock(mutex_);
  if (value_) return {v1::LOCATION_DEVICE, *value_, pinned_};
  return {host_ != nullptr ? v1::LOCATION_HOST : v1::LOCATION_DISK, {}, pinned_};
}

ObjectStorage::Use ObjectStorage::TryUse() {
  Use use;
  const std::lock_guard lock(mutex_);
  if (!value_) return use;
  const bool is_first = users_++ == 0;
  use.storage_ = shared_from_this();
  use.value_ = *value_;
  if (reclaimer_ == nullptr) return use;
  ++reclaimer_->contention().object_uses;
  if (is_first) {
    held_bytes_ = BytesHeldByUse();
    reclaimer_->contention().held_bytes += held_bytes_;
  }
  return use;
}

int64_t ObjectStorage::BytesHeldByUse() const {
  if (layout_.type.sharded) return 0;
  const int64_t bytes = layout_.counted_bytes();
  const bool may_spill = !pinned_ && (file_ != nullptr || bytes <= reclaimer_->host().limit());
  const Matrix* matrix = value_.value().matrix().get();
  if (matrix == nullptr) return may_spill ? bytes : 0;
  return may_spill ? matrix->bytes() : matrix->cache_bytes();
}

absl::StatusOr<ObjectStorage::Use> ObjectStorage::Fetch(Stream& stream) {
  if (Use use = TryUse()) return use;
  const std::unique_lock moving = [&] {
    const WatchdogScope disk(/*on=*/false);
    return std::unique_lock(moving_);
  }();
  if (Use use = TryUse()) return use;
  absl::StatusOr<Value> value = Restore(stream);
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  if (ReasonOf(value.status()) == v1::ERROR_REASON_OBJECT_DAMAGED) on_lost_();
  SPARSED_RETURN_IF_ERROR(value.status());
  std::shared_ptr<const HostCopy> dropped;
  {
    const std::lock_guard lock(mutex_);
    value_ = *std::move(value);
    dropped = std::move(host_);
    CountResident(1);
  }
  if (reclaimer_ != nullptr) ++reclaimer_->returns_;
  return TryUse();
}

absl::StatusOr<ObjectStorage::Use> ObjectStorage::FetchOrWait(Stream& stream) {
  absl::StatusOr<Use> use;
  SPARSED_RETURN_IF_ERROR(RetryOnOom(reclaimer_ ? &reclaimer_->contention() : nullptr, [&] {
    use = Fetch(stream);
    return use.status();
  }));
  return use;
}

absl::Status ObjectStorage::View::CopyToHost(ValueArray which, int64_t offset,
                                             std::span<std::byte> to, Stream& stream) const {
  if (host_ == nullptr) return sparsed::CopyToHost(use_.value(), which, offset, to, stream);
  std::copy_n(host_->arrays[which].data() + offset, to.size(), to.begin());
  return absl::OkStatus();
}

absl::Status ObjectStorage::View::CopyToRegion(ValueArray which, int64_t offset,
                                               std::span<std::byte> to, Stream& stream) const {
  if (use_.value().sharded() == nullptr) {
    const std::byte* array =
        host_ != nullptr ? host_->arrays[which].data() : ValueArraysOf(use_.value())[which].data();
    SPARSED_RETURN_IF_ERROR(stream.Copy(to.data(), array + offset, std::ssize(to)));
    return stream.Synchronize();
  }
  constexpr int64_t kPieceBytes = 4 << 20;
  std::vector<std::byte> piece;
  for (int64_t done = 0; done < std::ssize(to); done += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, std::ssize(to) - done));
    SPARSED_RETURN_IF_ERROR(CopyToHost(which, offset + done, piece, stream));
    SPARSED_RETURN_IF_ERROR(stream.Copy(&to[done], piece.data(), std::ssize(piece)));
    SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  }
  return absl::OkStatus();
}

absl::StatusOr<ObjectStorage::View> ObjectStorage::Look(Stream& stream) {
  View view;
  if (const std::lock_guard lock(mutex_); (view.host_ = host_) != nullptr) return view;
  SPARSED_ASSIGN_OR_RETURN(view.use_, FetchOrWait(stream));
  return view;
}

absl::StatusOr<Value> ObjectStorage::Restore(Stream& stream) {
  // The object counts against its quota wherever it is, and its analysis never does.
  const ChargeTo nobody(nullptr);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const HostCopy> host = host_;
  const std::shared_ptr<ObjectFile> file = file_;
  const std::shared_ptr<const Pattern> pattern = pattern_.lock();
  const bool analyse = was_analysed_;
  lock.unlock();

  Value value;
  if (host == nullptr) {
    SPARSED_ASSIGN_OR_RETURN(value, file->Read(stream));
  } else {
    // Lends its room on the host to the objects that spill to make room for it. Otherwise it could
    // never return while both memories are full.
    host->budget.Release(host->bytes);
    const absl::Cleanup take_back = [&] { host->budget.Release(-host->bytes); };
    PerValueArray<DeviceArray> arrays;
    for (const ValueArray which : kValueArrays) {
      if (which != kValues && pattern != nullptr) break;
      SPARSED_ASSIGN_OR_RETURN(arrays[which], stream.ToDevice(host->arrays[which]));
    }
    value = Rebuild(layout_, arrays);
  }
  if (pattern != nullptr) return Value(std::make_shared<Matrix>(pattern, value.values()));
  // If this fails, the first step that needs the analysis builds it, or reports the failure.
  if (analyse && value.matrix() != nullptr)
    value.matrix()->pattern()->Analyse(stream).IgnoreError();
  return value;
}

void ObjectStorage::SetPinned(bool pinned) {
  std::unique_lock lock(mutex_);
  const bool unpins = std::exchange(pinned_, pinned) && !pinned;
  lock.unlock();
  if (unpins && reclaimer_ != nullptr) reclaimer_->NoteIdle(*this);
}

void ObjectStorage::SetFile(std::shared_ptr<ObjectFile> file) {
  const std::lock_guard lock(mutex_);
  file_.swap(file);
}

ObjectStorage::Evictable ObjectStorage::evictable() const {
  const std::lock_guard lock(mutex_);
  // Little of a sharded matrix is on this device.
  if (!value_ || users_ > 0 || layout_.type.sharded) return {};
  const Matrix* matrix = value_->matrix().get();
  Evictable evictable{.caches = matrix != nullptr ? matrix->cache_bytes() : 0};
  if (pinned_) return evictable;
  evictable.arrays = CountedBytes(value_->values().bytes());
  if (matrix != nullptr) {
    const int64_t analysis = matrix->bytes() - evictable.caches - layout_.bytes();
    const int64_t pattern_bytes = layout_.counted_bytes() - evictable.arrays + analysis;
    evictable.pattern = matrix->pattern().get();
    evictable.holders = matrix->pattern().use_count();
    (evictable.holders == 1 ? evictable.arrays : evictable.shared) += pattern_bytes;
  }
  if (file_ == nullptr) evictable.host_bytes = layout_.counted_bytes();
  return evictable;
}

// Replaces the Matrix rather than emptying it, so that a CUDA graph can tell that the addresses it
// recorded are stale.
void ObjectStorage::DropCaches() {
  Value dropped;
  const std::lock_guard lock(mutex_);
  if (!value_ || users_ > 0 || value_->matrix() == nullptr) return;
  dropped = std::exchange(*value_, Value(value_->matrix()->WithoutCaches()));
}

bool ObjectStorage::Spill(MemoryBudget& host, Stream& stream) {
  const std::unique_lock moving(moving_, std::try_to_lock);
  Value value;
  std::shared_ptr<HostCopy> copy;
  std::unique_lock lock(mutex_);
  const auto may_go = [&] { return moving && value_ && users_ == 0 && !pinned_; };
  if (!may_go()) return false;
  value = *value_;
  if (file_ == nullptr) {
    lock.unlock();
    if (!host.Reserve(layout_.counted_bytes()).ok()) return false;
    copy.reset(new HostCopy{host, layout_.counted_bytes()});
    const PerValueArray<DeviceArray> arrays = ValueArraysOf(value);
    for (const ValueArray which : kValueArrays) {
      absl::StatusOr<HostArray> array = stream.ToHost(arrays[which]);
      if (!array.ok()) return false;
      copy->arrays[which] = *std::move(array);
    }
    lock.lock();
    if (!may_go()) return false;
  }
  if (value.matrix() != nullptr) {
    pattern_ = value.matrix()->pattern();
    was_analysed_ = value.matrix()->pattern()->is_analysed();
  }
  host_ = copy;
  value_.reset();
  CountResident(-1);
  lock.unlock();
  reclaimer_->Forget(*this);
  return true;
}

}  // namespace sparsed
