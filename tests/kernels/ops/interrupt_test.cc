// The CPU's kernels under InterruptWhen. Checks are counted, so nothing depends on time.
#include <atomic>

#include "kernels/core/parallel.h"
#include "kernels/ops/blocksparse.h"
#include "kernels/ops/cholesky.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/matmul.h"
#include "kernels/ops/spgemm.h"
#include "kernels/ops/spmv.h"
#include "tests/support/device.h"

namespace sparsed {
namespace {

constexpr int64_t kOrder = 128;

class InterruptTest : public test::DeviceFixture {
 protected:
  void SetUp() override { Open(Backend::kCpu); }

  // `run` checks at least `least` times, and whichever check fails first, it fails, and
  // gives its memory back.
  void ExpectStopsAtAnyPoint(int64_t least, absl::FunctionRef<absl::Status()> run) {
    std::atomic<int64_t> checks = 0;
    int64_t allowed = INT64_MAX;
    const auto check = [&] {
      return checks++ < allowed ? absl::OkStatus() : absl::CancelledError("stop");
    };
    const InterruptWhen interruption(check);
    const int64_t before = device_->budget().used();
    ASSERT_OK(run());
    const int64_t all = checks;
    ASSERT_GE(all, least);
    // With several threads the count differs a little between runs, but not by half.
    for (const int64_t fifths : {0, 1, 2}) {
      checks = 0;
      allowed = all * fifths / 5;
      EXPECT_THAT(run(), test::Fails(absl::StatusCode::kCancelled, "stop")) << allowed;
      EXPECT_EQ(device_->budget().used(), before);
    }
  }

  DeviceArray Ones(int64_t size) const { return Put(std::vector<float>(size, 1)); }

  // Its first `full_rows` rows have every entry, and the others none.
  Csr Full(int64_t rows, int64_t columns, int64_t full_rows) const {
    std::vector<int32_t> offsets(rows + 1);
    for (int64_t row = 0; row <= rows; ++row) {
      offsets[row] = static_cast<int32_t>(std::min(row, full_rows) * columns);
    }
    std::vector<int32_t> indices(full_rows * columns);
    for (int64_t at = 0; at < std::ssize(indices); ++at) {
      indices[at] = static_cast<int32_t>(at % columns);
    }
    return {{rows, columns, Put(offsets), Put(indices)}, Ones(full_rows * columns)};
  }
};

TEST_F(InterruptTest, ALoopStartsNoRangeOnceItIsInterrupted) {
  std::atomic<int64_t> started = 0;
  const auto check = [&] { return started < 10 ? absl::OkStatus() : absl::CancelledError("stop"); };
  const auto loop = [&] { return InterruptibleFor(1000, 1, [&](int64_t, int64_t) { ++started; }); };
  {
    const InterruptWhen interruption(check);
    EXPECT_THAT(loop(), test::Fails(absl::StatusCode::kCancelled, "stop"));
    EXPECT_LT(started, 10 + CoreCount());

    std::atomic<int64_t> covered = 0;
    ParallelFor(1000, 1, [&](int64_t begin, int64_t end) { covered += end - begin; });
    EXPECT_EQ(covered, 1000);
  }
  started = 0;
  EXPECT_OK(loop());
  EXPECT_EQ(started, 1000);
}

TEST_F(InterruptTest, StopsASparseProduct) {
  const Csr a = Full(32, kOrder, 32);
  const Csr b = Full(kOrder, kOrder, kOrder);
  ExpectStopsAtAnyPoint(90, [&] { return Spgemm(a, b, stream()).status(); });
}

TEST_F(InterruptTest, StopsASparseProductWhoseWorkLiesInAFewRows) {
  const Csr a = Full(1024, 1024, 32);
  const Csr b = Full(1024, 1024, 64);
  ExpectStopsAtAnyPoint(24, [&] { return Spgemm(a, b, stream()).status(); });
}

TEST_F(InterruptTest, StopsAProductWithManyVectors) {
  const Csr a = Full(kOrder, kOrder, kOrder);
  const DeviceArray x = Ones(kOrder * kOrder);
  const DeviceArray y = Ones(kOrder * kOrder);
  ASSERT_OK_AND_ASSIGN(const auto plan, PlanSpmv(a.pattern, stream()));
  ExpectStopsAtAnyPoint(30, [&] {
    return plan->Multiply({.values = a.values, .x = x, .y = y, .result = y, .width = kOrder},
                          stream());
  });
}

TEST_F(InterruptTest, StopsADenseProduct) {
  MatmulOperands operands{.rows = kOrder, .columns = kOrder, .depth = kOrder};
  operands.a = operands.b = Ones(kOrder * kOrder);
  operands.result = Ones(kOrder * kOrder);
  ExpectStopsAtAnyPoint(30, [&] { return Matmul(operands, stream()); });
}

TEST_F(InterruptTest, StopsTheBlockSparseProducts) {
  const BsrPattern pattern{kOrder, kOrder, 16, Full(8, 8, 8).pattern};
  ASSERT_OK_AND_ASSIGN(const auto plan, PlanBlockSparse(pattern, stream()));
  const DeviceArray x = Ones(kOrder * kOrder);
  const DeviceArray result = Ones(kOrder * kOrder);
  ExpectStopsAtAnyPoint(30, [&] {
    return plan->Bsmm({.values = x, .x = x, .result = result, .samples = kOrder}, stream());
  });
  ExpectStopsAtAnyPoint(30, [&] {
    return plan->Sddmm({.dy = x, .x = x, .result = result, .samples = kOrder}, stream());
  });
}

TEST_F(InterruptTest, StopsWithinTheInverseOfOneMatrix) {
  constexpr int64_t kLarge = 200;
  std::vector<float> identity(kLarge * kLarge);
  for (int64_t i = 0; i < kLarge; ++i) identity[i * kLarge + i] = 1;
  const CholeskyOperands operands{.count = 1,
                                  .layout = {.order = kLarge},
                                  .a = Put(identity),
                                  .result = Ones(kLarge * kLarge),
                                  .info = Put<int32_t>({0})};
  ExpectStopsAtAnyPoint(60, [&] { return Cholesky(operands, stream()); });
}

TEST_F(InterruptTest, StopsALoopOverElements) {
  const DeviceArray x = Ones(1 << 20);
  ExpectStopsAtAnyPoint(16, [&] { return Cast(x, DType::kF64, stream()).status(); });
  ExpectStopsAtAnyPoint(16, [&] { return Reduce(Reduction::kDot, x, x, stream()).status(); });
}

}  // namespace
}  // namespace sparsed
