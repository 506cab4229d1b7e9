// The seams of the solver layer: any preconditioner, and sums across ranks.
#include "kernels/ops/dense.h"
#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

// Hides what kind of operator it is, so that a solver cannot fuse it.
class Opaque final : public LinearOperator {
 public:
  explicit Opaque(std::shared_ptr<const LinearOperator> inner) : inner_(std::move(inner)) {}

  int64_t rows() const override { return inner_->rows(); }
  int64_t bytes() const override { return inner_->bytes(); }
  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override {
    return inner_->Apply(x, result, width, stream);
  }

 private:
  const std::shared_ptr<const LinearOperator> inner_;
};

// One of four ranks that all have the same rows, and share no column.
class FourAlike final : public Communicator {
 public:
  absl::Status AllReduce(const DeviceArray& array, Stream& stream) override {
    const Shape shape = {array.size()};
    const MapOperand operands[] = {Broadcast(array, shape), {.number = 4}};
    const auto sums = Map(Function::kMultiply, operands, DType::kF64, shape, stream);
    return stream.Copy(array.data(), sums.value().data(), array.bytes());
  }
};

class LinearSystemTest : public CgTest {};

TEST_P(LinearSystemTest, AnyOperatorPreconditionsAsAFusedOneDoes) {
  const Rows a = Grid(41, 50, 0.5);
  Numbers b = Random(3 * a.size());
  for (size_t row = 0; row < a.size(); ++row) b[3 * row + 1] = 0;
  for (const int block_size : {1, 7}) {
    CgJob job{.columns = 3, .block_size = block_size};
    const CgResult fused = Solve(a, b, job);
    job.change = [](LinearSystem& system) {
      system.preconditioner = std::make_shared<Opaque>(system.preconditioner);
    };
    const CgResult called = Solve(a, b, job);
    EXPECT_EQ(called.algorithm, "cg-fused");
    EXPECT_EQ(called.summary.failures, 0);
    EXPECT_THAT(called.iterations, testing::Pointwise(testing::DoubleNear(1), fused.iterations));
    EXPECT_THAT(called.x, testing::Pointwise(testing::DoubleNear(10 * tolerance()), fused.x));
  }
}

TEST_P(LinearSystemTest, DecisionsAreMadeFromTheSumsOfAllRanks) {
  const Rows a = Grid(30, 30, 0.5);
  const Numbers b = Random(2 * a.size());
  CgJob job{.columns = 2};
  const CgResult alone = Solve(a, b, job);
  job.change = [](LinearSystem& system) { system.communicator = std::make_shared<FourAlike>(); };
  const auto solver = Start(a, b, job).value();
  while (!solver->done()) ASSERT_OK(solver->Advance(stream()));
  EXPECT_EQ(solver->summary().failures, 0);
  EXPECT_THAT(Get(solver->outputs().x),
              testing::Pointwise(testing::DoubleNear(10 * tolerance()), alone.x));
  // The history starts with ||b||, which four copies make twice as large.
  EXPECT_DOUBLE_EQ(Get(solver->outputs().history)[0], 2 * alone.history[0]);
}

SPARSED_ON_EACH_CG_ROUTE(LinearSystemTest);

}  // namespace
}  // namespace sparsed::test
