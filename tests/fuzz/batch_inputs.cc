#include "tests/fuzz/batch_inputs.h"

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "kernels/core/shape.h"
#include "kernels/core/text.h"
#include "tests/fuzz/mutator.h"
#include "tests/server/example_steps.h"

namespace sparsed::fuzz {
namespace {

constexpr int64_t kMaxElements = 1 << 14;
constexpr int64_t kExtremes[] = {0, 0, 0, 1, INT32_MAX, INT32_MAX, 1 << 24, int64_t{1} << 40};

// Sizes that must agree are equal and no others are, as ChangeEverywhere needs.
constexpr const char* kSteps[] = {
    "spmv { a { $sparse } x { dense { shape: 5 $f64 } } y { $vector } beta: 2 }",
    "spmv { a { $sparse } x { $matrix } transpose: true }",
    "spmv { a { $csr } x { dense { shape: 2 values { data: '12345678abcdefgh' } } } }",
    "spgemm { a { $sparse } b { sparse { rows: 5 columns: 4 $f64 } } }",
    "spgemm { a { $sparse } b { $sparse } transpose_b: true mask { $square } }",
    R"(bsmm { w { $blocks } x { dense { shape: [12, 3] $f32 } } bias { dense { shape: 9 $f32 } }
       activation: ACTIVATION_GELU } outputs { output: 'pre_activation' keep: true })",
    R"(bsmm { w { $blocks } x { dense { shape: [2, 3, 9] $f32 } } transpose: true features:
       FEATURE_AXIS_COLUMNS })",
    R"(sddmm { w { $blocks } dy { dense { shape: [9, 3] $f32 } } x { dense { shape: [12, 3] $f32
       } } })",
    "to_blocks { a { $sparse } block_size: 8 dtype: D_TYPE_F16 }",
    "to_blocks { a { $matrix } block_size: 16 dtype: D_TYPE_F32 }",
    R"(solve { a { $square } b { $vector } initial_guess { $vector } max_iterations: 20 }
       outputs { output: 'history' encoding: ENCODING_BYTES })",
    R"(solve { a { $square } b { $matrix } method: SOLVE_METHOD_GMRES restart: 3 max_iterations:
       20 approximate_inverse { $square } })",
    "solve { a { $square } b { $vector } method: SOLVE_METHOD_DIRECT max_iterations: 20 }",
    R"(solve { a { $square } b { $matrix } preconditioner: PRECONDITIONER_BLOCK_JACOBI
       block_size: 2 })",
    "cholesky_inverse { a { $batch } } outputs { output: 'info' encoding: ENCODING_BYTES }",
    "cholesky { a { dense { shape: [2, 6] $f32 } } packed: true triangle: TRIANGLE_UPPER }",
    R"(cholesky_solve { a { $batch } b { dense { shape: [2, 3, 4] $f64 } } } require_success:
       true outputs { output: 'log_determinant' encoding: ENCODING_NUMBERS })",
    "matmul { a { $batch } b { $matrix } c { $matrix } beta: 1 }",
    "axpby { alpha { number: 2 } x { $vector } beta { dense { $f64 } } y { $batch } }",
    "map { function: FUNCTION_ABS operands { $matrix } }",
    "map { function: FUNCTION_MULTIPLY operands { $indices } operands { number: 3 } }",
    R"(map { function: FUNCTION_WHERE operands { $vector } operands { $batch } operands {
       number: 0 } })",
    "fill { shape: [3, 4] dtype: D_TYPE_BF16 value: 1.5 }",
    "dot { x { $vector } y { $vector } }",
    "norm { x { $matrix } kind: NORM_KIND_L2 }",
    "sum { x { $batch } axis: 1 }",
    "cast { x { $matrix } dtype: D_TYPE_I32 }",
    "cast { x { $blocks } dtype: D_TYPE_BF16 }",
    "reshape { x { $matrix } shape: [4, -1] }",
    "gather { x { $matrix } indices { $indices } }",
    "gather { x { $matrix } indices { dense { shape: 3 values { dtype: D_TYPE_BOOL } } } }",
    R"(map { function: FUNCTION_XOR operands { dense { shape: 2 values { dtype: D_TYPE_I64
       integers: [-9223372036854775808, 7] } } } operands { dense { values { dtype: D_TYPE_BOOL
       data: 'a' } } } bool_result: true })",
    "sum { x { $indices } dtype: D_TYPE_I64 }",
    "cholesky_inverse { a { $batch } factored: true }",
    "with_values { a { $sparse } values { $sparse } }",
    "values { a { $blocks } }",
    "with_values { a { $coo } values { $vector } order: VALUE_ORDER_AS_UPLOADED }",
    "transpose { a { $csc } }",
    "transpose { a { $blocks } }",
    "transpose { a { $batch } }",
    "add { a { $sparse } b { $sparse } alpha: 2 }",
    "diagonal { a { $sparse } block_size: 2 }",
    "select { a { $sparse } part: PART_LOWER larger_than: 1 }",
    "select { a { $sparse } top_k: 2 }",
    "spgemm { a { $sparse } b { $sparse } transpose_b: true top_k: 2 larger_than: 1 }",
    "sddmm { w { $square } dy { $matrix } x { $matrix } }",
    "gather { x { $sparse } indices { $indices } axis: 1 wrap_negative: true }",
    "gather { x { $sparse } indices { $indices } column_indices { $indices } }",
    "gather { x { $sparse } range { start: 7 stop: -9 step: -2 } }",
    "gather { x { $batch } range { start: 1 } axis: -1 }",
    "scatter { values { dense { shape: [6, 2] $f32 } } indices { $indices } size: 7 }",
    R"(coo { values { dense { shape: 6 $f32 } } row_indices { $indices } column_indices {
       $indices } rows: 7 columns: 8 })",
    "concatenate { operands { $sparse } operands { $square } axis: 1 }",
    "concatenate { operands { $sparse } operands { $csc } diagonal: true }",
    "concatenate { operands { $matrix } operands { $matrix } }",
    "reduce { x { $sparse } kind: REDUCE_KIND_ARGMIN axis: 0 }",
    "reduce { x { $batch } kind: REDUCE_KIND_MEAN axis: 1 }",
    "top_k { x { $sparse } k: 2 }",
    "top_k { x { $batch } k: 7 smallest: true }",
    "fill { like { $sparse } value: 2 }",
    R"(repeat { max_turns: 4 carried { name: 'v' initial { $vector } next { step: 'b' } } steps
       { id: 'b' spmv { a { name: 'A' } x { variable: 'v' } } } steps { id: 'c' norm { x { step:
       'b' } } } until { value { step: 'c' } at_least: 50 } })",
    R"(repeat { max_turns: 2 carried { name: 'v' initial { variable: 'A' } next { step: 'b' } }
       steps { id: 'b' spgemm { a { variable: 'v' } b { name: 'A' } } } } outputs { output:
       'turns' name: 'A' })",
    "spgemm { a { name: 'A' } b { name: 'A' } transpose_a: true } outputs { name: 'B' }",
};

