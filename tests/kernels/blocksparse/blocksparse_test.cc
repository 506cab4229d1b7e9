#include "kernels/ops/blocksparse.h"

#include "kernels/ops/open_device.h"
#include "tests/kernels/blocksparse/blocksparse_fixture.h"

namespace sparsed {
namespace {

using test::BlockRoute;
using test::HostWeight;
using test::IsInvalid;
using test::kAxes;
using test::kBlockSizes;

// Integers make every sum exact, so all routes must give the bits of the loops here, and therefore
// each other's.
class ExactProductTest : public test::BlockSparseFixture {
 protected:
  // For each number of samples: W * X, its transpose and the gradient, along both axes. `fused`
  // adds a bias, ReLU, the pre-activation and a gradient in f32.
  void ExpectExact(const HostWeight& host, const std::vector<int64_t>& sample_counts,
                   bool fused = false) {
    SCOPED_TRACE(testing::Message()
                 << host.rows << "x" << host.columns << " in blocks of " << host.block_size);
    const Bsr w = Upload(host, stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    for (const bool transpose : {false, true}) {
      ExpectProducts(host, *plan, {.values = w.values, .transpose = transpose, .tiling = tiling_},
                     sample_counts, fused);
    }
    for (const int64_t samples : sample_counts) ExpectGradients(host, *plan, samples, fused);
  }

  // False where cuSPARSE has no such call.
  bool Ran(const absl::Status& status) {
    if (route() == BlockRoute::kVendor && absl::IsUnimplemented(status)) return false;
    EXPECT_OK(status);
    ++products_;
    return status.ok();
  }

  int products_ = 0;
  Tiling tiling_;  // What ExpectExact forces.

 private:
  void ExpectProducts(const HostWeight& w, const BlockSparsePlan& plan, BsmmOperands with,
                      const std::vector<int64_t>& sample_counts, bool fused) {
    const int64_t inputs = with.transpose ? w.rows : w.columns;
    const int64_t outputs = with.transpose ? w.columns : w.rows;
    const Numbers x = Integers(kKinds * inputs);
    Numbers sums(kKinds * outputs);
    for (const HostWeight::Entry& entry : w.entries) {
      if (!w.Holds(entry)) continue;
      double* sum = sums.data() + (with.transpose ? entry.column : entry.row);
      const double* factor = x.data() + (with.transpose ? entry.row : entry.column);
      for (int i = 0; i < kKinds; ++i) sum[i * outputs] += entry.value * factor[i * inputs];
    }
    Numbers y = sums;
    if (fused) {
      const Numbers bias = Integers(outputs);
      for (size_t i = 0; i < y.size(); ++i) y[i] = std::max(0.0, sums[i] += bias[i % outputs]);
      with.bias = Put(bias, dtype());
      with.activation = Activation::kRelu;
    }
    for (const int64_t samples : sample_counts) {
      for (const FeatureAxis axis : kAxes) {
        SCOPED_TRACE(testing::Message() << samples << " samples, transpose " << with.transpose
                                        << ", axis " << static_cast<int>(axis));
        const std::vector<int32_t> kinds = DrawKinds(samples);
        with.samples = samples;
        with.features = axis;
        with.x = Spread(x, kinds, axis);
        with.result = Nans(dtype(), outputs * samples, stream());
        if (fused) with.pre_activation = Nans(dtype(), outputs * samples, stream());
        if (!Ran(plan.Bsmm(with, stream()))) continue;
        EXPECT_TRUE(SameBits(with.result, Spread(y, kinds, axis)));
        if (!fused) continue;
        EXPECT_TRUE(SameBits(with.pre_activation, Spread(sums, kinds, axis)));
      }
    }
  }

  void ExpectGradients(const HostWeight& w, const BlockSparsePlan& plan, int64_t samples,
                       bool in_f32) {
    const std::vector<int32_t> kinds = DrawKinds(samples);
    const Numbers dy = Integers(kKinds * w.rows);
    const Numbers x = Integers(kKinds * w.columns);
    double counts[kKinds] = {};
    for (const int32_t kind : kinds) ++counts[kind];
    Numbers sums(w.entries.size());
    double* sum = sums.data();
    for (const HostWeight::Entry& entry : w.entries) {
      if (w.Holds(entry)) {
        const double* left = dy.data() + entry.row;
        const double* right = x.data() + entry.column;
        for (int i = 0; i < kKinds; ++i)
          *sum += counts[i] * left[i * w.rows] * right[i * w.columns];
      }
      ++sum;
    }
    const DeviceArray expected = Put(sums, in_f32 ? DType::kF32 : dtype());
    for (const FeatureAxis axis : kAxes) {
      const SddmmOperands with{.dy = Spread(dy, kinds, axis),
                               .x = Spread(x, kinds, axis),
                               .result = Nans(expected.dtype(), expected.size(), stream()),
                               .samples = samples,
                               .features = axis,
                               .tiling = tiling_};
      if (!Ran(plan.Sddmm(with, stream()))) continue;
      EXPECT_TRUE(SameBits(with.result, expected))
          << "the gradient of " << samples << " samples, axis " << static_cast<int>(axis);
    }
  }
};

TEST_P(ExactProductTest, TakesEveryBlockSizeAndAnyNumberOfSamples) {
  for (const int size : kBlockSizes) {
    // The host's loops have no tiles that a larger weight would fill.
    const int64_t unit = route() == BlockRoute::kCpu ? std::min(size, 64) * 2 : 384;
    ExpectExact(MakeWeight(unit, 2 * unit, size, Uneven(20)), {1, 7, 128, 4097});
    EXPECT_GT(std::exchange(products_, 0), 0) << "blocks of " << size;
  }
}

TEST_P(ExactProductTest, FusesBiasAndReluAndKeepsThePreActivation) {
  for (const int size : kBlockSizes) {
    ExpectExact(MakeWeight(256, 128, size, Uneven(30)), {16, 264}, /*fused=*/true);
  }
  EXPECT_GT(products_, 0);
}

SPARSED_ON_BLOCK_ROUTES(ExactProductTest, BlockRoute::kCpu, BlockRoute::kAuto, BlockRoute::kHopper,
                        BlockRoute::kPortable, BlockRoute::kDense, BlockRoute::kVendor);

// Our own routes alone.
class BlockSparseTest : public ExactProductTest {
 protected:
  struct Results {
    DeviceArray y;
    DeviceArray dx;
    DeviceArray dw;
  };

