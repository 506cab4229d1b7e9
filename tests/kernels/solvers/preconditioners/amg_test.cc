// Multigrid under conjugate gradient, whose fixture checks every residual on the host.
#include <numeric>
#include <set>

#include "kernels/core/status.h"
#include "kernels/runtime/memory_account.h"
#include "kernels/solvers/preconditioners/amg/builder.h"
#include "tests/kernels/solvers/cg_fixture.h"

namespace sparsed::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// A grid of springs, which weight(i, j) gives. Its first row of nodes is tied to the ground, unless
// it `floats`.
Rows Springs(int side, const std::function<double(int, int)>& weight, bool floats = false) {
  Rows a(static_cast<size_t>(side) * side);
  for (int i = 0; i < std::ssize(a); ++i) {
    if (i % side > 0) Couple(a, i, i - 1, weight(i, i - 1));
    if (i >= side) Couple(a, i, i - side, weight(i, i - side));
    if (i < side && !floats) a[i][i] += 1;
  }
  return a;
}

Rows Poisson(int side, bool floats = false) {
  return Springs(side, [](int, int) { return 1; }, floats);
}

// A beam of bars along the edges and diagonals of a lattice, held at one end.
struct Truss {
  Truss(int length, int width, int depth) {
    const int dimensions = depth > 1 ? 3 : 2;
    const int nodes = length * width * depth;
    const auto point = [&](int node) {
      return std::array{node / (width * depth), node % width, node / width % depth};
    };
    a.resize(static_cast<size_t>(nodes) * dimensions);
    for (int i = 0; i < nodes; ++i) {
      for (int p = 0; p < dimensions; ++p) {
        coordinates.push_back(1000 + point(i)[p]);
        if (point(i)[0] == 0) a[i * dimensions + p][i * dimensions + p] += 1;
      }
      for (int j = std::max(0, i - 2 * width * depth); j < i; ++j) {
        std::array<int, 3> bar = point(i);
        for (int p = 0; p < 3; ++p) bar[p] -= point(j)[p];
        if (std::ranges::all_of(bar, [](int step) { return std::abs(step) <= 1; })) {
          AddBar(i * dimensions, j * dimensions, std::span(bar).first(dimensions));
        }
      }
    }
  }

  void AddBar(int i, int j, std::span<const int> bar) {
    for (int p = 0; p < std::ssize(bar); ++p) {
      for (int q = 0; q < std::ssize(bar); ++q) {
        const int stiffness = bar[p] * bar[q];
        if (stiffness == 0) continue;
        a[i + p][i + q] += stiffness;
        a[j + p][j + q] += stiffness;
        a[i + p][j + q] -= stiffness;
        a[j + p][i + q] -= stiffness;
      }
    }
  }

  Rows a;
  Numbers coordinates;
};

class AmgTest : public CgTest {
 protected:
  using Pointer = std::shared_ptr<const Multigrid>;

  absl::StatusOr<Pointer> Build(const Csr& a, const NearNullspace& nullspace = {},
                                const Pointer& reused = nullptr) const {
    SPARSED_ASSIGN_OR_RETURN(auto plan, PlanSpmv(a.pattern, stream()));
    MultigridBuilder builder(a, std::move(plan), nullspace, reused);
    while (!builder.done()) SPARSED_RETURN_IF_ERROR(builder.Advance(stream()));
    return std::make_shared<Multigrid>(builder.Take());
  }

  CgResult SolveWith(const Pointer& multigrid, const Rows& a, const Numbers& b, CgJob job = {}) {
    job.change = [&](LinearSystem& system) { system.preconditioner = multigrid; };
    job.has_heavy_rows = true;
    return Solve(a, b, job);
  }

  // For a load that some x of moderate size meets, so that f32 can reach the tolerance.
  int64_t IterationsFor(const Rows& a, const NearNullspace& nullspace = {},
                        const Pointer& reused = nullptr) {
    const CgResult result = SolveWith(Build(ToCsr(a), nullspace, reused).value(), a, LoadFor(a));
    EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
    return result.summary.iterations;
  }

  Numbers LoadFor(const Rows& a) {
    const Numbers x = Random(a.size());
    Numbers b(a.size());
    for (size_t row = 0; row < a.size(); ++row) {
      for (const auto& [column, value] : a[row]) b[row] += Rounded(value) * x[column];
    }
    return b;
  }

