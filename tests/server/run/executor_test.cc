#include <thread>

#include "server/objects/region.h"
#include "server/run/batch.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::FailsFor;
using test::kEndless;
using test::Numbers;
using testing::ElementsAre;

constexpr char kDoubleX[] =
    R"(steps { axpby { x { name: "x" } y { name: "x" } } outputs { name: "x" } })";

auto IsCancelled() { return FailsFor(v1::ERROR_REASON_CANCELLED, ""); }

class ExecutorTest : public test::ServerTest {
 protected:
  // Starts an endless batch, and returns once its first step holds memory.
  Running StartAndAwait(const std::string& more = "") {
    const int64_t before = device_->budget().used();
    Running running =
        Start("steps { fill { shape: 4096 } outputs { name: 'x' } }" + (kEndless + more));
    while (device_->budget().used() < before + 4096 * 8) std::this_thread::yield();
    return running;
  }
};

TEST_P(ExecutorTest, ACancelledEndlessLoopLeavesNothing) {
  const std::string before = Snapshot();
  Running running = StartAndAwait();
  running.cancel();
  EXPECT_THAT(running.reply.get(), IsCancelled());
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(ExecutorTest, ADeadlineStopsABatchAndSoDoesTheLimitWithoutOne) {
  Restart({.run_seconds = 1});
  const std::string before = Snapshot();
  EXPECT_THAT(
      Start(kEndless, {.deadline = Clock::now() + std::chrono::milliseconds(20)}).reply.get(),
      FailsFor(v1::ERROR_REASON_DEADLINE_EXCEEDED, "the deadline passed"));
  EXPECT_THAT(Execute(kEndless), FailsFor(v1::ERROR_REASON_DEADLINE_EXCEEDED, "--max-run-seconds"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(ExecutorTest, ARunningBatchPinsAnObjectThatIsDeleted) {
  Running running = StartAndAwait();
  const std::weak_ptr<const Matrix> a = Find("A")->value.matrix();
  ASSERT_OK(store_->Delete(test::Parse<v1::ObjectRef>("name: 'A'")));
  EXPECT_FALSE(a.expired());
  running.cancel();
  EXPECT_THAT(running.reply.get(), IsCancelled());
  EXPECT_TRUE(a.expired());
}

TEST_P(ExecutorTest, ARequestPassesAnotherClientsEndlessQueue) {
  std::vector<Running> queue(100);
  for (Running& running : queue) running = Start(kEndless, {.peer = "greedy"});
  EXPECT_OK(Start("steps { repeat { max_turns: 9 } }", {.peer = "modest"}).reply.get());
  EXPECT_OK(Start(kDoubleX, {.peer = "greedy"}).reply.get());
  // The last has not even started, and yet gives up at once.
  for (auto running = queue.rbegin(); running != queue.rend(); ++running) {
    running->cancel();
    EXPECT_THAT(running->reply.get(), IsCancelled());
  }
}

TEST_P(ExecutorTest, AFullQueueRefusesUntilThereIsRoom) {
  Restart({.queued_requests = 1, .queued_bytes = 200});
  Running running = Start(kEndless);
  EXPECT_THAT(Execute(kDoubleX), FailsFor(v1::ERROR_REASON_QUEUE_FULL, "--max-queued-requests"));
  std::promise<void> freed;
  ASSERT_OK(executor_->Transfer({}, std::nullopt, [&](Stream&) { freed.set_value(); }));
  freed.get_future().wait();
  running.cancel();
  running.reply.wait();
  EXPECT_THAT(Evaluate("sum { x { " + test::Dense({30}, Numbers(30)) + " } }"),
              FailsFor(v1::ERROR_REASON_QUEUE_FULL, "--max-queued-bytes"));
  EXPECT_OK(Execute(kDoubleX));
}

TEST_P(ExecutorTest, OneNamespaceCannotFillTheQueueOrPushOutTheIdsOfAnother) {
  Restart({.queued_requests = 4, .replay_bytes = 4000});
  const Caller greedy{.store = store_, .has_rivals = true};
  const Caller modest{.store = &(*namespaces_)["other"], .has_rivals = true};
  const std::string keep = "steps { fill {} outputs { keep: true } } request_id: ";
  ASSERT_OK(Start(keep + "'once'", modest).reply.get());
  for (int i = 0; i < 20; ++i) ASSERT_OK(Start(fmt::format("{}'{}'", keep, i), greedy).reply.get());

  std::array running = {Start(kEndless, greedy), Start(kEndless, greedy)};
  EXPECT_THAT(Start(kDoubleX, greedy).reply.get(),
              FailsFor(v1::ERROR_REASON_QUEUE_FULL, "half of what the others leave"));
  EXPECT_OK(Start(keep + "'once'", modest).reply.get());
  EXPECT_OK(Start(keep + "'new'", modest).reply.get());
  EXPECT_EQ(modest.store->counts().objects, 2);
  for (Running& each : running) {
    each.cancel();
    each.reply.wait();
  }
}

TEST_P(ExecutorTest, UnreadRepliesHoldUpOnlyOtherLargeOnes) {
  std::shared_ptr<void> unread = executor_->HoldReply({}, Limits().queued_bytes);
  EXPECT_THAT(Evaluate("fill { shape: 10000 }"),
              FailsFor(v1::ERROR_REASON_QUEUE_FULL, "yet to read"));
  EXPECT_OK(Evaluate("fill { shape: 100 }"));
  EXPECT_THAT(Evaluate("fill { shape: 10000 }", "request_id: 'again'"),
              FailsFor(v1::ERROR_REASON_QUEUE_FULL, "yet to read"));
  unread.reset();
  EXPECT_OK(Evaluate("fill { shape: 10000 }"));
  EXPECT_OK(Evaluate("fill { shape: 10000 }", "request_id: 'again'"));
}

TEST_P(ExecutorTest, ABatchThatOverwritesItsOperandIsRefusedBeforeItRunsOrNotAtAll) {
  auto region = CreateHostRegion(80'000, host_regions_, *device_).value();
  const std::span numbers(reinterpret_cast<double*>(region->data.get()), 10'000);
  const std::string slice = fmt::format("region {{ region: '{}' length: 80000 }}",
                                        store_->Hold(std::move(region), "").value());
  const std::string x = "{ dense { shape: 10000 values { " + slice + " } } }";
  const std::string increment =
      "steps { id: 'y' map { function: FUNCTION_ADD operands " + x + " operands { number: 1 } }" +
      " outputs { " + slice + " } }" +
      "steps { reshape { x { step: 'y' } shape: 10000 } outputs { encoding: ENCODING_BYTES } }";
  std::shared_ptr<void> unread = executor_->HoldReply({}, Limits().queued_bytes);
  EXPECT_THAT(Execute(increment), FailsFor(v1::ERROR_REASON_QUEUE_FULL, "yet to read"));
  unread.reset();
  EXPECT_OK(Execute(increment));
  EXPECT_THAT(numbers, testing::Each(1));
}

TEST_P(ExecutorTest, AProductWithALargeResultIsNotBrief) {
  ASSERT_OK(Upload("wide", "sparse { rows: 1 columns: 200000000 offsets { numbers: [0, 0] } }"));
  const auto request = std::make_shared<v1::ExecuteRequest>(test::Parse<v1::ExecuteRequest>(
      "steps { spmv { a { name: 'wide' } transpose: true x { " + test::Dense({1}, {1}) + " } } }"));
  EXPECT_FALSE(Batch::Admit(request, {store_}, *reclaimer_).value()->IsBrief());
}

TEST_P(ExecutorTest, OnlyAFewStepsOfKnownSizeAreShort) {
  const auto is_short = [&](const std::string& text) {
    const auto request =
        std::make_shared<v1::ExecuteRequest>(test::Parse<v1::ExecuteRequest>(text));
    return Batch::Admit(request, {store_}, *reclaimer_).value()->IsShort();
  };
  EXPECT_TRUE(is_short("steps { fill { shape: 10000000 } }"));
  EXPECT_FALSE(is_short("steps { fill { shape: 1000000000 } }"));
  EXPECT_FALSE(is_short("steps { spgemm { a { name: 'A' } b { name: 'A' } } }"));
  EXPECT_FALSE(is_short("steps { solve { a { name: 'A' } b { name: 'x' } } }"));
  EXPECT_FALSE(is_short(test::kEndless));
  EXPECT_FALSE(is_short(
      "steps { id: 'm' fill { shape: [5000, 5000] } } steps { cholesky { a { step: 'm' } } }"));
}

TEST_P(ExecutorTest, ABatchDropsUnnamedObjectsEvenIfItFails) {
  const Object unnamed = Upload("", test::Dense({1}, {1})).value();
  const std::string drops =
      fmt::format("drop: ['{}', '{}', 'obj:gone']", unnamed.handle, Find("x")->handle);
  const std::string request = "steps { sum { x { name: 'absent' } } }" + drops;
  EXPECT_THAT(Start(request, {.role = v1::ROLE_READ}).reply.get(),
              FailsFor(v1::ERROR_REASON_PERMISSION_DENIED, "drop objects"));
  EXPECT_EQ(store_->counts().objects, 3);
  EXPECT_THAT(Execute(request), FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, "absent"));
  EXPECT_EQ(store_->counts().objects, 2);
  EXPECT_OK(Find("x"));
}

TEST_P(ExecutorTest, StoppingEndsRunningBatchesAndRefusesNewOnes) {
  Running running = StartAndAwait();
  executor_->Stop(Clock::now());
  EXPECT_THAT(running.reply.get(), FailsFor(v1::ERROR_REASON_SHUTTING_DOWN, ""));
  EXPECT_THAT(Execute(kDoubleX), FailsFor(v1::ERROR_REASON_SHUTTING_DOWN, ""));
}

TEST_P(ExecutorTest, ARepeatedRequestIdReplaysAndNeverRunsAgain) {
  const std::string request = kDoubleX + std::string(" request_id: 'r'");
  const std::string first = Execute(request).value().SerializeAsString();
  EXPECT_EQ(Execute(request).value().SerializeAsString(), first);
  EXPECT_THAT(Read("x"), ElementsAre(2, 4, 6));
  EXPECT_THAT(Execute(request + " timings: true"),
              FailsFor(v1::ERROR_REASON_REQUEST_ID_REUSED, R"("r")"));
}

TEST_P(ExecutorTest, ARequestThatWasRefusedMayUseItsIdAgain) {
  const std::string request = "steps { sum { x { name: 'v' } } } request_id: 'r'";
  EXPECT_FALSE(Execute(request).ok());
  ASSERT_OK(Upload("v", test::Dense({}, {1})));
  EXPECT_OK(Execute(request));
}

TEST_P(ExecutorTest, AJoinedBatchGoesOnUntilItsLastCallerCancels) {
  const std::string request = kEndless + std::string(" request_id: 'r'");
  // The first caller's deadline must not end it for the second.
  Running first = Start(request, {.deadline = Clock::now()});
  Running second = Start(request);
  first.cancel();
  EXPECT_THAT(first.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, "goes on"));
  EXPECT_EQ(executor_->queued(), 1);
  second.cancel();
  EXPECT_THAT(second.reply.get(), FailsFor(v1::ERROR_REASON_CANCELLED, "nothing was published"));
  EXPECT_THAT(Execute(request), IsCancelled());
}

TEST_P(ExecutorTest, AnIdWhoseReplyMadeRoomStillDoesNotRunAgain) {
  Restart({.replay_bytes = 4000});
  const std::string request = kDoubleX + std::string(" request_id: 'r'");
  ASSERT_OK(Execute(request));
  ASSERT_OK(Evaluate("fill { shape: 500 }", "request_id: 'large'"));
  EXPECT_THAT(Execute(request), FailsFor(v1::ERROR_REASON_REPLY_EXPIRED, "--max-replay-bytes"));
  EXPECT_THAT(Read("x"), ElementsAre(2, 4, 6));
}

TEST(IdempotencyCacheTest, ForgetsAnIdAfterItsTime) {
  Clock::time_point now;
  IdempotencyCache replays({}, [&] { return now; });
  int runs = 0;
  for (const int seconds : {0, 599, 2}) {
    now += std::chrono::seconds(seconds);
    replays.Expire();
    replays.Run(
        test::Parse<v1::ExecuteRequest>("request_id: 'r'"), [](const Reply&) {},
        [&](const OnReply& on_reply) -> absl::StatusOr<Cancel> {
          ++runs;
          on_reply(v1::ExecuteResponse());
          return Cancel([] {});
        });
    EXPECT_EQ(runs, seconds == 2 ? 2 : 1);
  }
}

TEST(IdempotencyCacheTest, GivesTheWholeReplyToEachCallerBeforeAndAfterTheEnd) {
  IdempotencyCache replays({});
  const auto response = test::Parse<v1::ExecuteResponse>(
      "steps { id: 'y' outputs { object { handle: 'h' name: 'näme' } } } ran_as_graph: true");
  std::vector<std::string> received;
  OnReply end;
  const auto call = [&] {
    replays.Run(
        test::Parse<v1::ExecuteRequest>("request_id: 'r'"),
        [&](const Reply& reply) { received.push_back(reply.value().SerializeAsString()); },
        [&](const OnReply& on_reply) -> absl::StatusOr<Cancel> {
          end = on_reply;
          return Cancel([] {});
        });
  };
  for (int i = 0; i < 3; ++i) call();
  end(response);
  call();
  EXPECT_EQ(received, std::vector(4, response.SerializeAsString()));
}

SPARSED_ON_EACH_BACKEND(ExecutorTest);

}  // namespace
}  // namespace sparsed
