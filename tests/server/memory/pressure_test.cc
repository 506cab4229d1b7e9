#include <random>
#include <thread>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::FailsFor;
using test::Named;
using testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

class PressureTest : public test::ServerTest {
 protected:
  void SetUp() override { Boot({}, 4 * kMiB, 16 * kMiB); }

  // Of `kib` KiB, full of `value`.
  Reply Fill(const std::string& name, int64_t kib, double value = 1, const Caller& caller = {}) {
    const std::string step = fmt::format("fill {{ shape: {} value: {} }}", kib * 128, value);
    return Start("steps { " + step + " outputs { name: '" + name + "' } }", caller).reply.get();
  }
  v1::Location Where(const std::string& name) { return Find(name).value().location; }
  absl::Status Pin(const std::string& name, bool pin) {
    return store_->Update(Named(name), {.pin = pin}, stream()).status();
  }

  // Square, with 8 entries in each row and some 100 bytes for each.
  void PutMatrix(const std::string& name, int rows, int seed) {
    std::mt19937 random(seed);
    std::vector<int32_t> offsets = {0};
    std::vector<int32_t> columns;
    test::Numbers values;
    for (int row = 0; row < rows; ++row) {
      for (int part = 0; part < 8; ++part) {
        columns.push_back(static_cast<int32_t>(part * (rows / 8) + random() % (rows / 8)));
        values.push_back(1.0 / (1 + random() % 100));
      }
      offsets.push_back(8 * (row + 1));
    }
    const Csr csr{{rows, rows, Put(offsets), Put(columns)}, Put(values)};
    ASSERT_OK(stream().Synchronize());
    Object object{.name = name, .value = Value(std::make_shared<Matrix>(csr))};
    ASSERT_OK(store_->Publish({&object, 1}, ""));
  }
  static std::string NormOfProduct(const std::string& name, int rows, bool transpose) {
    return fmt::format(R"(steps {{ id: "x" fill {{ shape: {} value: 0.3 }} }}
      steps {{ id: "y" spmv {{ a {{ name: "{}" }} x {{ step: "x" }} transpose: {} }} }}
      steps {{ norm {{ x {{ step: "y" }} }} outputs {{ encoding: ENCODING_NUMBERS }} }})",
                       rows, name, transpose);
  }
  Caller WithQuota(int64_t bytes) {
    return {store_, v1::ROLE_WRITE, std::make_shared<Quota>(store_->usage(), bytes)};
  }
};

TEST_P(PressureTest, CachesGoBeforeAnyObject) {
  ASSERT_OK(Fill("older", 512));
  PutMatrix("M", 8000, 1);
  const test::Numbers norm = test::LastNumbers(Execute(NormOfProduct("M", 8000, true)));
  ASSERT_TRUE(Find("M")->value.matrix()->has_transpose());
  ASSERT_OK(Fill("big", (4 * kMiB - device_->budget().used()) / 1024 + 512));
  EXPECT_FALSE(Find("M")->value.matrix()->has_transpose());
  EXPECT_EQ(reclaimer_->spills(), 0);
  EXPECT_EQ(test::LastNumbers(Execute(NormOfProduct("M", 8000, true))), norm);
}

TEST_P(PressureTest, TheLongestUnusedSpillsAndReturnsOnUse) {
  for (const char* name : {"a", "b", "c"}) ASSERT_OK(Fill(name, 1024, name[0]));
  ASSERT_OK(Execute("steps { sum { x { name: 'a' } } }"));
  ASSERT_OK(Fill("d", 2000));
  EXPECT_THAT((std::array{Where("a"), Where("b"), Where("c")}),
              ElementsAre(v1::LOCATION_DEVICE, v1::LOCATION_HOST, v1::LOCATION_DEVICE));
  EXPECT_EQ(reclaimer_->host().used(), kMiB);
  EXPECT_THAT(Compute("sum { x { name: 'b' } }"), ElementsAre('b' * 131072));
  EXPECT_EQ(Where("b"), v1::LOCATION_DEVICE);
  EXPECT_EQ(Where("c"), v1::LOCATION_HOST);
}

