#include <random>
#include <thread>

#include "server/run/batch.h"
#include "server/run/coalescer.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::LastNumbers;
using test::Numbers;
using testing::ElementsAre;

// "B" is full and large enough to be coalesced, and its sums round.
class CoalescingTest : public test::ServerTest {
 protected:
  void SetUp() override {
    Restart({}, int64_t{2} << 30);
    if (IsSkipped()) return;
    scheduler_ = Scheduler::Start(*device_, 0, {}).value();
    coalescer_ = std::make_unique<Coalescer>(*scheduler_, 4, device_->budget());
    std::vector<int32_t> offsets;
    std::vector<int32_t> indices(rows_ * columns_);
    for (int row = 0; row <= rows_; ++row) offsets.push_back(row * columns_);
    for (int entry = 0; entry < rows_ * columns_; ++entry) indices[entry] = entry % columns_;
    const Csr b{{rows_, columns_, Put(offsets), Put(indices)}, Put(Fractions(rows_ * columns_))};
    std::vector<Object> objects = {{.name = "B", .value = Value(std::make_shared<Matrix>(b))},
                                   {.name = "u", .value = {{columns_}, Put(Fractions(columns_))}},
                                   {.name = "v", .value = {{rows_}, Put(Fractions(rows_))}}};
    ASSERT_OK(stream().Synchronize());
    ASSERT_OK(store_->Publish(objects, ""));
    ASSERT_OK(Execute(Product()));
  }
  Numbers Fractions(int count) {
    Numbers numbers(count);
    for (double& number : numbers) number = random_() / 0x1p31 - 1;
    return numbers;
  }

  static std::string Product(const std::string& rest = R"(x { name: "u" })") {
    return R"(steps { id: "p" outputs { encoding: ENCODING_NUMBERS } spmv { a { name: "B" } )" +
           rest + "} }";
  }

  // A resident x, a scaled sum, an inline x, and a step that follows.
  std::vector<std::string> Requests() {
    return {Product(), Product(R"(x { name: "u" } alpha: 0.3 beta: 0.7 y { name: "v" })"),
            Product("x {" + Dense({columns_}, Fractions(columns_)) + "}"),
            Product() +
                R"(steps { outputs { encoding: ENCODING_NUMBERS } dot { x { step: "p" } y {)" +
                Dense({rows_}, Fractions(rows_)) + "} } }"};
  }

  std::unique_ptr<Batch> Admit(const std::string& request) {
    return Batch::Admit(
               std::make_shared<v1::ExecuteRequest>(test::Parse<v1::ExecuteRequest>(request)),
               {store_}, *reclaimer_)
        .value();
  }

  // Only its key and its bytes are of use, since its batch is gone.
  std::optional<Coalescer::Request> Offer(const std::string& request) {
    return coalescer_->Admit(*Admit(request));
  }

  // Runs the requests as one group.
  std::vector<Reply> RunTogether(
      const std::vector<std::string>& requests,
      const std::function<void(size_t)>& before_joining = [](size_t) {},
      const std::function<void()>& afterwards = [] {}) {
    std::vector<std::unique_ptr<Batch>> batches;
    std::deque<Coalescer::Request> members;
    std::vector<Coalescer::Request*> group;
    for (const std::string& request : requests) {
      Batch& batch = *batches.emplace_back(Admit(request));
      Coalescer::Request& member = members.emplace_back(coalescer_->Admit(batch).value());
      if (member.loads_first) {
        EXPECT_FALSE(batch.RunSlice({&stream_, 1}).value());
      }
      member.begin = [&, index = group.size(), begin = member.begin](Stream& stream) {
        before_joining(index);
        return begin(stream);
      };
      group.push_back(&member);
    }
    Coalescer::RunGroup(group, stream());
    afterwards();
    std::vector<Reply> replies;
    for (const std::unique_ptr<Batch>& batch : batches) {
      while (!batch->RunSlice({&stream_, 1}).value()) {
      }
      replies.push_back(batch->Finish(stream()));
    }
    return replies;
  }

  const int rows_ = GetParam() == Backend::kCpu ? 600 : 16'000;
  const int columns_ = GetParam() == Backend::kCpu ? 700 : 2100;  // On a GPU, rows are split.
  std::mt19937 random_{3};
  std::unique_ptr<Scheduler> scheduler_;  // Has no threads.
  std::unique_ptr<Coalescer> coalescer_;
};

TEST_P(CoalescingTest, EachRequestOfAGroupGetsTheBitsThatItGetsAlone) {
  const std::string transposed = R"(x { name: "v" } transpose: true)";
  EXPECT_FALSE(Offer(Product(transposed)));
  ASSERT_OK(Execute(Product(transposed)));
  EXPECT_NE(Offer(Product(transposed))->key, Offer(Product())->key);
  for (const auto& requests :
       {Requests(), {Product(transposed), Product(transposed + " alpha: 3")}}) {
    const std::vector<Reply> together = RunTogether(requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      const Reply alone = Execute(requests[i] + " timings: true");
      EXPECT_EQ(LastNumbers(together[i]), LastNumbers(alone)) << i;
      EXPECT_EQ(together[i]->coalesced_with(), requests.size() - 1);
      EXPECT_EQ(alone->coalesced_with(), 0);
    }
  }
}