// With the simplest steps of each operation that has none above.
const std::vector<std::string>& Examples() {
  static const std::vector<std::string> steps =
      test::ExampleFinder({{"$sparse", ValueType::Sparse(DType::kF64, {3, 5}, kUnknown)},
                           {"$square", ValueType::Sparse(DType::kF64, {3, 3}, kUnknown)},
                           {"$blocks", ValueType::BlockSparse(DType::kF32, {9, 12}, 8, kUnknown)},
                           {"$vector", ValueType::Dense(DType::kF64, {3})},
                           {"$matrix", ValueType::Dense(DType::kF64, {3, 4})},
                           {"$batch", ValueType::Dense(DType::kF64, {2, 3, 3})},
                           {"$indices", ValueType::Dense(DType::kI32, {6})}})
          .Complete({std::begin(kSteps), std::end(kSteps)});
  return steps;
}

v1::ExecuteRequest RequestOf(const std::string& step) {
  std::string text = "steps { id: 'a' outputs { encoding: ENCODING_BYTES } " + step + " }";
  if (step.find("'A'") != std::string::npos) text += "inputs { key: 'A' value { $square } }";
  text = absl::StrReplaceAll(
      text, {{"$vector", "dense { shape: 3 $f64 }"},
             {"$matrix", "dense { shape: [3, 4] $f64 }"},
             {"$batch", "dense { shape: [2, 3, 3] $f64 }"},
             {"$indices", "dense { shape: 6 values { dtype: D_TYPE_I32 } }"},
             {"$sparse", "sparse { rows: 3 columns: 5 $f64 }"},
             {"$square", "sparse { rows: 3 columns: 3 $f64 }"},
             {"$blocks", "sparse { rows: 9 columns: 12 block_size: 8 $f32 }"},
             {"$csr", "sparse { $listed offsets { numbers: [0, 2, 3] } column_indices { $some } }"},
             {"$csc",
              "sparse { $listed format: SPARSE_FORMAT_CSC row_indices { $some } "
              "offsets { dtype: D_TYPE_I64 numbers: [0, 1, 3] } }"},
             {"$coo",
              "sparse { $listed format: SPARSE_FORMAT_COO keep_mapping: true "
              "row_indices { $some } column_indices { $some } }"}});
  text = absl::StrReplaceAll(text, {{"$f32", "values { dtype: D_TYPE_F32 }"},
                                    {"$f64", "values { dtype: D_TYPE_F64 }"},
                                    {"$listed", "rows: 2 columns: 2 values { numbers: [1, 2, 3] }"},
                                    {"$some", "numbers: [1, 0, 1]"}});
  v1::ExecuteRequest request;
  Require(google::protobuf::TextFormat::ParseFromString(text, &request), text);
  return request;
}

template <typename T>
std::vector<T*> Every(Message& root) {
  std::vector<T*> found;
  for (Message* message : MessagesIn(root)) {
    if (message->GetDescriptor() == T::descriptor()) found.push_back(static_cast<T*>(message));
  }
  return found;
}

