#include "client/cli/command.h"
#include "client/cli/staged.h"

namespace sparsed::cli {
namespace {

void ShowRows(const v1::GetProgressResponse& batch, ProgressBar& bar) {
  const v1::SpgemmProgress& progress = batch.spgemm();
  if (progress.rows() == 0) return;
  bar.Show(1.0 * progress.finished_rows() / progress.rows(),
           fmt::format("row {} of {}, {} entries", progress.finished_rows(), progress.rows(),
                       progress.entries()));
}

}  // namespace

Action Spgemm(CLI::App& command) {
  struct Arguments {
    std::string a;
    std::string b;
    std::string mask;
    Destination output;
    SpgemmOptions options;
    std::optional<DType> dtype;
    formats::TextOptions text;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("A", given->a, "The left matrix: a file or @name")->required();
  command.add_option("B", given->b, "The right matrix")->required();
  command.add_flag("--transpose-a", given->options.transpose_a, "Take the transpose of A");
  command.add_flag("--transpose-b", given->options.transpose_b, "Take the transpose of B");
  command.add_option("--mask", given->mask, "Compute only the entries that this matrix has")
      ->type_name("M");
  command
      .add_option("--top-k", given->options.top_k, "Keep only the K largest entries of each row")
      ->type_name("K");
  command
      .add_option("--larger-than", given->options.larger_than,
                  "Keep only the entries whose magnitude is above X")
      ->type_name("X");
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output.word));
    const auto multiply = [&](const Member& member) -> absl::Status {
      Staged staged(member.client, given->dtype, given->text);
      SPARSED_ASSIGN_OR_RETURN(const Staged::Input* a, staged.Add(given->a, As::kSparse));
      SPARSED_ASSIGN_OR_RETURN(const Staged::Input* b, staged.Add(given->b, As::kSparse));
      SPARSED_ASSIGN_OR_RETURN(const Staged::Input* mask, staged.Add(given->mask, As::kPattern));
      SpgemmOptions options = given->options;
      if (mask != nullptr) options.mask = mask->operand;
      if (options.top_k || options.larger_than) staged.Watch("multiplying", ShowRows);
      const auto build = [&](BatchBuilder& batch) {
        const std::optional<DType> dtype = staged.RealTypeOf({a, b});
        const Operand left = staged.Widened(batch, *a, dtype);
        const Operand right = staged.Widened(batch, *b, dtype);
        return Staged::Result{batch.Spgemm(left, right, options)};
      };
      return staged.Run(build, given->output, invocation.json);
    };
    return invocation.Compute({given->a, given->b, given->mask}, {given->output.word}, multiply);
  };
}

}  // namespace sparsed::cli
