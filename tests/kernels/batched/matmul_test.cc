#include "kernels/ops/matmul.h"

#include <thread>

#include "tests/kernels/batched/dense_fixture.h"

namespace sparsed {
namespace {

using test::DenseRoute;
using test::IsInvalid;

// Which operands are a single matrix.
struct Singles {
  bool a = false;
  bool b = false;
  bool c = false;
};

class MatmulTest : public test::DenseTest {
 protected:
  static absl::Status Queue(const MatmulOperands& operands, Stream& on) {
    return (route() == DenseRoute::kVendor ? VendorMatmul : Matmul)(operands, on);
  }

  // Small integers, none of them zero: sums are exact in any order, and every term shows.
  Numbers Integers(int64_t count) {
    Numbers numbers(count);
    for (double& number : numbers) number = std::array{-2, -1, 1, 3}[random_() % 4];
    return numbers;
  }

  void ExpectExactProduct(MatmulOperands with, const Singles& single = {}, bool in_place = false) {
    const int64_t rows = with.rows;
    const int64_t columns = with.columns;
    const int64_t depth = with.depth;
    const Numbers a = Integers((single.a ? 1 : with.count) * rows * depth);
    const Numbers b = Integers((single.b ? 1 : with.count) * depth * columns);
    const int64_t c_size = (single.c ? 1 : with.count) * rows * columns;
    const Numbers c = with.beta == 0 ? Numbers(c_size, kNan) : Integers(c_size);
    with.a = Put(a, dtype());
    with.b = Put(b, dtype());
    with.c = Put(c, dtype());
    with.result = in_place ? with.c : Poisoned(dtype(), with.count * rows * columns);
    ASSERT_OK(Queue(with, stream()));

    const Numbers got = Get(with.result);
    for (int64_t at = 0; at < std::ssize(got); ++at) {
      const int64_t index = at / (rows * columns);
      const int64_t i = at / columns % rows;
      const int64_t j = at % columns;
      const double* left = a.data() + (single.a ? 0 : index * rows * depth);
      const double* right = b.data() + (single.b ? 0 : index * depth * columns);
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += left[with.transpose_a ? k * rows + i : i * depth + k] *
               right[with.transpose_b ? j * depth + k : k * columns + j];
      }
      const double expected = with.alpha * sum + (with.beta == 0 ? 0 : with.beta * c[at % c_size]);
      if (got[at] == expected) continue;
      FAIL() << with.count << " of " << rows << "x" << depth << "x" << columns << ", value " << at
             << ": " << got[at] << " != " << expected;
    }
  }

