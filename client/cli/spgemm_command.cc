#include "client/cli/command.h"
#include "client/cli/operands.h"

namespace sparsed::cli {

Action Spgemm(CLI::App& command) {
  struct Arguments {
    std::string a;
    std::string b;
    std::optional<std::string> mask;
    std::string output;
    SpgemmOptions options;
    std::optional<DType> dtype;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("A", given->a, "The left matrix: a file or @name")->required();
  command.add_option("B", given->b, "The right matrix")->required();
  command.add_flag("--transpose-a", given->options.transpose_a, "Take the transpose of A");
  command.add_flag("--transpose-b", given->options.transpose_b, "Take the transpose of B");
  command
      .add_option_function<std::string>(
          "--mask", [given](const std::string& word) { given->mask = word; },
          "Compute only the entries that this matrix has")
      ->type_name("M");
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddOutputFlag(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output));
    const auto multiply = [&](const Member& member) -> absl::Status {
      Staged staged(member.client, given->dtype);
      SPARSED_ASSIGN_OR_RETURN(const Operand a, staged.Add(given->a, As::kSparse));
      SPARSED_ASSIGN_OR_RETURN(const Operand b, staged.Add(given->b, As::kSparse));
      SpgemmOptions options = given->options;
      if (given->mask) {
        SPARSED_ASSIGN_OR_RETURN(options.mask, staged.Add(*given->mask, As::kPattern));
      }
      BatchBuilder batch;
      return staged.Run(batch, batch.Spgemm(a, b, options), given->output, invocation.json);
    };
    return invocation.Compute({given->a, given->b, given->mask.value_or("")}, {given->output},
                              multiply);
  };
}

}  // namespace sparsed::cli
