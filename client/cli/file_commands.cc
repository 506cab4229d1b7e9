// gen and convert, which need a server only for `-o @name`.
#include "client/cli/command.h"
#include "client/cli/operands.h"
#include "client/formats/file.h"
#include "client/generate/generate.h"

namespace sparsed::cli {
namespace {

// Sorted CSR without duplicates, as the server would store it. A matrix with far more rows than
// entries stays as it is, since its offsets would dwarf the file that it came from.
absl::StatusOr<HostObject> Assembled(const HostObject& object) {
  const auto* matrix = std::get_if<HostSparse>(&object);
  if (matrix == nullptr || matrix->rows > 8 * matrix->values.size() + (1 << 20)) return object;
  return formats::ToSortedCsr(*matrix);
}

absl::Status Emit(const HostObject& object, const Destination& to, Invocation& invocation) {
  const std::string& output = to.word;
  if (IsObject(output)) {
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(
        const Json summary, Store(cluster, object, output, UploadAs(output.substr(1), to.persist)));
    PrintSummary(summary, invocation.json);
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(const HostObject tidy, Assembled(object));
  SPARSED_ASSIGN_OR_RETURN(const Json summary, Write(output, tidy));
  PrintSummary(summary, invocation.json);
  return absl::OkStatus();
}

}  // namespace

Action Generate(CLI::App& command) {
  struct Arguments {
    std::string kind;
    generate::Options options;
    std::optional<DType> dtype;
    Destination output;
  };
  const auto given = std::make_shared<Arguments>();
  std::vector<std::string> names;
  std::string footer = "Kinds, with their default sizes:";
  for (const generate::Kind& kind : generate::Kinds()) {
    names.emplace_back(kind.name);
    footer += fmt::format("\n  {:<10} {:>6}  {}", kind.name, kind.default_size, kind.description);
  }
  const CLI::Validator positive = WholeNumber(1, kMaxElements);
  command.footer(footer);
  command.add_option("KIND", given->kind)->required()->check(CLI::IsMember(names));
  command.add_option("--size", given->options.size)->transform(positive);
  command.add_option("--degree", given->options.degree, "By default 16")->transform(positive);
  command.add_option("--seed", given->options.seed)
      ->transform(WholeNumber(0, INT64_MAX))
      ->capture_default_str();
  AddDTypeFlag(command, given->dtype);
  AddOutputFlags(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output.word));
    SPARSED_ASSIGN_OR_RETURN(HostObject object, generate::Generate(given->kind, given->options));
    if (given->dtype) SPARSED_RETURN_IF_ERROR(formats::CastValues(object, *given->dtype));
    return Emit(object, given->output, invocation);
  };
}

Action Convert(CLI::App& command) {
  struct Arguments {
    std::string file;
    std::optional<DType> dtype;
    formats::TextOptions text;
    Destination output;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("FILE", given->file)->required();
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckOutput(given->output.word));
    SPARSED_ASSIGN_OR_RETURN(const HostObject object,
                             ReadOperand(given->file, given->dtype, As::kItself, given->text));
    return Emit(object, given->output, invocation);
  };
}

}  // namespace sparsed::cli