  MatmulOperands RandomSquares(int64_t count, int order) {
    const int64_t size = count * order * order;
    return {.count = count,
            .rows = order,
            .columns = order,
            .depth = order,
            .a = Put(Fractions(size), dtype()),
            .b = Put(Fractions(size), dtype()),
            .result = Poisoned(dtype(), size)};
  }
};

TEST_P(MatmulTest, MultipliesSquaresOfEveryOrder) {
  for (int order = 1; order <= 70; ++order) {
    ExpectExactProduct({3 + 9000 / (order * order), order, order, order});
  }
}

TEST_P(MatmulTest, TransposesAndBroadcastsAnyOperandOfAnyShape) {
  const std::array<int, 3> shapes[] = {{1, 1, 1},   {3, 1, 5},    {1, 7, 2},    {6, 4, 2},
                                       {16, 32, 3}, {5, 16, 32},  {71, 64, 1},  {130, 3, 7},
                                       {2, 3, 200}, {43, 41, 47}, {32, 32, 32}, {20, 44, 36},
                                       {33, 22, 3}, {40, 21, 30}};
  for (const auto& [rows, columns, depth] : shapes) {
    for (int bits = 0; bits < 32; ++bits) {
      const auto bit = [&](int place) { return (bits >> place & 1) != 0; };
      ExpectExactProduct(
          {rows * columns > 1000 ? 3 : 37, rows, columns, depth, bit(0), bit(1), -2, 3},
          {bit(2), bit(3), bit(4)});
    }
  }
}

// Each kind of patch, in each transposition, with the result stored directly and through a tile.
TEST_P(MatmulTest, RunsEveryKindOfPatch) {
  const std::array<int, 3> shapes[] = {{8, 12, 4}, {23, 21, 9}, {36, 40, 28}, {35, 38, 7}};
  for (const auto& [rows, columns, depth] : shapes) {
    for (int bits = 0; bits < 8; ++bits) {
      ExpectExactProduct(
          {5, rows, columns, depth, (bits & 1) != 0, (bits & 2) != 0, 2, bits < 4 ? 0.0 : -1.0});
    }
    ExpectExactProduct({5, rows, columns, depth}, {.a = true});
    ExpectExactProduct({5, rows, columns, depth}, {.b = true});
  }
}

TEST_P(MatmulTest, MultipliesRandomShapes) {
  for (int turn = 0; turn < 300; ++turn) {
    const auto draw = [&](int most) { return static_cast<int64_t>(1 + random_() % most); };
    const auto coin = [&] { return draw(2) == 1; };
    ExpectExactProduct({draw(20), draw(34), draw(34), draw(34), coin(), coin(), 0.5, draw(3) - 1.0},
                       {coin(), coin(), coin()});
  }
}

TEST_P(MatmulTest, AddsInPlace) {
  for (const int order : {3, 32, 50}) {
    for (const int count : {1, 9}) {
      ExpectExactProduct({count, order, order, order, false, true, 2, -1}, {}, true);
    }
  }
}

TEST_P(MatmulTest, IgnoresAAndBWhenAlphaIsZero) {
  const DeviceArray nans = Poisoned(dtype(), 2);
  const DeviceArray result = Poisoned(dtype(), 2);
  ASSERT_OK(
      Queue({2, 1, 1, 1, false, false, 0, 2, nans, nans, Put({3}, dtype()), result}, stream()));
  EXPECT_EQ(Get(result), (Numbers{6, 6}));
}

TEST_P(MatmulTest, AcceptsEmptyExtents) {
  for (const double beta : {0, 2}) {
    for (const bool single : {false, true}) {
      ExpectExactProduct({0, 3, 3, 3, false, false, 1, beta}, {single, single, single});
      ExpectExactProduct({4, 0, 3, 3, false, false, 1, beta}, {single, single, single});
      ExpectExactProduct({4, 3, 0, 3, false, false, 1, beta}, {single, single, single});
      ExpectExactProduct({4, 3, 3, 0, false, false, 1, beta}, {single, single, single});
    }
  }
}

TEST_P(MatmulTest, HandlesBatchesPastTheLimitsOfAGrid) {
  for (const int64_t count : {65'536, 524'281}) ExpectExactProduct({count, 2, 1, 3});
}

TEST_P(MatmulTest, HandlesMoreThanTwoBillionValues) {
  constexpr int64_t kCount = (int64_t{1} << 31) / 25 + 1000;
  if (route() != DenseRoute::kCuda || !single() || !HasRoomFor(3 * 25 * kCount)) {
    GTEST_SKIP() << "too large";
  }
  const MatmulOperands few = RandomSquares(7, 5);
  ASSERT_OK(Queue(few, stream()));
  MatmulOperands all = few;
  all.count = kCount;
  all.a = Repeated(few.a, 25 * kCount);
  all.b = Repeated(few.b, 25 * kCount);
  all.result = Poisoned(dtype(), 25 * kCount);
  ASSERT_OK(Queue(all, stream()));
  EXPECT_TRUE(Repeats(all.result, few.result));
}

TEST_P(MatmulTest, KeepsEveryBitOfItsType) {
  for (const int order : {8, 128}) {
    MatmulOperands operands = RandomSquares(2, order);
    Numbers identity(order * order);
    for (int i = 0; i < order; ++i) identity[i * order + i] = 1;
    operands.b = Put(identity, dtype());
    ASSERT_OK(Queue(operands, stream()));
    EXPECT_TRUE(Get(operands.result) == Get(operands.a)) << order;
  }
}

TEST_P(MatmulTest, GivesTheSameBitsOnBusyStreamsAndAtAnyAlignment) {
  // The deep product tempts cuBLAS to split its sums, which takes a workspace.
  const MatmulOperands deep{.rows = 8,
                            .columns = 8,
                            .depth = 1 << 14,
                            .a = Put(Fractions(8 << 14), dtype()),
                            .b = Put(Fractions(8 << 14), dtype()),
                            .result = Poisoned(dtype(), 64)};
  for (const MatmulOperands& first : {RandomSquares(100, 6), RandomSquares(2, 96), deep}) {
    ASSERT_OK(Queue(first, stream()));
    std::vector<MatmulOperands> copies(8, first);
    for (MatmulOperands& copy : copies) {
      copy.a = Misaligned(first.a);
      copy.b = Misaligned(first.b);
      copy.result = Misaligned(Poisoned(dtype(), first.result.size()));
    }
    ASSERT_OK(stream().Synchronize());
    const auto work = [&](int from) {
      std::vector<std::shared_ptr<Stream>> streams;
      for (int i = from; i < from + 4; ++i) {
        streams.push_back(device_->CreateStream().value());
        for (int turn = 0; turn < 3; ++turn) EXPECT_OK(Queue(copies[i], *streams.back()));
      }
      for (const auto& each : streams) EXPECT_OK(each->Synchronize());
    };
    std::thread other(work, 4);
    work(0);
    other.join();
    for (const MatmulOperands& copy : copies) EXPECT_TRUE(Repeats(copy.result, first.result));
  }
}

TEST_P(MatmulTest, RefusesArraysOfTheWrongSizeOrType) {
  const MatmulOperands good = RandomSquares(3, 2);
  const auto with = [&](DeviceArray MatmulOperands::* member, DType type, int size) {
    MatmulOperands operands = good;
    operands.beta = member == &MatmulOperands::c;
    operands.*member = Poisoned(type, size);
    return Queue(operands, stream());
  };
  EXPECT_THAT(with(&MatmulOperands::a, dtype(), 8), IsInvalid("a has 8 values, not 12"));
  EXPECT_THAT(with(&MatmulOperands::b, DType::kI32, 4), IsInvalid("b is i32"));
  EXPECT_THAT(with(&MatmulOperands::c, dtype(), 0), IsInvalid("c has 0"));
  EXPECT_THAT(with(&MatmulOperands::result, dtype(), 4), IsInvalid("result has 4"));
  EXPECT_THAT(with(&MatmulOperands::result, DType::kF16, 12), IsInvalid("result is f16"));
  if (route() != DenseRoute::kCpu) return;
  EXPECT_THAT(VendorMatmul(good, stream()),
              test::Fails(absl::StatusCode::kFailedPrecondition, "CUDA backend"));
}

SPARSED_ON_EACH_DENSE_ROUTE(MatmulTest);

}  // namespace
}  // namespace sparsed
