#include "client/cli/job/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/cpp/arrays.h"

namespace sparsed::cli {
namespace {

using Extents = std::vector<double>;
using Steps = google::protobuf::RepeatedPtrField<v1::Step>;

// An index, and what the analysis for SpMV adds to it.
constexpr double kIndexBytes = 6;

DType TypeFor(v1::DType dtype, DType if_unspecified = DType::kF64) {
  return FromMessage(dtype, if_unspecified).value_or(if_unspecified);
}

double Count(const Extents& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
}

// Counts from the end if `axis` is negative. An axis that is not there has an extent of 1.
double Extent(const Size& size, int64_t axis) {
  if (axis < 0) axis += std::ssize(size.shape);
  return axis >= 0 && axis < std::ssize(size.shape) ? size.shape[axis] : 1;
}

Size Dense(const Size& like, Extents shape) { return {std::move(shape), like.dtype}; }

bool CrossesColumn(const Size& vector, const Size& other) {
  return vector.may_be_column && vector.shape.size() == 1 && vector.shape[0] > 1 &&
         other.shape == Extents{vector.shape[0], 1};
}

Size Transposed(Size a, bool transpose = true) {
  if (transpose && a.shape.size() > 1) std::swap(a.shape.end()[-1], a.shape.end()[-2]);
  return a;
}

class Estimator {
 public:
  explicit Estimator(const OperandSizes& operands)
      : variables_(operands.inputs), objects_(operands.objects) {}

  // After Peak.
  const v1::Step* doubtful() const { return doubtful_; }

  double Peak(const Steps& steps) {
    std::vector<double> made;
    std::vector<double> passing;
    for (position_ = 0; position_ < steps.size(); ++position_) {
      scratch_ = 0;
      made.push_back(Record(steps[position_]));
      passing.push_back(scratch_);
    }
    // A result is freed after its last use, unless it is an output.
    std::vector<double> freed(steps.size() + 1);
    double held = 0;
    double peak = 0;
    for (int i = 0; i < steps.size(); ++i) {
      const int last = std::max(i, last_use_[steps[i].id()]);
      freed[steps[i].outputs().empty() ? last : steps.size()] += made[i];
      peak = std::max(peak, (held += made[i]) + passing[i]);
      held -= freed[i];
    }
    return peak + std::accumulate(transposes_.begin(), transposes_.end(), 0.0,
                                  [](double sum, const auto& kept) { return sum + kept.second; });
  }

 private:
  // Notes the sizes of a step's outputs, and returns their bytes.
  double Record(const v1::Step& step) {
    std::map<std::string, Size> outputs;
    if (step.has_repeat()) {
      outputs = Loop(step.repeat());
    } else {
      outputs[""] = FirstOutput(step);
    }
    double bytes = 0;
    for (const auto& [name, size] : outputs) bytes += size.bytes();
    if (step.has_repeat() && !step.repeat().carried().empty()) {
      outputs[""] = outputs[step.repeat().carried(0).name()];
    }
    results_[step.id()] = outputs;
    return bytes;
  }

  std::map<std::string, Size> Loop(const v1::Repeat& repeat) {
    const std::map<std::string, Size> outer = variables_;
    std::map<std::string, Size> outputs = {{"turns", Size{}}};
    for (const v1::Carried& carried : repeat.carried()) {
      outputs[carried.name()] = Of(carried.initial());
    }
    for (const auto& [name, size] : outputs) variables_[name] = size;
    for (const v1::Step& step : repeat.steps()) {
      const double made = Record(step);
      scratch_ += made;
    }
    for (const v1::Carried& carried : repeat.carried())
      outputs[carried.name()] = Of(carried.next());
    variables_ = outer;
    return outputs;
  }

  Size Of(const v1::Operand& operand) {
    if (operand.has_variable()) return variables_[operand.variable()];
    if (operand.has_name()) return objects_["@" + operand.name()];
    if (operand.has_handle()) return objects_[operand.handle()];
    if (!operand.has_step()) return Size::Of(operand);
    last_use_[operand.step()] = position_;
    std::map<std::string, Size>& outputs = results_[operand.step()];
    if (outputs.contains(operand.output())) return outputs[operand.output()];
    // These have a number for each matrix or right-hand side. Any other is like the first output.
    for (const char* small : {"info", "log_determinant", "status", "iterations", "residual"}) {
      if (operand.output() == small) return Dense(outputs[""], {});
    }
    return outputs[""];
  }

  // The server keeps the transpose of a sparse operand that is used transposed.
  Size Of(const v1::Operand& operand, bool transpose) {
    const Size size = Of(operand);
    if (transpose && size.entries >= 0 && size.block_size == 0) {
      transposes_[operand.SerializeAsString()] = size.bytes() + 4 * size.entries;
      scratch_ += 16 * size.entries;
    }
    return Transposed(size, transpose);
  }

