// The patterns of past sparse products, for later products of the same patterns.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/runtime/device.h"
#include "server/values/matrix.h"

namespace sparsed {

// A product's pattern stays until that of either factor goes, or the device's budget needs its
// memory, or kMaxEntries others were used since. Any of these may come at any time, so a request
// must hold what it got until its kernels have ended. Thread-safe.
class ProductCache final : public std::enable_shared_from_this<ProductCache> {
 public:
  static constexpr size_t kMaxEntries = 1024;
  using Pointer = std::shared_ptr<const Pattern>;

  static absl::StatusOr<std::shared_ptr<ProductCache>> Create(Device& device);

  // `build` waits for its stream, so that any stream may use what it made.
  absl::StatusOr<Pointer> Get(const Pattern& a, const Pattern& b, CacheClaims& claims,
                              absl::FunctionRef<absl::StatusOr<Pointer>()> build);

  void Forget(const Pattern* factor);

  // To compare, never to follow.
  std::vector<const Pattern*> Addresses() const;

  // Of the patterns that nothing else holds.
  int64_t CountReclaimable() const;
  // Evicts the least recently used of those. False if there is none.
  bool ReclaimSome();

 private:
  struct Entry {
    const Pattern* a;
    const Pattern* b;
    // Has the one pattern. Snapshots share it.
    std::shared_ptr<const AnalysisCache> product = std::make_shared<AnalysisCache>();
  };

  explicit ProductCache(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}

  std::vector<Entry> Snapshot() const;
  template <typename Predicate>
  void Drop(Predicate drops);

  // What is reclaimed is freed here: the thread that needs memory may be recording a graph.
  const std::shared_ptr<Stream> stream_;
  // Held with a snapshot, which would make an idle pattern look used to another thread.
  mutable std::mutex inspecting_;
  // A pattern that goes calls Forget, so none may be dropped under it.
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // The longest unused first.
};

}  // namespace sparsed
