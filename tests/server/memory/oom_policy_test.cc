#include "server/memory/oom_policy.h"

#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "kernels/runtime/shortage.h"

namespace sparsed {
namespace {

absl::Status ShortBy(int64_t bytes) {
  absl::Status failure = absl::ResourceExhaustedError("short");
  SetShortfall(failure, bytes);
  return failure;
}

class OomPolicyTest : public testing::Test {
 protected:
  bool Retries(OomPolicy& policy, const absl::Status& failure,
               const OomPolicy::Progress& progress = {}) {
    policy.BeginAttempt();
    return policy.ShouldRetry(failure, progress, [&] { ++releases_; });
  }

  Contention contention_;
  OomPolicy policy_{contention_, std::chrono::hours(1)};
  std::optional<OomPolicy> rival_{std::in_place, contention_, std::chrono::hours(1)};
  int releases_ = 0;
};

TEST_F(OomPolicyTest, ARequestThatIsAloneFailsAtOnce) {
  EXPECT_FALSE(Retries(policy_, ShortBy(1)));
}

TEST_F(OomPolicyTest, AnAvoidableFailureEarnsOneFrugalAttemptOnceWaitingIsOfNoUse) {
  rival_->BeginAttempt();
  EXPECT_TRUE(Retries(policy_, Avoidable(ShortBy(1))));
  EXPECT_FALSE(policy_.frugal());
  rival_.reset();
  EXPECT_FALSE(Retries(policy_, Avoidable(absl::InternalError(""))));
  EXPECT_TRUE(Retries(policy_, Avoidable(absl::ResourceExhaustedError("past a quota"))));
  EXPECT_TRUE(policy_.frugal());
  EXPECT_FALSE(Retries(policy_, Avoidable(absl::ResourceExhaustedError("past a quota"))));
}

TEST_F(OomPolicyTest, ARivalThatCameAndWentEarnsOneMoreAttempt) {
  policy_.BeginAttempt();
  rival_->BeginAttempt();
  rival_.reset();
  EXPECT_TRUE(Retries(policy_, ShortBy(1)));
  EXPECT_FALSE(policy_.is_backing_off());
  EXPECT_FALSE(Retries(policy_, ShortBy(1)));
}

TEST_F(OomPolicyTest, RepeatsAStepWithoutReleasingAnything) {
  EXPECT_TRUE(Retries(policy_, ShortBy(1), {.can_repeat_step = true, .can_restart = false}));
  EXPECT_FALSE(Retries(policy_, absl::InternalError(""), {.can_repeat_step = true}));
  EXPECT_EQ(releases_, 0);
}

TEST_F(OomPolicyTest, RestartsOnlyWhatIsSafeCheapAndCouldFit) {
  rival_->BeginAttempt();
  EXPECT_FALSE(Retries(policy_, ShortBy(1), {.can_restart = false}));
  EXPECT_FALSE(Retries(policy_, ShortBy(1), {.work_done = std::chrono::minutes(1)}));
  EXPECT_FALSE(Retries(policy_, absl::ResourceExhaustedError("larger than the limit")));
  EXPECT_EQ(releases_, 0);
  EXPECT_TRUE(Retries(policy_, ShortBy(1)));
  EXPECT_EQ(releases_, 1);
}

TEST_F(OomPolicyTest, WaitsPastTheGracePeriodOnlyForMemoryThatOthersHold) {
  rival_->BeginAttempt();
  contention_.held_bytes = 100;
  OomPolicy hopeless(contention_, std::chrono::hours(1));
  OomPolicy impatient(contention_, std::chrono::seconds(1));
  const auto verdicts = [&] {
    return std::array{Retries(policy_, ShortBy(100)), Retries(hopeless, ShortBy(101)),
                      Retries(impatient, ShortBy(100))};
  };
  EXPECT_EQ(verdicts(), (std::array{true, true, true}));
  std::this_thread::sleep_for(std::chrono::seconds(2));
  EXPECT_EQ(verdicts(), (std::array{true, false, false}));
}

TEST_F(OomPolicyTest, BlockingWorkIsRepeatedUntilItFits) {
  rival_->BeginAttempt();
  contention_.held_bytes = 1;
  int attempts = 0;
  const auto attempt = [&] { return ++attempts < 3 ? ShortBy(1) : absl::OkStatus(); };
  EXPECT_TRUE(RetryOnOom(&contention_, attempt).ok());
  EXPECT_EQ(attempts, 3);
}

}  // namespace
}  // namespace sparsed
