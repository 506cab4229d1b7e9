// Every operation, with each of its allocations failing in turn, and on memory that others have
// used.
#include <malloc.h>

#include <set>

#include "server/objects/upload.h"
#include "tests/server/example_steps.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Dense;

// Refuses one allocation.
class Faulty final : public MemoryAccount {
 public:
  explicit Faulty(int fails_at) : left_(fails_at) {}

  absl::Status Take(int64_t bytes) override {
    if (left_-- == 0) return absl::ResourceExhaustedError("as planned");
    held_ += bytes;
    return absl::OkStatus();
  }
  void Give(int64_t bytes) override { held_ -= bytes; }
  int64_t room() const override { return int64_t{1} << 40; }

  bool has_failed() const { return left_ < 0; }
  int64_t held() const { return held_; }

 private:
  std::atomic<int> left_;
  std::atomic<int64_t> held_ = 0;
};

constexpr char kUnsorted[] =
    R"(sparse { format: SPARSE_FORMAT_COO rows: 3 columns: 3 keep_mapping: true
  row_indices { numbers: [2, 0, 1, 0, 2, 0] } column_indices { numbers: [2, 0, 1, 2, 0, 0] }
  values { numbers: [5, 1, 3, 1, 1, 3] } })";

std::string Blocks() {
  return fmt::format(R"(sparse {{ format: SPARSE_FORMAT_BSR rows: 13 columns: 12 block_size: 8
    offsets {{ numbers: [0, 2, 2] }} column_indices {{ numbers: [1, 0] }}
    values {{ dtype: D_TYPE_F32 numbers: {} }} }})",
                     test::Numbers(128, 3));
}

// Its operands are inline, so that even a step which allocates nothing itself has a copy to fail.
test::ExampleFinder Finder() {
  return test::ExampleFinder({
      {kUnsorted, ValueType::Sparse(DType::kF64, {3, 3}, 5)},
      {Blocks(), ValueType::BlockSparse(DType::kF32, {13, 12}, 8, 128)},
      {Dense({3}, {1, 2, 3}), ValueType::Dense(DType::kF64, {3})},
      {Dense({3, 3}, {4, 1, 0, 1, 3, 0, 0, 0, 2}), ValueType::Dense(DType::kF64, {3, 3})},
      {Dense({3}, {2, 0, 1}, "I32"), ValueType::Dense(DType::kI32, {3})},
  });
}

