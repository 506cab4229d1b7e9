// Builds the steps of a batch. The messages in proto/sparsed/v1 say what each computes.
//
//   BatchBuilder batch;
//   const Operand y = batch.Spmv(Named("A"), Inline(x));
//   const OutputKey norm = batch.Fetch(batch.Norm(y));
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/remote.h"
#include "kernels/core/host_object.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

using Operand = v1::Operand;

Operand Named(const std::string& name);
// The object must stay until the batch has run.
Operand Resident(const RemoteObject& object);
Operand Inline(const HostObject& data);
Operand InRegion(const RemoteRegion& region, int64_t offset, DType dtype, const Shape& shape);
Operand Number(double number);
// One of the request's inputs.
Operand Variable(const std::string& name);
// Another output of the step that gave `operand`.
Operand OutputOf(Operand operand, const std::string& output);

// Where an output is in the reply.
struct OutputKey {
  int step = 0;
  int index = 0;
};

// alpha * op(a) * x + beta * y.
struct SpmvOptions {
  bool transpose = false;
  double alpha = 1;
  // Unset, `y` is added as it is. With zero, it is never read.
  std::optional<double> beta;
  std::optional<Operand> y;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
};

// Zero or unset means the default, as in sparsed.v1.Solve.
struct SolveOptions {
  std::optional<Operand> initial_guess;
  std::optional<double> relative_tolerance;
  double absolute_tolerance = 0;
  int64_t max_iterations = 0;
  v1::Preconditioner preconditioner = v1::PRECONDITIONER_AUTO;
  int64_t block_size = 0;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
  // For multigrid.
  std::optional<Operand> coordinates;
  std::optional<Operand> near_nullspace;
  std::optional<Operand> reuse;
  v1::SolveMethod method = v1::SOLVE_METHOD_AUTO;
  int64_t restart = 0;
  // A sparse matrix, in place of `preconditioner`.
  std::optional<Operand> approximate_inverse;
};

struct SpgemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<Operand> mask;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
  // Keep only each row's largest entries, or those of a larger magnitude, in bounded memory.
  std::optional<int64_t> top_k;
  std::optional<double> larger_than;
};

struct GatherOptions {
  int axis = 0;
  // For the next axis, element by element.
  std::optional<Operand> column_indices;
  bool wrap_negative = false;
};

// As a slice in Python.
struct SliceBounds {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};

struct BsmmOptions {
  bool transpose = false;
  v1::FeatureAxis features = v1::FEATURE_AXIS_ROWS;
  std::optional<Operand> bias;
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  bool allow_tf32 = false;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
};

struct SddmmOptions {
  v1::FeatureAxis features = v1::FEATURE_AXIS_ROWS;
  bool f32_result = false;
  bool allow_tf32 = false;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
};

struct CholeskyOptions {
  v1::Triangle triangle = v1::TRIANGLE_LOWER;
  bool packed = false;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
  // `a` is what Cholesky gave for the same triangle. Cholesky itself throws std::invalid_argument.
  bool factored = false;
};

struct MapOptions {
  // Gives bool, as a mask for Gather needs: whether each element of the result is not zero.
  bool bool_result = false;
};

// alpha * op(a) * op(b) + beta * c.
struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  // Unset, `c` is added as it is. With zero, it is never read.
  std::optional<double> beta;
  std::optional<Operand> c;
  v1::Algorithm algorithm = v1::ALGORITHM_UNSPECIFIED;
};

// The loop that BatchBuilder::Repeat is building.
class LoopBuilder {
 public:
  explicit LoopBuilder(v1::Repeat& repeat) : repeat_(repeat) {}

  // The value as it is at the start of each turn. It stays the same unless Next is called.
  Operand Carry(const std::string& name, const Operand& initial);
  void Next(const Operand& carried, const Operand& next);

  void UntilAtMost(const Operand& value, double bound);
  void UntilAtLeast(const Operand& value, double bound);

 private:
  v1::Repeat& repeat_;
};

// Each operation adds a step and returns its first output. Mistakes show when the batch is run. A
// method that only copies its arguments into its message is defined here.
class BatchBuilder {
 public:
  // Any operation, by its message.
  Operand Step(const google::protobuf::Message& operation);

  Operand Spmv(const Operand& a, const Operand& x, const SpmvOptions& options = {});
  Operand Spgemm(const Operand& a, const Operand& b, const SpgemmOptions& options = {});

