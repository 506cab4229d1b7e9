#include <fcntl.h>

#include <fstream>
#include <random>
#include <thread>

#include "server/objects/outgoing.h"
#include "server/persist/sha256.h"
#include "server/persist/stored_header.h"
#include "tests/server/fixture.h"
#include "tests/support/files.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;
using test::Dense;
using test::FailsFor;
using test::Named;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

constexpr char kMapped[] =
    R"(sparse { format: SPARSE_FORMAT_COO rows: 2 columns: 3 keep_mapping: true
  row_indices { numbers: [1, 0, 1] } column_indices { numbers: [2, 1, 2] }
  values { numbers: [1, 2, 4] } })";

class PersistenceTest : public test::ServerTest {
 protected:
  void SetUp() override { Reboot(); }
  void Reboot() { Boot({}, 1 << 20, 0, folder_.path()); }

  void Persist(const std::string& name, const std::string& contents) {
    ASSERT_OK(Upload(name, contents));
    ASSERT_OK(Update(name, {.persist = true}));
  }
  absl::StatusOr<Object> Update(const std::string& name, const Store::Change& change) {
    return store_->Update(Named(name), change, stream());
  }
  absl::Status Fetch(const std::string& name) {
    SPARSED_ASSIGN_OR_RETURN(const Object object, Find(name));
    return object.storage->Fetch(stream()).status();
  }
  std::string Everything(const std::string& name) {
    const ObjectStorage::Use use = Find(name).value().storage->Fetch(stream()).value();
    return ContentsOf(use.value(), false, stream()).value().SerializeAsString();
  }

  std::vector<std::string> Names() {
    const Store::Page page = store_->List("", 100).value();
    std::vector<std::string> names;
    std::ranges::transform(page.objects, std::back_inserter(names), &Object::name);
    return names;
  }
  std::vector<fs::path> Files(const char* in = "objects") const {
    return {fs::directory_iterator(folder_.path() / in), {}};
  }
  static std::string BytesOf(const fs::path& path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  static void Overwrite(const fs::path& path, const std::string& bytes) {
    std::ofstream(path) << bytes;
  }
  static std::string WithRightChecksum(std::string bytes) {
    bytes.replace(kChecksumOffset, Sha256::kDigits, Sha256::kDigits, '0');
    return bytes.replace(kChecksumOffset, Sha256::kDigits, Sha256().Add(bytes).Finish());
  }

  test::ScratchFolder folder_;
};

TEST_P(PersistenceTest, EveryKindComesBackWithItsBitsAndOnlyOnFirstUse) {
  const std::map<std::string, std::string> objects = {
      {"scalar", Dense({}, {0.1})},
      {"empty", Dense({3, 0}, {}, "I32")},
      {"../batch\n\"sha256\":\"\xc3\xa9", Dense({2, 1, 3}, {1, 2, 3, 4, 5, 6}, "BF16")},
      {"mask", Dense({3}, {1, 0, 1}, "BOOL")},
      {"wide",
       "dense { shape: 2 values { dtype: D_TYPE_I64 integers: [9223372036854775807, -3] } }"},
      {"no entries", "sparse { format: SPARSE_FORMAT_COO rows: 2 columns: 0 }"},
      {"mapped", kMapped},
      {"blocks",
       fmt::format(R"(sparse {{ format: SPARSE_FORMAT_BSR rows: 7 columns: 12 block_size: 8
         keep_mapping: true offsets {{ numbers: [0, 2] }} column_indices {{ numbers: [1, 0] }}
         values {{ dtype: D_TYPE_F16 numbers: {} }} }})",
                   test::Numbers(128, 3))}};
  std::map<std::string, std::pair<ValueType, std::string>> before;
  for (const auto& [name, contents] : objects) {
    Persist(name, contents);
    before[name] = {Find(name)->value.type(), Everything(name)};
  }
  ASSERT_OK(Upload("passing", Dense({}, {1})));
  std::vector<std::string> names = Names();
  names.pop_back();

  Reboot();
  EXPECT_EQ(Names(), names);
  EXPECT_EQ(device_->budget().used(), 0);
  for (const auto& [name, expected] : before) {
    EXPECT_EQ(InfoOf(Find(name).value()).location(), v1::LOCATION_DISK);
    EXPECT_EQ(Everything(name), expected.second) << name;
    EXPECT_TRUE(Find(name)->value.type() == expected.first) << name;
  }
  EXPECT_THAT(Compute("with_values { a { name: 'mapped' } order: VALUE_ORDER_AS_UPLOADED values {" +
                      Dense({3}, {10, 20, 40}) + "} }"),
              ElementsAre(20, 50));
}

