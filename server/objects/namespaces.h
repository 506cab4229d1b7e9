// A server's stores, one for each namespace, and the data directory that they share.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "server/objects/store.h"
#include "server/persist/data_dir.h"

namespace sparsed {

// Thread-safe. A store, once made, lives as long as this.
class Namespaces {
 public:
  // Takes back the persistent objects in `data_dir`, unless that is empty.
  static absl::StatusOr<std::unique_ptr<Namespaces>> Open(const Limits& limits,
                                                          std::shared_ptr<Reclaimer> reclaimer,
                                                          const std::string& data_dir,
                                                          Group* group = nullptr);

  // Makes it if need be. Only the operator may choose a `space`, never a client.
  Store& operator[](const std::string& space);
  // In the order of their names.
  std::vector<Store*> all() const;

  bool has_data_dir() const { return data_dir_ != nullptr; }
  int64_t damaged_files() const { return data_dir_ != nullptr ? data_dir_->damaged_files() : 0; }
  // Fails for as long as the data directory, if there is one, is gone. May wait for the disk.
  absl::Status CheckDataDir() const;

  // For a server that stops: logs how many named objects go with it.
  void LogTransientNames() const;

 private:
  Namespaces(const Limits& limits, std::shared_ptr<Reclaimer> reclaimer, Group* group)
      : limits_(limits), reclaimer_(std::move(reclaimer)), group_(group) {}

  absl::Status Recover(const std::string& data_dir);

  const Limits limits_;
  const std::shared_ptr<Reclaimer> reclaimer_;
  Group* const group_;
  std::unique_ptr<DataDir> data_dir_;
  mutable std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Store>> stores_;
};

}  // namespace sparsed