  // OutputOf gives its "status", "iterations", "residual" and "history".
  Operand Solve(const Operand& a, const Operand& b, const SolveOptions& options = {});

  // OutputOf gives its "pre_activation".
  Operand Bsmm(const Operand& w, const Operand& x, const BsmmOptions& options = {});
  Operand Sddmm(const Operand& w, const Operand& dy, const Operand& x,
                const SddmmOptions& options = {});
  Operand ToBlocks(const Operand& a, int64_t block_size, std::optional<DType> dtype = std::nullopt);

  // OutputOf gives their "info" and "log_determinant".
  Operand CholeskyInverse(const Operand& a, const CholeskyOptions& options = {});
  Operand Cholesky(const Operand& a, const CholeskyOptions& options = {});
  Operand CholeskySolve(const Operand& a, const Operand& b, const CholeskyOptions& options = {});
  Operand Matmul(const Operand& a, const Operand& b, const MatmulOptions& options = {});

  Operand Axpby(const Operand& alpha, const Operand& x, const Operand& beta, const Operand& y) {
    v1::Axpby& op = *NewStep().mutable_axpby();
    *op.mutable_alpha() = alpha;
    *op.mutable_x() = x;
    *op.mutable_beta() = beta;
    *op.mutable_y() = y;
    return Last();
  }
  Operand Map(v1::Function function, const std::vector<Operand>& operands,
              const MapOptions& options = {});
  Operand Fill(const Shape& shape, DType dtype, double value);
  // In the shape of `like`, and by default its type.
  Operand FillLike(const Operand& like, double value, std::optional<DType> dtype = std::nullopt);
  Operand Dot(const Operand& x, const Operand& y) {
    v1::Dot& op = *NewStep().mutable_dot();
    *op.mutable_x() = x;
    *op.mutable_y() = y;
    return Last();
  }
  Operand Norm(const Operand& x, v1::NormKind kind = v1::NORM_KIND_L2) {
    v1::Norm& op = *NewStep().mutable_norm();
    *op.mutable_x() = x;
    op.set_kind(kind);
    return Last();
  }
  // `dtype` is that of a sum of integers or booleans.
  Operand Sum(const Operand& x, std::optional<int> axis = std::nullopt,
              std::optional<DType> dtype = std::nullopt);
  Operand Cast(const Operand& x, DType dtype);
  Operand Reshape(const Operand& x, const Shape& shape) {
    v1::Reshape& op = *NewStep().mutable_reshape();
    *op.mutable_x() = x;
    op.mutable_shape()->Assign(shape.begin(), shape.end());
    return Last();
  }
  // `indices` are integers, or a mask of bool.
  Operand Gather(const Operand& x, const Operand& indices, const GatherOptions& options = {});
  Operand Slice(const Operand& x, const SliceBounds& bounds, int axis = 0);
  Operand Scatter(const Operand& values, const Operand& indices, int64_t size,
                  bool wrap_negative = false) {
    v1::Scatter& op = *NewStep().mutable_scatter();
    *op.mutable_values() = values;
    *op.mutable_indices() = indices;
    op.set_size(size);
    op.set_wrap_negative(wrap_negative);
    return Last();
  }
  Operand Concatenate(const std::vector<Operand>& operands, int axis = 0) {
    v1::Concatenate& op = *NewStep().mutable_concatenate();
    op.mutable_operands()->Assign(operands.begin(), operands.end());
    op.set_axis(axis);
    return Last();
  }
  Operand Reduce(const Operand& x, v1::ReduceKind kind, std::optional<int> axis = std::nullopt) {
    v1::Reduce& op = *NewStep().mutable_reduce();
    *op.mutable_x() = x;
    op.set_kind(kind);
    if (axis) op.set_axis(*axis);
    return Last();
  }
  // OutputOf gives its "indices".
  Operand TopK(const Operand& x, int64_t k, bool smallest = false) {
    v1::TopK& op = *NewStep().mutable_top_k();
    *op.mutable_x() = x;
    op.set_k(k);
    op.set_smallest(smallest);
    return Last();
  }