TEST_P(PersistenceTest, AComputedPatternIsStillComputedAfterARestart) {
  Persist("A", kMapped);
  ASSERT_OK(Execute("steps { transpose { a { name: 'A' } } outputs { name: 'T' persist: true } }"));
  ASSERT_TRUE(InfoOf(Find("T").value()).computed());
  Reboot();
  EXPECT_FALSE(InfoOf(Find("A").value()).computed());
  EXPECT_TRUE(InfoOf(Find("T").value()).computed());
  EXPECT_THAT(Read("T"), ElementsAre(2, 5));
  EXPECT_TRUE(Find("T")->value.type().order.computed);
}

TEST_P(PersistenceTest, WhateverTakesAPersistentNameIsPersistent) {
  for (const char* name : {"put", "batch", "renamed"}) Persist(name, Dense({}, {1}));
  Reboot();
  ASSERT_OK(Upload("put", Dense({}, {2})));
  ASSERT_OK(
      Execute("steps { fill { value: 3 } outputs { name: 'batch' } outputs { name: 'new' } }"));
  ASSERT_OK(Upload("other", Dense({}, {4})));
  ASSERT_OK(Update("other", {.name = "renamed"}));
  EXPECT_THAT(Files(), SizeIs(3));
  EXPECT_EQ(store_->CountTransientNames(), 1);
  Reboot();
  EXPECT_THAT(Names(), ElementsAre("put", "batch", "renamed"));
  EXPECT_THAT((std::array{Read("put")[0], Read("batch")[0], Read("renamed")[0]}),
              ElementsAre(2, 3, 4));
}

TEST_P(PersistenceTest, ARequestCanEndANamesPersistence) {
  for (const char* name : {"batch", "renamed", "unnamed", "unmarked", "deleted", "old"}) {
    Persist(name, Dense({}, {1}));
  }
  Reboot();
  ASSERT_OK(Execute("steps { fill { value: 2 } outputs { name: 'batch' persist: false } }"));
  ASSERT_OK(Upload("other", Dense({}, {2})));
  EXPECT_FALSE(Update("other", {.name = "renamed", .persist = false})->persistent);
  EXPECT_FALSE(Update("unnamed", {.name = ""})->persistent);
  EXPECT_FALSE(Update("unmarked", {.persist = false})->persistent);
  ASSERT_OK(store_->Delete(Named("deleted")));
  EXPECT_FALSE(Upload("deleted", Dense({}, {2}))->persistent);
  EXPECT_TRUE(Update("old", {.name = "new"})->persistent);
  EXPECT_THAT(Read("unmarked"), ElementsAre(1));
  EXPECT_THAT(Files(), SizeIs(1));
  Reboot();
  EXPECT_THAT(Names(), ElementsAre("new"));
}

TEST_P(PersistenceTest, AVersionIsKeptWithTheObject) {
  Persist("a", Dense({}, {1}));
  ASSERT_OK(Update("a", {.version = "first"}));
  ASSERT_OK(Update("a", {.name = "b"}));
  EXPECT_THAT(Update("b", {.version = std::string(256, 'v')}), test::IsInvalid("at most 255"));
  Reboot();
  EXPECT_EQ(InfoOf(Find("b").value()).version(), "first");
  EXPECT_EQ(Upload("b", Dense({}, {1}))->revision.version, "");
}