TEST_P(PressureTest, APinnedObjectStaysAndAHopelessRequestSpillsNothing) {
  ASSERT_OK(Fill("pinned", 2048));
  ASSERT_OK(Fill("free", 1024));
  ASSERT_OK(Pin("pinned", true));
  EXPECT_THAT(Fill("big", 3072), FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY,
                                          "needs 3.0 MiB but only 2.0 MiB of the 4.0 MiB"));
  EXPECT_EQ(reclaimer_->spills(), 0);
  ASSERT_OK(Pin("pinned", false));
  ASSERT_OK(Fill("big", 3072));
  EXPECT_EQ(Where("pinned"), v1::LOCATION_HOST);
  ASSERT_OK(Pin("pinned", true));
  EXPECT_EQ(Where("pinned"), v1::LOCATION_DEVICE);
}

TEST_P(PressureTest, TheHostLimitHolds) {
  Boot({}, 4 * kMiB, 2 * kMiB);
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) ASSERT_OK(Fill(name, 1024));
  EXPECT_THAT(Fill("g", 1024), FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "only 0 B"));
  ASSERT_OK(store_->Delete(Named("a")));
  EXPECT_OK(Fill("g", 1024));
}

TEST_P(PressureTest, AnObjectThatTheHostHadNoRoomForSpillsOnceItHas) {
  Boot({}, 4 * kMiB, 2 * kMiB);
  ASSERT_OK(Fill("first", 1024));
  ASSERT_OK(Fill("large", 2048));
  ASSERT_OK(Fill("small", 1024));
  ASSERT_OK(Fill("new", 2048));
  EXPECT_THAT((std::array{Where("first"), Where("large"), Where("small")}),
              ElementsAre(v1::LOCATION_HOST, v1::LOCATION_DEVICE, v1::LOCATION_HOST));
  ASSERT_OK(Pin("new", true));
  EXPECT_THAT(Fill("more", 2048), FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "only 0 B"));
  for (const char* name : {"first", "small"}) ASSERT_OK(store_->Delete(Named(name)));
  ASSERT_OK(Fill("more", 2048));
  EXPECT_EQ(Where("large"), v1::LOCATION_HOST);
}

TEST_P(PressureTest, AnObjectReturnsThoughBothMemoriesAreFull) {
  Boot({}, 4 * kMiB, 2 * kMiB);
  ASSERT_OK(Fill("a", 2048, 1));
  ASSERT_OK(Fill("b", 2048, 2));
  ASSERT_OK(Fill("c", 2048, 3));
  const ObjectStorage::View view = Find("a")->storage->Look(stream()).value();
  EXPECT_EQ(Where("a"), v1::LOCATION_HOST);
  double last = 0;
  ASSERT_OK(view.CopyToHost(kValues, 262143 * sizeof(last),
                            std::as_writable_bytes(std::span(&last, 1)), stream()));
  EXPECT_EQ(last, 1);
  EXPECT_OK(Pin("a", true));
  EXPECT_EQ(Where("b"), v1::LOCATION_HOST);
}

