// How a budget calls on its cache.
#include "kernels/runtime/memory_budget.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

// Holds things of one byte each.
struct Things final : MemoryBudget::Reclaimable {
  Things(MemoryBudget& owner, int64_t count) : budget(owner), held(count) {
    EXPECT_OK(budget.Reserve(count));
  }

  int64_t CountReclaimable(int64_t enough) const override {
    if (while_counting) while_counting();
    looked_at += std::min(held, enough);
    return std::min(held, enough);
  }
  bool ReclaimSome() override {
    if (held == 0) return false;
    --held;
    budget.Release(1);
    return true;
  }

  MemoryBudget& budget;
  int64_t held;
  mutable int64_t looked_at = 0;
  std::function<void()> while_counting;
};

TEST(EvictionTest, ARequestThatFitsIsNotRefusedBecauseOthersTakeALittleMeanwhile) {
  MemoryBudget budget(1000);
  const auto things = std::make_shared<Things>(budget, 900);
  budget.ReclaimFrom(things);
  things->while_counting = [&] { budget.Release(-1); };
  EXPECT_EQ(budget.Room(500), 500);
  EXPECT_OK(budget.Reserve(500));
}

TEST(EvictionTest, FreeingManyThingsLooksAtEachAFewTimes) {
  constexpr int64_t kCount = 10'000;
  MemoryBudget budget(kCount);
  const auto things = std::make_shared<Things>(budget, kCount);
  budget.ReclaimFrom(things);
  ASSERT_OK(budget.Reserve(kCount));
  EXPECT_LT(things->looked_at, 10 * kCount);
}

TEST(EvictionTest, StopsOnceOthersHaveTakenSoMuchThatTheRequestCannotFit) {
  MemoryBudget budget(1000);
  const auto things = std::make_shared<Things>(budget, 600);
  budget.ReclaimFrom(things);
  things->while_counting = [&, first = true]() mutable {
    if (std::exchange(first, false)) budget.Release(-400);
  };
  EXPECT_TRUE(absl::IsResourceExhausted(budget.Reserve(900)));
  EXPECT_GT(things->held, 590);
}

}  // namespace
}  // namespace sparsed
