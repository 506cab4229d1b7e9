#include <numeric>
#include <random>
#include <thread>

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::IsInvalid;
using test::IsMismatch;
using test::Numbers;
using testing::ElementsAre;

std::string Coo(int rows, int columns, const std::vector<int>& row_indices,
                const std::vector<int>& column_indices, const Numbers& values) {
  return fmt::format(
      "sparse {{ format: SPARSE_FORMAT_COO rows: {} columns: {} row_indices {{ numbers: {} }} "
      "column_indices {{ numbers: {} }} values {{ numbers: {} }} }}",
      rows, columns, row_indices, column_indices, values);
}

// Its product with its transpose is dense.
std::string Column(int rows) {
  std::vector<int> indices(rows);
  std::iota(indices.begin(), indices.end(), 0);
  return Coo(rows, 1, indices, std::vector(rows, 0), Numbers(rows, 1));
}

// Beside "A" there is
// "R" = | 1 0 -2 |
//       | 0 5  0 |
class SpgemmStepTest : public test::ServerTest {
 protected:
  void SetUp() override {
    ServerTest::SetUp();
    if (!IsSkipped()) Upload("R", Coo(2, 3, {0, 0, 1}, {0, 2, 1}, {1, -2, 5})).value();
  }

  // Runs `steps`, keeps the product as `name`, and returns its algorithm.
  std::string Multiply(const std::string& name, const std::string& operands,
                       const std::string& steps = "") {
    const Reply reply =
        Execute(fmt::format("timings: true {} steps {{ spgemm {{ {} }} outputs {{ name: '{}' }} }}",
                            steps, operands, name));
    EXPECT_OK(reply);
    return reply.ok() ? reply->steps().rbegin()->timing().algorithm() : "";
  }

  const Pattern* PatternOf(const std::string& name) {
    return Find(name).value().value.matrix()->pattern().get();
  }
  void Delete(const std::string& name) {
    v1::ObjectRef ref;
    ref.set_name(name);
    ASSERT_OK(store_->Delete(ref));
  }
  int64_t used() const { return device_->budget().used(); }
};
SPARSED_ON_EACH_BACKEND(SpgemmStepTest);

constexpr char kOuter[] = "a { name: 'c' } b { name: 'c' } transpose_b: true";

TEST_P(SpgemmStepTest, MultipliesWithEitherFactorTransposed) {
  const auto values = [&](const std::string& operands) {
    return Compute("values { a { step: 'c' } }", "steps { id: 'c' spgemm { " + operands + " } }");
  };
  EXPECT_THAT(values("a { name: 'R' } b { name: 'A' }"), ElementsAre(-7, -8, 15));
  EXPECT_THAT(values("a { name: 'R' } b { name: 'A' } transpose_b: true"), ElementsAre(-3, -6, 15));
  EXPECT_THAT(values("a { name: 'R' } b { name: 'R' } transpose_a: true"),
              ElementsAre(1, -2, 25, -2, 4));
  EXPECT_THAT(values("a { name: 'A' } b { name: 'R' } transpose_a: true transpose_b: true"),
              ElementsAre(-7, 15, -8));
}

TEST_P(SpgemmStepTest, NamesTheOperandsThatDoNotFit) {
  EXPECT_THAT(Evaluate("spgemm { a { name: 'A' } b { name: 'R' } }"),
              IsMismatch(R"(A "A" has 3 columns but B "R" has 2 rows)"));
  EXPECT_THAT(Evaluate("spgemm { a { name: 'R' } b { name: 'A' } transpose_a: true }"),
              IsMismatch(R"(the transpose of A "R" has 2 columns)"));
  EXPECT_THAT(Evaluate("spgemm { a { name: 'A' } b { name: 'x' } }"), IsMismatch("must be sparse"));
  EXPECT_THAT(Evaluate("spgemm { a { name: 'A' } b { name: 'A' } mask { name: 'R' } }"),
              IsMismatch(R"(the mask "R" has the shape 2x3 but the product has 3x3)"));
  EXPECT_THAT(Evaluate("spgemm { a { name: 'A' } b { name: 'A' } mask { name: 'A' } "
                       "algorithm: ALGORITHM_VENDOR }"),
              IsInvalid("cuSPARSE takes no mask"));
}

TEST_P(SpgemmStepTest, AMaskedProductSharesTheMasksPattern) {
  ASSERT_OK(Upload("M", Coo(3, 3, {0, 0, 2}, {1, 2, 2}, {0, 0, 0})));
  EXPECT_EQ(Multiply("C", "a { name: 'A' } b { name: 'A' } mask { name: 'M' }"), "masked");
  EXPECT_THAT(Read("C"), ElementsAre(0, 12, 33));
  EXPECT_EQ(PatternOf("C"), PatternOf("M"));
}

