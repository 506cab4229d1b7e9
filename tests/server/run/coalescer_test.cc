// Which requests form a group. The first thread is held in a group while the others arrive.
#include "server/run/coalescer.h"

#include <future>
#include <latch>
#include <map>
#include <mutex>

#include "tests/support/device.h"

namespace sparsed {
namespace {

using testing::ElementsAre;

class IdlePlan final : public SpmvPlan {
 public:
  absl::Status Multiply(const SpmvOperands&, Stream&) const override { return absl::OkStatus(); }
  absl::Status MultiplyTogether(std::span<const SpmvOperands>, Stream&) const override {
    return absl::OkStatus();
  }
  absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray&, const DeviceArray&,
                                             const DeviceArray&, Stream&) const override {
    return DeviceArray();
  }
  int64_t bytes() const override { return 0; }
  const char* name() const override { return "idle"; }
  SpmvLayout layout() const override { return {}; }
};

class CoalescerTest : public test::DeviceFixture {
 protected:
  void SetUp() override { Open(Backend::kCpu); }

  void HoldAGroup(int threads, int max_group_size) {
    max_group_size_ = max_group_size;
    scheduler_ = Scheduler::Start(*device_, threads, {Priority::kNormal}).value();
    coalescer_ = std::make_unique<Coalescer>(*scheduler_, threads, device_->budget());
    first_ = Submit("first");
    held_.wait();
  }

  // A request's client is the first letter of its name.
  Scheduler::Ticket Submit(const std::string& name, bool transposed = false) {
    Coalescer::Request request{.key = {this, transposed}, .max_group_size = max_group_size_};
    request.wanted = [this, name] {
      const std::lock_guard lock(mutex_);
      return name != cancelled_;
    };
    request.begin = [this, name](Stream&) {
      if (name == "first") {
        held_.count_down();
        released_.wait();
      }
      const std::lock_guard lock(mutex_);
      std::string& joined = joined_[std::this_thread::get_id()];
      joined += joined.empty() ? name : " " + name;
      return Coalescer::Product{std::make_shared<IdlePlan>()};
    };
    request.on_success = [this](int) {
      const std::lock_guard lock(mutex_);
      if (auto group = joined_.extract(std::this_thread::get_id()))
        groups_.push_back(group.mapped());
    };
    return coalescer_->Submit(name.substr(0, 1), request, [this, name](Streams) {
      const std::lock_guard lock(mutex_);
      finished_.push_back(name);
      return Scheduler::kFinished;
    });
  }

  void Cancel(const std::string& name, const Scheduler::Ticket& ticket) {
    {
      const std::lock_guard lock(mutex_);
      cancelled_ = name;
    }
    scheduler_->Expedite(ticket);
  }

  // Returns when a second thread has dealt with the one task of each client so far.
  void Drain() {
    std::promise<void> reached;
    scheduler_->Submit("?", /*brief=*/false, [&](Streams) {
      reached.set_value();
      return Scheduler::kFinished;
    });
    reached.get_future().wait();
  }

  // Each group's members, in the order in which the groups ended.
  std::vector<std::string> Finish() {
    released_.count_down();
    scheduler_.reset();
    return groups_;
  }

  int max_group_size_ = 0;
  std::latch held_{1};
  std::latch released_{1};
  std::mutex mutex_;
  std::map<std::thread::id, std::string> joined_;  // The group that each thread is running.
  std::string cancelled_;
  std::vector<std::string> groups_;
  std::vector<std::string> finished_;
  Scheduler::Ticket first_;
  std::unique_ptr<Coalescer> coalescer_;
  std::unique_ptr<Scheduler> scheduler_;
};

TEST_F(CoalescerTest, ARequestWaitsForTheGroupUnderWayUnlessItsOwnIsFull) {
  HoldAGroup(/*threads=*/2, /*max_group_size=*/4);
  for (const char* name : {"a", "b", "c", "d", "e", "g"}) {
    Submit(name);
    Drain();
  }
  EXPECT_THAT(Finish(), ElementsAre("a b c d", "first", "e g"));
}

TEST_F(CoalescerTest, RequestsFormAGroupWhenEveryThreadIsBusy) {
  HoldAGroup(/*threads=*/1, /*max_group_size=*/3);
  for (const char* name : {"a", "b", "c", "d", "e", "g"})
    Submit(name, name[0] == 'b' || name[0] == 'd');
  EXPECT_THAT(Finish(), ElementsAre("first", "a c e", "b d", "g"));
}

TEST_F(CoalescerTest, AGroupTakesClientsRoundRobin) {
  HoldAGroup(/*threads=*/2, /*max_group_size=*/8);
  for (const char* name : {"a1", "a2", "a3", "b1", "b2"}) {
    Submit(name);
    for (int i = 0; i < 10; ++i) Drain();  // Newcomers go first, but not for long.
  }
  EXPECT_THAT(Finish(), ElementsAre("first", "a1 b1 a2 b2 a3"));
}

TEST_F(CoalescerTest, ARequestThatGivesUpDoesNotWaitForAGroup) {
  HoldAGroup(/*threads=*/2, /*max_group_size=*/4);
  Submit("a");
  const auto cancelled = Submit("b");
  Drain();
  Cancel("b", cancelled);
  Drain();
  EXPECT_THAT(finished_, ElementsAre("b"));
  EXPECT_THAT(Finish(), ElementsAre("first", "a"));
}

TEST_F(CoalescerTest, ARequestThatGivesUpDuringItsGroupEndsOnlyAfterIt) {
  HoldAGroup(/*threads=*/2, /*max_group_size=*/4);
  Cancel("first", first_);
  Drain();
  EXPECT_THAT(finished_, ElementsAre());
  Finish();
  EXPECT_THAT(finished_, ElementsAre("first"));
}

}  // namespace
}  // namespace sparsed
