#include "server/objects/store.h"

#include "kernels/ops/open_device.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using std::chrono::seconds;
using test::FailsFor;
using test::Named;

struct Thing {
  static constexpr ResourceKind kKind = {"thing", "thing", v1::ERROR_REASON_UPLOAD_NOT_FOUND};
};

struct Transfer {
  static constexpr ResourceKind kKind = {"transfer", "transfer", v1::ERROR_REASON_UPLOAD_NOT_FOUND,
                                         true};
};

auto IsGone(const std::string& why = "") {
  return FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, why);
}

class StoreTest : public testing::Test {
 protected:
  v1::ObjectRef Put(const std::string& name, const std::string& session = "") {
    Object object{.name = name};
    EXPECT_OK(store_.Publish({&object, 1}, session));
    v1::ObjectRef ref;
    ref.set_handle(object.handle);
    return ref;
  }
  absl::StatusOr<Object> Rename(const v1::ObjectRef& ref, const std::string& name,
                                const std::string& session) {
    return store_.Update(ref, {name, session}, *OpenDevice({}).value()->CreateStream().value());
  }
  void Wait(int time) {
    now_ += seconds(time);
    store_.Expire();
  }

  Clock::time_point now_;
  Store store_{{.objects = 4, .sessions = 2}, {.now = [this] { return now_; }}};
};

TEST_F(StoreTest, RebindingANameDeletesTheObjectThatHadIt) {
  const v1::ObjectRef first = Put("A");
  const v1::ObjectRef second = Put("A");
  EXPECT_EQ(store_.Find(Named("A"))->handle, second.handle());
  EXPECT_THAT(store_.Find(first), IsGone(R"(its name "A" was bound to another object)"));
}

TEST_F(StoreTest, AStaleHandleSaysWhatBecameOfItsObject) {
  const std::string brief = store_.OpenSession(seconds(1)).value();
  const std::string closing = store_.OpenSession(seconds(1)).value();
  const v1::ObjectRef deleted = Put("A");
  const v1::ObjectRef expired = Put("", brief);
  const v1::ObjectRef closed = Put("", closing);
  const v1::ObjectRef idle = Put("");
  ASSERT_OK(store_.Delete(deleted));
  ASSERT_OK(store_.CloseSession(closing));
  Wait(601);
  EXPECT_THAT(store_.Find(deleted), IsGone("it was deleted"));
  EXPECT_THAT(store_.Find(expired), IsGone("the lease of its session ran out"));
  EXPECT_THAT(store_.Find(closed), IsGone("its session was closed"));
  EXPECT_THAT(store_.Find(idle), IsGone("it lay unused"));
  EXPECT_THAT(Store({}).Find(idle), IsGone("the server has restarted"));
}

TEST_F(StoreTest, AFloodOfTemporariesPushesOutOnlyItsOwnKindOfReason) {
  const v1::ObjectRef rebound = Put("A");
  Put("A");
  const v1::ObjectRef first = Put("");
  store_.Drop(first.handle());
  for (size_t i = 0; i < RemovalLog::kCapacityPerCause; ++i) store_.Drop(Put("").handle());
  EXPECT_THAT(store_.Find(first), IsGone("too long ago"));
  EXPECT_THAT(store_.Find(rebound), IsGone("bound to another"));
}

TEST_F(StoreTest, DroppingSkipsWhatIsNamedOrGone) {
  const v1::ObjectRef unnamed = Put("");
  for (const std::string& handle : {Put("A").handle(), unnamed.handle(), unnamed.handle()}) {
    store_.Drop(handle);
  }
  EXPECT_THAT(store_.Find(unnamed), IsGone());
  EXPECT_OK(store_.Find(Named("A")));
}

TEST_F(StoreTest, RenamingMovesTheName) {
  const v1::ObjectRef a = Put("A");
  const v1::ObjectRef b = Put("B");
  ASSERT_OK(Rename(Named("A"), "A", ""));
  ASSERT_OK(Rename(Named("A"), "B", ""));
  EXPECT_THAT(store_.Find(Named("A")), IsGone());
  EXPECT_THAT(store_.Find(b), IsGone());
  EXPECT_EQ(store_.Find(Named("B"))->handle, a.handle());
}

TEST_F(StoreTest, AHandleFromAnotherStartIsNeverSomeoneElsesObject) {
  Store other({});
  Object object;
  ASSERT_OK(other.Publish({&object, 1}, ""));
  EXPECT_THAT(other.Find(Put("")),
              FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, "not from this server"));
  v1::ObjectRef ref;
  for (const char* junk : {"", "-", "obj:", "obj:-99999999999999999999999", "A"}) {
    ref.set_handle(junk);
    EXPECT_THAT(store_.Find(ref), IsGone());
  }
}

