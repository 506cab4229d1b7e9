// Changes of several files, and what a start makes of those that a crash has interrupted.
#include <fcntl.h>

#include <fstream>

#include "tests/server/fixture.h"
#include "tests/support/files.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;
using test::Dense;
using test::FailsFor;
using test::Named;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

using State = std::map<std::string, double>;

class DataDirTest : public test::ServerTest {
 protected:
  void SetUp() override { Reboot(); }
  void Reboot() { Boot({}, 1 << 20, 0, folder_.path()); }

  // In one batch.
  Reply Persist(const State& state) {
    std::string steps;
    for (const auto& [name, value] : state) {
      steps += fmt::format(
          "steps {{ fill {{ value: {} }} outputs {{ name: '{}' persist: true }} }}", value, name);
    }
    return Execute(steps);
  }
  State Stored() {
    State state;
    const Store::Page page = store_->List("", 1000).value();
    for (const Object& object : page.objects) state[object.name] = Read(object.name).at(0);
    return state;
  }
  static std::vector<fs::path> FilesIn(const fs::path& folder) {
    return {fs::directory_iterator(folder), {}};
  }

  test::ScratchFolder folder_;
  const fs::path objects_ = folder_.path() / "objects";
};

TEST_P(DataDirTest, ACrashAfterAnyStepOfAChangeLeavesAllOfTheOldOrAllOfTheNew) {
  const State before = {{"a", 1}, {"b", 2}, {"gone", 3}};
  const State after = {{"a", 4}, {"b", 5}, {"added", 6}};
  const fs::path old_files = folder_.path() / "old";
  const fs::path new_files = folder_.path() / "new";
  ASSERT_OK(Persist(before));
  fs::copy(objects_, old_files);
  ASSERT_OK(Persist(after));
  ASSERT_OK(store_->Delete(Named("gone")));
  fs::copy(objects_, new_files);

  // -1 is before the journal is in place.
  for (int steps = -1; steps <= 4; ++steps) {
    TearDown();
    fs::remove_all(objects_);
    fs::copy(old_files, objects_);
    Journal::Change change;
    for (const fs::path& file : FilesIn(new_files)) {
      const std::string staged = file.stem().string().substr(0, 32) + ".partial";
      fs::copy(file, objects_ / staged);
      change.renames.emplace_back(staged, file.filename());
    }
    for (const fs::path& file : FilesIn(old_files)) {
      if (!fs::exists(new_files / file.filename())) change.removals.push_back(file.filename());
    }
    const Descriptor descriptor(open(objects_.c_str(), O_RDONLY));
    ASSERT_OK(Journal(objects_, descriptor).Begin(change));
    if (steps < 0) fs::rename(objects_ / Journal::kFileName, objects_ / "sparsed.journal.partial");
    if (steps > 0) fs::remove(objects_ / change.removals.at(0));
    for (int i = 0; i < steps - 1; ++i) {
      fs::rename(objects_ / change.renames.at(i).first, objects_ / change.renames.at(i).second);
    }
    Reboot();
    EXPECT_EQ(Stored(), steps < 0 ? before : after) << steps;
    EXPECT_THAT(FilesIn(objects_), SizeIs(3));
  }
}

TEST_P(DataDirTest, ADamagedJournalStopsTheStartAndChangesNothing) {
  ASSERT_OK(Persist({{"a", 1}}));
  TearDown();
  const std::string file = FilesIn(objects_).at(0).filename();
  std::ofstream(objects_ / Journal::kFileName) << "remove " << file << "\n";
  EXPECT_THAT(Namespaces::Open({}, nullptr, folder_.path()).status().message(),
              HasSubstr("sparsed.journal is damaged"));
  EXPECT_THAT(FilesIn(objects_), SizeIs(2));
}

TEST_P(DataDirTest, AChangeThatCannotBeginLeavesEveryName) {
  ASSERT_OK(Persist({{"a", 1}, {"b", 2}}));
  fs::create_directory(objects_ / "sparsed.journal.partial");
  EXPECT_THAT(Persist({{"a", 3}, {"b", 4}}), FailsFor(v1::ERROR_REASON_INTERNAL, "make a file"));
  EXPECT_EQ(Stored(), (State{{"a", 1}, {"b", 2}}));
  fs::remove(objects_ / "sparsed.journal.partial");
  ASSERT_OK(store_->Delete(Named("b")));
  Reboot();
  EXPECT_EQ(Stored(), (State{{"a", 1}}));
  EXPECT_THAT(FilesIn(objects_), SizeIs(1));
}

TEST_P(DataDirTest, ReplacedFilesThatRequestsHoldTakeNoDescriptor) {
  State state;
  for (int i = 0; i < 20; ++i) state[std::to_string(i)] = 1;
  ASSERT_OK(Persist(state));
  Reboot();
  Store::Page held = store_->List("", 1000).value();
  for (auto& [name, value] : state) value = 2;
  const size_t descriptors = FilesIn("/proc/self/fd").size();
  ASSERT_OK(Persist(state));
  EXPECT_LT(FilesIn("/proc/self/fd").size(), descriptors + 10);
  for (const Object& old : held.objects) {
    EXPECT_THAT(Get(old.storage->Fetch(stream()).value().value().values()), ElementsAre(1));
  }
  held = {};
  EXPECT_THAT(FilesIn(objects_), SizeIs(state.size()));
  EXPECT_EQ(Stored(), state);
}

TEST_P(DataDirTest, AStartDeletesOnlyThePartialFilesThatAServerMade) {
  ASSERT_OK(Persist({{"a", 1}}));
  const fs::path stored = FilesIn(objects_).at(0);
  const auto like_ours = [&](char digit) {
    return objects_ / (std::string(32, digit) + ".partial");
  };
  fs::copy(stored, like_ours('1'));
  std::ofstream(like_ours('2')) << "";
  std::ofstream(like_ours('3')) << std::string(100, '\0');
  const std::vector<fs::path> foreign = {objects_ / "notes.partial", like_ours('4'), like_ours('5'),
                                         like_ours('g')};
  fs::copy(stored, foreign[0]);
  std::ofstream(foreign[1]) << "short";
  std::ofstream(foreign[2]) << std::string(100, 'x');
  std::ofstream(foreign[3]) << "";
  Reboot();
  for (const fs::path& file : foreign) EXPECT_TRUE(fs::exists(file)) << file;
  EXPECT_THAT(FilesIn(objects_), SizeIs(1 + foreign.size()));
}

TEST_P(DataDirTest, NothingIsLostWhileTheDirectoryIsAway) {
  ASSERT_OK(Persist({{"a", 1}}));
  Reboot();
  const auto is_gone = FailsFor(v1::ERROR_REASON_INTERNAL, "the data directory is gone");
  fs::rename(objects_, folder_.path() / "away");
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(namespaces_->CheckDataDir(), is_gone);
    EXPECT_THAT(Upload("a", Dense({}, {2})), is_gone);
    EXPECT_THAT(store_->Delete(Named("a")), is_gone);
    EXPECT_THAT(Find("a")->storage->Fetch(stream()), is_gone);
    fs::create_directory(objects_);
  }
  fs::rename(folder_.path() / "away", objects_);
  EXPECT_OK(namespaces_->CheckDataDir());
  EXPECT_EQ(Stored(), (State{{"a", 1}}));
}

SPARSED_ON_EACH_BACKEND(DataDirTest);

}  // namespace
}  // namespace sparsed
