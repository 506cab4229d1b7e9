// Which tasks share a pass. The first thread is held in a pass while the others arrive.
#include "server/run/scheduler.h"

#include <future>
#include <latch>
#include <map>
#include <mutex>

#include "tests/support/device.h"

namespace sparsed {
namespace {

using testing::ElementsAre;

class SchedulerTest : public test::DeviceFixture {
 protected:
  void SetUp() override { Open(Backend::kCpu); }

  void HoldAPass(int threads, int most) {
    most_ = most;
    scheduler_ = Scheduler::Start(*device_, threads, {Priority::kNormal}).value();
    Submit("first");
    held_.wait();
  }

  // A task's client is the first letter of its name.
  std::weak_ptr<Scheduler::Task> Submit(const std::string& name, bool transposed = false) {
    const auto take_part = [this, name](SharedPass& pass) {
      if (name == "first") {
        held_.count_down();
        released_.wait();
      }
      const std::lock_guard lock(mutex_);
      if (joined_[&pass].empty()) pass.OnSuccess([this, &pass](int) { Log(&pass); });
      joined_[&pass] += joined_[&pass].empty() ? name : " " + name;
    };
    const auto work = [this, name](Lanes) {
      const std::lock_guard lock(mutex_);
      finished_.push_back(name);
      return true;
    };
    return scheduler_->Submit(
        name.substr(0, 1), /*brief=*/false, work,
        Sharing{.key = {this, transposed}, .most = most_, .take_part = take_part});
  }

  // Returns when a second thread has dealt with the one task of each client so far.
  void Drain() {
    std::promise<void> reached;
    scheduler_->Submit("?", /*brief=*/false, [&](Lanes) { return reached.set_value(), true; });
    reached.get_future().wait();
  }

  // Each pass's members, in the order of the passes' ends.
  std::vector<std::string> Finish() {
    released_.count_down();
    scheduler_.reset();
    return passes_;
  }

  void Log(const SharedPass* pass) {
    const std::lock_guard lock(mutex_);
    passes_.push_back(joined_.extract(pass).mapped());
  }

  int most_ = 0;
  std::latch held_{1};
  std::latch released_{1};
  std::mutex mutex_;
  std::map<const SharedPass*, std::string> joined_;
  std::vector<std::string> passes_;
  std::vector<std::string> finished_;
  std::unique_ptr<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, ATaskWaitsForThePassUnderWayUnlessItsOwnIsFull) {
  HoldAPass(/*threads=*/2, /*most=*/4);
  for (const char* name : {"a", "b", "c", "d", "e", "g"}) {
    Submit(name);
    Drain();
  }
  EXPECT_THAT(Finish(), ElementsAre("a b c d", "first", "e g"));
}

TEST_F(SchedulerTest, TasksShareAPassWhenEveryThreadIsBusy) {
  HoldAPass(/*threads=*/1, /*most=*/3);
  for (const char* name : {"a", "b", "c", "d", "e", "g"})
    Submit(name, name[0] == 'b' || name[0] == 'd');
  EXPECT_THAT(Finish(), ElementsAre("first", "a c e", "b d", "g"));
}

TEST_F(SchedulerTest, ClientsTakeTurnsInTheLineForAPass) {
  HoldAPass(/*threads=*/2, /*most=*/8);
  for (const char* name : {"a1", "a2", "a3", "b1", "b2"}) {
    Submit(name);
    for (int i = 0; i < 10; ++i) Drain();  // Newcomers go first, but not for long.
  }
  EXPECT_THAT(Finish(), ElementsAre("first", "a1 b1 a2 b2 a3"));
}

TEST_F(SchedulerTest, ATaskThatGivesUpDoesNotWaitForAPass) {
  HoldAPass(/*threads=*/2, /*most=*/4);
  Submit("a");
  const auto cancelled = Submit("b");
  Drain();
  scheduler_->Expedite(cancelled);
  Drain();
  EXPECT_THAT(finished_, ElementsAre("b"));
  EXPECT_THAT(Finish(), ElementsAre("first", "a"));
}

}  // namespace
}  // namespace sparsed