TEST_P(SpgemmStepTest, AGalerkinProductOfNewValuesSharesTheOldPattern) {
  const std::string inner =
      "steps { id: 'ar' spgemm { a { step: 'a' } b { name: 'R' } transpose_b: true } }";
  const auto with = [&](const Numbers& values) {
    return "steps { id: 'a' with_values { a { name: 'A' } values { " + test::Dense({5}, values) +
           " } } } " + inner;
  };
  const std::string outer = "a { name: 'R' } b { step: 'ar' }";
  EXPECT_EQ(Multiply("old", outer, with({1, 2, 3, 4, 5})), "adaptive");
  EXPECT_EQ(Multiply("new", outer, with({1, 1, 1, 1, 1})), "known-pattern");
  EXPECT_THAT(Read("old"), ElementsAre(9, 75));
  EXPECT_THAT(Read("new"), ElementsAre(1, 25));
  EXPECT_EQ(PatternOf("old"), PatternOf("new"));
}

TEST_P(SpgemmStepTest, ForgetsAProductWithEitherFactor) {
  for (const char* operands :
       {"a { name: 'A' } b { name: 'B' }", "a { name: 'B' } b { name: 'A' }"}) {
    const int64_t before = used();
    ASSERT_OK(Upload("B", Coo(3, 3, {0}, {2}, {1})));
    EXPECT_EQ(Multiply("C", operands), "adaptive");
    EXPECT_EQ(executor_->reclaimable_bytes(), 0);
    Delete("C");
    EXPECT_GT(executor_->reclaimable_bytes(), 0);
    Delete("B");
    EXPECT_EQ(used(), before);
  }
}

TEST_P(SpgemmStepTest, GivesUpRememberedPatternsBeforeItRefusesMemory) {
  Restart({}, 1 << 20);
  ASSERT_OK(Upload("c", Column(250)));
  EXPECT_EQ(Multiply("C", kOuter), "adaptive");
  Delete("C");
  EXPECT_EQ(executor_->reclaimable_bytes(), 4 * (250 * 250 + 251));
  EXPECT_EQ(Multiply("C", kOuter), "known-pattern");
  Delete("C");

  EXPECT_FALSE(Execute("steps { fill { shape: 131000 } }").ok());
  EXPECT_GT(executor_->reclaimable_bytes(), 0);
  EXPECT_OK(Execute("steps { fill { shape: 120000 value: 1 } }"));
  EXPECT_EQ(executor_->reclaimable_bytes(), 0);
  EXPECT_EQ(Multiply("C", kOuter), "adaptive");
}

// The first product's pattern is still pinned when the last step needs its memory.
TEST_P(SpgemmStepTest, GivesUpAPatternThatTheSameBatchHasFinishedWith) {
  Restart({}, 100 << 10);
  ASSERT_OK(Upload("c", Column(80)));
  const std::string inline_sum = "sum { x { " + test::Dense({10'000}, Numbers(10'000, 1)) + " } }";
  for (const std::string& last : {std::string("fill { shape: 10000 }"), inline_sum}) {
    EXPECT_OK(Execute(fmt::format("steps {{ spgemm {{ {} }} }} steps {{ {} }}", kOuter, last)));
  }
}

TEST_P(SpgemmStepTest, AProductThatCannotFitOrABatchThatFailsLeavesNothing) {
  Restart({}, 1 << 20);
  ASSERT_OK(Upload("c", Column(400)));
  const std::string before = Snapshot();
  EXPECT_THAT(Evaluate(fmt::format("spgemm {{ {} }}", kOuter)),
              test::FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "160000 entries: needs 1.8 MiB"));
  EXPECT_FALSE(
      Evaluate("gather { x { step: 'v' } indices { " + test::Dense({1}, {99}, "I32") + " } }",
               "steps { id: 'p' spgemm { a { name: 'A' } b { name: 'A' } } } "
               "steps { id: 'v' values { a { step: 'p' } } }")
          .ok());
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(SpgemmStepTest, RemembersOnlySoManyPatternsOfALoop) {
  ASSERT_OK(Upload("swap", Coo(2, 2, {0, 1}, {1, 0}, {-1, 1})));
  const std::string loop = fmt::format(R"(steps {{ id: "power" repeat {{ max_turns: {}
    carried {{ name: "m" initial {{ name: "swap" }} next {{ step: "next" }} }}
    steps {{ id: "next" spgemm {{ a {{ variable: "m" }} b {{ name: "swap" }} }} }} }} }})",
                                       ProductCache::kMaxEntries + 10);
  EXPECT_THAT(Compute("values { a { step: 'power' } }", loop), ElementsAre(1, -1));
  // Each pattern has three offsets and two indices.
  EXPECT_LE(executor_->reclaimable_bytes(), ProductCache::kMaxEntries * 5 * 4);
}