  Numbers Cycle(const Multigrid& multigrid, const Numbers& r) const {
    const DeviceArray z = Put(Numbers(r.size(), NAN), dtype());
    EXPECT_OK(multigrid.Apply(Put(r, dtype()), z, 1, stream()).status());
    return Get(z);
  }

  // Powers of two, which either type holds, from 2^-range to 2^range.
  Numbers Powers(size_t count, int range) {
    Numbers powers = Random(count, range);
    for (double& power : powers) power = std::exp2(std::round(power));
    return powers;
  }
};

TEST_P(AmgTest, IterationsHardlyGrowWithTheGrid) {
  const int64_t few = IterationsFor(Poisson(32));
  EXPECT_LE(few, 15);
  EXPECT_LE(IterationsFor(Poisson(160)), few + 4);
}

TEST_P(AmgTest, TheCycleIsSymmetricAndPositiveDefinite) {
  const Rows a = Poisson(70);
  const Pointer multigrid = Build(ToCsr(a)).value();
  ASSERT_EQ(multigrid->levels().size(), 3);
  EXPECT_LT(multigrid->complexity(), 1.5);
  const auto dot = [](const Numbers& x, const Numbers& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const Numbers u = Random(a.size());
  const Numbers v = Random(a.size());
  const double energy = dot(u, Cycle(*multigrid, u));
  EXPECT_GT(energy, 0);
  EXPECT_NEAR(dot(u, Cycle(*multigrid, v)), dot(v, Cycle(*multigrid, u)), 1e-5 * energy);
}

TEST_P(AmgTest, TakesJumpsAnisotropyAndRandomWeights) {
  constexpr int kSide = 64;
  const Numbers powers = Powers(size_t{2} * kSide * kSide, single() ? 5 : 14);
  const auto patch = [&](int i, int) { return powers[i / kSide / 8 * 8 + i % kSide / 8]; };
  EXPECT_LE(IterationsFor(Springs(kSide, patch)), 25);
  EXPECT_LE(IterationsFor(Springs(kSide, [](int i, int j) { return i == j + 1 ? 1 : 0x1p-12; })),
            25);
  EXPECT_LE(
      IterationsFor(Springs(kSide, [&](int i, int j) { return powers[2 * i + (i == j + 1)]; })),
      30);
}

TEST_P(AmgTest, TakesScaledRowsAndPenalties) {
  Rows a = Poisson(64);
  const Numbers powers = Powers(a.size(), single() ? 2 : 6);
  EXPECT_LE(IterationsFor(Scaled(a, [&](int64_t row) { return powers[row]; })), 25);
  for (const int exponent : {-1, 1}) {
    const double scale = std::exp2(exponent * (single() ? 40 : 250));
    EXPECT_LE(IterationsFor(Scaled(a, [&](int64_t) { return scale; })), 18) << scale;
  }
  for (int row = 0; row < 64; ++row) a[row][row] = 0x1p60;
  EXPECT_LE(IterationsFor(a), 18);
}

TEST_P(AmgTest, AHubDoesNotFillTheLevels) {
  Rows a = Poisson(70);
  a.emplace_back();
  const int hub = 70 * 70;
  for (int row = 0; row < hub; ++row) Couple(a, row, hub, 0x1p-6);
  EXPECT_LT(Build(ToCsr(a)).value()->complexity(), 1.5);
  EXPECT_LE(IterationsFor(a), 18);
}

TEST_P(AmgTest, RigidBodyModesMakeElasticityConverge) {
  for (const Truss& truss : {Truss(96, 12, 1), Truss(30, 5, 5)}) {
    const int dimensions = truss.a.size() == size_t{2} * 96 * 12 ? 2 : 3;
    const NearNullspace modes =
        NearNullspace::OfCoordinates(Put(truss.coordinates, dtype()), dimensions, stream()).value();
    const int64_t iterations = IterationsFor(truss.a, modes);
    EXPECT_LE(iterations, 25);
    EXPECT_GT(IterationsFor(truss.a), iterations * (single() ? 1 : 3));

    const NearNullspace given =
        NearNullspace::OfVectors(modes.vectors, std::ssize(truss.a), stream()).value();
    EXPECT_EQ(given.node_size, dimensions);
    EXPECT_EQ(given.Fingerprint(stream()).value(), modes.Fingerprint(stream()).value());
  }
}

TEST_P(AmgTest, TakesCandidatesThatAlternateOrRepeat) {
  const auto sign = [](int64_t row) { return row % 3 == 0 ? -1.0 : 1.0; };
  const Rows a = Scaled(Poisson(64), sign);
  std::set<uint64_t> fingerprints;
  for (const int count : {1, 2}) {
    Numbers vectors;
    for (int row = 0; row < std::ssize(a); ++row) vectors.insert(vectors.end(), count, sign(row));
    const NearNullspace given =
        NearNullspace::OfVectors(Put(vectors, dtype()), std::ssize(a), stream()).value();
    EXPECT_LE(IterationsFor(a, given), 22) << count;
    fingerprints.insert(given.Fingerprint(stream()).value());
  }
  EXPECT_EQ(fingerprints.size(), 2);
}

TEST_P(AmgTest, SolvesASingularSystemOfManyComponentsAndEmptyRows) {
  Rows a = Poisson(50, /*floats=*/true);
  for (const int length : {1, 2, 2, 3, 10, 40, 1, 300}) {
    const auto first = static_cast<int>(a.size());
    a.resize(first + length);
    for (int row = first + 1; row < first + length; ++row) Couple(a, row, row - 1, 1);
  }
  const CgResult result = SolveWith(Build(ToCsr(a)).value(), a, LoadFor(a));
  EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
  EXPECT_LE(result.summary.iterations, 22);
  EXPECT_THAT(result.x, testing::Each(DoubleNear(0, 10)));
}

TEST_P(AmgTest, AFloatingBodyWithStiffInclusionsHasItsNullSpaceLeftOut) {
  constexpr int kSide = 96;
  const auto inside = [](int i) { return i / kSide / 8 % 3 == 1 && i % kSide / 8 % 3 == 1; };
  const double stiff = single() ? 64 : 1e6 / 3;
  const auto weight = [&](int i, int j) { return inside(i) && inside(j) ? stiff : 1; };
  EXPECT_LE(IterationsFor(Springs(kSide, weight, /*floats=*/true)), 25);
}

TEST_P(AmgTest, ThreeCandidatesNeedNotBeRigidBodyModes) {
  const Rows a = Poisson(40);
  Numbers vectors;
  for (int row = 0; row < 1600; ++row)
    vectors.insert(vectors.end(), {1, row % 40 - 20.0, row - 800.0});
  const NearNullspace given =
      NearNullspace::OfVectors(Put(vectors, dtype()), 1600, stream()).value();
  EXPECT_EQ(given.node_size, 1);
  EXPECT_LE(IterationsFor(a, given), 15);
}

TEST_P(AmgTest, InvertsASmallMatrixAtOnce) {
  for (const int rows : {0, 1, 2, amg::kMaxDenseRows}) {
    const Rows a = Grid(rows, 1, 0.5);
    const Pointer multigrid = Build(ToCsr(a)).value();
    EXPECT_EQ(multigrid->levels().size(), 1);
    EXPECT_FALSE(multigrid->only_smooths());
    EXPECT_LE(IterationsFor(a), 2);
  }
}

TEST_P(AmgTest, ADominantDiagonalDoesNotCoarsen) {
  EXPECT_TRUE(Build(ToCsr(Diagonal(Numbers(500, 3)))).value()->only_smooths());
  EXPECT_TRUE(Build(ToCsr(Grid(30, 30, 1000))).value()->only_smooths());
}

TEST_P(AmgTest, EachColumnIsSolvedAsIfAlone) {
  const Rows a = Grid(50, 40, 0.01);
  const Pointer multigrid = Build(ToCsr(a)).value();
  constexpr int kColumns = 11;
  Numbers b = Random(kColumns * a.size());
  b[3] = NAN;
  for (size_t row = 0; row < a.size(); ++row) b[row * kColumns + 1] = 0;
  const CgResult all = SolveWith(multigrid, a, b, {.columns = kColumns});
  EXPECT_EQ(all.summary.failures, 1);
  EXPECT_EQ(all.StatusOf(3), SolveStatus::kNotFinite);
  for (const int column : {0, 1, 10}) {
    Numbers own, x;
    for (size_t at = column; at < b.size(); at += kColumns) {
      own.push_back(b[at]);
      x.push_back(all.x[at]);
    }
    const CgResult alone = SolveWith(multigrid, a, own);
    EXPECT_NEAR(all.iterations[column], alone.iterations[0], 1);
    EXPECT_THAT(x, Pointwise(DoubleNear(100 * tolerance()), alone.x));
  }
}

TEST_P(AmgTest, TheBitsRepeatAndDoNotDependOnTheSlices) {
  const Rows a = Grid(90, 70, 0.001);
  const Numbers b = Random(2 * a.size());
  const CgResult first = SolveWith(Build(ToCsr(a)).value(), a, b, {.columns = 2});
  EXPECT_TRUE(SolveWith(Build(ToCsr(a)).value(), a, b, {.columns = 2, .stretch = 1}).x == first.x);
}

TEST_P(AmgTest, ReusedAggregatesServeNewValues) {
  const Rows a = Poisson(70);
  const Pointer first = Build(ToCsr(a)).value();
  const Pointer again = Build(ToCsr(a), {}, first).value();
  EXPECT_EQ(again->levels()[0].coarsening, first->levels()[0].coarsening);
  const Numbers r = Random(a.size());
  EXPECT_TRUE(Cycle(*again, r) == Cycle(*first, r));

  const Rows stiffer = Springs(70, [](int i, int) { return 1 + i / 256; });
  EXPECT_LE(IterationsFor(stiffer, {}, first), IterationsFor(stiffer) + 3);
}

// Refuses one allocation.
class FailingAccount final : public MemoryAccount {
 public:
  explicit FailingAccount(int64_t allowed) : allowed_(allowed) {}
  absl::Status Take(int64_t) override {
    return allowed_-- == 0 ? absl::ResourceExhaustedError("refused") : absl::OkStatus();
  }
  void Give(int64_t) override {}
  int64_t room() const override { return int64_t{1} << 40; }
  bool has_refused() const { return allowed_ < 0; }

 private:
  int64_t allowed_;
};

TEST_P(AmgTest, FailingEachAllocationInTurnLeaksNothing) {
  const Truss truss(15, 6, 1);
  const NearNullspace modes =
      NearNullspace::OfCoordinates(Put(truss.coordinates, dtype()), 2, stream()).value();
  for (const auto& [a, nullspace] :
       {std::pair(ToCsr(Poisson(13)), NearNullspace()), std::pair(ToCsr(truss.a), modes)}) {
    const int64_t used = device_->budget().used();
    for (int64_t allowed = 0;; ++allowed) {
      const auto account = std::make_shared<FailingAccount>(allowed);
      const ChargeTo charge(account);
      const absl::Status status = Build(a, nullspace).status();
      ASSERT_EQ(device_->budget().used(), used) << allowed;
      if (!status.ok()) {
        ASSERT_TRUE(absl::IsResourceExhausted(status)) << status;
      }
      if (account->has_refused()) continue;
      EXPECT_OK(status);
      EXPECT_GT(allowed, 20);
      break;
    }
  }
}

TEST_P(AmgTest, ConvectionTakesFewIterationsAtAnySizeAndOnAnyPattern) {
  for (const int side : {12, 40, 120}) {
    for (const bool diffuses_back : {true, false}) {
      Rows a = Windy(side, 10);
      for (int i = 0; !diffuses_back && i < std::ssize(a); ++i) {
        if (a[i].contains(i + 1)) a[i][i] += a[i].extract(i + 1).mapped();
      }
      const Csr csr = ToCsr(a);
      MultigridBuilder builder(csr, PlanSpmv(csr.pattern, stream()).value(), {}, nullptr,
                               /*symmetric=*/false);
      while (!builder.done()) ASSERT_OK(builder.Advance(stream()));
      const CgResult result = SolveWith(std::make_shared<Multigrid>(builder.Take()), a, LoadFor(a),
                                        {.method = RestartedMethod{RestartedMethod::kBicgstab}});
      EXPECT_EQ(result.StatusOf(), SolveStatus::kConverged);
      // The smallest has one level, which is inverted.
      EXPECT_LE(result.iterations[0], side == 12 ? 1 : 16);
    }
  }
}

SPARSED_ON_EACH_ROUTE_IN_MEMORY(AmgTest);

}  // namespace
}  // namespace sparsed::test
