#include "server/run/shared_pass.h"

#include "server/observe/meters.h"
#include "server/observe/range.h"

namespace sparsed {

void SharedPass::Add(std::shared_ptr<const SpmvPlan> plan, const SpmvOperands& operands) {
  plan_ = std::move(plan);
  products_.push_back(
      {operands.values, operands.x, operands.y, operands.result, operands.alpha, operands.beta});
}

void SharedPass::Run() {
  const observe::Range range("shared pass");
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Product> products = std::move(products_);
  const std::shared_ptr<const SpmvPlan> plan = std::move(plan_);
  std::vector<SpmvOperands> operands;
  operands.reserve(products.size());
  for (const Product& each : products) {
    operands.push_back({each.values, each.x, each.y, each.result, each.alpha, each.beta});
  }
  absl::Status status =
      products.empty() ? absl::OkStatus() : plan->MultiplyTogether(operands, stream_);
  status.Update(stream_.Synchronize());
  observe::OperationMeter::Of(v1::Step::kSpmv).CountWork(std::chrono::steady_clock::now() - start);
  if (!status.ok()) return;
  for (const auto& then : on_success_) then(static_cast<int>(products.size()) - 1);
}

}  // namespace sparsed
