// The order among the writes of one name through several servers.
#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>

namespace sparsed {

inline constexpr int64_t kMaxSequence = int64_t{1} << 62;

// As in sparsed.v1.ObjectInfo. The greater is the newer.
struct Revision {
  int64_t sequence = 0;
  std::string version;

  std::strong_ordering operator<=>(const Revision&) const = default;
};

// The most recent ordered deletions, by name. They stop an older write that arrives late from
// binding its name. If its tombstone is gone by then, it leaves a copy that readers know to be
// older. Not thread-safe.
class Tombstones {
 public:
  static constexpr size_t kCapacity = 16384;

  // Keeps the newer, if the name has one already.
  void Add(const std::string& name, const Revision& revision);
  bool HasNewer(const std::string& name, const Revision& revision) const;

 private:
  using Queue = std::list<std::pair<std::string, Revision>>;

  Queue oldest_first_;
  std::unordered_map<std::string_view, Queue::iterator> by_name_;
};

}  // namespace sparsed
