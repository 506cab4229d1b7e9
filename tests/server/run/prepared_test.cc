#include "server/run/prepared.h"

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::LastNumbers;
using testing::ElementsAre;

// Computes A * (x + v) + (100, 200, 300), as "y" and as an unnamed object.
class PreparedTest : public test::ServerTest {
 protected:
  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped()) return;
    ASSERT_OK_AND_ASSIGN(id_, Prepare(R"(
      steps { id: "sum" axpby { x { name: "x" } y { variable: "v" } } }
      steps { id: "y" spmv { a { name: "A" } x { step: "sum" } beta: 1
                             y { dense { shape: 3 values { numbers: [100, 200, 300] } } } } }
      steps { reshape { x { step: "y" } shape: -1 } outputs { keep: true encoding: ENCODING_NUMBERS } }
      inputs { key: "v" value { dense {} } })"));
  }

  absl::StatusOr<std::string> Prepare(const std::string& request) {
    SPARSED_ASSIGN_OR_RETURN(
        const v1::PrepareResponse response,
        executor_->Prepare(test::Parse<v1::PrepareRequest>(request), {store_}));
    return response.prepared();
  }
  Reply RunWith(const std::string& v) {
    return Execute("prepared: '" + id_ + "' inputs { key: 'v' value { " + v + " } }");
  }
  // Runs it often enough to be recorded and replayed, and expects the same each time.
  void ExpectEachRunGives(const std::string& v, const test::Numbers& expected) {
    for (int run = 0; run < 3; ++run) {
      const Reply reply = RunWith(v);
      ASSERT_EQ(LastNumbers(reply), expected) << run;
      EXPECT_TRUE(run == 0 || reply->ran_as_graph() == (GetParam() == Backend::kCuda));
    }
  }

  std::string id_;
};

TEST_P(PreparedTest, TakesNewInputsAndNeverOverwritesAnEarlierResult) {
  std::vector<v1::ObjectRef> results(5);
  for (int v = 0; v < 5; ++v) {
    const Reply reply = RunWith(Dense({}, {1.0 * v}));
    results[v].set_handle(reply.value().steps(0).outputs(0).object().handle());
  }
  for (int v = 0; v < 5; ++v) {
    EXPECT_THAT(Get(store_->Find(results[v])->value.values()),
                ElementsAre(107 + 3 * v, 206 + 3 * v, 319 + 9 * v));
  }
}

TEST_P(PreparedTest, IsRightAfterItsOperandsAreRebound) {
  ExpectEachRunGives(Dense({}, {0}), {107, 206, 319});
  ASSERT_OK(Upload("x", Dense({3}, {1, 0, 0})));
  ExpectEachRunGives(Dense({}, {0}), {101, 200, 304});
  // The new matrix has the old one's type and size, and may well get its memory.
  ASSERT_OK(store_->Delete(test::Parse<v1::ObjectRef>("name: 'A'")));
  ASSERT_OK(Upload("A", R"(sparse { rows: 3 columns: 3 offsets { numbers: [0, 1, 2, 5] }
    column_indices { numbers: [1, 0, 0, 1, 2] } values { numbers: [6, 7, 8, 9, 1] } })"));
  ExpectEachRunGives(Dense({}, {0}), {100, 207, 308});
  ExpectEachRunGives("name: 'x'", {100, 214, 316});
}

TEST_P(PreparedTest, IsCheckedAgainWhenAShapeChanges) {
  ExpectEachRunGives(Dense({}, {0}), {107, 206, 319});
  ASSERT_OK(Upload("x", Dense({2}, {1, 0})));
  EXPECT_THAT(RunWith(Dense({}, {0})), test::IsMismatch("x has 2 rows"));
}

TEST_P(PreparedTest, PinsNoOperandBetweenRuns) {
  ExpectEachRunGives(Dense({}, {0}), {107, 206, 319});
  const std::weak_ptr<const Matrix> a = Find("A")->value.matrix();
  ASSERT_OK(store_->Delete(test::Parse<v1::ObjectRef>("name: 'A'")));
  EXPECT_TRUE(a.expired());
  EXPECT_THAT(RunWith(Dense({}, {0})), FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, R"("A")"));
}

TEST_P(PreparedTest, ReleasingItReturnsItsMemory) {
  const std::string before = Snapshot();
  ASSERT_OK_AND_ASSIGN(id_, Prepare(R"(
    steps { id: "y" spmv { a { name: "A" } x { name: "x" } } }
    steps { id: "n" norm { x { step: "y" } kind: NORM_KIND_L1 } }
    steps { norm { x { step: "n" } } outputs { encoding: ENCODING_NUMBERS } })"));
  ExpectEachRunGives("name: 'x'", {32});
  ASSERT_OK(store_->Release<Prepared>(id_));
  EXPECT_EQ(Snapshot(), before);
  EXPECT_THAT(RunWith("name: 'x'"), FailsFor(v1::ERROR_REASON_PREPARED_NOT_FOUND, id_));
}

TEST_P(PreparedTest, StepsThatNoGraphCanHoldRunOneByOne) {
  ASSERT_OK_AND_ASSIGN(id_, Prepare(R"(
    steps { id: "L" select { a { name: "A" } part: PART_LOWER } }
    steps { spmv { a { step: "L" } x { name: "x" } } outputs { encoding: ENCODING_NUMBERS } })"));
  for (int run = 0; run < 3; ++run) {
    const Reply reply = RunWith("name: 'x'");
    EXPECT_THAT(LastNumbers(reply), ElementsAre(1, 6, 19));
    EXPECT_FALSE(reply->ran_as_graph());
  }
}

TEST_P(PreparedTest, IsCheckedWhenItIsPrepared) {
  EXPECT_THAT(Prepare("steps { norm { x { name: 'A' } } }"), test::IsMismatch("must be dense"));
}

SPARSED_ON_EACH_BACKEND(PreparedTest);

}  // namespace
}  // namespace sparsed
