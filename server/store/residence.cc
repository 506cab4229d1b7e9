#include "server/store/residence.h"

#include "kernels/core/allowance.h"
#include "proto/cpp/errors.h"
#include "server/store/data_dir.h"
#include "server/store/reclaimer.h"
#include "server/store/watch.h"

namespace sparsed {

struct Residence::HostCopy {
  ~HostCopy() { budget.Release(bytes); }

  MemoryBudget& budget;
  int64_t bytes;
  PerPart<HostArray> parts;
};

Residence::Use& Residence::Use::operator=(Use&& other) noexcept {
  std::swap(home_, other.home_);
  std::swap(value_, other.value_);
  return *this;
}

Residence::Use::~Use() {
  if (home_ == nullptr) return;
  value_ = {};
  if (home_->reclaimer_ != nullptr) --home_->reclaimer_->uses_;
  const std::lock_guard lock(home_->mutex_);
  --home_->users_;
}

Residence::Residence(Blueprint blueprint, std::shared_ptr<Reclaimer> reclaimer,
                     std::function<void()> on_lost)
    : blueprint_(std::move(blueprint)),
      reclaimer_(std::move(reclaimer)),
      on_lost_(std::move(on_lost)) {}

std::shared_ptr<Residence> Residence::Create(const Value& value,
                                             std::shared_ptr<Reclaimer> reclaimer,
                                             std::function<void()> on_lost) {
  std::shared_ptr<Residence> home(
      new Residence(BlueprintOf(value), std::move(reclaimer), std::move(on_lost)));
  home->value_ = value;
  return home;
}

std::shared_ptr<Residence> Residence::Create(std::shared_ptr<ObjectFile> file,
                                             std::shared_ptr<Reclaimer> reclaimer,
                                             std::function<void()> on_lost) {
  std::shared_ptr<Residence> home(
      new Residence(file->header().blueprint, std::move(reclaimer), std::move(on_lost)));
  home->file_ = std::move(file);
  return home;
}

Residence::~Residence() {
  if (reclaimer_ != nullptr) reclaimer_->Forget(*this);
}

Residence::State Residence::Peek() const {
  const std::lock_guard lock(mutex_);
  if (value_) return {v1::LOCATION_DEVICE, *value_, pinned_};
  return {host_ != nullptr ? v1::LOCATION_HOST : v1::LOCATION_DISK, {}, pinned_};
}

Residence::Use Residence::TryUse() {
  Use use;
  {
    const std::lock_guard lock(mutex_);
    if (!value_) return use;
    ++users_;
    use.home_ = shared_from_this();
    use.value_ = *value_;
  }
  if (reclaimer_ != nullptr) reclaimer_->NoteUse(*this);
  return use;
}

absl::StatusOr<Residence::Use> Residence::Fetch(Stream& stream) {
  if (Use use = TryUse()) return use;
  const Watch disk(/*on=*/false);
  const std::lock_guard moving(moving_);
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
  }
  if (reclaimer_ != nullptr) ++reclaimer_->returns_;
  return TryUse();
}

absl::StatusOr<Value> Residence::Restore(Stream& stream) {
  // The object counts against its quota wherever it is.
  const ChargeTo nobody(nullptr);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const HostCopy> host = host_;
  const std::shared_ptr<ObjectFile> file = file_;
  const std::shared_ptr<const Pattern> pattern = pattern_.lock();
  lock.unlock();

  Value value;
  if (host == nullptr) {
    SPARSED_ASSIGN_OR_RETURN(value, file->Read(stream));
  } else {
    PerPart<DeviceArray> parts;
    for (const Part part : kParts) {
      if (part != kValues && pattern != nullptr) break;
      SPARSED_ASSIGN_OR_RETURN(parts[part], stream.ToDevice(host->parts[part]));
    }
    value = Rebuild(blueprint_, parts);
  }
  return pattern != nullptr ? Value(std::make_shared<Matrix>(pattern, value.values())) : value;
}

void Residence::SetPinned(bool pinned) {
  const std::lock_guard lock(mutex_);
  pinned_ = pinned;
}

void Residence::SetFile(std::shared_ptr<ObjectFile> file) {
  const std::lock_guard lock(mutex_);
  file_.swap(file);
}

Residence::Yield Residence::yield() const {
  const std::lock_guard lock(mutex_);
  if (!value_ || users_ > 0) return {};
  const Matrix* matrix = value_->matrix().get();
  Yield yield{.caches = matrix != nullptr ? matrix->cache_bytes() : 0};
  if (pinned_) return yield;
  yield.arrays = CountedBytes(value_->values().bytes());
  if (matrix != nullptr && matrix->owns_pattern()) {
    const int64_t analysis = matrix->bytes() - yield.caches - blueprint_.bytes();
    yield.arrays = blueprint_.counted_bytes() + analysis;
  }
  if (file_ == nullptr) yield.host_bytes = blueprint_.counted_bytes();
  return yield;
}

// A new Matrix, rather than an emptied one, also tells a graph that its addresses are no more.
void Residence::DropCaches() {
  Value dropped;
  const std::lock_guard lock(mutex_);
  if (!value_ || users_ > 0 || value_->matrix() == nullptr) return;
  dropped = std::exchange(*value_, Value(value_->matrix()->WithoutCaches()));
}

bool Residence::Spill(MemoryBudget& host, Stream& stream) {
  const std::unique_lock moving(moving_, std::try_to_lock);
  Value value;
  std::shared_ptr<HostCopy> copy;
  std::unique_lock lock(mutex_);
  const auto may_go = [&] { return moving && value_ && users_ == 0 && !pinned_; };
  if (!may_go()) return false;
  value = *value_;
  if (file_ == nullptr) {
    lock.unlock();
    if (!host.Reserve(blueprint_.counted_bytes()).ok()) return false;
    copy.reset(new HostCopy{host, blueprint_.counted_bytes()});
    const PerPart<DeviceArray> parts = PartsOf(value);
    for (const Part part : kParts) {
      absl::StatusOr<HostArray> array = stream.ToHost(parts[part]);
      if (!array.ok()) return false;
      copy->parts[part] = *std::move(array);
    }
    lock.lock();
    if (!may_go()) return false;
  }
  if (value.matrix() != nullptr) pattern_ = value.matrix()->pattern();
  host_ = copy;
  value_.reset();
  lock.unlock();
  reclaimer_->Forget(*this);
  return true;
}

}  // namespace sparsed
