#include "client/cpp/batch.h"

#include <stdexcept>

#include "client/cpp/internal/host_message.h"

namespace sparsed {

namespace {

template <typename Message>
Message& SetUp(Message& op, const Operand& a, const CholeskyOptions& options) {
  *op.mutable_a() = a;
  op.set_triangle(options.triangle);
  op.set_packed(options.packed);
  op.set_algorithm(options.algorithm);
  return op;
}

}  // namespace

Operand Named(const std::string& name) {
  Operand operand;
  operand.set_name(name);
  return operand;
}

Operand Resident(const RemoteObject& object) {
  Operand operand;
  operand.set_handle(object.info().handle());
  return operand;
}

Operand Inline(const HostObject& data) {
  v1::Contents contents = ToMessage(data, /*with_elements=*/true);
  Operand operand;
  if (contents.has_dense()) operand.mutable_dense()->Swap(contents.mutable_dense());
  if (contents.has_sparse()) operand.mutable_sparse()->Swap(contents.mutable_sparse());
  return operand;
}

Operand InRegion(const RemoteRegion& region, int64_t offset, DType dtype, const Shape& shape) {
  Operand operand;
  operand.mutable_dense()->mutable_shape()->Assign(shape.begin(), shape.end());
  v1::Array& values = *operand.mutable_dense()->mutable_values();
  values.set_dtype(ToMessage(dtype));
  *values.mutable_region() = region.Slice(offset, ElementCount(shape) * SizeOf(dtype));
  return operand;
}

Operand Number(double number) {
  Operand operand;
  operand.set_number(number);
  return operand;
}

Operand Variable(const std::string& name) {
  Operand operand;
  operand.set_variable(name);
  return operand;
}

Operand OutputOf(Operand operand, const std::string& output) {
  operand.set_output(output);
  return operand;
}

Operand LoopBuilder::Carry(const std::string& name, const Operand& initial) {
  v1::Carried& carried = *repeat_.add_carried();
  carried.set_name(name);
  *carried.mutable_initial() = initial;
  return *carried.mutable_next() = Variable(name);
}

void LoopBuilder::Next(const Operand& carried, const Operand& next) {
  const auto found =
      std::ranges::find(*repeat_.mutable_carried(), carried.variable(), &v1::Carried::name);
  if (found == repeat_.mutable_carried()->end())
    throw std::out_of_range("not carried by this loop");
  *found->mutable_next() = next;
}

void LoopBuilder::UntilAtMost(const Operand& value, double bound) {
  *repeat_.mutable_until()->mutable_value() = value;
  repeat_.mutable_until()->set_at_most(bound);
}

void LoopBuilder::UntilAtLeast(const Operand& value, double bound) {
  *repeat_.mutable_until()->mutable_value() = value;
  repeat_.mutable_until()->set_at_least(bound);
}

google::protobuf::RepeatedPtrField<v1::Step>& BatchBuilder::steps() {
  return loop_ != nullptr ? *loop_->mutable_steps() : *request_.mutable_steps();
}

v1::Step& BatchBuilder::NewStep() {
  v1::Step& step = *steps().Add();
  step.set_id("s" + std::to_string(count_++));
  if (loop_ == nullptr) positions_[step.id()] = steps().size() - 1;
  return step;
}

Operand BatchBuilder::Last() {
  Operand operand;
  operand.set_step(steps().rbegin()->id());
  return operand;
}

Operand BatchBuilder::Step(const google::protobuf::Message& operation) {
  v1::Step& step = NewStep();
  for (int i = 0; i < v1::Step::descriptor()->field_count(); ++i) {
    const auto* field = v1::Step::descriptor()->field(i);
    if (field->containing_oneof() == nullptr ||
        field->message_type() != operation.GetDescriptor()) {
      continue;
    }
    v1::Step::GetReflection()->MutableMessage(&step, field)->CopyFrom(operation);
  }
  return Last();
}

Operand BatchBuilder::Spmv(const Operand& a, const Operand& x, const SpmvOptions& options) {
  v1::Spmv& op = *NewStep().mutable_spmv();
  *op.mutable_a() = a;
  *op.mutable_x() = x;
  op.set_alpha(options.alpha);
  op.set_beta(options.beta.value_or(options.y ? 1 : 0));
  if (options.y && op.beta() != 0) *op.mutable_y() = *options.y;
  op.set_transpose(options.transpose);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::Spgemm(const Operand& a, const Operand& b, const SpgemmOptions& options) {
  v1::Spgemm& op = *NewStep().mutable_spgemm();
  *op.mutable_a() = a;
  *op.mutable_b() = b;
  if (options.mask) *op.mutable_mask() = *options.mask;
  if (options.top_k) op.set_top_k(*options.top_k);
  if (options.larger_than) op.set_larger_than(*options.larger_than);
  op.set_transpose_a(options.transpose_a);
  op.set_transpose_b(options.transpose_b);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::Solve(const Operand& a, const Operand& b, const SolveOptions& options) {
  v1::Solve& op = *NewStep().mutable_solve();
  *op.mutable_a() = a;
  *op.mutable_b() = b;
  if (options.initial_guess) *op.mutable_initial_guess() = *options.initial_guess;
  if (options.relative_tolerance) op.set_relative_tolerance(*options.relative_tolerance);
  op.set_absolute_tolerance(options.absolute_tolerance);
  op.set_max_iterations(options.max_iterations);
  op.set_preconditioner(options.preconditioner);
  if (options.coordinates) *op.mutable_coordinates() = *options.coordinates;
  if (options.near_nullspace) *op.mutable_near_nullspace() = *options.near_nullspace;
  if (options.reuse) *op.mutable_reuse() = *options.reuse;
  if (options.approximate_inverse) *op.mutable_approximate_inverse() = *options.approximate_inverse;
  op.set_method(options.method);
  op.set_restart(options.restart);
  op.set_block_size(options.block_size);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::Bsmm(const Operand& w, const Operand& x, const BsmmOptions& options) {
  v1::Bsmm& op = *NewStep().mutable_bsmm();
  *op.mutable_w() = w;
  *op.mutable_x() = x;
  if (options.bias) *op.mutable_bias() = *options.bias;
  op.set_transpose(options.transpose);
  op.set_features(options.features);
  op.set_activation(options.activation);
  op.set_allow_tf32(options.allow_tf32);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::Sddmm(const Operand& w, const Operand& dy, const Operand& x,
                            const SddmmOptions& options) {
  v1::Sddmm& op = *NewStep().mutable_sddmm();
  *op.mutable_w() = w;
  *op.mutable_dy() = dy;
  *op.mutable_x() = x;
  op.set_features(options.features);
  op.set_f32_result(options.f32_result);
  op.set_allow_tf32(options.allow_tf32);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::ToBlocks(const Operand& a, int64_t block_size, std::optional<DType> dtype) {
  v1::ToBlocks& op = *NewStep().mutable_to_blocks();
  *op.mutable_a() = a;
  op.set_block_size(block_size);
  if (dtype) op.set_dtype(ToMessage(*dtype));
  return Last();
}

Operand BatchBuilder::CholeskyInverse(const Operand& a, const CholeskyOptions& options) {
  SetUp(*NewStep().mutable_cholesky_inverse(), a, options).set_factored(options.factored);
  return Last();
}

Operand BatchBuilder::Cholesky(const Operand& a, const CholeskyOptions& options) {
  if (options.factored) throw std::invalid_argument("a factor cannot be factored again");
  SetUp(*NewStep().mutable_cholesky(), a, options);
  return Last();
}

Operand BatchBuilder::CholeskySolve(const Operand& a, const Operand& b,
                                    const CholeskyOptions& options) {
  v1::CholeskySolve& op = SetUp(*NewStep().mutable_cholesky_solve(), a, options);
  *op.mutable_b() = b;
  op.set_factored(options.factored);
  return Last();
}

Operand BatchBuilder::Matmul(const Operand& a, const Operand& b, const MatmulOptions& options) {
  v1::Matmul& op = *NewStep().mutable_matmul();
  *op.mutable_a() = a;
  *op.mutable_b() = b;
  op.set_alpha(options.alpha);
  op.set_beta(options.beta.value_or(options.c ? 1 : 0));
  if (options.c && op.beta() != 0) *op.mutable_c() = *options.c;
  op.set_transpose_a(options.transpose_a);
  op.set_transpose_b(options.transpose_b);
  op.set_algorithm(options.algorithm);
  return Last();
}

Operand BatchBuilder::Map(v1::Function function, const std::vector<Operand>& operands,
                          const MapOptions& options) {
  v1::Map& op = *NewStep().mutable_map();
  op.set_function(function);
  op.mutable_operands()->Assign(operands.begin(), operands.end());
  op.set_bool_result(options.bool_result);
  return Last();
}

Operand BatchBuilder::Fill(const Shape& shape, DType dtype, double value) {
  v1::Fill& op = *NewStep().mutable_fill();
  op.mutable_shape()->Assign(shape.begin(), shape.end());
  op.set_dtype(ToMessage(dtype));
  op.set_value(value);
  return Last();
}

Operand BatchBuilder::FillLike(const Operand& like, double value, std::optional<DType> dtype) {
  v1::Fill& op = *NewStep().mutable_fill();
  *op.mutable_like() = like;
  if (dtype) op.set_dtype(ToMessage(*dtype));
  op.set_value(value);
  return Last();
}

Operand BatchBuilder::Gather(const Operand& x, const Operand& indices,
                             const GatherOptions& options) {
  v1::Gather& op = *NewStep().mutable_gather();
  *op.mutable_x() = x;
  *op.mutable_indices() = indices;
  if (options.column_indices) *op.mutable_column_indices() = *options.column_indices;
  op.set_axis(options.axis);
  op.set_wrap_negative(options.wrap_negative);
  return Last();
}

Operand BatchBuilder::Slice(const Operand& x, const SliceBounds& bounds, int axis) {
  v1::Gather& op = *NewStep().mutable_gather();
  *op.mutable_x() = x;
  op.set_axis(axis);
  v1::Range& range = *op.mutable_range();
  if (bounds.start) range.set_start(*bounds.start);
  if (bounds.stop) range.set_stop(*bounds.stop);
  range.set_step(bounds.step);
  return Last();
}

Operand BatchBuilder::Sum(const Operand& x, std::optional<int> axis, std::optional<DType> dtype) {
  v1::Sum& op = *NewStep().mutable_sum();
  *op.mutable_x() = x;
  if (axis) op.set_axis(*axis);
  if (dtype) op.set_dtype(ToMessage(*dtype));
  return Last();
}

Operand BatchBuilder::Cast(const Operand& x, DType dtype) {
  v1::Cast& op = *NewStep().mutable_cast();
  *op.mutable_x() = x;
  op.set_dtype(ToMessage(dtype));
  return Last();
}

Operand BatchBuilder::Repeat(int64_t max_turns, absl::FunctionRef<void(LoopBuilder&)> body) {
  v1::Repeat* const outer = std::exchange(loop_, NewStep().mutable_repeat());
  loop_->set_max_turns(max_turns);
  LoopBuilder loop(*loop_);
  body(loop);
  loop_ = outer;
  return Last();
}

void BatchBuilder::RequireSuccess() {
  if (steps().empty()) throw std::out_of_range("there is no step yet");
  steps().rbegin()->set_require_success(true);
}

v1::Output& BatchBuilder::NewOutput(const Operand& operand, OutputKey& key) {
  key.step = positions_.at(operand.step());
  v1::Step& step = *request_.mutable_steps(key.step);
  key.index = step.outputs_size();
  step.add_outputs()->set_output(operand.output());
  return *step.mutable_outputs(key.index);
}

OutputKey BatchBuilder::Fetch(const Operand& output) {
  OutputKey key;
  NewOutput(output, key).set_encoding(v1::ENCODING_BYTES);
  return key;
}

OutputKey BatchBuilder::Keep(const Operand& output, const std::string& name,
                             std::optional<bool> persist) {
  OutputKey key;
  v1::Output& kept = NewOutput(output, key);
  kept.set_keep(true);
  kept.set_name(name);
  if (persist) kept.set_persist(*persist);
  return key;
}

OutputKey BatchBuilder::WriteTo(const Operand& output, const v1::RegionSlice& slice) {
  OutputKey key;
  *NewOutput(output, key).mutable_region() = slice;
  return key;
}

}  // namespace sparsed
