// A fixture that runs a test of the block-sparse products on each route and in each type.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <tuple>

#include "kernels/ops/blocksparse.h"
#include "kernels/ops/bsr.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/take.h"
#include "tests/support/device.h"

namespace sparsed::test {

enum class BlockRoute { kCpu, kAuto, kHopper, kPortable, kDense, kVendor };

inline constexpr std::array kBlockSizes = {8, 16, 32, 64, 128};
inline constexpr std::array kAxes = {FeatureAxis::kRows, FeatureAxis::kColumns};

// A weight on the host, in a form that plain loops can check a product against.
struct HostWeight {
  struct Entry {
    int64_t row;
    int64_t column;
    double value;
  };

  int64_t rows;
  int64_t columns;
  int block_size;
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> indices;
  std::vector<Entry> entries;  // In stored order, with the padding.

  bool Holds(const Entry& entry) const { return entry.row < rows && entry.column < columns; }
};

class BlockSparseFixture : public DeviceFixture,
                           public testing::WithParamInterface<std::tuple<BlockRoute, DType>> {
 public:
  static std::string NameOf(const testing::TestParamInfo<ParamType>& test) {
    constexpr std::array kNames = {"cpu_",           "cuda_",       "cuda_hopper_",
                                   "cuda_portable_", "cuda_dense_", "vendor_"};
    return kNames[static_cast<int>(get<0>(test.param))] +
           std::string(DTypeName(get<1>(test.param)));
  }

 protected:
  using Numbers = std::vector<double>;
  using HasBlock = std::function<bool(int64_t block_row, int64_t block_column)>;

  static BlockRoute route() { return std::get<BlockRoute>(GetParam()); }
  static DType dtype() { return std::get<DType>(GetParam()); }

  // From 1 to the next number.
  static double Spacing(DType type) {
    return type == DType::kF32 ? 0x1p-23 : type == DType::kF16 ? 0x1p-10 : 0x1p-7;
  }

  void SetUp() override {
    Open(route() == BlockRoute::kCpu ? Backend::kCpu : Backend::kCuda);
    if (stream_ == nullptr) return;
    const absl::Status status = Plan(Upload(MakeWeight(0, 0, 8, {}), stream()).pattern).status();
    if (absl::IsFailedPrecondition(status)) GTEST_SKIP() << status.message();
  }

  absl::StatusOr<std::unique_ptr<BlockSparsePlan>> Plan(const BsrPattern& pattern) const {
    using enum BlockSparsePath;
    if (route() == BlockRoute::kVendor) return PlanVendorBlockSparse(pattern, stream());
    const std::array paths = {kAuto, kAuto, kHopper, kPortable, kDense};
    return PlanBlockSparse(pattern, stream(), paths[static_cast<int>(route())]);
  }

  // Small and never zero: sums are exact in any order, and every term shows.
  double Integer() { return std::array{-2, -1, 1, 3}[random_() % 4]; }
  Numbers Integers(int64_t count) {
    Numbers numbers(count);
    for (double& number : numbers) number = Integer();
    return numbers;
  }

  // From [-1, 1).
  Numbers Fractions(int64_t count) {
    Numbers numbers(count);
    for (double& number : numbers) number = static_cast<double>(random_()) / 0x1p31 - 1;
    return numbers;
  }

  HasBlock AtRandom(unsigned percent) {
    return [this, percent](int64_t, int64_t) { return random_() % 100 < percent; };
  }

  // Block row 1 is empty, block row 2 lacks only its first block, and the others are at random.
  HasBlock Uneven(unsigned percent) {
    return [this, percent](int64_t row, int64_t column) {
      if (row == 1 || row == 2) return row == 2 && column > 0;
      return row == column || random_() % 100 < percent;
    };
  }

  HostWeight MakeWeight(int64_t rows, int64_t columns, int size, const HasBlock& has_block) {
    HostWeight w{rows, columns, size};
    for (int64_t top = 0; top < rows; top += size) {
      for (int64_t left = 0; left < columns; left += size) {
        if (!has_block(top / size, left / size)) continue;
        w.indices.push_back(static_cast<int32_t>(left / size));
        for (int i = 0; i < size * size; ++i) {
          HostWeight::Entry entry{top + i / size, left + i % size, 0};
          if (w.Holds(entry)) entry.value = Integer();
          w.entries.push_back(entry);
        }
      }
      w.offsets.push_back(static_cast<int32_t>(w.indices.size()));
    }
    return w;
  }

  static DeviceArray PutOn(const Numbers& numbers, Stream& on) {
    return on.ToDevice(HostArray::From(numbers).Cast(dtype()).value()).value();
  }

  static Bsr Upload(const HostWeight& w, Stream& on) {
    const RawBsrPattern raw{w.rows, w.columns, w.block_size,
                            on.ToDevice(HostArray::From(w.offsets)).value(),
                            on.ToDevice(HostArray::From(w.indices)).value()};
    Numbers values;
    for (const HostWeight::Entry& entry : w.entries) values.push_back(entry.value);
    return {AssembleBsr(raw, on).value().pattern, PutOn(values, on)};
  }

  static DeviceArray Nans(DType type, int64_t size, Stream& on) {
    const MapOperand nan{.number = NAN};
    return Map(Function::kCopy, {&nan, 1}, type, {size}, on).value();
  }

  // Many samples that are each one of a few, so that checking them takes no long loop.
  static constexpr int kKinds = 5;
  std::vector<int32_t> DrawKinds(int64_t samples) {
    std::vector<int32_t> kinds(samples);
    for (int32_t& kind : kinds) kind = static_cast<int32_t>(random_() % kKinds);
    return kinds;
  }

  // `few` holds kKinds samples, one behind another.
  DeviceArray Spread(const Numbers& few, const std::vector<int32_t>& kinds,
                     FeatureAxis axis) const {
    const int64_t features = std::ssize(few) / kKinds;
    const Indices rows{std::ssize(kinds), Put(kinds)};
    DeviceArray all =
        Gather(Put(few, dtype()), {1, kKinds, features}, rows, nullptr, stream()).value();
    if (axis == FeatureAxis::kColumns) return all;
    return Transpose(all, {std::ssize(kinds), features}, stream()).value();
  }

  testing::AssertionResult SameBits(const DeviceArray& got, const DeviceArray& expected) const {
    const HostArray left = stream().ToHost(got).value();
    const HostArray right = stream().ToHost(expected).value();
    if (left.bytes() != right.bytes()) return testing::AssertionFailure() << "the sizes differ";
    const int64_t width = SizeOf(left.dtype());
    if (got.empty() || std::memcmp(left.data(), right.data(), left.bytes()) == 0) {
      return testing::AssertionSuccess();
    }
    int64_t at = 0;
    while (std::memcmp(left.data() + at * width, right.data() + at * width, width) == 0) ++at;
    return testing::AssertionFailure()
           << "value " << at << " is " << left.ToDoubles()[at] << ", not " << right.ToDoubles()[at];
  }

  std::mt19937 random_{6};
};

}  // namespace sparsed::test

// The arguments after the suite are BlockRoutes.
#define SPARSED_ON_BLOCK_ROUTES(suite, ...)                                             \
  INSTANTIATE_TEST_SUITE_P(                                                             \
      , suite,                                                                          \
      testing::Combine(testing::Values(__VA_ARGS__),                                    \
                       testing::Values(::sparsed::DType::kF16, ::sparsed::DType::kBF16, \
                                       ::sparsed::DType::kF32)),                        \
      ::sparsed::test::BlockSparseFixture::NameOf)