TEST_P(CoalescingTest, ARequestThatWaitsForAGroupKeepsNothingOnTheDevice) {
  const std::unique_ptr<Batch> batch = Admit(Product());
  ASSERT_TRUE(coalescer_->Admit(*batch));
  EXPECT_FALSE(reclaimer_->contention().object_uses > 0);
}

TEST_P(CoalescingTest, ARequestThatFindsNoRoomInAGroupRunsAloneAfterwards) {
  const Numbers expected = LastNumbers(Execute(Product()));
  MemoryBudget& budget = device_->budget();
  int64_t taken = 0;
  const auto fill = [&](size_t request) {
    if (request != 2) return;
    taken = budget.limit() - budget.used();
    ASSERT_OK(budget.Reserve(taken));
  };
  std::vector<int> coalesced_with;
  for (const Reply& reply :
       RunTogether({Product(), Product(), Product()}, fill, [&] { budget.Release(taken); })) {
    EXPECT_EQ(LastNumbers(reply), expected);
    coalesced_with.push_back(reply->coalesced_with());
  }
  // On a GPU the group itself then has no room for its split rows.
  const int others = GetParam() == Backend::kCpu ? 1 : 0;
  EXPECT_THAT(coalesced_with, ElementsAre(others, others, 0));
}

TEST_P(CoalescingTest, OnlyALargeProductOfOneVectorThatLeadsItsBatchIsCoalesced) {
  const std::string more = R"(steps { spmv { a { name: "B" } x { name: "u" } } })";
  EXPECT_EQ(Offer(Product()).value().bytes, 8 * rows_);
  EXPECT_EQ(Offer(Requests()[2]).value().bytes, 8 * (rows_ + columns_));
  EXPECT_FALSE(Offer(Product() + "timings: true"));
  EXPECT_FALSE(Offer(Product() + more + more));
  EXPECT_FALSE(Offer(R"(steps { norm { x { name: "u" } } })" + more));
  EXPECT_TRUE(Offer(Product("x {" + Dense({columns_, 1}, Fractions(columns_)) + "}")));
  EXPECT_FALSE(Offer(Product("x {" + Dense({columns_, 2}, Fractions(2 * columns_)) + "}")));
  EXPECT_FALSE(Offer(Product(R"(x { name: "u" } algorithm: ALGORITHM_VENDOR)")));
  EXPECT_FALSE(Offer(R"(steps { spmv { a { name: "A" } x { name: "x" } } })"));
}

TEST_P(CoalescingTest, SixteenClientsAreCoalescedAndCancelsLeaveNothing) {
  const std::vector<std::string> requests = Requests();
  std::vector<Numbers> alone;
  alone.reserve(requests.size());
  for (const std::string& request : requests) alone.push_back(LastNumbers(Execute(request)));
  const std::string before = Snapshot();
  std::atomic<int> coalesced = 0;
  // Who meets whom is up to the threads, so they go on until enough have.
  const auto run = [&](int client) {
    for (int round = 0; round < 8 || (coalesced < 16 && round < 2000); ++round) {
      const size_t which = (client + round) % requests.size();
      Running running = Start(requests[which], {.peer = std::to_string(client)});
      if (client % 4 == 0) running.cancel();
      const Reply reply = running.reply.get();
      if (client % 4 == 0 && absl::IsCancelled(reply.status())) continue;
      ASSERT_EQ(LastNumbers(reply), alone[which]);
      coalesced += reply->coalesced_with() > 0;
    }
  };
  std::array<std::jthread, 16> clients;
  for (int client = 0; client < 16; ++client) clients[client] = std::jthread(run, client);
  clients = {};
  EXPECT_GE(coalesced, 16);
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(CoalescingTest, RequestsThatFitFiveAtATimeAllSucceed) {
  const std::string request = Product("x {" + Dense({columns_}, Fractions(columns_)) + "}");
  MemoryBudget& budget = device_->budget();
  int64_t taken = budget.used();
  budget.ResetPeak();
  const Numbers expected = LastNumbers(Execute(request));
  taken = budget.limit() - taken - 5 * (budget.peak() - taken);
  ASSERT_OK(budget.Reserve(taken));
  const auto message =
      std::make_shared<v1::ExecuteRequest>(test::Parse<v1::ExecuteRequest>(request));
  std::array<std::promise<Reply>, 32> replies;
  for (auto& reply : replies)
    executor_->Execute(message, {store_},
                       [&reply](Reply given) { reply.set_value(std::move(given)); });
  for (auto& reply : replies) EXPECT_EQ(LastNumbers(reply.get_future().get()), expected);
  budget.Release(taken);
}

TEST_P(CoalescingTest, APreparedBatchKeepsItsGraph) {
  if (GetParam() == Backend::kCpu) GTEST_SKIP() << "the CPU backend has no graphs";
  const auto steps =
      test::Parse<v1::PrepareRequest>(Product() + R"(steps { norm { x { step: "p" } } })");
  const std::string request =
      "prepared: '" + executor_->Prepare(steps, {store_}).value().prepared() + "'";
  ASSERT_OK(Execute(request));
  EXPECT_TRUE(Execute(request)->ran_as_graph());
}

SPARSED_ON_EACH_BACKEND(CoalescingTest);

}  // namespace
}  // namespace sparsed