TEST_P(PersistenceTest, ACallerThatHasGivenUpChangesNothing) {
  Persist("a", Dense({}, {1}));
  ASSERT_OK(Upload("b", Dense({}, {2})));
  const std::string before = Snapshot();
  const auto gone = [] { return absl::CancelledError(); };
  bool asked = false;
  const auto goes = [&] { return std::exchange(asked, true) ? gone() : absl::OkStatus(); };
  Object object{.name = "a", .value = Find("b")->value};
  for (const bool persist : {true, false}) {
    object.persist = persist;
    EXPECT_EQ(store_->Publish({&object, 1}, "", {.stream = &stream(), .wanted = gone}), gone());
  }
  EXPECT_EQ(store_->Update(Named("b"), {.name = "a", .persist = true}, stream(), goes).status(),
            gone());
  EXPECT_EQ(store_->Delete(Named("a"), false, gone), gone());
  EXPECT_EQ(Snapshot(), before);
  EXPECT_THAT(Files(), SizeIs(1));
}

TEST_P(PersistenceTest, TwoCallsThatPersistOneObjectBothSucceed) {
  ASSERT_OK(Upload("a", Dense({}, {1})));
  for (int round = 0; round < 10; ++round) {
    const auto persist = [&] {
      EXPECT_OK(store_->Update(Named("a"), {.persist = true}, *device_->CreateStream().value()));
    };
    std::jthread other(persist);
    persist();
    other.join();
    EXPECT_THAT(Files(), SizeIs(1));
    ASSERT_OK(Update("a", {.persist = false}));
  }
}

TEST_P(PersistenceTest, AnObjectWhoseSessionEndsAsItIsPersistedCountsOnce) {
  for (int round = 0; round < 20; ++round) {
    const std::string session = store_->OpenSession(std::chrono::hours(1)).value();
    v1::ObjectRef ref;
    ref.set_handle(Upload("", Dense({}, {1}), session).value().handle);
    // The second question comes just before the commit.
    std::jthread closer;
    const auto close_soon = [&, asked = 0]() mutable {
      if (++asked == 2) closer = std::jthread([&] { EXPECT_OK(store_->CloseSession(session)); });
      return absl::OkStatus();
    };
    if (store_->Update(ref, {.name = "a", .persist = true}, stream(), close_soon).ok()) {
      ASSERT_OK(store_->Delete(Named("a")));
    }
  }
  EXPECT_EQ(*store_->usage(), 0);
}

TEST_P(PersistenceTest, WhatIsNoFileIsSetAside) {
  Persist("a", Dense({}, {1}));
  fs::create_symlink("nowhere", folder_.path() / "objects/link.safetensors");
  fs::create_directory(folder_.path() / "objects/folder.safetensors");
  Reboot();
  EXPECT_THAT(Names(), ElementsAre("a"));
  EXPECT_THAT(Files("damaged"), SizeIs(2));
}

TEST_P(PersistenceTest, AFileThatAnotherSaysItReplacesNoLongerCounts) {
  Persist("old", Dense({}, {1}));
  const fs::path path = Files().at(0);
  const std::string bytes = BytesOf(path);
  const std::string id = ReadStoredHeader(Descriptor(open(path.c_str(), O_RDONLY))).value().id;
  TearDown();
  {
    const auto folder = DataDir::Open(folder_.path()).value();
    Open(GetParam(), 1 << 20);
    const Value value({}, Put(test::Numbers{1}));
    const auto staged = folder->Stage({kDefaultNamespace, "new", "", id}, value, stream()).value();
    ASSERT_OK(folder->Commit({staged}, {}));
  }
  ASSERT_EQ(BytesOf(path), bytes);
  Reboot();
  EXPECT_THAT(Names(), ElementsAre("new"));
  EXPECT_THAT(Files(), SizeIs(1));
  Persist("old", Dense({}, {1}));
  Reboot();
  EXPECT_THAT(Names(), ElementsAre("new", "old"));
}