TEST_F(StoreTest, AHandleGivesAwayNoSessionOrResource) {
  const std::string session = store_.OpenSession(seconds(1)).value();
  const std::string thing = store_.Hold(std::make_shared<Thing>(), session).value();
  const std::string handle = Put("").handle();
  const std::string token = handle.substr(3, handle.rfind('-') - 3);
  EXPECT_FALSE(store_.KeepAlive("session" + token + session.substr(session.rfind('-'))).ok());
  EXPECT_FALSE(store_.Lookup<Thing>("thing" + token + thing.substr(thing.rfind('-'))).ok());
}

TEST_F(StoreTest, AnUnnamedObjectExpiresOnlyWhenIdle) {
  const v1::ObjectRef used = Put("");
  const v1::ObjectRef idle = Put("");
  Put("named");
  Wait(599);
  ASSERT_OK(store_.Find(used));
  Wait(2);
  EXPECT_THAT(store_.Find(idle), IsGone());
  EXPECT_OK(store_.Find(used));
  Wait(100'000);
  EXPECT_EQ(store_.counts().objects, 1);
}

TEST_F(StoreTest, ASessionKeepsWhatItOwnsUntilItsLeaseRunsOut) {
  const std::string session = store_.OpenSession(seconds(1000)).value();
  const v1::ObjectRef unnamed = Put("", session);
  const v1::ObjectRef named_later = Put("", session);
  const v1::ObjectRef unnamed_later = Put("B");
  const std::string thing = store_.Hold(std::make_shared<Thing>(), session).value();
  ASSERT_OK(Rename(named_later, "A", ""));
  ASSERT_OK(Rename(unnamed_later, "", session));
  Wait(999);
  ASSERT_OK(store_.KeepAlive(session));
  Wait(999);
  EXPECT_OK(store_.Find(unnamed));
  EXPECT_OK(store_.Lookup<Thing>(thing));
  Wait(2);
  EXPECT_EQ(store_.counts().objects, 1);
  EXPECT_OK(store_.Find(Named("A")));
  EXPECT_FALSE(store_.Lookup<Thing>(thing).ok());
  EXPECT_THAT(store_.KeepAlive(session), FailsFor(v1::ERROR_REASON_SESSION_NOT_FOUND, "lease"));
}

TEST_F(StoreTest, ATransferThatStallsIsDroppedWhileItsSessionLives) {
  const std::string session = store_.OpenSession(seconds(1000)).value();
  const std::string id = store_.Hold(std::make_shared<Transfer>(), session).value();
  Wait(59);
  ASSERT_OK(store_.Lookup<Transfer>(id));
  Wait(61);
  EXPECT_THAT(store_.Lookup<Transfer>(id),
              FailsFor(v1::ERROR_REASON_UPLOAD_NOT_FOUND, "--max-stall-seconds"));
  EXPECT_OK(store_.CloseSession(session));
}

TEST_F(StoreTest, PublishesAllOrNothingAtTheLimit) {
  const v1::ObjectRef a = Put("A");
  std::vector<Object> five = {{.name = "A"}, {}, {}, {}, {}};
  EXPECT_THAT(store_.Publish(five, ""), FailsFor(v1::ERROR_REASON_LIMIT_REACHED, "--max-objects"));
  EXPECT_EQ(store_.Find(Named("A"))->handle, a.handle());
  five.pop_back();
  EXPECT_OK(store_.Publish(five, ""));
}

TEST_F(StoreTest, RefusesALongNameAndTooManySessions) {
  EXPECT_OK(store_.CheckName(std::string(255, 'a')));
  EXPECT_THAT(Rename(Put(""), std::string(256, 'a'), ""),
              FailsFor(v1::ERROR_REASON_REQUEST_TOO_LARGE, "--max-name-bytes"));
  ASSERT_OK(store_.OpenSession(seconds(1)));
  ASSERT_OK(store_.OpenSession(seconds(1)));
  EXPECT_THAT(store_.OpenSession(seconds(1)),
              FailsFor(v1::ERROR_REASON_LIMIT_REACHED, "--max-sessions"));
}

TEST_F(StoreTest, PagingSurvivesDeletesBetweenPages) {
  for (const char* name : {"a", "b", "c", "d"}) Put(name);
  const Store::Page first = store_.List("", 2).value();
  ASSERT_OK(store_.Delete(Named("a")));
  ASSERT_OK(store_.Delete(Named("c")));
  const Store::Page second = store_.List(first.next_token, 2).value();
  ASSERT_EQ(second.objects.size(), 1);
  EXPECT_EQ(second.objects[0].name, "d");
  EXPECT_EQ(second.next_token, "");
  EXPECT_THAT(store_.List("junk", 2), test::IsInvalid("page token"));
}

TEST_F(StoreTest, ANameInAMessageStaysText) {
  EXPECT_THAT(store_.Find(Named("a\n\x1b[2J")),
              FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, R"("a\n\x1b[2J")"));
}

}  // namespace
}  // namespace sparsed