TEST_P(PressureTest, APatternThatIdleMatricesShareMakesRoomToo) {
  PutMatrix("M", 8000, 1);
  ASSERT_OK(Execute(R"(steps { id: "v" fill { shape: 64000 } }
    steps { with_values { a { name: "M" } values { step: "v" } } outputs { name: "N" } })"));
  PutMatrix("P", 800, 2);
  ASSERT_OK(Execute("steps { spgemm { a { name: 'P' } b { name: 'P' } } outputs { name: 'Q' } }"));
  EXPECT_OK(Fill("all", 4090));
}

TEST_P(PressureTest, AReturnThatFindsNoRoomLeaksNothingAndLosesNothing) {
  PutMatrix("M", 2000, 1);
  const test::Numbers norm = test::LastNumbers(Execute(NormOfProduct("M", 2000, false)));
  ASSERT_OK(Fill("all", 4000));
  ASSERT_OK(store_->Delete(Named("all")));
  ASSERT_EQ(Where("M"), v1::LOCATION_HOST);
  MemoryBudget& budget = device_->budget();
  const std::string before = Snapshot();
  for (int64_t room = 0; Where("M") == v1::LOCATION_HOST; room += 4096) {
    ASSERT_EQ(Snapshot(), before);
    ASSERT_OK(budget.Reserve(4 * kMiB - room));
    const absl::Status fetched = Find("M")->storage->Fetch(stream()).status();
    budget.Release(4 * kMiB - room);
    EXPECT_EQ(absl::IsResourceExhausted(fetched), Where("M") == v1::LOCATION_HOST);
  }
  EXPECT_EQ(reclaimer_->host().used(), 0);
  EXPECT_EQ(test::LastNumbers(Execute(NormOfProduct("M", 2000, false))), norm);
}

TEST_P(PressureTest, AnObjectInUseStaysAndOthersWaitForItsRoom) {
  ASSERT_OK(Fill("waits", 3000, 2));
  ASSERT_OK(Fill("used", 3000));
  std::optional<ObjectStorage::Use> use = Find("used")->storage->TryUse();
  Running sum =
      Start("steps { sum { x { name: 'waits' } } outputs { encoding: ENCODING_NUMBERS } }");
  EXPECT_EQ(sum.reply.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  use.reset();
  EXPECT_THAT(test::LastNumbers(sum.reply.get()), ElementsAre(2 * 3000 * 128));
  // What can never fit does not wait for anyone.
  use = Find("waits")->storage->TryUse();
  EXPECT_THAT(Execute("steps { dot { x { name: 'waits' } y { name: 'used' } } }"),
              FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "step 0 (dot)"));
}

TEST_P(PressureTest, ABatchThatRunsShortBesideAnotherBeginsAgain) {
  ASSERT_OK(Fill("used", 3000));
  std::optional<ObjectStorage::Use> use = Find("used")->storage->TryUse();
  device_->budget().ResetPeak();
  Running sum = Start(R"(steps { fill { shape: 1024 } outputs { encoding: ENCODING_NUMBERS } }
    steps { id: "f" fill { shape: 300000 value: 2 } }
    steps { sum { x { step: "f" } } outputs { encoding: ENCODING_NUMBERS } })");
  while (device_->budget().peak() == 3000 << 10) std::this_thread::yield();
  EXPECT_EQ(sum.reply.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  use.reset();
  EXPECT_THAT(test::LastNumbers(sum.reply.get()), ElementsAre(600000));
}

TEST_P(PressureTest, ABatchWaitsForTheTemporariesOfOneThatUsesNoObject) {
  Running endless = Start(R"(steps { id: "big" fill { shape: 400000 } }
    steps { repeat { max_turns: 2147483647 steps { fill {} } } }
    steps { sum { x { step: "big" } } })");
  while (device_->budget().used() < 3'200'000) std::this_thread::yield();
  Running sum = Start(R"(steps { id: "f" fill { shape: 300000 value: 2 } }
    steps { sum { x { step: "f" } } outputs { encoding: ENCODING_NUMBERS } })");
  EXPECT_EQ(sum.reply.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  endless.cancel();
  EXPECT_THAT(test::LastNumbers(sum.reply.get()), ElementsAre(600000));
}

TEST_P(PressureTest, AnUploadWaitsForAnObjectInUse) {
  ASSERT_OK(Fill("used", 4096));
  std::optional<ObjectStorage::Use> use = Find("used")->storage->TryUse();
  const int64_t attempts = reclaimer_->contention().attempts_ended;
  auto upload = std::async(std::launch::async, [&] { return Upload("x", test::Dense({1}, {7})); });
  while (reclaimer_->contention().attempts_ended == attempts) std::this_thread::yield();
  use.reset();
  ASSERT_OK(upload.get());
  EXPECT_THAT(Read("x"), ElementsAre(7));
}

TEST_P(PressureTest, WhenTheDriverRefusesObjectsSpillUntilItGivesIn) {
  for (const char* name : {"a", "b", "c"}) ASSERT_OK(Fill(name, 1024));
  int calls = 0;
  device_->budget().OnDriverRefusal(kMiB, [&] { return ++calls == 2; });
  EXPECT_THAT((std::array{Where("a"), Where("b"), Where("c")}),
              ElementsAre(v1::LOCATION_HOST, v1::LOCATION_HOST, v1::LOCATION_DEVICE));
}

TEST_P(PressureTest, AMatrixFindsItsSharedPatternAgain) {
  PutMatrix("M", 8000, 1);
  ASSERT_OK(Execute(R"(steps { id: "v" fill { shape: 64000 } }
    steps { with_values { a { name: "M" } values { step: "v" } } outputs { name: "N" } })"));
  ASSERT_OK(Pin("N", true));
  ASSERT_OK(Fill("big", (4 * kMiB - device_->budget().used()) / 1024 + 100));
  ASSERT_EQ(Where("M"), v1::LOCATION_HOST);
  ASSERT_OK(Pin("M", true));
  EXPECT_EQ(Find("M")->value.matrix()->pattern(), Find("N")->value.matrix()->pattern());
}

TEST_P(PressureTest, AWorkingSetOfTwiceTheBudgetGivesTheSameBitsToManyClients) {
  constexpr int kMatrices = 22;
  constexpr int kRows = 4000;
  const auto request = [](int which) {
    return NormOfProduct(std::to_string(which / 2), kRows, which % 2 == 1);
  };
  const auto put_all = [&] {
    for (int i = 0; i < kMatrices; ++i) PutMatrix(std::to_string(i), kRows, i);
  };
  Boot({}, 256 * kMiB, 0);
  put_all();
  ASSERT_GT(device_->budget().used(), 8 * kMiB);
  std::vector<test::Numbers> expected(size_t{2} * kMatrices);
  for (int i = 0; i < 2 * kMatrices; ++i) expected[i] = test::LastNumbers(Execute(request(i)));

  Boot({}, 4 * kMiB, 16 * kMiB);
  put_all();
  std::vector<std::jthread> clients(16);
  for (int client = 0; client < std::ssize(clients); ++client) {
    clients[client] = std::jthread([&, client] {
      std::mt19937 random(client);
      for (int round = 0; round < 12; ++round) {
        const int which = static_cast<int>(random() % expected.size());
        const Caller caller{.peer = std::to_string(client)};
        EXPECT_EQ(test::LastNumbers(Start(request(which), caller).reply.get()), expected[which]);
      }
    });
  }
  clients.clear();
  EXPECT_GT(reclaimer_->returns(), kMatrices);
}

TEST_P(PressureTest, AQuotaCountsObjectsWhereverTheyAreAndTemporariesToo) {
  const Caller caller = WithQuota(6 * kMiB);
  for (const char* name : {"a", "b", "c", "d", "e"}) ASSERT_OK(Fill(name, 1024, 1, caller));
  ASSERT_EQ(Where("a"), v1::LOCATION_HOST);
  const int64_t spills = reclaimer_->spills();
  EXPECT_THAT(Start("steps { fill { shape: 200000 } }", caller).reply.get(),
              FailsFor(v1::ERROR_REASON_QUOTA_EXCEEDED, "only 1.0 MiB of the token's 6.0 MiB"));
  EXPECT_EQ(reclaimer_->spills(), spills);
  EXPECT_OK(Fill("a", 1024, 2, caller));
  EXPECT_OK(Start("steps { sum { x { name: 'b' } } }", caller).reply.get());
  EXPECT_EQ(*store_->usage(), 5 * kMiB);
  ASSERT_OK(store_->Delete(Named("a")));
  EXPECT_EQ(*store_->usage(), 4 * kMiB);
}

TEST_P(PressureTest, AQuotaCountsADeletedObjectUntilItIsGone) {
  const Caller caller = WithQuota(kMiB);
  ASSERT_OK(Fill("a", 600, 1, caller));
  std::shared_ptr<ObjectStorage> kept = Find("a")->storage;
  ASSERT_OK(store_->Delete(Named("a")));
  EXPECT_THAT(Fill("b", 600, 1, caller), FailsFor(v1::ERROR_REASON_QUOTA_EXCEEDED, ""));
  kept.reset();
  EXPECT_OK(Fill("b", 600, 1, caller));
}

TEST_P(PressureTest, AMatrixReturnsWithItsAnalysis) {
  PutMatrix("M", 2000, 1);
  ASSERT_OK(Execute(NormOfProduct("M", 2000, false)));
  ASSERT_OK(Fill("all", 4000));
  ASSERT_EQ(Where("M"), v1::LOCATION_HOST);
  ASSERT_OK(Pin("M", true));
  EXPECT_TRUE(Find("M")->value.matrix()->pattern()->is_analysed());
}

TEST_P(PressureTest, AQuotaCountsAnObjectThatOnlySharesAnothersMemory) {
  const Caller caller = WithQuota(kMiB);
  ASSERT_OK(Fill("a", 600, 1, caller));
  EXPECT_THAT(Start("steps { reshape { x { name: 'a' } shape: -1 } outputs { name: 'b' } }", caller)
                  .reply.get(),
              FailsFor(v1::ERROR_REASON_QUOTA_EXCEEDED, ""));
  EXPECT_EQ(*store_->usage(), 600 << 10);
}

SPARSED_ON_EACH_BACKEND(PressureTest);

}  // namespace
}  // namespace sparsed