bool IsEmpty(const v1::Array& array) {
  return array.data().empty() && array.numbers().empty() && array.integers().empty();
}

void Fill(v1::Dense& dense) {
  const Shape shape(dense.shape().begin(), dense.shape().end());
  const int64_t count = CheckedElementCount(shape).value_or(0);
  if (!IsEmpty(dense.values()) || count > kMaxElements) return;
  const int64_t width = shape.size() < 2 ? 1 : shape.back();
  for (int64_t i = 0; i < count; ++i) {
    const bool diagonal = i / width % width == i % width;
    dense.mutable_values()->add_numbers(width == 1 ? (i + 1) % 2 : diagonal ? width : 1);
  }
}

// Three diagonals from the first rows on, or the first and last block of each row of blocks.
void Fill(v1::Sparse& matrix) {
  const int64_t rows = matrix.rows();
  const int64_t columns = matrix.columns();
  const int64_t block = matrix.block_size();
  if (!IsEmpty(matrix.values()) || matrix.has_offsets() || std::min(rows, columns) < 0) return;
  const auto add = [&](int64_t column, int64_t count, double value) {
    matrix.mutable_column_indices()->add_numbers(column);
    for (int64_t i = 0; i < count; ++i) matrix.mutable_values()->add_numbers(value);
  };
  if (block == 0) {
    matrix.set_format(v1::SPARSE_FORMAT_COO);
    for (int64_t row = 0; row < std::min<int64_t>(rows, 130); ++row) {
      for (int64_t column = row == 0 ? 0 : row - 1; column < std::min(row + 2, columns); ++column) {
        matrix.mutable_row_indices()->add_numbers(row);
        add(column, 1, row == column ? 3 : -1);
      }
    }
  } else if (block > 0 && block <= 128 && rows <= kMaxElements / block) {
    matrix.set_format(v1::SPARSE_FORMAT_BSR);
    matrix.mutable_offsets()->add_numbers(0);
    for (int64_t row = 0; row < rows; row += block) {
      if (columns > block) add((columns - 1) / block, block * block, 2);
      if (columns > 0) add(0, block * block, 1);
      matrix.mutable_offsets()->add_numbers(matrix.column_indices().numbers_size());
    }
  }
}

}  // namespace

Seeds BatchSeeds() {
  Seeds seeds;
  for (const std::string& step : Examples()) seeds.push_back(RequestOf(step).SerializeAsString());
  return seeds;
}

Seeds EdgeCases() {
  Seeds seeds;
  for (const std::string& step : Examples()) {
    v1::ExecuteRequest usual = RequestOf(step);
    const auto add = [&](const std::map<int64_t, int64_t>& changes) {
      v1::ExecuteRequest request = usual;
      ReplaceIntegers(request, changes);
      seeds.push_back(request.SerializeAsString());
    };
    const std::set<int64_t> sizes = IntegersIn(usual);
    for (const int64_t size : sizes) {
      for (const int64_t edge : {0, 1, INT32_MAX}) add({{size, edge}});
      for (const int64_t other : sizes) {
        if (other < size) add({{size, 0}, {other, 0}});
        if (other != size) add({{size, 0}, {other, INT32_MAX}});
      }
    }
  }
  return seeds;
}

std::string MutateBatch(const std::string& input, uint32_t seed) {
  static v1::ExecuteRequest donors = [] {
    v1::ExecuteRequest all;
    for (const std::string& step : Examples()) all.MergeFrom(RequestOf(step));
    return all;
  }();
  static Mutator mutator(donors);
  mutator.Seed(seed);
  v1::ExecuteRequest request;
  if (!request.ParseFromString(input)) request.Clear();
  const int choice = mutator.Below(8);
  if (choice == 0 || request.steps().empty()) {
    // A further step, which reads an earlier one.
    v1::Step step = mutator.OneOf(donors.steps());
    step.set_id(fmt::format("s{}", request.steps_size()));
    const std::vector<v1::Operand*> operands = Every<v1::Operand>(step);
    if (!operands.empty() && !request.steps().empty()) {
      mutator.OneOf(operands)->set_step(mutator.OneOf(request.steps()).id());
    }
    *request.add_steps() = step;
  } else if (choice == 1) {
    std::map<int64_t, int64_t> changes;
    for (const int64_t size : IntegersIn(request)) {
      if (mutator.Below(3) > 0) changes[size] = mutator.OneOf(kExtremes);
    }
    ReplaceIntegers(request, changes);
  } else if (choice < 4) {
    mutator.ChangeEverywhere(request);
  } else {
    mutator.ChangeOne(request);
  }
  return request.SerializeAsString();
}

void FillOperands(v1::ExecuteRequest& request) {
  for (v1::Operand* operand : Every<v1::Operand>(request)) {
    if (operand->has_dense()) Fill(*operand->mutable_dense());
    if (operand->has_sparse()) Fill(*operand->mutable_sparse());
  }
}

}  // namespace sparsed::fuzz
