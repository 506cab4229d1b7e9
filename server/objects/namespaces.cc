#include "server/objects/namespaces.h"

#include <spdlog/spdlog.h>

#include "kernels/core/text.h"

namespace sparsed {

absl::StatusOr<std::unique_ptr<Namespaces>> Namespaces::Open(const Limits& limits,
                                                             std::shared_ptr<Reclaimer> reclaimer,
                                                             const std::string& data_dir,
                                                             Group* group) {
  std::unique_ptr<Namespaces> spaces(new Namespaces(limits, std::move(reclaimer), group));
  if (data_dir.empty()) return spaces;
  SPARSED_RETURN_IF_ERROR(WithContext(spaces->Recover(data_dir), "--data-dir " + Quoted(data_dir)));
  return spaces;
}

absl::Status Namespaces::Recover(const std::string& data_dir) {
  SPARSED_ASSIGN_OR_RETURN(data_dir_, DataDir::Open(data_dir, group_));
  SPARSED_ASSIGN_OR_RETURN(const auto files, data_dir_->Recover());
  for (const std::shared_ptr<ObjectFile>& file : files) (*this)[file->header().space].Restore(file);
  spdlog::info("{} persistent objects in {}", files.size(), Escaped(data_dir));
  return absl::OkStatus();
}

absl::Status Namespaces::CheckDataDir() const {
  return data_dir_ != nullptr ? data_dir_->CheckPresent() : absl::OkStatus();
}

void Namespaces::LogTransientNames() const {
  int64_t count = 0;
  for (const Store* store : all()) count += store->CountTransientNames();
  if (count == 0) return;
  spdlog::warn("{} named {}", count,
               count == 1 ? "object was not persistent, and is gone"
                          : "objects were not persistent, and are gone");
}

Store& Namespaces::operator[](const std::string& space) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Store>& store = stores_[space];
  if (store == nullptr) {
    store = std::make_unique<Store>(
        limits_,
        StoreOptions{
            .space = space, .reclaimer = reclaimer_, .data_dir = data_dir_.get(), .group = group_});
  }
  return *store;
}

std::vector<Store*> Namespaces::all() const {
  std::vector<Store*> stores;
  const std::lock_guard lock(mutex_);
  stores.reserve(stores_.size());
  for (const auto& [space, store] : stores_) stores.push_back(store.get());
  return stores;
}

}  // namespace sparsed
