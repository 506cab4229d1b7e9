#include "kernels/solvers/direct/matching.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <queue>
#include <tuple>

#include "kernels/core/status.h"
#include "kernels/solvers/hash.h"

namespace sparsed::direct {
namespace {

// Logarithms are integers in 256ths of a binary digit, so that ties are exact on every host.
constexpr int kLogBits = 8;
constexpr int64_t kInfinite = INT64_MAX / 4;
// A diagonal is kept if no entry is over 2^6 times the geometric mean of its two diagonal entries.
constexpr int64_t kMaxExcess = 6 << kLogBits;
// Scales of up to 2^400 leave a right-hand side room in f64.
constexpr int64_t kMaxExponent = 400;

int64_t CostOf(double value) {
  return (1023 << kLogBits) - (std::bit_cast<int64_t>(std::fabs(value)) >> (52 - kLogBits));
}

int32_t ExponentOf(int64_t cost) {
  return static_cast<int32_t>(std::clamp(cost >> kLogBits, -kMaxExponent, kMaxExponent));
}

// The assignment of least cost, where an entry costs minus its logarithm. The duals never add up to
// more than an entry's cost, and do so exactly on the matched ones, so they are the scales.
class Assignment {
 public:
  Assignment(const HostMatrix& a, const std::vector<int32_t>& unused)
      : a_(a),
        row_of_(a.rows(), -1),
        column_of_(a.rows(), -1),
        row_duals_(a.rows()),
        column_duals_(a.rows()) {
    for (const int32_t row : unused) Join(row, row);
  }

  bool TryDiagonal();
  // False if there is no perfect matching.
  absl::StatusOr<bool> Solve(Checkpoint checkpoint);
  void MoveInto(Matching& matching);

 private:
  template <typename Visit>
  void ForEachCost(int32_t row, Visit visit) const {
    a_.ForEachIn(row, [&](int32_t column, double value) {
      if (value != 0) visit(column, CostOf(value) - row_duals_[row] - column_duals_[column]);
    });
  }
  void Join(int32_t row, int32_t column) {
    row_of_[column] = row;
    column_of_[row] = column;
  }
  void RaiseRowDuals();
  void RaiseColumnDuals();
  bool Augment(int32_t root);

