#include "client/cli/command.h"
#include "client/cli/operands.h"

namespace sparsed::cli {
namespace {

// Zero if it is not known, or the operands make no sense.
int64_t ProductBytes(const Staged::Outline& a, const Staged::Outline& x, bool transpose) {
  if (a.shape.size() != 2 || x.shape.empty()) return 0;
  const double columns = x.shape.size() == 1 ? 1 : static_cast<double>(x.shape[1]);
  const double bytes = columns * static_cast<double>(a.shape[transpose ? 1 : 0] * x.element_bytes);
  return bytes < 0x1p53 ? static_cast<int64_t>(bytes) : 0;
}

}  // namespace

Action Spmv(CLI::App& command) {
  struct Arguments {
    std::string a;
    std::string x;
    std::string y;
    std::string output;
    SpmvOptions options{.beta = 1};
    std::optional<DType> dtype;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("A", given->a, "The matrix: a file or @name")->required();
  command.add_option("X", given->x, "A vector, or a matrix of columns")->required();
  command.add_flag("--transpose", given->options.transpose, "Multiply by the transpose of A");
  command.add_option("--alpha", given->options.alpha, "Scales the product")
      ->check(FiniteNumber())
      ->capture_default_str();
  CLI::Option* y = command.add_option("--y", given->y, "Is added to the product")->type_name("Y");
  command.add_option("--beta", given->options.beta, "Scales Y")
      ->check(FiniteNumber())
      ->needs(y)
      ->capture_default_str();
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddOutputFlag(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output));
    const auto multiply = [&](const Member& member) -> absl::Status {
      Staged staged(member.client, given->dtype);
      SPARSED_ASSIGN_OR_RETURN(const Operand a, staged.Add(given->a, As::kSparse));
      SPARSED_ASSIGN_OR_RETURN(const Operand x, staged.Add(given->x, As::kDense));
      SpmvOptions options = given->options;
      if (given->y.empty()) {
        options.beta = 0;
      } else {
        SPARSED_ASSIGN_OR_RETURN(options.y, staged.Add(given->y, As::kDense));
      }
      const int64_t bytes = ProductBytes(staged.OutlineOf(given->a, As::kSparse),
                                         staged.OutlineOf(given->x, As::kDense), options.transpose);
      BatchBuilder batch;
      return staged.Run(batch, batch.Spmv(a, x, options), given->output, invocation.json, bytes);
    };
    return invocation.Compute({given->a, given->x, given->y}, {given->output}, multiply);
  };
}

}  // namespace sparsed::cli
