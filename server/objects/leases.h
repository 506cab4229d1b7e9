// Keeps track of when things expire.
#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace sparsed {

using Clock = std::chrono::steady_clock;

// A lease ends with its owner's, or once it has not been renewed for its term. Not thread-safe.
class Leases {
 public:
  using Id = uint64_t;
  static constexpr Id kNoOwner = 0;
  static constexpr Clock::duration kNoTerm = Clock::duration::zero();

  // `id` has no lease yet, and `owner` has one.
  void Add(Id id, Id owner, Clock::duration term, Clock::time_point now);

  // Does nothing for an id without a lease or a term.
  void Renew(Id id, Clock::time_point now);

  // Ends a lease, if there is one, and those that it owns. Returns the ids of the latter.
  std::vector<Id> Remove(Id id);

  // The ids whose terms are over.
  std::vector<Id> Overdue(Clock::time_point now) const;

 private:
  struct Lease {
    Id owner = kNoOwner;
    Clock::duration term;
    Clock::time_point end;
    std::unordered_set<Id> owned;
  };

  std::unordered_map<Id, Lease> leases_;
  std::set<std::pair<Clock::time_point, Id>> by_end_;
};

}  // namespace sparsed