TEST_P(SpgemmStepTest, RefusesMoreProductsThanAStepMayTake) {
  if (GetParam() == Backend::kCuda) GTEST_SKIP() << "a GPU's limit takes gigabytes to reach";
  constexpr int kOrder = 2600;
  const int64_t entries = int64_t{kOrder} * kOrder;
  std::vector<int32_t> offsets(kOrder + 1);
  std::vector<int32_t> columns(entries);
  for (int row = 0; row < kOrder; ++row) {
    offsets[row + 1] = offsets[row] + kOrder;
    std::iota(columns.data() + offsets[row], columns.data() + offsets[row + 1], 0);
  }
  const Csr dense{{kOrder, kOrder, Put(offsets), Put(columns)}, Put(std::vector<float>(entries))};
  Object object{.name = "D", .value = Value(std::make_shared<Matrix>(dense))};
  ASSERT_OK(store_->Publish({&object, 1}, ""));
  for (const std::string mask : {"", "mask { name: 'D' }"}) {
    EXPECT_THAT(Execute("steps { spgemm { a { name: 'D' } b { name: 'D' } " + mask + " } }"),
                test::FailsFor(v1::ERROR_REASON_REQUEST_TOO_LARGE, "1.76e+10 multiply-adds"));
  }
}

class SpgemmLoadTest : public test::ServerTest {
 protected:
  // Light rows, heavy ones and a long one. The CPU's is small enough to stay off TBB, into which
  // ThreadSanitizer cannot see.
  std::string Matrix() {
    const int order = GetParam() == Backend::kCuda ? 12'000 : 60;
    std::mt19937 random(3);
    std::vector<int> rows;
    std::vector<int> columns;
    Numbers values;
    for (int row = 0; row < order; ++row) {
      const int length = row == 7 ? 2 * order : row % 500 == 9 ? order / 20 : row % 6;
      for (int i = 0; i < length; ++i) {
        rows.push_back(row);
        columns.push_back(static_cast<int>(random() % order));
        values.push_back(random() / 0x1p31 - 1);
      }
    }
    return Coo(order, order, rows, columns, values);
  }

  // On the pattern of "G", or on a copy that no product has seen.
  std::string Square(bool fresh) {
    const Reply reply = Execute(fmt::format(R"(
      steps {{ id: "copy" select {{ a {{ name: "G" }} }} }}
      steps {{ id: "c" spgemm {{ a {{ {} }} b {{ name: "G" }} }} }}
      steps {{ values {{ a {{ step: "c" }} }} outputs {{ encoding: ENCODING_BYTES }} }})",
                                            fresh ? "step: 'copy'" : "name: 'G'"));
    EXPECT_OK(reply);
    return reply.ok() ? reply->steps(0).outputs(0).contents().dense().values().data() : "";
  }
};
SPARSED_ON_EACH_BACKEND(SpgemmLoadTest);

TEST_P(SpgemmLoadTest, TwentyRunsBesideOtherClientsGiveTheSameBits) {
  ASSERT_OK(Upload("G", Matrix()));
  const std::string alone = Square(/*fresh=*/true);
  ASSERT_GT(alone.size(), 1000);

  Running endless = Start(test::kEndless, {.peer = "endless"});
  std::atomic<int> running = 4;
  std::array<std::jthread, 4> clients;
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (int run = 0; run < 5; ++run) EXPECT_TRUE(Square(run % 2 == 1) == alone);
      --running;
    });
  }
  // As a server short of memory would.
  while (running > 0) {
    reclaimer_->ReclaimSome();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  endless.cancel();
  EXPECT_FALSE(endless.reply.get().ok());
}

TEST_P(SpgemmLoadTest, ARunWithLittleMemoryToSpareGivesTheSameBits) {
  ASSERT_OK(Upload("G", Matrix()));
  const std::string roomy = Square(/*fresh=*/true);
  const int64_t needed = std::ssize(roomy) / 8 * 12 + Find("G").value().value.type().bytes();
  Restart({}, device_->budget().used() + needed + needed / 4 + (16 << 10));
  ASSERT_OK(Upload("G", Matrix()));
  EXPECT_TRUE(Square(/*fresh=*/true) == roomy);
  EXPECT_TRUE(Square(/*fresh=*/false) == roomy);
}

}  // namespace
}  // namespace sparsed
