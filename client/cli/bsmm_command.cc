#include "client/cli/command.h"
#include "client/cli/staged.h"

namespace sparsed::cli {
namespace {

struct BsmmArguments {
  std::string w;
  std::string x;
  std::string bias;
  Destination output;
  std::optional<int64_t> block_size;
  std::string activation = "none";
  std::string features = "rows";
  BsmmOptions options;
  std::optional<DType> dtype;
  formats::TextOptions text;
};

absl::Status Multiply(const Client& client, const BsmmArguments& given, bool json) {
  Staged staged(client, given.dtype, given.text);
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* w, staged.Add(given.w, As::kBlocks));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* x, staged.Add(given.x, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* bias, staged.Add(given.bias, As::kVector));
  SPARSED_RETURN_IF_ERROR(staged.StatObjects());
  BsmmOptions options = given.options;
  if (given.activation == "relu") options.activation = v1::ACTIVATION_RELU;
  if (given.activation == "gelu") options.activation = v1::ACTIVATION_GELU;
  if (given.features == "columns") options.features = v1::FEATURE_AXIS_COLUMNS;
  const auto build = [&](BatchBuilder& batch) {
    // The layer takes its weight's type.
    const std::optional<DType> dtype = given.dtype ? given.dtype : w->dtype;
    const Operand weight = given.block_size ? staged.InBlocks(batch, *w, *given.block_size)
                                            : staged.Widened(batch, *w, dtype);
    const Operand activations = staged.Widened(batch, *x, dtype);
    if (bias != nullptr) options.bias = staged.Widened(batch, *bias, dtype);
    return Staged::Result{batch.Bsmm(weight, activations, options)};
  };
  return staged.Run(build, given.output, json);
}

absl::Status Run(const BsmmArguments& given, Invocation& invocation) {
  SPARSED_RETURN_IF_ERROR(CheckOutput(given.output.word));
  return invocation.Compute(
      {given.w, given.x, given.bias}, {given.output.word},
      [&](const Member& member) { return Multiply(member.client, given, invocation.json); });
}

}  // namespace

Action Bsmm(CLI::App& command) {
  const auto given = std::make_shared<BsmmArguments>();
  command.add_option("W", given->w, "The weight: a file, FILE.safetensors:TENSOR or @name")
      ->required();
  command.add_option("X", given->x, "The activations")->required();
  AddBlockFlag(command, given->block_size);
  command.add_flag("--transpose", given->options.transpose, "Multiply by the transpose of W");
  command.add_option("--features", given->features, "columns gives X W', as torch.nn.Linear does")
      ->transform(CLI::IsMember({"rows", "columns"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("--bias", given->bias, "A vector that is added to each sample's outputs")
      ->type_name("B");
  command.add_option("--activation", given->activation)
      ->transform(CLI::IsMember({"none", "relu", "gelu"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_flag("--tf32", given->options.allow_tf32, "Let a GPU round f32 factors to 11 bits");
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  command.callback([given] {
    if (!given->block_size && !IsObject(given->w))
      throw CLI::RequiredError("With a file for W, --block");
  });
  return [given](Invocation& invocation) { return Run(*given, invocation); };
}

}  // namespace sparsed::cli