  const HostMatrix& a_;
  std::vector<int32_t> row_of_, column_of_;
  std::vector<int64_t> row_duals_, column_duals_;
  // Of a search, by column.
  std::vector<int64_t> distances_;
  std::vector<int32_t> reached_from_;
};

bool Assignment::TryDiagonal() {
  std::vector<int64_t> halves(a_.rows());
  for (int32_t row = 0; row < a_.rows(); ++row) {
    bool found = column_of_[row] == row;
    ForEachCost(row, [&](int32_t column, int64_t cost) {
      if (column == row) halves[row] = cost / 2;
      found |= column == row;
    });
    if (!found) return false;
  }
  for (int32_t row = 0; row < a_.rows(); ++row) {
    bool heavy = true;
    ForEachCost(row, [&](int32_t column, int64_t cost) {
      heavy &= cost + kMaxExcess >= halves[row] + halves[column];
    });
    if (!heavy) return false;
  }
  std::iota(row_of_.begin(), row_of_.end(), 0);
  row_duals_ = column_duals_ = halves;
  return true;
}

void Assignment::RaiseRowDuals() {
  for (int32_t row = 0; row < a_.rows(); ++row) {
    int64_t least = kInfinite;
    ForEachCost(row, [&](int32_t, int64_t cost) { least = std::min(least, cost); });
    if (least < kInfinite) row_duals_[row] += least;
  }
}

void Assignment::RaiseColumnDuals() {
  std::vector<int64_t> least(a_.rows(), kInfinite);
  for (int32_t row = 0; row < a_.rows(); ++row) {
    ForEachCost(
        row, [&](int32_t column, int64_t cost) { least[column] = std::min(least[column], cost); });
  }
  for (int32_t column = 0; column < a_.rows(); ++column) {
    if (least[column] < kInfinite) column_duals_[column] += least[column];
  }
}

absl::StatusOr<bool> Assignment::Solve(Checkpoint checkpoint) {
  RaiseRowDuals();
  RaiseColumnDuals();
  // The diagonal goes first, and then pairs of mirrored entries: both keep a pattern symmetric.
  for (const bool diagonal : {true, false}) {
    for (int32_t row = 0; row < a_.rows(); ++row) {
      ForEachCost(row, [&](int32_t column, int64_t cost) {
        if (cost != 0 || column_of_[row] >= 0 || row_of_[column] >= 0) return;
        if (diagonal && column != row) return;
        Join(row, column);
        if (column_of_[column] >= 0 || row_of_[row] >= 0) return;
        ForEachCost(column, [&](int32_t mirrored, int64_t other) {
          if (mirrored == row && other == 0) Join(column, row);
        });
      });
    }
  }
  distances_.assign(a_.rows(), kInfinite);
  reached_from_.resize(a_.rows());
  for (int32_t row = 0; row < a_.rows(); ++row) {
    if (column_of_[row] >= 0) continue;
    SPARSED_RETURN_IF_ERROR(checkpoint(0));
    if (!Augment(row)) return false;
  }
  return true;
}

// Dijkstra's search from an unmatched row to the nearest unmatched column.
bool Assignment::Augment(int32_t root) {
  // Distance, order of arrival and column. Ties make it a search by breadth.
  using Arrival = std::tuple<int64_t, int64_t, int32_t>;
  std::priority_queue<Arrival, std::vector<Arrival>, std::greater<>> queue;
  std::vector<int32_t> touched;
  std::vector<int32_t> settled;
  int32_t nearest = -1;
  int64_t shortest = kInfinite;
  const auto relax = [&](int32_t row, int64_t so_far) {
    ForEachCost(row, [&](int32_t column, int64_t cost) {
      const int64_t distance = so_far + cost;
      if (distance >= std::min(distances_[column], shortest)) return;
      touched.push_back(column);
      distances_[column] = distance;
      reached_from_[column] = row;
      if (row_of_[column] >= 0) {
        queue.emplace(distance, std::ssize(touched), column);
      } else {
        nearest = column;
        shortest = distance;
      }
    });
  };
  relax(root, 0);
  while (!queue.empty() && std::get<0>(queue.top()) < shortest) {
    const auto [distance, order, column] = queue.top();
    queue.pop();
    if (distance > distances_[column]) continue;
    settled.push_back(column);
    relax(row_of_[column], distance);
  }
  if (nearest < 0) return false;

  row_duals_[root] += shortest;
  for (const int32_t column : settled) {
    row_duals_[row_of_[column]] += shortest - distances_[column];
    column_duals_[column] -= shortest - distances_[column];
  }
  for (int32_t column = nearest; column >= 0;) {
    const int32_t row = reached_from_[column];
    const int32_t released = column_of_[row];
    Join(row, column);
    column = released;
  }
  for (const int32_t column : touched) distances_[column] = kInfinite;
  return true;
}

void Assignment::MoveInto(Matching& matching) {
  matching.row_of = std::move(row_of_);
  for (const int64_t dual : row_duals_) matching.row_exponents.push_back(ExponentOf(dual));
  for (const int64_t dual : column_duals_) matching.column_exponents.push_back(ExponentOf(dual));
}

std::vector<int32_t> UnusedIn(const HostMatrix& a) {
  std::vector<bool> used(a.rows());
  for (int32_t row = 0; row < a.rows(); ++row) {
    a.ForEachIn(row, [&](int32_t column, double value) {
      if (value != 0) used[row] = used[column] = true;
    });
  }
  std::vector<int32_t> unused;
  for (int32_t row = 0; row < a.rows(); ++row) {
    if (!used[row]) unused.push_back(row);
  }
  return unused;
}

}  // namespace

absl::StatusOr<Matching> Match(const HostMatrix& a, Checkpoint checkpoint) {
  Matching matching{.unused = UnusedIn(a)};
  Assignment assignment(a, matching.unused);
  if (!assignment.TryDiagonal()) {
    SPARSED_ASSIGN_OR_RETURN(const bool perfect, assignment.Solve(checkpoint));
    if (!perfect) return Matching{.singular = true};
  }
  assignment.MoveInto(matching);
  for (const std::vector<int32_t>* list : {&matching.row_of, &matching.unused}) {
    for (const int32_t row : *list) matching.fingerprint = Mix64(matching.fingerprint + row + 1);
  }
  return matching;
}

}  // namespace sparsed::direct
