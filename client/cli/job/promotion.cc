#include "client/cli/job/promotion.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <vector>

#include "kernels/core/function.h"
#include "proto/cpp/arrays.h"

namespace sparsed::cli {
namespace {

using Steps = google::protobuf::RepeatedPtrField<v1::Step>;
using Operands = std::vector<v1::Operand>;

bool IsFraction(double number) { return !std::isfinite(number) || number != std::trunc(number); }

// Values that must share a type form a class, in a union-find structure. A class has the promoted
// type of its members, or none while that of no member is known.
class TypeClasses {
 public:
  explicit TypeClasses(const InputTypes& operands) : objects_(operands.objects) {
    for (const auto& [name, type] : operands.inputs) variables_[name] = NewClass(type.dtype);
  }

  void Visit(const Steps& steps) {
    for (const v1::Step& step : steps) {
      for (const v1::Operand* operand :
           {&step.gather().indices(), &step.gather().column_indices(), &step.scatter().indices(),
            &step.coo().row_indices(), &step.coo().column_indices()}) {
        if (operand->has_variable()) indices_.insert(operand->variable());
      }
      results_[step.id()] = step.has_repeat() ? Loop(step.repeat()) : Names{{"", Result(step)}};
    }
  }

  // Text is read as f64, which no step takes for indices.
  DType TypeOfInput(const std::string& name) {
    const DType dtype = *TypeOf(variables_.at(name));
    return indices_.contains(name) && dtype == DType::kF64 ? DType::kI64 : dtype;
  }

 private:
  using Class = size_t;
  using Names = std::map<std::string, Class>;

  Class NewClass(std::optional<DType> dtype = std::nullopt) {
    parents_.push_back(parents_.size());
    dtypes_.push_back(dtype);
    return parents_.back();
  }

  Class ClassFor(v1::DType dtype) { return NewClass(FromMessage(dtype).value_or(DType::kF64)); }