  Size Broadcast(const v1::Step& step, const std::vector<v1::Operand>& operands) {
    Size result{.dtype = DType::kBool};
    for (const v1::Operand& operand : operands) {
      if (operand.has_number() || operand.source_case() == v1::Operand::SOURCE_NOT_SET) continue;
      const Size size = Of(operand);
      if (doubtful_ == nullptr && (CrossesColumn(size, result) || CrossesColumn(result, size))) {
        doubtful_ = &step;
      }
      Extents shape;
      for (int64_t axis = -std::max(std::ssize(result.shape), std::ssize(size.shape)); axis < 0;
           ++axis) {
        shape.push_back(std::max(Extent(result, axis), Extent(size, axis)));
      }
      result.shape = shape;
      result.dtype = Promote(result.dtype, size.dtype);
      result.may_be_column |= size.may_be_column;
    }
    return result;
  }

  Size Spgemm(const v1::Spgemm& op) {
    const Size a = Of(op.a(), op.transpose_a());
    const Size b = Of(op.b(), op.transpose_b());
    if (op.has_mask()) return Of(op.mask());
    const Extents shape = {Extent(a, 0), Extent(b, 1)};
    const double products = a.entries * b.entries / std::max(Extent(b, 0), 1.0);
    return {shape, a.dtype, std::min(products, Count(shape))};
  }

  // Returns the first operand that is set, having noted the use of all.
  Size Operands(const v1::Step& step) {
    const auto& reflection = *v1::Step::GetReflection();
    const auto& op = reflection.GetMessage(
        step, v1::Step::descriptor()->FindFieldByNumber(step.operation_case()));
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    op.GetReflection()->ListFields(op, &fields);
    std::vector<Size> sizes;
    for (const auto* field : fields) {
      if (field->is_repeated() || field->message_type() != v1::Operand::descriptor()) continue;
      sizes.push_back(
          Of(static_cast<const v1::Operand&>(op.GetReflection()->GetMessage(op, field))));
    }
    return sizes.empty() ? Size{} : sizes.front();
  }

  Size FirstOutput(const v1::Step& step) {
    if (step.operation_case() == v1::Step::OPERATION_NOT_SET) return {};
    Size first = Operands(step);
    switch (step.operation_case()) {
      case v1::Step::kSpmv: {
        const double rows = Extent(Of(step.spmv().a(), step.spmv().transpose()), 0);
        Size y = Of(step.spmv().x());
        if (!y.shape.empty()) y.shape[0] = rows;
        return y;
      }
      case v1::Step::kSpgemm: return Spgemm(step.spgemm());
      case v1::Step::kSolve: {
        const Size b = Of(step.solve().b());
        // Three vectors of its type and one of f64, and the preconditioner.
        const bool blocks = step.solve().preconditioner() == v1::PRECONDITIONER_BLOCK_JACOBI;
        const double width = step.solve().block_size() == 0 ? 8 : step.solve().block_size();
        scratch_ += 3 * b.bytes() + 8 * Count(b.shape) +
                    Extent(b, 0) * b.element_bytes() * (blocks ? 2 * width : 1);
        return b;
      }
      case v1::Step::kBsmm: {
        Size y = Of(step.bsmm().x());
        const bool last = step.bsmm().features() == v1::FEATURE_AXIS_COLUMNS;
        if (y.shape.empty()) return y;
        (last ? y.shape.back() : y.shape.front()) = Extent(first, step.bsmm().transpose() ? 1 : 0);
        return y;
      }
      case v1::Step::kSddmm:
        first.dtype = step.sddmm().f32_result() ? DType::kF32 : Of(step.sddmm().x()).dtype;
        return first;
      case v1::Step::kToBlocks: {
        const auto& op = step.to_blocks();
        const auto size = static_cast<double>(op.block_size());
        // The entries of a block's row are taken to lie together.
        const double values =
            std::min(Count(first.shape), first.entries < 0 ? HUGE_VAL : first.entries * size);
        return {first.shape, TypeFor(op.dtype(), first.dtype), values, size};
      }
      case v1::Step::kCholeskySolve: return Of(step.cholesky_solve().b());
      case v1::Step::kMatmul: {
        const auto& op = step.matmul();
        const Size a = Of(op.a(), op.transpose_a());
        const Size b = Of(op.b(), op.transpose_b());
        Extents shape = {Extent(a, -2), Extent(b, -1)};
        if (a.shape.size() == 3 || b.shape.size() == 3) {
          shape.insert(shape.begin(), std::max(Extent(a, -3), Extent(b, -3)));
        }
        return Dense(a, shape);
      }
      case v1::Step::kAxpby: {
        const auto& op = step.axpby();
        return Broadcast(step, {op.alpha(), op.x(), op.beta(), op.y()});
      }
      case v1::Step::kMap: {
        Size result = Broadcast(step, {step.map().operands().begin(), step.map().operands().end()});
        if (step.map().bool_result()) result.dtype = DType::kBool;
        return result;
      }
      case v1::Step::kFill:
        return {{step.fill().shape().begin(), step.fill().shape().end()},
                TypeFor(step.fill().dtype())};
      case v1::Step::kDot:
      case v1::Step::kNorm: return Dense(first, {});
      case v1::Step::kSum: {
        first.dtype =
            TypeFor(step.sum().dtype(), first.dtype == DType::kBool ? DType::kI64 : first.dtype);
        const int64_t rank = std::ssize(first.shape);
        if (!step.sum().has_axis() || rank == 0) return Dense(first, {});
        first.shape.erase(first.shape.begin() + (step.sum().axis() % rank + rank) % rank);
        return first;
      }
      case v1::Step::kCast: first.dtype = TypeFor(step.cast().dtype()); return first;
      case v1::Step::kReshape: {
        Extents shape(step.reshape().shape().begin(), step.reshape().shape().end());
        std::ranges::replace(shape, -1.0, Count(first.shape) / std::max(-Count(shape), 1.0));
        return Dense(first, shape);
      }
      case v1::Step::kGather: {
        const Size indices = Of(step.gather().indices());
        const bool mask = indices.dtype == DType::kBool;
        Extents shape = mask ? Extents{Count(indices.shape)} : indices.shape;
        if (mask) scratch_ += 8 * Count(indices.shape);  // Where each row goes.
        for (size_t i = mask ? indices.shape.size() : 1; i < first.shape.size(); ++i) {
          shape.push_back(first.shape[i]);
        }
        return Dense(first, shape);
      }
      case v1::Step::kWithValues: first.dtype = Of(step.with_values().values()).dtype; return first;
      case v1::Step::kValues: return Dense(first, {first.entries});
      case v1::Step::kTranspose: return Of(step.transpose().a(), true);
      case v1::Step::kAdd:
        first.entries = std::min(first.entries + Of(step.add().b()).entries, Count(first.shape));
        return first;
      case v1::Step::kDiagonal: {
        const double length = std::min(Extent(first, 0), Extent(first, 1));
        const auto size = static_cast<double>(step.diagonal().block_size());
        return Dense(first,
                     size == 0 ? Extents{length} : Extents{std::ceil(length / size), size, size});
      }
      case v1::Step::kCountEntries:
        return {{1.0 * step.count_entries().rows(), 1.0 * step.count_entries().columns()}};
      default: return first;  // The result is as large as the first operand, at most.
    }
  }

