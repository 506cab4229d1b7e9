#include "client/cpp/internal/retry.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>

#include "client/cpp/internal/execute.h"
#include "kernels/core/descriptor.h"
#include "tests/client/cpp/fixture.h"
#include "tests/support/files.h"

namespace sparsed {
namespace {

using namespace std::chrono_literals;
using test::NumbersOf;
using test::Vector;
using testing::ElementsAre;

const absl::Status kLost = absl::UnavailableError("Socket closed");
const absl::Status kUnsent = AsUnsent(absl::UnavailableError("Connection refused"));

bool IsRetried(const absl::Status& failure, RetryRule rule = {}) {
  return Retries(1h, {}).PauseAfter(failure, rule).has_value();
}

TEST(RetriesTest, SendAgainOnlyWhatIsSafe) {
  EXPECT_TRUE(IsRetried(kLost));
  EXPECT_FALSE(IsRetried(kLost, {.repeatable = false}));
  EXPECT_TRUE(IsRetried(kUnsent, {.repeatable = false}));
  EXPECT_FALSE(IsRetried(kUnsent, {.awaits_server = false}));
  EXPECT_TRUE(IsRetried(Error(v1::ERROR_REASON_QUEUE_FULL, ""), {false, false}));
  EXPECT_FALSE(IsRetried(Error(v1::ERROR_REASON_DEVICE_LOST, "")));
  EXPECT_FALSE(IsRetried(Error(v1::ERROR_REASON_OUT_OF_MEMORY, "")));
}

TEST(RetriesTest, BackOffWithinTheRetryTimeAndTheDeadline) {
  Retries retries(1h, {});
  for (const double most : {0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0, 1.0}) {
    EXPECT_NEAR(retries.PauseAfter(kLost, {})->count(), 0.75 * most, 0.25 * most);
  }
  EXPECT_FALSE(Retries(0s, {}).PauseAfter(kLost, {}));
  EXPECT_FALSE(Retries(1h, {.timeout = 5ms}).PauseAfter(kLost, {}));
}

TEST(RetriesTest, ABatchThatOnlyFetchesHasNoEffects) {
  BatchBuilder batch;
  const Operand x = batch.Fill({}, DType::kF64, 1);
  const auto effects = [&] {
    const BatchEffects found = EffectsOf(batch.request().steps());
    return std::pair(found.makes_objects, found.writes_regions);
  };
  batch.Fetch(x);
  EXPECT_EQ(effects(), std::pair(false, false));
  batch.WriteTo(x, {});
  EXPECT_EQ(effects(), std::pair(false, true));
  batch.Keep(x);
  EXPECT_EQ(effects(), std::pair(true, true));
}

// A server that comes back at the same address, and a client that stays.
class RestartTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Restart("the-first-token-of-two"));
    ASSERT_OK_AND_ASSIGN(
        client_, Client::Connect(server_->address(),
                                 {.credentials = {.token_file = Path("token")}, .retry = 60s}));
  }

  // A server that is asked to stop waits seconds for an idle client to notice.
  void Kill() {
    const Descriptor socket(::socket(AF_UNIX, SOCK_STREAM, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    Path("grpc").copy(address.sun_path, sizeof(address.sun_path) - 1);
    ASSERT_EQ(connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
    ucred peer{};
    socklen_t size = sizeof(peer);
    ASSERT_EQ(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), 0);
    siginfo_t state{};
    ASSERT_EQ(waitid(P_PID, peer.pid, &state, WEXITED | WNOHANG | WNOWAIT), 0) << "not our child";
    ASSERT_EQ(kill(peer.pid, SIGKILL), 0);
    server_.reset();
  }

  void Restart(const std::string& token) {
    if (server_ != nullptr) Kill();
    folder_.Write("token", token + "\n");
    folder_.Write("tokens", token + " team admin\n");
    ASSERT_OK_AND_ASSIGN(
        server_, PrivateServer::Start({.listen = "unix:" + Path("grpc"),
                                       .flags = {"--backend=cpu", "--data-dir=" + Path("data"),
                                                 "--tokens=" + Path("tokens")}}));
  }

  std::string Path(const std::string& name) const { return folder_.path() / name; }

  const test::ScratchFolder folder_;
  std::unique_ptr<PrivateServer> server_;
  std::optional<Client> client_;
};

TEST_F(RestartTest, AClientGoesOnWithANewSessionAndANewToken) {
  ASSERT_OK_AND_ASSIGN(const RemoteObject old,
                       client_->Upload(Vector({3, 4}), {.name = "x", .persist = true}));
  ASSERT_NO_FATAL_FAILURE(Restart("the-second-token-of-two"));
  BatchBuilder batch;
  const OutputKey norm = batch.Keep(batch.Norm(Named("x")));
  ASSERT_OK_AND_ASSIGN(const Results results, client_->Execute(batch));
  EXPECT_THAT(NumbersOf(client_->Download(results.Kept(norm).ref())), ElementsAre(5));
  EXPECT_EQ(ReasonOf(client_->Stat(old.ref()).status()), v1::ERROR_REASON_OBJECT_NOT_FOUND);
}

TEST_F(RestartTest, AnyCallMayBeTheFirstAfterwards) {
  ASSERT_OK(client_->Upload(Vector({1}), {"x"}));
  ASSERT_OK_AND_ASSIGN(const auto info,
                       client_->Update(ByName("x"), {.persist = true, .pin = true}));
  EXPECT_TRUE(info.persistent() && info.pinned());
  BatchBuilder batch;
  batch.Keep(batch.Norm(Named("x")));
  const std::function<absl::Status()> calls[] = {
      [&] { return client_->Upload(Vector({1})).status(); },
      [&] { return client_->Upload(Vector(std::vector<double>(1 << 19))).status(); },
      [&] { return client_->Prepare(batch).status(); },
      [&] { return client_->CreateRegion(8).status(); },
      [&] {
        const auto stream = client_->OpenStream();
        stream->Send(batch.request()).IgnoreError();
        return stream->Receive().status();
      },
      [&] { return client_->Rename(ByName("x"), "").status(); },
  };
  for (int i = 0; const auto& call : calls) {
    ASSERT_NO_FATAL_FAILURE(Restart("the-token-of-start-" + std::to_string(i++)));
    EXPECT_OK(call()) << i;
  }
}

TEST_F(RestartTest, AnUploadThatARestartCutsShortStartsOver) {
  const auto restart = [&, first = true](int64_t, int64_t) mutable {
    if (std::exchange(first, false)) Restart("the-first-token-of-two");
  };
  const std::vector<double> numbers(1 << 19, 7);
  ASSERT_OK(client_->Upload(Vector(numbers), {.name = "x", .progress = restart}));
  EXPECT_TRUE(NumbersOf(client_->Download(ByName("x"))) == numbers);
}

}  // namespace
}  // namespace sparsed
