#include <latch>
#include <random>
#include <thread>

#include "server/exec/batch.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::LastNumbers;
using test::Numbers;
using testing::ElementsAre;

constexpr int kRows = 600;
constexpr int kColumns = 700;

// "B" is full and so large enough to share, and its sums round.
class CoalescingTest : public test::ServerTest {
 protected:
  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped()) return;
    std::vector<int32_t> offsets;
    std::vector<int32_t> indices(kRows * kColumns);
    for (int row = 0; row <= kRows; ++row) offsets.push_back(row * kColumns);
    for (int entry = 0; entry < kRows * kColumns; ++entry) indices[entry] = entry % kColumns;
    const Csr b{{kRows, kColumns, Put(offsets), Put(indices)}, Put(Fractions(kRows * kColumns))};
    std::vector<Object> objects = {{.name = "B", .value = Value(std::make_shared<Matrix>(b))},
                                   {.name = "u", .value = {{kColumns}, Put(Fractions(kColumns))}},
                                   {.name = "v", .value = {{kRows}, Put(Fractions(kRows))}}};
    ASSERT_OK(stream().Synchronize());
    ASSERT_OK(store_->Publish(objects, ""));
    ASSERT_OK_AND_ASSIGN(products_, ProductCache::Create(*device_));
  }
  void TearDown() override {
    products_.reset();
    ServerTest::TearDown();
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
            Product("x {" + Dense({kColumns}, Fractions(kColumns)) + "}"),
            Product() +
                R"(steps { outputs { encoding: ENCODING_NUMBERS } dot { x { step: "p" } y {)" +
                Dense({kRows}, Fractions(kRows)) + "} } }"};
  }

  std::unique_ptr<Batch> Admit(const std::string& request) {
    return Batch::Admit(
               std::make_shared<v1::ExecuteRequest>(test::Parse<v1::ExecuteRequest>(request)),
               *store_, *products_)
        .value();
  }

  // Does what the scheduler does with requests that meet.
  std::vector<Reply> RunTogether(
      const std::vector<std::string>& requests,
      const std::function<void(size_t)>& before_joining = [](size_t) {},
      const std::function<void()>& afterwards = [] {}) {
    std::vector<std::unique_ptr<Batch>> batches;
    SharedPass pass(stream());
    for (const std::string& request : requests) {
      Batch& batch = *batches.emplace_back(Admit(request));
      const Sharing sharing = batch.HowToShare().value();
      if (sharing.slices_before > 0) {
        EXPECT_FALSE(batch.RunSlice({&stream_, 1}).value());
      }
      before_joining(batches.size() - 1);
      sharing.take_part(pass);
    }
    pass.Run();
    afterwards();
    std::vector<Reply> replies;
    for (const std::unique_ptr<Batch>& batch : batches) {
      while (!batch->RunSlice({&stream_, 1}).value()) {
      }
      replies.push_back(batch->Finish(stream()));
    }
    return replies;
  }

  std::shared_ptr<ProductCache> products_;
  std::mt19937 random_{3};
};

TEST_P(CoalescingTest, EachRequestOfAPassGetsTheBitsThatItGetsAlone) {
  const std::string transposed = R"(x { name: "v" } transpose: true)";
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

TEST_P(CoalescingTest, ARequestThatFindsNoRoomInAPassRunsAloneAfterwards) {
  const Numbers expected = LastNumbers(Execute(Product()));
  MemoryBudget& budget = device_->budget();
  int64_t taken = 0;
  const auto fill = [&](size_t request) {
    if (request != 2) return;
    taken = budget.limit() - budget.used();
    ASSERT_OK(budget.Reserve(taken));
  };
  std::vector<int> company;
  for (const Reply& reply :
       RunTogether({Product(), Product(), Product()}, fill, [&] { budget.Release(taken); })) {
    EXPECT_EQ(LastNumbers(reply), expected);
    company.push_back(reply->coalesced_with());
  }
  EXPECT_THAT(company, ElementsAre(1, 1, 0));
}

TEST_P(CoalescingTest, OnlyALargeProductOfOneVectorThatLeadsItsBatchShares) {
  const auto shares = [&](const std::string& request) { return Admit(request)->HowToShare(); };
  const std::string more = R"(steps { spmv { a { name: "B" } x { name: "u" } } })";
  EXPECT_TRUE(shares(Product()));
  EXPECT_NE(shares(Product())->key, shares(Product(R"(x { name: "v" } transpose: true)"))->key);
  EXPECT_FALSE(shares(""));
  EXPECT_FALSE(shares(Product() + "timings: true"));
  EXPECT_FALSE(shares(Product() + more + more));
  EXPECT_FALSE(shares(Product("x {" + Dense({kColumns, 2}, Fractions(2 * kColumns)) + "}")));
  EXPECT_FALSE(shares(Product(R"(x { name: "u" } algorithm: ALGORITHM_VENDOR)")));
  EXPECT_FALSE(shares(R"(steps { spmv { a { name: "A" } x { name: "x" } } })"));
}

TEST_P(CoalescingTest, SixteenClientsSharePassesAndCancelsLeaveNothing) {
  const std::vector<std::string> requests = Requests();
  std::vector<Numbers> alone;
  alone.reserve(requests.size());
  for (const std::string& request : requests) alone.push_back(LastNumbers(Execute(request)));
  const std::string before = Snapshot();
  std::atomic<int> shared = 0;
  // Who meets whom is up to the threads, so they go on until enough have.
  const auto run = [&](int client) {
    for (int turn = 0; turn < 8 || (shared < 16 && turn < 2000); ++turn) {
      const size_t which = (client + turn) % requests.size();
      Running running = Start(requests[which], {.peer = std::to_string(client)});
      if (client % 4 == 0) running.cancel();
      const Reply reply = running.reply.get();
      if (client % 4 == 0 && absl::IsCancelled(reply.status())) continue;
      ASSERT_EQ(LastNumbers(reply), alone[which]);
      shared += reply->coalesced_with() > 0;
    }
  };
  std::array<std::jthread, 16> clients;
  for (int client = 0; client < 16; ++client) clients[client] = std::jthread(run, client);
  clients = {};
  EXPECT_GE(shared, 16);
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(CoalescingTest, ATaskWaitsForThePassUnderWayButNotForCompany) {
  std::latch first_runs(1);
  std::latch all_wait(1);
  std::vector<int> passes;  // The size of each, by the first task to join it.
  std::latch finished(8);
  {
    ASSERT_OK_AND_ASSIGN(const auto scheduler, Scheduler::Start(*device_, 2, {Priority::kNormal}));
    int in_pass = 0;
    const auto take_part = [&](SharedPass& pass) {
      if (passes.empty()) {
        first_runs.count_down();
        all_wait.wait();
      }
      if (in_pass++ == 0) pass.OnSuccess([&](int) { passes.push_back(std::exchange(in_pass, 0)); });
    };
    const auto submit = [&](int client) {
      scheduler->Submit(
          std::to_string(client), false, [&](Lanes) { return finished.count_down(), true; },
          Sharing{.key = {this, false}, .most = 4, .take_part = take_part});
    };
    submit(0);
    first_runs.wait();
    for (int client = 1; client < 8; ++client) submit(client);
    // The other thread takes tasks in order, so it has seen the seven when it gets to this one.
    scheduler->Submit("last", false, [&](Lanes) { return all_wait.count_down(), true; });
    finished.wait();
  }
  EXPECT_THAT(passes, ElementsAre(1, 4, 3));
}

SPARSED_ON_EACH_BACKEND(CoalescingTest);

}  // namespace
}  // namespace sparsed
