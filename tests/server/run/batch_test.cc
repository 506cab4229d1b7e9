#include "server/objects/region.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;
using test::FailsFor;
using test::IsInvalid;
using test::IsMismatch;
using testing::ElementsAre;

constexpr char kAx[] = R"(steps { id: "ax" spmv { a { name: "A" } x { name: "x" } } })";

class BatchTest : public test::ServerTest {};

TEST_P(BatchTest, StepsFeedOneAnother) {
  EXPECT_THAT(Compute(R"(spmv { a { name: "A" } x { step: "ax" output: "y" } y { name: "x" }
                                alpha: 2 beta: -1 transpose: true })",
                      kAx),
              ElementsAre(2 * 83 - 1, 2 * 18 - 2, 2 * 109 - 3));
}

TEST_P(BatchTest, ATransposedProductHasTheBitsOfTransposeThenSpmv) {
  const std::string x = Dense({3}, {0.1, 1e-9, 0.7});
  const test::Numbers direct = Compute("spmv { a { name: 'A' } transpose: true x { " + x + " } }");
  EXPECT_EQ(direct, Compute("spmv { a { step: 't' } x { " + x + " } }",
                            "steps { id: 't' transpose { a { name: 'A' } } }"));
  EXPECT_TRUE(Find("A")->value.matrix()->has_transpose());
}

TEST_P(BatchTest, AStepReadsTheObjectThatANameHadOnAdmission) {
  EXPECT_THAT(Compute("sum { x { name: 'x' } }",
                      "steps { fill { shape: 3 value: 9 } outputs { name: 'x' } }"),
              ElementsAre(6));
  EXPECT_THAT(Read("x"), ElementsAre(9, 9, 9));
}

TEST_P(BatchTest, AnErrorNamesTheStepTheOperandAndBothValues) {
  const std::string two = std::string(kAx) + "steps { fill {} }";
  EXPECT_THAT(Evaluate("spmv { a { name: 'A' } x { " + Dense({2}, {1, 1}) + " } }", two),
              IsMismatch(R"(step 2 (spmv): x has 2 rows but A "A" has 3 columns)"));
  EXPECT_THAT(Evaluate("spmv { a { name: 'A' } x { " + Dense({3}, {1, 1, 1}, "F32") + " } }"),
              IsMismatch(R"(x is f32 but A "A" is f64)"));
  EXPECT_THAT(Evaluate("spmv { a { name: 'x' } x { name: 'x' } }"),
              IsMismatch(R"(A "x" must be sparse, but is dense f64 3)"));
  EXPECT_THAT(Evaluate("spmv { a { name: 'A' } x { name: 'x' } beta: 1 }"),
              IsInvalid("y is not set"));
  EXPECT_THAT(
      Evaluate("spmv { a { name: 'B' } x { name: 'x' } }", two),
      FailsFor(v1::ERROR_REASON_OBJECT_NOT_FOUND, R"(step 2 (spmv): a: no object is named "B")"));
}

TEST_P(BatchTest, RefusesBatchesThatDoNotLink) {
  for (const auto& [request, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "no steps"},
           {"steps {}", "no operation"},
           {"steps { id: 'a' sum { x { step: 'a' } } }", R"(no earlier step has the id "a")"},
           {"steps { id: 'a' fill {} } steps { id: 'a' fill {} }", "the same id"},
           {"steps { fill {} outputs { output: 'y' } }", R"(no output "y" among ["result"])"},
           {"steps { fill {} outputs { name: 'n' } outputs { name: 'n' } }", "twice"},
           {fmt::format("steps {{ map {{ operands: [{}] }} }}",
                        fmt::join(std::vector<std::string>(65, "{}"), ", ")),
            "too many"},
           {"steps { sum { x {} } }", "x is not set"},
           {"steps { sum { x { variable: 'v' } } }", R"(no input or carried value "v")"},
           {"steps { sum { x { dense { shape: 2 } } } }", "needs 2 elements"},
           {"steps { fill {} } prepared: 'p'", "not both"}}) {
    EXPECT_THAT(Execute(request), IsInvalid(cause)) << request;
  }
}

TEST_P(BatchTest, ChecksEveryStepBeforeRunningAny) {
  EXPECT_THAT(Evaluate("dot { x { name: 'x' } y { name: 'A' } }", test::kEndless),
              IsMismatch("step 1 (dot)"));
}

