// One pass over a matrix for the products of several requests.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/spmv/plan.h"

namespace sparsed {

class SharedPass {
 public:
  explicit SharedPass(Stream& stream) : stream_(stream) {}

  Stream& stream() const { return stream_; }

  // All the products of a pass have the same plan and values, and one column.
  void Add(std::shared_ptr<const SpmvPlan> plan, const SpmvOperands& operands);

  // `then` is told how many other products there were.
  void OnSuccess(std::function<void(int)> then) { on_success_.push_back(std::move(then)); }

  // Waits for the stream, and lets go of the operands. A failure is not reported: each request then
  // runs its product alone, and meets the failure itself if it was not for lack of shared room.
  void Run();

 private:
  struct Product {
    DeviceArray values;
    DeviceArray x;
    DeviceArray y;
    DeviceArray result;
    double alpha;
    double beta;
  };

  Stream& stream_;
  std::shared_ptr<const SpmvPlan> plan_;
  std::vector<Product> products_;
  std::vector<std::function<void(int)>> on_success_;
};

// How a request takes part in a pass.
struct Sharing {
  // The address of a matrix, and whether it is transposed.
  using Key = std::pair<const void*, bool>;

  Key key;
  int most = 1;           // Products in the pass.
  int slices_before = 0;  // Of its own, which the request needs first.
  int64_t bytes = 0;      // That it holds from then until its next slice.
  std::function<void(SharedPass&)> take_part;
};

}  // namespace sparsed