TEST_P(PersistenceTest, ARequestKeepsItsObjectThoughTheFileIsReplacedOrDeleted) {
  Persist("a", Dense({}, {1}));
  Persist("b", Dense({}, {2}));
  Reboot();
  Object a = Find("a").value();
  Object b = Find("b").value();
  Object other{.name = "a", .value = {{}, Put(test::Numbers{3})}};
  ASSERT_OK(store_->Publish({&other, 1}, "", {.stream = &stream()}));
  ASSERT_OK(store_->Delete(Named("b")));
  EXPECT_THAT(Get(a.storage->Fetch(stream())->value().values()), ElementsAre(1));
  EXPECT_THAT(Get(b.storage->Fetch(stream())->value().values()), ElementsAre(2));
  a = b = {};
  EXPECT_THAT(Files(), SizeIs(1));
}

TEST_P(PersistenceTest, NoDamageIsEverServedAndTheOtherObjectsStay) {
  Persist("A", kMapped);
  const fs::path path = Files().at(0);
  const std::string sound = BytesOf(path);
  Persist("other", Dense({}, {7}));
  TearDown();
  for (size_t at = 0; at < 2 * sound.size(); ++at) {
    std::string bytes = at < sound.size() ? sound : sound.substr(0, at - sound.size());
    if (at < sound.size()) bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 8));
    Overwrite(path, bytes);
    const auto spaces = Namespaces::Open({}, nullptr, folder_.path()).value();
    Store& store = (*spaces)[kDefaultNamespace];
    if (const absl::StatusOr<Object> a = store.Find(Named("A")); a.ok()) {
      ASSERT_THAT(a->storage->Fetch(stream()), FailsFor(v1::ERROR_REASON_OBJECT_DAMAGED, "\"A\""));
    }
    ASSERT_EQ(store.counts().objects, 1) << at;
    ASSERT_EQ(spaces->damaged_files(), 1);
    ASSERT_EQ(BytesOf(Files("damaged").at(0)), bytes);
    fs::remove(Files("damaged").at(0));
  }
  Reboot();
  EXPECT_THAT(Read("other"), ElementsAre(7));
}

TEST_P(PersistenceTest, ABadIndexUnderARightChecksumNeverReachesAKernel) {
  Persist("A", kMapped);
  const fs::path path = Files().at(0);
  const std::string sound = BytesOf(path);
  // The file ends with 3 offsets, 2 columns, and the map's 3 places and 3 starts, of 4 bytes each.
  for (size_t element = 1; element <= 11; ++element) {
    std::string bytes = sound;
    bytes[bytes.size() - 4 * element] = 9;
    Overwrite(path, WithRightChecksum(bytes));
    Reboot();
    EXPECT_THAT(Execute("steps { values { a { name: 'A' } } }"),
                FailsFor(v1::ERROR_REASON_OBJECT_DAMAGED, "is damaged"));
    EXPECT_THAT(Names(), IsEmpty());
  }
}

TEST_P(PersistenceTest, AnExtentThatIsNoCountIsNotCutToFit) {
  Persist("A", kMapped);
  const std::string sound = BytesOf(Files().at(0)).substr(sizeof(uint64_t));
  const std::string header = sound.substr(0, sound.find("]}}") + 3);
  ASSERT_OK(ParseHeader(header));
  // The matrix's columns, and the length of its offsets.
  for (const std::string_view end : {R"(3]")", "3]}"}) {
    for (const char* more : {".5", "e19", "0000000000000000000"}) {
      std::string changed = header;
      changed.insert(changed.find(end) + 1, more);
      EXPECT_THAT(ParseHeader(changed), test::IsInvalid("not a list of counts")) << changed;
    }
  }
}

TEST_P(PersistenceTest, AFileThatVanishesIsReported) {
  Persist("a", Dense({}, {1}));
  Reboot();
  fs::remove(Files().at(0));
  EXPECT_THAT(Fetch("a"), FailsFor(v1::ERROR_REASON_OBJECT_DAMAGED, "missing"));
  Persist("a", Dense({}, {2}));
}