TEST_P(BatchTest, ABatchThatFailsAtItsLastStepLeavesNothing) {
  const std::string before = Snapshot();
  EXPECT_THAT(Evaluate("gather { x { step: 'y' } indices { " + Dense({1}, {3}, "I32") + " } }",
                       R"(steps { id: "y" spmv { a { name: "A" } x { name: "x" } transpose: true }
                                  outputs { name: "x" } outputs { keep: true } })"),
              IsInvalid("step 1 (gather): indices[0] is 3, out of range"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(BatchTest, RunningOutOfMemoryLeavesNothing) {
  const std::string before = Snapshot();
  EXPECT_THAT(Execute("steps { fill { shape: 20000000 } outputs { name: 'x' } }"
                      "steps { fill { shape: 20000000 } }"),
              FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "--memory-limit"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(BatchTest, FreesATemporaryAtItsLastUse) {
  std::string chain = "steps { id: '0' fill { shape: 1024 } }";
  for (int i = 1; i < 50; ++i) {
    chain += fmt::format("steps {{ id: '{}' axpby {{ x {{ step: '{}' }} y {{ number: 1 }} }} }}", i,
                         i - 1);
  }
  const int64_t before = device_->budget().used();
  device_->budget().ResetPeak();
  EXPECT_THAT(Compute("sum { x { step: '49' } }", chain), ElementsAre(49 * 1024));
  EXPECT_EQ(device_->budget().peak() - before, 2 * 8192);
}

TEST_P(BatchTest, RefusesWhatIsPastALimitAndNamesTheFlag) {
  Restart({.message_bytes = 1000, .steps = 3, .nesting = 1});
  const auto too_large = [](const char* flag) {
    return FailsFor(v1::ERROR_REASON_REQUEST_TOO_LARGE, flag);
  };
  const std::string name = "'" + std::string(256, 'n') + "'";
  EXPECT_THAT(Evaluate("fill {} id: " + name), too_large("--max-name-bytes"));
  EXPECT_THAT(
      Evaluate("repeat { max_turns: 1 carried { initial { name: 'x' } name: " + name + " } }"),
      too_large("--max-name-bytes"));
  EXPECT_THAT(Evaluate("fill { shape: 126 }"), too_large("--max-message-bytes"));
  EXPECT_THAT(Execute("steps { fill {} } steps { repeat { max_turns: 1 steps { fill {} } steps { "
                      "fill {} } } }"),
              too_large("--max-steps"));
  EXPECT_THAT(Execute("steps { repeat { max_turns: 1 steps { repeat { max_turns: 1 } } } }"),
              too_large("--max-nesting"));
}

TEST_P(BatchTest, ReportsEachStepsTimeAndAlgorithmWhenAsked) {
  EXPECT_THAT(Execute(kAx)->steps(), testing::IsEmpty());
  const Reply reply =
      Execute(kAx + std::string("steps { sum { x { step: 'ax' } } } timings: true"));
  ASSERT_EQ(reply.value().steps_size(), 2);
  const v1::Timing& first = reply->steps(0).timing();
  EXPECT_EQ(first.algorithm(), GetParam() == Backend::kCpu ? "cpu-csr" : "csr-tiles");
  EXPECT_GT(first.gpu_us(), 0);
  EXPECT_GE(reply->steps(1).timing().compute().start_us(), first.compute().end_us());
}

TEST_P(BatchTest, TheVendorRouteNeedsAGpu) {
  const std::string spmv = "spmv { a { name: 'A' } x { name: 'x' } algorithm: ALGORITHM_VENDOR }";
  if (GetParam() == Backend::kCpu) {
    EXPECT_THAT(Evaluate(spmv), FailsFor(v1::ERROR_REASON_NOT_OFFERED, "CUDA"));
  } else {
    EXPECT_THAT(Compute(spmv), ElementsAre(7, 6, 19));
  }
}

TEST_P(BatchTest, ReadsRegionsAsTheyWereBeforeTheBatchAndChecksEverySlice) {
  auto region = CreateHostRegion(48, host_regions_, *device_).value();
  const std::span numbers(reinterpret_cast<double*>(region->data.get()), 6);
  EXPECT_THAT(numbers, testing::Each(0));
  std::ranges::fill(numbers, 1);
  const std::string id = store_->Hold(std::move(region), "").value();
  const auto slice = [&](int64_t offset, int64_t length) {
    return fmt::format("region {{ region: '{}' offset: {} length: {} }}", id, offset, length);
  };
  const auto fill = [](const std::string& to) {
    return "steps { fill { shape: 3 value: 5 } outputs { " + to + " } }";
  };
  EXPECT_THAT(Compute("sum { x { dense { shape: 6 values { " + slice(0, 48) + " } } } }",
                      fill(slice(16, 24))),
              ElementsAre(6));
  EXPECT_THAT(numbers, ElementsAre(1, 1, 5, 5, 5, 1));

  for (const auto& [offset, length] : {std::pair<int64_t, int64_t>{-8, 24},
                                       {32, 24},
                                       {0, -1},
                                       {8, INT64_MAX},
                                       {INT64_MAX, INT64_MAX}}) {
    EXPECT_THAT(Execute(fill(slice(offset, length))), IsInvalid("do not lie within a region"));
  }
  EXPECT_THAT(Execute(fill(slice(0, 16))), IsMismatch("has 24 bytes but its slice"));
  EXPECT_THAT(Execute(fill(slice(0, 24)) + fill(slice(16, 24))), IsInvalid("the same bytes"));
  EXPECT_THAT(CreateHostRegion(1, host_regions_, *device_),
              FailsFor(v1::ERROR_REASON_LIMIT_REACHED, "--max-region-bytes"));
  ASSERT_OK(store_->Release<Region>(id));
  EXPECT_THAT(Execute(fill(slice(0, 24))), FailsFor(v1::ERROR_REASON_REGION_NOT_FOUND, id));
  EXPECT_EQ(host_regions_.used(), 0);
}

SPARSED_ON_EACH_BACKEND(BatchTest);

}  // namespace
}  // namespace sparsed