  // A layer's three products, for a square weight and one array of activations.
  static absl::StatusOr<Results> Step(const BlockSparsePlan& plan, const DeviceArray& values,
                                      const DeviceArray& x, Stream& on, bool allow_tf32 = false) {
    const int64_t samples = x.size() / plan.pattern().rows;
    Results results;
    SPARSED_ASSIGN_OR_RETURN(results.y, on.Allocate(dtype(), x.size()));
    SPARSED_ASSIGN_OR_RETURN(results.dx, on.Allocate(dtype(), x.size()));
    SPARSED_ASSIGN_OR_RETURN(results.dw, on.Allocate(DType::kF32, values.size()));
    BsmmOperands with{.values = values, .x = x, .samples = samples, .allow_tf32 = allow_tf32};
    with.result = results.dx;
    with.transpose = true;
    SPARSED_RETURN_IF_ERROR(plan.Bsmm(with, on));
    with.result = results.y;
    with.transpose = false;
    with.activation = Activation::kGelu;
    SPARSED_RETURN_IF_ERROR(plan.Bsmm(with, on));
    SPARSED_RETURN_IF_ERROR(
        plan.Sddmm({x, x, results.dw, samples, FeatureAxis::kRows, allow_tf32}, on));
    return results;
  }
};

TEST_P(BlockSparseTest, PadsAShapeThatIsNoMultipleOfTheBlockSize) {
  for (const int size : kBlockSizes) {
    ExpectExact(MakeWeight(261, 139, size, Uneven(30)), {3, 65}, /*fused=*/true);
    ExpectExact(MakeWeight(1, 3, size, AtRandom(100)), {1, 40});
  }
}

TEST_P(BlockSparseTest, TakesAWeightWithEveryBlock) {
  for (const int size : kBlockSizes) ExpectExact(MakeWeight(128, 320, size, AtRandom(100)), {72});
}

TEST_P(BlockSparseTest, TakesNoBlocksNoRowsNoColumnsAndNoSamples) {
  ExpectExact(MakeWeight(40, 24, 16, AtRandom(0)), {0, 5, 48}, /*fused=*/true);
  ExpectExact(MakeWeight(0, 24, 8, AtRandom(0)), {0, 5, 48}, /*fused=*/true);
  ExpectExact(MakeWeight(40, 24, 8, AtRandom(100)), {0});
}

TEST_P(BlockSparseTest, SumsOneLongRowBesideManyShortOnes) {
  const auto skewed = [](int64_t row, int64_t column) { return row == 3 || row == 2 * column; };
  // On a GPU there are more tiles than multiprocessors, and the last band of them is not full.
  const int64_t samples = route() == BlockRoute::kCpu ? 40 : 2624;
  for (const int size : {8, 32}) ExpectExact(MakeWeight(2304, 2048, size, skewed), {9, samples});
}

// Panels have from no steps to more than any ring has slots, and some have fewer than parts.
TEST_P(BlockSparseTest, TakesEveryTileWidthAndSplitsItsSums) {
  if (route() != BlockRoute::kHopper && route() != BlockRoute::kPortable) {
    GTEST_SKIP() << "only our GPU kernels are tiled";
  }
  const bool has_widths = route() == BlockRoute::kHopper && dtype() != DType::kF32;
  for (const int size : kBlockSizes) {
    const HostWeight sparse = MakeWeight(392, 1288, size, Uneven(10));
    const HostWeight full = MakeWeight(261, 139, size, AtRandom(100));
    for (const int width : has_widths ? std::vector{64, 128, 256} : std::vector{0}) {
      for (const int splits : {1, 3}) {
        SCOPED_TRACE(testing::Message() << "width " << width << ", " << splits << " parts");
        tiling_ = {width, splits};
        ExpectExact(sparse, {67, 512}, /*fused=*/true);
        ExpectExact(full, {64, 328});
      }
    }
  }
}

TEST_P(BlockSparseTest, DrawsMoreNarrowTilesAndPartsThanThereAreMultiprocessors) {
  if (route() != BlockRoute::kHopper || dtype() != DType::kF16) {
    GTEST_SKIP() << "only persistent kernels draw tiles, and alike in either type";
  }
  for (const int size : {16, 64}) {
    const HostWeight weight = MakeWeight(1280, 1536, size, Uneven(30));
    for (const Tiling tiling : {Tiling{64, 1}, {128, 1}, {64, 2}, {256, 5}}) {
      tiling_ = tiling;
      ExpectExact(weight, {2048});
    }
  }
}

TEST_P(BlockSparseTest, SharesLargeBlocksBetweenTwoTilesOfALongProduct) {
  if (route() != BlockRoute::kHopper || dtype() != DType::kF16) {
    GTEST_SKIP() << "only the Hopper kernels form pairs, and alike in either type";
  }
  const HostWeight weight = MakeWeight(
      256, 8448, 64, [](int64_t row, int64_t column) { return row == 0 || column % 50 == row; });
  for (const Tiling tiling : {Tiling{64, 1}, {128, 2}, {256, 1}}) {
    tiling_ = tiling;
    ExpectExact(weight, {512});
  }
}

// A small weight with many samples has few tiles, so the plan splits their sums by itself.
TEST_P(BlockSparseTest, RepeatsTheBitsOfSplitSums) {
  if (route() == BlockRoute::kCpu) GTEST_SKIP() << "the CPU backend splits no sum";
  for (const auto& [order, samples] : {std::pair<int64_t, int64_t>(256, 8192), {2048, 40}}) {
    const Bsr w = Upload(MakeWeight(order, order, 32, Uneven(20)), stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    const DeviceArray x = Spread(Fractions(kKinds * order), DrawKinds(samples), FeatureAxis::kRows);
    ASSERT_OK_AND_ASSIGN(const Results first, Step(*plan, w.values, x, stream()));
    ASSERT_OK_AND_ASSIGN(const Results again, Step(*plan, w.values, x, stream()));
    for (const auto member : {&Results::y, &Results::dx, &Results::dw}) {
      EXPECT_TRUE(SameBits(again.*member, first.*member));
    }
  }
}

TEST_P(BlockSparseTest, GivesCublasADenseGradientOnlyIfItMaySplitTheSums) {
  if (route() != BlockRoute::kAuto || dtype() == DType::kF32) GTEST_SKIP() << "no such choice";
  const auto full = [](int64_t, int64_t) { return true; };
  const Bsr w = Upload(MakeWeight(768, 768, 16, full), stream());
  ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
  const auto algorithm = [&](int64_t samples) {
    SddmmOperands operands;
    operands.x = operands.dy = DeviceArray(dtype(), 0, nullptr);
    operands.samples = samples;
    return std::string(plan->SddmmAlgorithm(operands));
  };
  if (algorithm(64) != "wgmma") GTEST_SKIP() << "this is no Hopper card";
  EXPECT_EQ(algorithm(8192), "dense-cublas");
  EXPECT_EQ(algorithm(8191), "wgmma");
}

TEST_P(BlockSparseTest, CutsALongProductIntoSeveralKernels) {
  if (route() != BlockRoute::kHopper || dtype() != DType::kF16) {
    GTEST_SKIP() << "only persistent kernels are cut, and alike in either type";
  }
  const auto stripes = [](int64_t row, int64_t column) { return row % 16 == column % 16; };
  ExpectExact(MakeWeight(4096, 4096, 8, stripes), {33088}, /*fused=*/true);
}

// With few samples, warps share each sum. With many, there are more tiles than multiprocessors.
TEST_P(BlockSparseTest, RepeatsItsBitsOnTwoStreamsAtOnce) {
  const int64_t order = route() == BlockRoute::kCpu ? 64 : 1024;
  ASSERT_OK_AND_ASSIGN(const auto other, device_->CreateStream());
  for (const int size : {8, 64}) {
    const Bsr w = Upload(MakeWeight(order, order, size, Uneven(20)), stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    for (const int64_t samples : {int64_t{7}, 5 * order}) {
      const DeviceArray x =
          Spread(Fractions(kKinds * order), DrawKinds(samples), FeatureAxis::kRows);
      ASSERT_OK_AND_ASSIGN(const Results alone, Step(*plan, w.values, x, stream()));
      ASSERT_OK(stream().Synchronize());
      ASSERT_OK_AND_ASSIGN(const Results first, Step(*plan, w.values, x, stream()));
      ASSERT_OK_AND_ASSIGN(const Results second, Step(*plan, w.values, x, *other));
      ASSERT_OK(other->Synchronize());
      for (const auto member : {&Results::y, &Results::dx, &Results::dw}) {
        EXPECT_TRUE(SameBits(first.*member, alone.*member));
        EXPECT_TRUE(SameBits(second.*member, alone.*member));
      }
    }
  }
}

TEST_P(BlockSparseTest, RepeatsItsBitsAndStaysCloseToTheCpuOnFractions) {
  constexpr int64_t kOrder = 136;
  constexpr int64_t kSamples = 72;
  ASSERT_OK_AND_ASSIGN(const auto cpu, OpenDevice({.backend = Backend::kCpu}));
  ASSERT_OK_AND_ASSIGN(const auto host, cpu->CreateStream());
  for (const int size : kBlockSizes) {
    HostWeight weight = MakeWeight(kOrder, kOrder, size, Uneven(40));
    for (HostWeight::Entry& entry : weight.entries) entry.value *= Fractions(1)[0] / 3;
    const Numbers x = Fractions(kOrder * kSamples);
    const Bsr w = Upload(weight, stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    ASSERT_OK_AND_ASSIGN(const Results first, Step(*plan, w.values, PutOn(x, stream()), stream()));
    ASSERT_OK_AND_ASSIGN(const auto replan, Plan(w.pattern));
    ASSERT_OK_AND_ASSIGN(const Results again,
                         Step(*replan, w.values, PutOn(x, stream()), stream()));
    const Bsr on_host = Upload(weight, *host);
    ASSERT_OK_AND_ASSIGN(const auto oracle, PlanBlockSparse(on_host.pattern, *host));
    ASSERT_OK_AND_ASSIGN(const Results expected,
                         Step(*oracle, on_host.values, PutOn(x, *host), *host));

    for (const auto member : {&Results::y, &Results::dx, &Results::dw}) {
      EXPECT_TRUE(SameBits(again.*member, first.*member));
      // The f32 sums of at most kOrder terms under 1 differ, and may then round to neighbours.
      const double spacing = Spacing((first.*member).dtype());
      const Numbers got = Get(first.*member);
      const Numbers wanted = host->ToHost(expected.*member).value().ToDoubles();
      for (size_t i = 0; i < got.size(); ++i) {
        if (std::abs(got[i] - wanted[i]) <= kOrder * 0x1p-21 + spacing * std::abs(wanted[i]))
          continue;
        FAIL() << "blocks of " << size << ", value " << i << ": " << got[i] << " != " << wanted[i];
      }
    }
  }
}

TEST_P(BlockSparseTest, AppliesGeluToTheSum) {
  HostWeight one = MakeWeight(1, 1, 8, AtRandom(100));
  one.entries[0].value = 1;
  const Bsr w = Upload(one, stream());
  ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
  const BsmmOperands with{.values = w.values,
                          .x = Put({-4, -2, -1, 0, 2}, dtype()),
                          .bias = Put({1}, dtype()),
                          .result = Nans(dtype(), 5, stream()),
                          .samples = 5,
                          .activation = Activation::kGelu};
  ASSERT_OK(plan->Bsmm(with, stream()));
  // x * Phi(x) at -3, -1, 0, 1 and 3, from a table of the normal distribution.
  const Numbers wanted = Get(Put({-0.004049694, -0.15865525, 0, 0.84134475, 2.99595031}, dtype()));
  EXPECT_THAT(Get(with.result), testing::Pointwise(testing::DoubleNear(1e-6), wanted));
}

TEST_P(BlockSparseTest, KeepsGeluWithinOneRoundingOverItsWholeRange) {
  HostWeight one = MakeWeight(1, 1, 8, AtRandom(100));
  one.entries[0].value = 1;
  const Bsr w = Upload(one, stream());
  ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
  Numbers x = {-INFINITY, -1024, 1024};
  for (int i = -256; i < 256; ++i) x.push_back(i / 16.0);
  const BsmmOperands with{.values = w.values,
                          .x = Put(x, dtype()),
                          .result = Nans(dtype(), std::ssize(x), stream()),
                          .samples = std::ssize(x),
                          .activation = Activation::kGelu};
  ASSERT_OK(plan->Bsmm(with, stream()));
  const Numbers y = Get(with.result);
  for (size_t i = 0; i < x.size(); ++i) {
    EXPECT_NEAR(y[i], Gelu(x[i]), (Spacing(dtype()) + 1e-6) * std::abs(Gelu(x[i])) + 0x1p-24)
        << x[i];
  }
}

TEST_P(BlockSparseTest, KeepsEveryBitOfF32UnlessTf32IsAllowed) {
  if (dtype() != DType::kF32) GTEST_SKIP() << "only f32 can be rounded to TF32";
  for (const int size : kBlockSizes) {
    for (const int64_t samples : {4, 136}) {
      const Bsr w = Upload(MakeWeight(128, 128, size, Uneven(50)), stream());
      ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
      const DeviceArray x = Put(Integers(128 * samples), dtype());
      ASSERT_OK_AND_ASSIGN(const Results exact, Step(*plan, w.values, x, stream()));
      ASSERT_OK_AND_ASSIGN(const Results rounded, Step(*plan, w.values, x, stream(), true));
      EXPECT_TRUE(SameBits(rounded.dx, exact.dx));
      EXPECT_TRUE(SameBits(rounded.dw, exact.dw));

      // TF32 would round this factor to 1.
      constexpr double kFactor = 1 + 0x1p-13;
      const auto scaled = [&](const DeviceArray& array) {
        Numbers numbers = Get(array);
        for (double& number : numbers) number *= kFactor;
        return Put(numbers, dtype());
      };
      ASSERT_OK_AND_ASSIGN(const Results fine, Step(*plan, w.values, scaled(x), stream()));
      EXPECT_TRUE(SameBits(fine.dx, scaled(exact.dx)));
    }
  }
}

TEST_P(BlockSparseTest, NanAndInfinityReachOnlyTheOutputsThatABlockConnects) {
  constexpr int64_t kRows = 250;
  // So many that a Hopper kernel repairs its own sums in some tilings, and not in others.
  const int64_t columns = route() == BlockRoute::kHopper ? 4300 : 300;
  constexpr int64_t kSamples = 267;
  constexpr auto kTilings =
      std::to_array<std::pair<FeatureAxis, Tiling>>({{FeatureAxis::kRows, {64, 1}},
                                                     {FeatureAxis::kRows, {256, 1}},
                                                     {FeatureAxis::kRows, {128, 3}},
                                                     {FeatureAxis::kColumns, {128, 1}},
                                                     {FeatureAxis::kColumns, {256, 2}},
                                                     {FeatureAxis::kColumns, {256, 5}}});
  for (const int size : kBlockSizes) {
    const HostWeight weight = MakeWeight(kRows, columns, size, Uneven(10));
    const Bsr w = Upload(weight, stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    for (const bool transpose : {false, true}) {
      const int64_t inputs = transpose ? kRows : columns;
      const int64_t outputs = transpose ? columns : kRows;
      Numbers x = Integers(kKinds * inputs);
      x[inputs - 1] = NAN;
      x[inputs + 5] = x[2 * inputs + 3] = INFINITY;
      x[2 * inputs + 140] = -INFINITY;
      const Numbers bias = Integers(outputs);
      Numbers sums(kKinds * outputs);
      for (size_t at = 0; at < sums.size(); ++at) sums[at] = bias[at % outputs];
      for (const HostWeight::Entry& entry : weight.entries) {
        for (int kind = 0; kind < kKinds && weight.Holds(entry); ++kind) {
          sums[kind * outputs + (transpose ? entry.column : entry.row)] +=
              entry.value * x[kind * inputs + (transpose ? entry.row : entry.column)];
        }
      }
      Numbers y = sums;
      std::ranges::transform(y, y.begin(), Relu<double>);
      for (const auto& [axis, tiling] : kTilings) {
        const std::vector<int32_t> kinds = DrawKinds(kSamples);
        const BsmmOperands with{.values = w.values,
                                .x = Spread(x, kinds, axis),
                                .bias = Put(bias, dtype()),
                                .result = Nans(dtype(), outputs * kSamples, stream()),
                                .pre_activation = Nans(dtype(), outputs * kSamples, stream()),
                                .samples = kSamples,
                                .transpose = transpose,
                                .features = axis,
                                .activation = Activation::kRelu,
                                .tiling = tiling};
        ASSERT_OK(plan->Bsmm(with, stream()));
        const auto same = [](double a, double b) {
          return a == b || (std::isnan(a) && std::isnan(b));
        };
        EXPECT_TRUE(
            std::ranges::equal(Get(with.result), Get(Spread(y, kinds, axis)), same) &&
            std::ranges::equal(Get(with.pre_activation), Get(Spread(sums, kinds, axis)), same))
            << plan->BsmmAlgorithm(with) << ", blocks of " << size << ", transpose " << transpose;
      }
    }
  }
}

TEST_P(BlockSparseTest, OneNanLeavesTheOtherSamplesBitsAndTheGradientsPaddingAlone) {
  constexpr int64_t kOrder = 250;
  constexpr int64_t kSamples = 300;
  for (const int size : kBlockSizes) {
    const auto diagonal = [](int64_t row, int64_t column) { return row == column; };
    const HostWeight weight = MakeWeight(kOrder, kOrder, size, diagonal);
    const Bsr w = Upload(weight, stream());
    ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
    Numbers x = Fractions(kOrder * kSamples);
    ASSERT_OK_AND_ASSIGN(const Results clean, Step(*plan, w.values, Put(x, dtype()), stream()));
    x.back() = NAN;  // The last sample's last feature.
    ASSERT_OK_AND_ASSIGN(const Results results, Step(*plan, w.values, Put(x, dtype()), stream()));

    const Numbers expected = Get(clean.y);
    const Numbers y = Get(results.y);
    for (int64_t at = 0; at < std::ssize(y); ++at) {
      const bool last = at % kSamples == kSamples - 1;
      const bool connected = last && at / kSamples / size == (kOrder - 1) / size;
      if (std::isnan(y[at]) != connected || (!last && y[at] != expected[at])) {
        FAIL() << "blocks of " << size << ", value " << at << " is " << y[at];
      }
    }
    const Numbers dw = Get(results.dw);
    for (size_t at = 0; at < dw.size(); ++at) {
      if (!weight.Holds(weight.entries[at]) && dw[at] != 0) FAIL() << "padding " << at;
    }
  }
}

TEST_P(BlockSparseTest, CanBeRecordedAndReplayed) {
  if (route() == BlockRoute::kCpu) GTEST_SKIP() << "the CPU backend records nothing";
  const Bsr w = Upload(MakeWeight(200, 200, 16, Uneven(30)), stream());
  ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
  const DeviceArray x = Put(Fractions(200 * 77), dtype());
  ASSERT_OK_AND_ASSIGN(const Results direct, Step(*plan, w.values, x, stream()));
  Results replayed;
  ASSERT_OK_AND_ASSIGN(const auto recording, stream().Record([&](Stream& on) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(replayed, Step(*plan, w.values, x, on));
    return absl::OkStatus();
  }));
  for (int turn = 0; turn < 2; ++turn) {
    ASSERT_OK(recording->Launch(stream()));
    for (const auto member : {&Results::y, &Results::dx, &Results::dw}) {
      EXPECT_TRUE(SameBits(replayed.*member, direct.*member));
      ASSERT_OK(stream().Zero((replayed.*member).data(), (replayed.*member).bytes()));
    }
  }
  ASSERT_OK(stream().Synchronize());
}

TEST_P(BlockSparseTest, RefusesArraysOfTheWrongSizeOrType) {
  const Bsr w = Upload(MakeWeight(16, 24, 8, AtRandom(100)), stream());
  ASSERT_OK_AND_ASSIGN(const auto plan, Plan(w.pattern));
  const auto array = [&](int64_t size) { return Put(Numbers(size), dtype()); };
  const auto bsmm = [&](const std::function<void(BsmmOperands&)>& spoil) {
    BsmmOperands with{.values = w.values, .x = array(48), .result = array(32), .samples = 2};
    spoil(with);
    return plan->Bsmm(with, stream());
  };
  using With = BsmmOperands;
  EXPECT_OK(bsmm([](With&) {}));
  EXPECT_THAT(bsmm([](With& with) { with.transpose = true; }),
              IsInvalid("x has 48 values, not 32"));
  EXPECT_THAT(bsmm([](With& with) { with.samples = -1; }), IsInvalid("samples, not -1"));
  EXPECT_THAT(bsmm([&](With& with) { with.values = array(64); }), IsInvalid("W has 64 values"));
  EXPECT_THAT(bsmm([&](With& with) { with.bias = array(24); }), IsInvalid("the bias has 24"));
  EXPECT_THAT(bsmm([&](With& with) { with.pre_activation = array(1); }), IsInvalid("pre-activ"));
  EXPECT_THAT(bsmm([&](With& with) { with.x = Put(Numbers(48)); }), IsInvalid("x is f64"));
  EXPECT_THAT(bsmm([](With& with) { with.tiling.width = 96; }), IsInvalid("wide, not 96"));
  EXPECT_THAT(bsmm([](With& with) { with.tiling.splits = 33; }), IsInvalid("parts, not 33"));
  EXPECT_THAT(plan->Sddmm({array(48), array(48), w.values, 2}, stream()), IsInvalid("dy has 48"));
  EXPECT_THAT(plan->Sddmm({array(32), array(48), Put(Numbers(384)), 2}, stream()),
              IsInvalid("the result is f64"));
}

SPARSED_ON_BLOCK_ROUTES(BlockSparseTest, BlockRoute::kCpu, BlockRoute::kAuto, BlockRoute::kHopper,
                        BlockRoute::kPortable, BlockRoute::kDense);

TEST(ActivationTest, DerivativesMatchDifferenceQuotientsAndNanStaysNan) {
  for (const double x : {-5.0, -0.7, 0.3, 2.0}) {
    constexpr double kStep = 1e-6;
    EXPECT_NEAR(GeluDerivative(x), (Gelu(x + kStep) - Gelu(x - kStep)) / (2 * kStep), 1e-8);
    EXPECT_NEAR(ReluDerivative(x), (Relu(x + kStep) - Relu(x - kStep)) / (2 * kStep), 1e-8);
  }
  EXPECT_EQ(Gelu(-INFINITY), 0);
  EXPECT_EQ(GeluDerivative(INFINITY), 1);
  for (const float y : {Relu(NAN), ReluDerivative(NAN), Gelu(NAN), GeluDerivative(NAN)}) {
    EXPECT_TRUE(std::isnan(y));
  }
}

}  // namespace
}  // namespace sparsed