  Operand Coo(const Operand& values, const Operand& row_indices, const Operand& column_indices,
              int64_t rows, int64_t columns, bool keep_mapping = false) {
    v1::Coo& op = *NewStep().mutable_coo();
    *op.mutable_values() = values;
    *op.mutable_row_indices() = row_indices;
    *op.mutable_column_indices() = column_indices;
    op.set_rows(rows);
    op.set_columns(columns);
    op.set_keep_mapping(keep_mapping);
    return Last();
  }
  // Of a dense batch.
  Operand BlockDiag(const Operand& blocks) {
    *NewStep().mutable_block_diag()->mutable_blocks() = blocks;
    return Last();
  }
  // Of sparse matrices.
  Operand ConcatenateDiagonally(const std::vector<Operand>& matrices) {
    v1::Concatenate& op = *NewStep().mutable_concatenate();
    op.mutable_operands()->Assign(matrices.begin(), matrices.end());
    op.set_diagonal(true);
    return Last();
  }
  Operand ToDense(const Operand& a) {
    *NewStep().mutable_to_dense()->mutable_a() = a;
    return Last();
  }
  Operand Multiply(const Operand& a, const Operand& b) {
    v1::Multiply& op = *NewStep().mutable_multiply();
    *op.mutable_a() = a;
    *op.mutable_b() = b;
    return Last();
  }
  Operand Values(const Operand& a) {
    *NewStep().mutable_values()->mutable_a() = a;
    return Last();
  }
  // `values` is a vector, or a matrix with the pattern of `a`.
  Operand WithValues(const Operand& a, const Operand& values,
                     v1::ValueOrder order = v1::VALUE_ORDER_UNSPECIFIED) {
    v1::WithValues& op = *NewStep().mutable_with_values();
    *op.mutable_a() = a;
    *op.mutable_values() = values;
    op.set_order(order);
    return Last();
  }
  Operand Transpose(const Operand& a) {
    *NewStep().mutable_transpose()->mutable_a() = a;
    return Last();
  }
  Operand Add(double alpha, const Operand& a, double beta, const Operand& b) {
    v1::Add& op = *NewStep().mutable_add();
    op.set_alpha(alpha);
    *op.mutable_a() = a;
    op.set_beta(beta);
    *op.mutable_b() = b;
    return Last();
  }
  Operand Diagonal(const Operand& a, int64_t block_size = 0) {
    v1::Diagonal& op = *NewStep().mutable_diagonal();
    *op.mutable_a() = a;
    op.set_block_size(block_size);
    return Last();
  }
  Operand Select(const Operand& a, v1::Part part, std::optional<double> larger_than = std::nullopt,
                 std::optional<int64_t> top_k = std::nullopt) {
    v1::Select& op = *NewStep().mutable_select();
    *op.mutable_a() = a;
    op.set_part(part);
    if (larger_than) op.set_larger_than(*larger_than);
    if (top_k) op.set_top_k(*top_k);
    return Last();
  }
  Operand CountEntries(const Operand& a, int64_t rows, int64_t columns) {
    v1::CountEntries& op = *NewStep().mutable_count_entries();
    *op.mutable_a() = a;
    op.set_rows(rows);
    op.set_columns(columns);
    return Last();
  }

  // The steps that `body` adds to this builder go inside the loop.
  Operand Repeat(int64_t max_turns, absl::FunctionRef<void(LoopBuilder&)> body);

  // Makes a numerical failure of the step that was added last fail the batch.
  void RequireSuccess();

  // These take an output of a step outside any loop, and throw std::out_of_range for anything else.
  OutputKey Fetch(const Operand& output);
  // Unless `persist` is set, the object is persistent if its name is already.
  OutputKey Keep(const Operand& output, const std::string& name = "",
                 std::optional<bool> persist = std::nullopt);
  OutputKey WriteTo(const Operand& output, const v1::RegionSlice& slice);

  // For `inputs`, `request_id` and `timings`.
  v1::ExecuteRequest& request() { return request_; }
  const v1::ExecuteRequest& request() const { return request_; }

 private:
  google::protobuf::RepeatedPtrField<v1::Step>& steps();
  v1::Step& NewStep();
  Operand Last();
  v1::Output& NewOutput(const Operand& operand, OutputKey& key);

  v1::ExecuteRequest request_;
  v1::Repeat* loop_ = nullptr;            // The innermost that is being built.
  std::map<std::string, int> positions_;  // Of the steps outside any loop, by id.
  int count_ = 0;
};

}  // namespace sparsed