  Class Root(Class member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  std::optional<DType> TypeOf(Class member) { return dtypes_[Root(member)]; }

  void Widen(Class member, std::optional<DType> other) {
    std::optional<DType>& dtype = dtypes_[Root(member)];
    if (other) dtype = Promote(dtype.value_or(*other), *other);
  }

  void Join(Class into, Class other) {
    Widen(into, TypeOf(other));
    if (TypeOf(other) == DType::kBool) return;  // A mask may stand beside any other type.
    const Class root = Root(into);
    parents_[Root(other)] = root;
  }

  Class Find(const Names& names, const std::string& name) {
    const auto found = names.find(name);
    return found == names.end() ? NewClass() : found->second;
  }

  Class Of(const v1::Operand& operand) {
    if (operand.has_variable()) return Find(variables_, operand.variable());
    if (operand.has_step()) return Find(results_[operand.step()], operand.output());
    if (operand.has_dense() || operand.has_sparse()) return NewClass(InputType::Of(operand).dtype);
    const auto object = objects_.find(operand.has_name() ? "@" + operand.name() : operand.handle());
    return object == objects_.end() ? NewClass() : NewClass(object->second.dtype);
  }

  Class Real(Class member) {
    if (IsInteger(TypeOf(member).value_or(DType::kF64))) Widen(member, DType::kF64);
    return member;
  }

  // Numbers without a type take that of the rest, as on the server, and are otherwise f64.
  Class Shared(const Operands& operands, std::optional<DType> at_least = std::nullopt) {
    const Class all = NewClass(at_least);
    bool untyped = false;
    bool fraction = false;
    for (const v1::Operand& operand : operands) {
      const v1::Array& literal = operand.dense().values();
      if (!IsUntyped(literal)) {
        Join(all, Of(operand));
        continue;
      }
      untyped = true;
      fraction |= std::ranges::any_of(literal.numbers(), IsFraction);
    }
    if (untyped && TypeOf(all).value_or(DType::kBool) == DType::kBool) Widen(all, DType::kF64);
    return fraction ? Real(all) : all;
  }

  // The vectors are at least as wide as the matrix, which keeps its own type.
  Class Product(const v1::Operand& matrix, const Operands& vectors) {
    return Shared(vectors, TypeOf(Of(matrix)));
  }

  // Multigrid's operands have no say in the type of x.
  Class Solve(const v1::Solve& op) {
    Real(Of(op.coordinates()));
    Real(Of(op.near_nullspace()));
    Product(op.approximate_inverse(), {op.b(), op.initial_guess()});
    return Product(op.a(), {op.b(), op.initial_guess()});
  }

  Class Elementwise(Function function, const Operands& operands) {
    const Class all = Shared(operands);
    const bool real = !SignatureOf(function).integers ||
                      std::ranges::any_of(operands, IsFraction, &v1::Operand::number);
    return real ? Real(all) : all;
  }

  Class Map(const v1::Map& op) {
    if (!v1::Function_IsValid(op.function())) return NewClass();
    const Class all = Elementwise(static_cast<Function>(op.function()),
                                  {op.operands().begin(), op.operands().end()});
    return op.bool_result() ? NewClass(DType::kBool) : all;
  }

  Class Sum(const v1::Sum& op) {
    if (op.dtype() != v1::D_TYPE_UNSPECIFIED) return ClassFor(op.dtype());
    const Class x = Of(op.x());
    return TypeOf(x) == DType::kBool ? NewClass(DType::kI64) : x;
  }

  Class Reduce(const v1::Reduce& op) {
    if (op.kind() == v1::REDUCE_KIND_MEAN) return Real(Shared({op.x()}));
    const bool place = op.kind() == v1::REDUCE_KIND_ARGMAX || op.kind() == v1::REDUCE_KIND_ARGMIN;
    return place ? NewClass(DType::kI64) : Of(op.x());
  }

  Class Fill(const v1::Fill& op) {
    if (!op.has_like() || op.dtype() != v1::D_TYPE_UNSPECIFIED) return ClassFor(op.dtype());
    return IsFraction(op.value()) ? Real(Of(op.like())) : Of(op.like());
  }

  Names Loop(const v1::Repeat& repeat) {
    Names outputs;
    for (const v1::Carried& carried : repeat.carried()) {
      outputs[carried.name()] = Of(carried.initial());
    }
    const Names outer = variables_;
    for (const auto& [name, member] : outputs) variables_[name] = member;
    Visit(repeat.steps());
    for (const v1::Carried& carried : repeat.carried()) {
      Join(outputs[carried.name()], Of(carried.next()));
    }
    variables_ = outer;
    if (!repeat.carried().empty()) outputs[""] = outputs[repeat.carried(0).name()];
    return outputs;
  }

  // The class of the step's first output.
  Class Result(const v1::Step& step) {
    switch (step.operation_case()) {
      case v1::Step::kSpmv: return Product(step.spmv().a(), {step.spmv().x(), step.spmv().y()});
      case v1::Step::kSolve: return Solve(step.solve());
      case v1::Step::kBsmm: return Product(step.bsmm().w(), {step.bsmm().x(), step.bsmm().bias()});
      case v1::Step::kSpgemm: return Shared({step.spgemm().a(), step.spgemm().b()});
      case v1::Step::kAdd: return Shared({step.add().a(), step.add().b()});
      case v1::Step::kMatmul:
        return Real(Shared({step.matmul().a(), step.matmul().b(), step.matmul().c()}));
      case v1::Step::kCholesky: return Real(Shared({step.cholesky().a()}));
      case v1::Step::kCholeskyInverse: return Real(Shared({step.cholesky_inverse().a()}));
      case v1::Step::kCholeskySolve:
        return Real(Shared({step.cholesky_solve().a(), step.cholesky_solve().b()}));
      case v1::Step::kDot: return Real(Shared({step.dot().x(), step.dot().y()}));
      case v1::Step::kNorm: return Real(Shared({step.norm().x()}));
      case v1::Step::kWithValues: return Real(Shared({step.with_values().values()}));
      case v1::Step::kAxpby: {
        const v1::Axpby& op = step.axpby();
        return Elementwise(Function::kAxpby, {op.alpha(), op.x(), op.beta(), op.y()});
      }
      case v1::Step::kMap: return Map(step.map());
      case v1::Step::kSum: return Sum(step.sum());
      case v1::Step::kFill: return Fill(step.fill());
      case v1::Step::kCast: return ClassFor(step.cast().dtype());
      case v1::Step::kReshape: return Of(step.reshape().x());
      case v1::Step::kGather: return Of(step.gather().x());
      case v1::Step::kTranspose: return Of(step.transpose().a());
      case v1::Step::kValues: return Of(step.values().a());
      case v1::Step::kDiagonal: return Of(step.diagonal().a());
      case v1::Step::kSelect: return Of(step.select().a());
      case v1::Step::kReduce: return Reduce(step.reduce());
      case v1::Step::kTopK: return Of(step.top_k().x());
      case v1::Step::kScatter: return Of(step.scatter().values());
      case v1::Step::kToDense: return Of(step.to_dense().a());
      case v1::Step::kMultiply: return Shared({step.multiply().a(), step.multiply().b()});
      case v1::Step::kSddmm: {
        const Class factors = Real(Shared({step.sddmm().dy(), step.sddmm().x()}));
        return step.sddmm().f32_result() ? NewClass(DType::kF32) : factors;
      }
      case v1::Step::kCoo: return Real(Shared({step.coo().values()}));
      case v1::Step::kBlockDiag: return Real(Shared({step.block_diag().blocks()}));
      case v1::Step::kConcatenate: {
        const auto& parts = step.concatenate().operands();
        return Shared({parts.begin(), parts.end()});
      }
      default: return NewClass();  // It changes no input's type.
    }
  }

  const std::map<std::string, InputType>& objects_;
  std::vector<Class> parents_;
  std::vector<std::optional<DType>> dtypes_;  // Of the roots.
  Names variables_;
  std::set<std::string> indices_;         // The variables that some step takes as indices.
  std::map<std::string, Names> results_;  // By step and output.
};

}  // namespace

std::map<std::string, DType> PromotedTypes(const v1::ExecuteRequest& request,
                                           const InputTypes& operands) {
  TypeClasses classes(operands);
  classes.Visit(request.steps());
  std::map<std::string, DType> types;
  for (const auto& [name, type] : operands.inputs) {
    types[name] = type.dtype == DType::kBool ? type.dtype : classes.TypeOfInput(name);
  }
  return types;
}

}  // namespace sparsed::cli
