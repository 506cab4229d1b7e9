#include <future>
#include <numeric>

#include "tests/client/cpp/fixture.h"

namespace sparsed {
namespace {

using test::NumbersOf;
using test::Vector;
using testing::ElementsAre;

class ClientTest : public test::ClientFixture {
 protected:
  // 40 MB, which takes many chunks.
  void ExpectALargeMatrixComesBack() {
    constexpr int kRows = 2'000'003;
    std::vector<int64_t> offsets(kRows + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::vector<int32_t> columns(offsets.rbegin() + 1, offsets.rend());
    std::vector<double> values(offsets.begin() + 1, offsets.end());
    const HostSparse sent{SparseFormat::kCsr,       kRows, kRows,
                          HostArray::From(offsets), {},    HostArray::From(columns),
                          HostArray::From(values)};
    int64_t left = -1;
    const auto progress = [&](int64_t done, int64_t total) { left = total - done; };
    ASSERT_OK_AND_ASSIGN(const RemoteObject a, client_->Upload(sent, {.progress = progress}));
    EXPECT_EQ(left, 0);
    const auto back = std::get<HostSparse>(client_->Download(a.ref()).value());
    EXPECT_TRUE(std::ranges::equal(back.offsets.As<int32_t>(), offsets));
    EXPECT_TRUE(std::ranges::equal(back.column_indices.As<int32_t>(), columns));
    EXPECT_TRUE(std::ranges::equal(back.values.As<double>(), values));
  }
};

TEST_F(ClientTest, MovesALargeMatrixThroughARegion) { ExpectALargeMatrixComesBack(); }

TEST_F(ClientTest, MovesALargeMatrixOverGrpcWhenNoRegionCanBeHad) {
  ASSERT_NO_FATAL_FAILURE(Restart({"--max-region-bytes=1", "--max-message-bytes=1MB"}));
  ExpectALargeMatrixComesBack();
}

TEST_F(ClientTest, ReachesEveryOperation) {
  BatchBuilder b;
  const Operand x = b.Cast(b.Fill({2}, DType::kI32, 2), DType::kF64);
  const Operand squared =
      b.WithValues(Named("A"), b.Map(v1::FUNCTION_POWER, {b.Values(Named("A")), x}));
  const Operand sum = b.Select(b.Add(1, b.Transpose(squared), -1, Named("A")), v1::PART_LOWER, 2);
  const Operand second = b.Gather(b.Diagonal(sum), b.Fill({}, DType::kI32, 1));
  const Operand y = b.Axpby(second, x, b.Dot(x, x), b.Spmv(Named("A"), x, {.alpha = -1}));
  const OutputKey whole = b.Fetch(b.Sum(b.Reshape(y, {1, 2}), 0));
  const OutputKey norm = b.Fetch(b.Norm(y, v1::NORM_KIND_MAX));
  ASSERT_OK_AND_ASSIGN(const Results results, client_->Execute(b));
  EXPECT_THAT(NumbersOf(results.Fetched(whole)), ElementsAre(12 - 32, 12 - 48));
  EXPECT_THAT(NumbersOf(results.Fetched(norm)), ElementsAre(36));
}

TEST_F(ClientTest, FactorsAndSolves) {
  BatchBuilder b;
  const Operand a = b.Fill({1, 1}, DType::kF64, 4);
  const OutputKey key = b.Fetch(b.CholeskySolve(a, b.Cholesky(a)));
  EXPECT_THAT(NumbersOf(client_->Execute(b).value().Fetched(key)), ElementsAre(0.5));
}

TEST_F(ClientTest, OwnersFreeWhatHasNoName) {
  {
    const RemoteObject x = client_->Upload(Vector({1, 2})).value();
    BatchBuilder batch;
    const OutputKey y = batch.Keep(batch.Spmv(Named("A"), Resident(x)));
    const PreparedBatch prepared = client_->Prepare(batch).value();
    const RemoteObject kept = client_->Execute(RequestFor(prepared))->Kept(y);
    EXPECT_THAT(NumbersOf(client_->Download(kept.ref())), ElementsAre(2, 6));
    EXPECT_EQ(client_->List()->size(), 3);
  }
  EXPECT_EQ(client_->Info()->memory_used(), idle_memory_);
  ASSERT_OK(client_->Rename(client_->Upload(Vector({7}))->ref(), "named in time"));
  EXPECT_THAT(NumbersOf(client_->Download(ByName("named in time"))), ElementsAre(7));
}

TEST_F(ClientTest, RenewsItsLeaseAndClosesItsSession) {
  {
    const Client other =
        Client::Connect(server_->address(), {.lease = std::chrono::seconds(1)}).value();
    const RemoteObject x = other.Upload(Vector({1})).value();
    std::this_thread::sleep_for(std::chrono::milliseconds(1600));
    EXPECT_OK(client_->Stat(x.ref()));
    EXPECT_EQ(client_->Info()->sessions(), 2);
  }
  EXPECT_EQ(client_->Info()->sessions(), 1);
}

TEST_F(ClientTest, ListsPastOnePage) {
  BatchBuilder batch;
  const Operand one = batch.Fill({}, DType::kF32, 1);
  for (int i = 0; i < 1200; ++i) batch.Keep(one, std::to_string(i));
  ASSERT_OK(client_->Execute(batch));
  EXPECT_EQ(client_->List()->size(), 1201);
}

TEST_F(ClientTest, ErrorsCarryTheirCodeAndReason) {
  const absl::Status missing = client_->Delete(ByName("B"));
  EXPECT_TRUE(absl::IsNotFound(missing));
  EXPECT_EQ(ReasonOf(missing), v1::ERROR_REASON_OBJECT_NOT_FOUND);
  const absl::Status wordy = client_->Delete(ByName(std::string(100'000, '\x01')));
  EXPECT_EQ(ReasonOf(wordy), v1::ERROR_REASON_OBJECT_NOT_FOUND);
  EXPECT_LT(wordy.message().size(), 2000);
  EXPECT_THAT(Client::Connect(server_->address() + "-absent"),
              test::Fails(absl::StatusCode::kUnavailable, "cannot reach sparsed at unix:"));
}

TEST_F(ClientTest, CancellingOrTimingOutStopsTheBatchOnTheServer) {
  std::stop_source stop;
  auto reply =
      std::async([&] { return client_->Execute(Endless(), {.stop = stop.get_token()}).status(); });
  AwaitBusy();
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(reply.get()));
  AwaitIdle();
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      client_->Execute(Endless(), {std::chrono::milliseconds(30)}).status()));
  AwaitIdle();
  EXPECT_EQ(client_->List()->size(), 1);
}

TEST_F(ClientTest, AStreamRunsInOrderAndOutlivesAFailedBatch) {
  ASSERT_OK(client_->Upload(Vector({1, 1}), {"x"}));
  BatchBuilder good;
  const Operand y = good.Spmv(Named("A"), Named("x"));
  good.Keep(y, "x");
  const OutputKey fetched = good.Fetch(y);
  const auto stream = client_->OpenStream();
  for (int i = 0; i < 30; ++i)
    ASSERT_OK(stream->Send(i % 3 == 1 ? v1::ExecuteRequest() : good.request()));
  for (int i = 0, power = 0; i < 30; ++i) {
    const absl::StatusOr<Results> results = stream->Receive();
    ASSERT_EQ(ReasonOf(results.status()),
              i % 3 == 1 ? v1::ERROR_REASON_INVALID_REQUEST : v1::ERROR_REASON_UNSPECIFIED);
    if (!results.ok()) continue;
    ++power;
    EXPECT_THAT(NumbersOf(results->Fetched(fetched)),
                ElementsAre(std::pow(2, power), std::pow(3, power)));
  }
}

TEST_F(ClientTest, DroppingAStreamStopsItsBatches) {
  auto stream = client_->OpenStream();
  for (int i = 0; i < 3; ++i) ASSERT_OK(stream->Send(Endless().request()));
  AwaitBusy();
  stream.reset();
  AwaitIdle();
  EXPECT_EQ(client_->List()->size(), 1);
}

TEST_F(ClientTest, PassesXAndYThroughARegionOnEachRunOfAPreparedBatch) {
  ASSERT_OK_AND_ASSIGN(const RemoteRegion region, client_->CreateRegion(16));
  const std::span numbers(reinterpret_cast<double*>(region.bytes().data()), 2);
  std::ranges::fill(numbers, 1);
  BatchBuilder batch;
  const Operand once = batch.Spmv(Named("A"), InRegion(region, 0, DType::kF64, {2}));
  batch.WriteTo(batch.Spmv(Named("A"), once), region.Slice(0, 16));
  ASSERT_OK_AND_ASSIGN(const PreparedBatch prepared, client_->Prepare(batch));
  for (int run = 0; run < 3; ++run) ASSERT_OK(client_->Execute(RequestFor(prepared)));
  EXPECT_THAT(numbers, ElementsAre(64, 729));
}

TEST_F(ClientTest, DownloadsANameThatKeepsBeingRebound) {
  const auto fill = [&](double value) {
    BatchBuilder batch;
    batch.Keep(batch.Fill({1 << 20}, DType::kF64, value), "v");
    return client_->Execute(batch).status();
  };
  ASSERT_OK(fill(1));
  // The first chunk has come, and the others have not.
  const auto rebind = [&, first = true](int64_t, int64_t) mutable {
    EXPECT_TRUE(!std::exchange(first, false) || fill(2).ok());
  };
  EXPECT_EQ(std::ranges::count(NumbersOf(client_->Download(ByName("v"), rebind)), 2), 1 << 20);
}

}  // namespace
}  // namespace sparsed