// Those written here take paths that the simplest step of an operation would not.
const std::vector<std::string>& Examples() {
  static const std::vector<std::string> steps = Finder().Complete({
      R"(repeat { max_turns: 3 carried { name: 'v' initial { name: 'x' } next { step: 'y' } }
         steps { id: 'y' spmv { a { name: 'A' } x { variable: 'v' } } } })",
      "spmv { a { name: 'A' } x { name: 'x' } y { name: 'x' } beta: 2 transpose: true }",
      "spmv { a {" + std::string(kUnsorted) + "} x { name: 'D' } }",
      "spgemm { a { name: 'A' } b { name: 'S' } transpose_b: true }",
      "spgemm { a { name: 'A' } b { name: 'A' } mask { name: 'S' } }",
      "bsmm { w { name: 'W' } x { name: 'X' } }",
      "bsmm { w { name: 'W' } x { name: 'Y' } transpose: true activation: ACTIVATION_RELU }",
      "sddmm { w { name: 'W' } dy { name: 'Y' } x { name: 'X' } }",
      "to_blocks { a { name: 'A' } block_size: 8 dtype: D_TYPE_F16 }",
      "to_blocks { a { name: 'X' } block_size: 8 }",
      "solve { a { name: 'S' } b { name: 'x' } }",
      R"(solve { a { name: 'S' } b { name: 'D' } preconditioner: PRECONDITIONER_AMG
         near_nullspace { name: 'x' } })",
      R"(solve { a { name: 'S' } b { name: 'D' } preconditioner: PRECONDITIONER_BLOCK_JACOBI
         block_size: 2 })",
      "solve { a { name: 'A' } b { name: 'D' } }",
      "solve { a { name: 'S' } b { name: 'D' } method: SOLVE_METHOD_DIRECT }",
      "solve { a { name: 'S' } b { name: 'x' } method: SOLVE_METHOD_MINRES }",
      R"(solve { a { name: 'A' } b { name: 'x' } preconditioner: PRECONDITIONER_AMG
         max_iterations: 2 })",
      R"(solve { a { name: 'S' } b { name: 'D' } method: SOLVE_METHOD_BICGSTAB
         preconditioner: PRECONDITIONER_BLOCK_JACOBI block_size: 2 })",
      "solve { a { name: 'S' } b { name: 'x' } approximate_inverse { name: 'A' } }",
      "cholesky_inverse { a { name: 'P' } }",
      "cholesky_inverse { a { name: 'P' } factored: true }",
      "gather { x { name: 'D' } indices {" + Dense({3}, {1, 0, 1}, "BOOL") + "} }",
      "sum { x {" + Dense({2}, {1, 2}, "I32") + "} }",
      "with_values { a { name: 'A' } values { name: 'A' } }",
      "cholesky { a { name: 'P' } }",
      "cholesky_solve { a { name: 'P' } b { name: 'P' } }",
      "matmul { a { name: 'P' } b { name: 'P' } transpose_a: true }",
      "axpby { alpha { number: 2 } x { name: 'x' } beta { number: 1 } y { name: 'x' } }",
      "map { function: FUNCTION_ADD operands { name: 'D' } operands { name: 'x' } }",
      "fill { shape: 5 value: 2 }",
      "sum { x { name: 'D' } axis: 0 }",
      "cast { x { name: 'A' } dtype: D_TYPE_F32 }",
      "reshape { x {" + Dense({2}, {1, 2}) + "} shape: [2, 1] }",
      "gather { x { name: 'D' } indices {" + Dense({2}, {2, 0}, "I32") + "} }",
      "with_values { a { name: 'S' } order: VALUE_ORDER_AS_UPLOADED values {" +
          Dense({6}, {1, 2, 3, 4, 5, 6}) + "} }",
      "transpose { a { name: 'A' } }",
      "transpose { a { name: 'W' } }",
      "transpose { a { name: 'X' } }",
      "add { a { name: 'A' } b { name: 'S' } }",
      "diagonal { a { name: 'A' } block_size: 2 }",
      "select { a { name: 'A' } part: PART_LOWER }",
      "select { a { name: 'A' } top_k: 1 larger_than: 1 }",
      "spgemm { a { name: 'A' } b { name: 'S' } top_k: 1 larger_than: 0 }",
      "gather { x { name: 'A' } indices {" + Dense({3}, {2, 0, 2}, "I32") + "} }",
      R"(gather { x { name: 'A' } axis: 1
         indices { dense { shape: 2 values { numbers: [2, 0] } } } })",
      "gather { x { name: 'A' } axis: 1 indices {" + Dense({3}, {2, 0, 2}, "I32") + "} }",
      "scatter { values { name: 'D' } size: 4 indices {" + Dense({3}, {2, 0, 2}, "I32") + "} }",
      "coo { rows: 3 columns: 3 values { name: 'x' } row_indices {" + Dense({3}, {2, 0, 2}, "I32") +
          "} column_indices {" + Dense({3}, {1, 1, 1}, "I64") + "} }",
      "sum { x { name: 'A' } axis: 0 }",
      "top_k { x { name: 'A' } k: 2 }",
      "top_k { x { name: 'D' } k: 2 }",
      "sddmm { w { name: 'A' } dy { name: 'D' } x { name: 'D' } features: FEATURE_AXIS_COLUMNS }",
      "concatenate { operands { name: 'A' } operands { name: 'S' } axis: 1 }",
      "concatenate { operands { name: 'D' } operands { name: 'D' } }",
  });
  return steps;
}

class AllocationTest : public test::ServerTest {
 protected:
  // Anew for each run, so that each builds its own caches.
  void Stock() {
    ASSERT_OK(Upload("A", R"(sparse { rows: 3 columns: 3 offsets { numbers: [0, 2, 2, 4] }
      column_indices { numbers: [0, 2, 0, 1] } values { numbers: [1, 2, 4, 5] } })"));
    ASSERT_OK(Upload("S", kUnsorted));
    ASSERT_OK(Upload("W", Blocks()));
    ASSERT_OK(Upload("D", Dense({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9})));
    ASSERT_OK(Upload("X", Dense({12, 2}, test::Numbers(24, 2), "F32")));
    ASSERT_OK(Upload("Y", Dense({13, 2}, test::Numbers(26, 1), "F32")));
    // The second is not positive definite.
    ASSERT_OK(Upload("P", Dense({2, 2, 2}, {4, 1, 1, 3, 1, 2, 2, 1})));
    store_->Delete(test::Named("kept")).IgnoreError();
  }

