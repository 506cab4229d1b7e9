// Ordered writes, as clients of several servers send them.
#include "tests/server/fixture.h"
#include "tests/support/files.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::Named;
using testing::ElementsAre;
using testing::SizeIs;

class RevisionTest : public test::ServerTest {
 protected:
  void SetUp() override { Reboot(); }
  void Reboot() { Boot({}, 1 << 20, 0, folder_.path()); }

  // Binds "v", and returns the name that the object has then.
  std::string Write(double value, const Revision& revision) {
    v1::ObjectRef ref;
    ref.set_handle(Upload("", Dense({}, {value})).value().handle);
    const Store::Change change{
        .name = "v", .persist = true, .version = revision.version, .sequence = revision.sequence};
    return store_->Update(ref, change, stream()).value().name;
  }

  test::ScratchFolder folder_;
};

TEST_P(RevisionTest, TheNewerWriteKeepsTheNameWhicheverComesFirstAlsoAfterARestart) {
  EXPECT_EQ(Write(1, {5, "b"}), "v");
  Reboot();
  EXPECT_EQ(store_->last_sequence(), 5);
  EXPECT_EQ(Write(2, {4, "z"}), "");
  EXPECT_EQ(Write(3, {5, "a"}), "");
  EXPECT_THAT(Read("v"), ElementsAre(1));
  EXPECT_EQ(Write(4, {5, "c"}), "v");
  Reboot();
  EXPECT_THAT(Read("v"), ElementsAre(4));
}

TEST_P(RevisionTest, ADeletionTakesOnlyAnOlderCopyAndHoldsOffALateWrite) {
  Write(1, {5, "b"});
  ASSERT_OK(store_->DeleteOlder("v", {5, "b"}));
  ASSERT_OK(Find("v"));
  ASSERT_OK(store_->DeleteOlder("v", {7, "a"}));
  EXPECT_THAT(store_->DeleteOlder("v", {6, "a"}), FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, ""));
  EXPECT_EQ(store_->last_sequence(), 7);
  EXPECT_EQ(Write(2, {6, "z"}), "");
  EXPECT_EQ(Write(3, {8, "a"}), "v");
}

TEST_P(RevisionTest, AVersionWithoutASequenceIsOlderThanAnyOrderedWrite) {
  Write(1, {0, std::string(32, 'f')});
  Reboot();
  EXPECT_EQ(Find("v")->revision.version, std::string(32, 'f'));
  EXPECT_EQ(Write(2, {1, "0"}), "v");
}

TEST_P(RevisionTest, AWriteWithoutAnOrderAlwaysTakesTheNameAndHasNoSequence) {
  Write(1, {5, "a"});
  EXPECT_EQ(store_->Update(Named("v"), {.pin = true}, stream())->revision, (Revision{5, "a"}));
  EXPECT_EQ(store_->Update(Named("v"), {.name = "w"}, stream())->revision, (Revision{0, "a"}));
  store_->DeleteOlder("v", {6, "a"}).IgnoreError();
  EXPECT_EQ(Upload("v", Dense({}, {2}))->revision, Revision());
  EXPECT_THAT(Read("v"), ElementsAre(2));
}

TEST_P(RevisionTest, TheServerVersionsTheOutputsOfAnOrderedBatch) {
  const std::string steps = "steps { fill {} outputs { name: 'v' } outputs { name: 'w' } }";
  ASSERT_OK(Execute(steps + "order { after: 9 persistent_names: 'w' }"));
  const Revision first = Find("w")->revision;
  EXPECT_EQ(first.sequence, 10);
  EXPECT_THAT(first.version, SizeIs(32));
  EXPECT_FALSE(Find("v")->persistent);
  Reboot();
  EXPECT_EQ(Find("w")->revision, first);
  ASSERT_OK(Execute(steps + "order { after: 3 }"));
  EXPECT_EQ(Find("w")->revision.sequence, 11);
  EXPECT_NE(Find("w")->revision.version, first.version);
}

TEST_P(RevisionTest, RefusesASequenceThatMakesNoSense) {
  Write(1, {1, "a"});
  const auto update = [&](const Store::Change& change) {
    return store_->Update(Named("v"), change, stream());
  };
  EXPECT_THAT(update({.name = "v", .sequence = 2}), test::IsInvalid("a name and a version"));
  EXPECT_THAT(update({.name = "v", .version = "", .sequence = -1}), test::IsInvalid("2^62"));
  EXPECT_THAT(store_->DeleteOlder("v", {INT64_MAX, ""}), test::IsInvalid("2^62"));
  EXPECT_THAT(
      Execute("steps { fill {} outputs { name: 'v' } } order { after: 4611686018427387904 }"),
      test::IsInvalid("2^62"));
  EXPECT_EQ(store_->last_sequence(), 1);
}

TEST(TombstonesTest, ForgetsTheLongestUntouchedAtItsCapacity) {
  Tombstones tombstones;
  for (const char* name : {"kept", "forgotten", "kept"}) tombstones.Add(name, {2, ""});
  for (size_t i = 1; i < Tombstones::kCapacity; ++i) tombstones.Add(std::to_string(i), {3, ""});
  EXPECT_TRUE(tombstones.HasNewer("kept", {1, ""}));
  EXPECT_FALSE(tombstones.HasNewer("forgotten", {1, ""}));
}

SPARSED_ON_EACH_BACKEND(RevisionTest);

}  // namespace
}  // namespace sparsed
