#include "client/cli/command.h"
#include "client/cli/staged.h"

namespace sparsed::cli {
namespace {

struct SpmvArguments {
  std::string a;
  std::string x;
  std::string y;
  Destination output;
  SpmvOptions options;
  std::optional<DType> dtype;
  formats::TextOptions text;
};

// Zero if it is not known, or the operands make no sense.
int64_t ProductBytes(const Shape& a, const Shape& x, bool transpose, std::optional<DType> dtype) {
  if (a.size() != 2 || x.empty() || !dtype) return 0;
  const double columns = x.size() == 1 ? 1 : static_cast<double>(x[1]);
  const double bytes =
      columns * static_cast<double>(a[transpose ? 1 : 0]) * static_cast<double>(SizeOf(*dtype));
  return bytes < 0x1p53 ? static_cast<int64_t>(bytes) : 0;
}

absl::Status Multiply(const Client& client, const SpmvArguments& given, bool json) {
  Staged staged(client, given.dtype, given.text);
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* a, staged.Add(given.a, As::kSparse));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* x, staged.Add(given.x, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* y, staged.Add(given.y, As::kDense));
  const auto build = [&](BatchBuilder& batch) {
    SpmvOptions options = given.options;
    const std::optional<DType> dtype = staged.RealTypeOf({a, x, y});
    // Our own kernels widen the matrix's values as they read them.
    const bool vendor = options.algorithm == v1::ALGORITHM_VENDOR;
    const Operand matrix = vendor ? staged.Widened(batch, *a, dtype) : a->operand;
    const Operand vectors = staged.Widened(batch, *x, dtype);
    if (y != nullptr) options.y = staged.WidenedLike(batch, *y, *x, dtype);
    return Staged::Result{batch.Spmv(matrix, vectors, options),
                          ProductBytes(a->shape, x->shape, options.transpose, dtype)};
  };
  return staged.Run(build, given.output, json);
}

}  // namespace

Action Spmv(CLI::App& command) {
  const auto given = std::make_shared<SpmvArguments>();
  command.add_option("A", given->a, "The matrix: a file or @name")->required();
  command.add_option("X", given->x, "A vector, or a matrix of columns")->required();
  command.add_flag("--transpose", given->options.transpose, "Multiply by the transpose of A");
  command.add_option("--alpha", given->options.alpha, "Scales the product")
      ->check(FiniteNumber())
      ->capture_default_str();
  CLI::Option* y = command.add_option("--y", given->y, "Is added to the product")->type_name("Y");
  command.add_option("--beta", given->options.beta, "Scales Y; by default 1")
      ->check(FiniteNumber())
      ->needs(y);
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output.word));
    return invocation.Compute(
        {given->a, given->x, given->y}, {given->output.word},
        [&](const Member& member) { return Multiply(member.client, *given, invocation.json); });
  };
}

}  // namespace sparsed::cli