  absl::StatusOr<std::string> Run(const std::string& step, const Caller& caller = {}) {
    const std::string outputs = " outputs { name: 'kept' encoding: ENCODING_BYTES } }";
    SPARSED_ASSIGN_OR_RETURN(const v1::ExecuteResponse reply,
                             Start("steps { " + step + outputs, caller).reply.get());
    return reply.steps(0).outputs(0).contents().SerializeAsString();
  }

  // Leaves the memory that the next allocations get full of `byte`.
  void Soil(int byte) {
    mallopt(M_PERTURB, ~byte & 0xff);
    std::vector<DeviceArray> arrays(512);
    const HostArray dirt = HostArray::From(std::vector<int32_t>(128, 0x01010101 * byte));
    for (DeviceArray& array : arrays) array = stream().ToDevice(dirt).value();
    arrays.clear();
    ASSERT_OK(stream().Synchronize());
  }
};

TEST_P(AllocationTest, EachFailureInAnOperationIsReportedAndLeaksNothing) {
  for (const std::string& step : Examples()) {
    SCOPED_TRACE(step);
    Stock();
    ASSERT_OK_AND_ASSIGN(const std::string expected, Run(step));
    for (int which = 0;; ++which) {
      Stock();
      const std::string before = Snapshot();
      const auto faulty = std::make_shared<Faulty>(which);
      const absl::StatusOr<std::string> result = Run(step, {.quota = faulty});
      EXPECT_EQ(faulty->held(), 0);
      if (result.ok()) {  // It may have found another way.
        EXPECT_EQ(*result, expected) << which;
        EXPECT_GT(which, 0);
        if (!faulty->has_failed()) break;
        continue;
      }
      ASSERT_THAT(result, test::FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "as planned")) << which;
      EXPECT_EQ(Snapshot(), before) << which;
      EXPECT_EQ(Run(step).value_or(""), expected) << which;
    }
  }
}

TEST_P(AllocationTest, EachOperationHasAnEstimateOfItsMemory) {
  Stock();
  for (const std::string& step : Examples()) {
    const auto request = test::Parse<v1::PrepareRequest>("steps { " + step + " }");
    ASSERT_OK_AND_ASSIGN(const auto response, executor_->Prepare(request, {store_}));
    EXPECT_GT(response.peak_bytes(), 0) << step;
  }
}

TEST_P(AllocationTest, EachFailureInAnUploadIsReportedAndLeaksNothing) {
  for (const std::string& contents : {std::string(kUnsorted), Blocks(), Dense({1}, {1})}) {
    const auto header = test::Parse<v1::UploadHeader>("name: 'A' contents {" + contents + "}");
    const std::string before = Snapshot();
    for (int which = 0;; ++which) {
      const auto faulty = std::make_shared<Faulty>(which);
      const auto put = [&]() -> absl::Status {
        SPARSED_ASSIGN_OR_RETURN(const auto upload,
                                 sparsed::Upload::Begin(header, *store_, stream(), faulty));
        return upload->Finish(*store_, stream()).status();
      };
      const absl::Status status = put();
      EXPECT_EQ(faulty->held(), 0);
      if (status.ok() && !faulty->has_failed()) break;
      ASSERT_THAT(status, test::FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "as planned")) << which;
      EXPECT_EQ(Snapshot(), before) << which;
    }
  }
}

TEST_P(AllocationTest, NoResultShowsWhatItsMemoryHeldBefore) {
  for (const std::string& step : Examples()) {
    std::set<std::string> results;
    for (const int byte : {0x11, 0x7e}) {
      Soil(byte);
      Stock();
      Soil(byte);
      results.insert(Run(step).value());
    }
    EXPECT_THAT(results, testing::SizeIs(1)) << step;
  }
  mallopt(M_PERTURB, 0);
}

SPARSED_ON_EACH_BACKEND(AllocationTest);

}  // namespace
}  // namespace sparsed
