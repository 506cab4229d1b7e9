#include "server/memory/object_storage.h"

#include <thread>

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
  PerValueArray<HostArray> parts;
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
  lock.unlock();
  if (storage_->reclaimer_ == nullptr) return;
  if (was_last) storage_->reclaimer_->NoteIdle(*storage_);
  --storage_->reclaimer_->uses_;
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
  if (reclaimer_ != nullptr) reclaimer_->resident_bytes_ += sign * layout_.counted_bytes();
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
  {
    const std::lock_guard lock(mutex_);
    if (!value_) return use;
    ++users_;
    use.storage_ = shared_from_this();
    use.value_ = *value_;
  }
  if (reclaimer_ != nullptr) ++reclaimer_->uses_;
  return use;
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

absl::StatusOr<ObjectStorage::Use> ObjectStorage::FetchSoon(Stream& stream) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::seconds(2);
  while (true) {
    const bool had_users = reclaimer_ != nullptr && reclaimer_->has_users();
    absl::StatusOr<Use> use = Fetch(stream);
    if (!absl::IsResourceExhausted(use.status()) || !had_users || Clock::now() > end) return use;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

absl::StatusOr<ObjectStorage::View> ObjectStorage::Look(Stream& stream) {
  const auto arrays_of = [](const auto& parts) {
    const auto of = [&](ValueArray part) {
      return HostBytes(parts[part].data(), parts[part].bytes());
    };
    return PerArray<HostBytes>{
        .values = of(kValues), .offsets = of(kOffsets), .column_indices = of(kIndices)};
  };
  if (const std::lock_guard lock(mutex_); host_ != nullptr) {
    return View{.arrays = arrays_of(host_->parts), .host = host_};
  }
  SPARSED_ASSIGN_OR_RETURN(Use use, FetchSoon(stream));
  return View{.arrays = arrays_of(ValueArraysOf(use.value())), .use = std::move(use)};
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
    // Lends its room on the host to whatever leaves for it. Else two full memories would trap both.
    host->budget.Release(host->bytes);
    const absl::Cleanup take_back = [&] { host->budget.Release(-host->bytes); };
    PerValueArray<DeviceArray> parts;
    for (const ValueArray part : kValueArrays) {
      if (part != kValues && pattern != nullptr) break;
      SPARSED_ASSIGN_OR_RETURN(parts[part], stream.ToDevice(host->parts[part]));
    }
    value = Rebuild(layout_, parts);
  }
  if (pattern != nullptr) return Value(std::make_shared<Matrix>(pattern, value.values()));
  // Whoever needs the analysis meets a failure again.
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

ObjectStorage::Yield ObjectStorage::yield() const {
  const std::lock_guard lock(mutex_);
  if (!value_ || users_ > 0) return {};
  const Matrix* matrix = value_->matrix().get();
  Yield yield{.caches = matrix != nullptr ? matrix->cache_bytes() : 0};
  if (pinned_) return yield;
  yield.arrays = CountedBytes(value_->values().bytes());
  if (matrix != nullptr) {
    const int64_t analysis = matrix->bytes() - yield.caches - layout_.bytes();
    const int64_t pattern_bytes = layout_.counted_bytes() - yield.arrays + analysis;
    yield.pattern = matrix->pattern().get();
    yield.holders = matrix->pattern().use_count();
    (yield.holders == 1 ? yield.arrays : yield.shared) += pattern_bytes;
  }
  if (file_ == nullptr) yield.host_bytes = layout_.counted_bytes();
  return yield;
}

// A new Matrix, rather than an emptied one, also tells a graph that its addresses are no more.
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
    const PerValueArray<DeviceArray> parts = ValueArraysOf(value);
    for (const ValueArray part : kValueArrays) {
      absl::StatusOr<HostArray> array = stream.ToHost(parts[part]);
      if (!array.ok()) return false;
      copy->parts[part] = *std::move(array);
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