TEST_P(PersistenceTest, AFileOfALaterVersionStopsTheStartAndIsLeftAlone) {
  Persist("a", Dense({}, {1}));
  TearDown();
  const fs::path path = Files().at(0);
  std::string bytes = BytesOf(path);
  bytes.replace(bytes.find(R"(version":"1")"), 12, R"(version":"2")");
  Overwrite(path, WithRightChecksum(bytes));
  EXPECT_THAT(Namespaces::Open({}, nullptr, folder_.path()),
              FailsFor(v1::ERROR_REASON_NOT_OFFERED, "format version \"2\""));
  EXPECT_THAT(Files(), ElementsAre(path));
}

TEST_P(PersistenceTest, OneNameIsAnotherFileInEachNamespace) {
  Persist("a", Dense({}, {1}));
  store_ = &(*namespaces_)["other"];
  Persist("a", Dense({}, {2}));
  Reboot();
  EXPECT_THAT(Read("a"), ElementsAre(1));
  store_ = &(*namespaces_)["other"];
  EXPECT_THAT(Read("a"), ElementsAre(2));
}

TEST_P(PersistenceTest, APersistentObjectMakesRoomWithoutHostMemory) {
  Persist("a", Dense({}, {1}));
  ASSERT_OK(Execute("steps { fill { shape: 131072 } }"));
  EXPECT_EQ(Find("a")->location, v1::LOCATION_DISK);
  EXPECT_THAT(Read("a"), ElementsAre(1));
}

TEST_P(PersistenceTest, NeedsANameAndADirectoryOfItsOwn) {
  ASSERT_OK(Upload("a", Dense({}, {1})));
  EXPECT_THAT(Update("a", {.name = "", .persist = true}), test::IsInvalid("needs a name"));
  EXPECT_THAT(Execute("steps { fill {} outputs { keep: true persist: true } }"),
              test::IsInvalid("needs a name"));
  EXPECT_THAT(Namespaces::Open({}, nullptr, folder_.path()).status().message(),
              testing::HasSubstr("another sparsed is using it"));
  Restart({});
  EXPECT_THAT(Update("x", {.name = "y", .persist = true}),
              FailsFor(v1::ERROR_REASON_NOT_OFFERED, "--data-dir"));
  EXPECT_THAT(Names(), ElementsAre("A", "x"));
}

TEST_P(PersistenceTest, RacingWritersLeaveTheDiskAsTheyLeaveTheStore) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      std::mt19937 random(thread);
      const auto own = device_->CreateStream().value();
      const auto any_name = [&] { return std::to_string(random() % 3); };
      for (int round = 0; round < 60; ++round) {
        const std::string name = any_name();
        switch (random() % 5) {
          case 0: Upload(name, Dense({}, {100.0 * thread + round})).IgnoreError(); [[fallthrough]];
          case 1: store_->Update(Named(name), {.persist = true}, *own).IgnoreError(); break;
          case 2: store_->Update(Named(name), {.name = any_name()}, *own).IgnoreError(); break;
          case 3: store_->Delete(Named(name)).IgnoreError(); break;
          default: Upload(name, Dense({}, {-1.0 * round})).IgnoreError();
        }
      }
      Upload(any_name(), Dense({}, {0.5})).IgnoreError();
      store_->Update(Named(any_name()), {.persist = true}, *own).IgnoreError();
    });
  }
  threads.clear();
  const auto persistent = [&] {
    std::map<std::string, test::Numbers> all;
    for (const std::string& name : Names()) {
      if (Find(name)->persistent) all[name] = Read(name);
    }
    return all;
  };
  const auto before = persistent();
  EXPECT_THAT(Files(), SizeIs(before.size()));
  Reboot();
  EXPECT_EQ(persistent(), before);
}

SPARSED_ON_EACH_BACKEND(PersistenceTest);

}  // namespace
}  // namespace sparsed