  std::map<std::string, Size> variables_;
  std::map<std::string, Size> objects_;
  std::map<std::string, std::map<std::string, Size>> results_;  // By step and output.
  std::map<std::string, int> last_use_;
  std::map<std::string, double> transposes_;
  const v1::Step* doubtful_ = nullptr;
  int position_ = 0;    // Of the step, or of the loop around it.
  double scratch_ = 0;  // Of that step.
};

}  // namespace

Size Size::Of(const v1::ObjectInfo& object) {
  return {{object.shape().begin(), object.shape().end()},
          TypeFor(object.dtype()),
          object.kind() == v1::OBJECT_KIND_DENSE ? -1.0 : object.entries(),
          1.0 * object.block_size()};
}

Size Size::Of(const v1::Operand& data) {
  if (!data.has_sparse()) {
    return {{data.dense().shape().begin(), data.dense().shape().end()},
            TypeFor(data.dense().values().dtype())};
  }
  const v1::Sparse& sparse = data.sparse();
  const auto type = TypeOf(sparse.values(), v1::ARRAY_FIELD_VALUES).value_or(ArrayType{});
  return {{1.0 * sparse.rows(), 1.0 * sparse.columns()},
          TypeFor(sparse.values().dtype()),
          1.0 * type.length,
          1.0 * sparse.block_size()};
}

double Size::bytes() const {
  if (entries < 0) return Count(shape) * element_bytes();
  if (block_size > 0) return entries * element_bytes();
  return entries * (element_bytes() + kIndexBytes) + Extent(*this, 0) * kIndexBytes;
}

double EstimateWorkingBytes(const v1::ExecuteRequest& request, const OperandSizes& operands) {
  return Estimator(operands).Peak(request.steps());
}

const v1::Step* FindDoubtfulBroadcast(const v1::ExecuteRequest& request,
                                      const OperandSizes& operands) {
  const auto is_doubted = [](const auto& input) { return input.second.may_be_column; };
  if (std::ranges::none_of(operands.inputs, is_doubted)) return nullptr;
  Estimator estimator(operands);
  estimator.Peak(request.steps());
  return estimator.doubtful();
}

}  // namespace sparsed::cli
