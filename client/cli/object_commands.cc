// put, get, ls, stat, rm and info.
#include "absl/strings/str_replace.h"
#include "client/cli/command.h"
#include "client/cli/operands.h"
#include "client/formats/file.h"

namespace sparsed::cli {

Action Put(CLI::App& command) {
  struct Arguments {
    std::string file;
    std::optional<std::string> name;
    std::optional<DType> dtype;
    bool sparse = false;
    bool dense = false;
    bool keep_mapping = false;
    bool skip_analysis = false;
    std::optional<int64_t> block_size;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("FILE", given->file)->required();
  command.add_option_function<std::string>(
      "--name", [given](const std::string& name) { given->name = name; },
      "By default, the file's stem");
  AddDTypeFlag(command, given->dtype);
  command.add_flag("--dense", given->dense, "Make a sparse file dense")
      ->excludes(command.add_flag("--sparse", given->sparse, "Make a dense file sparse"));
  command.add_flag("--keep-mapping", given->keep_mapping,
                   "Let with_values take values in the file's order");
  command.add_flag("--no-analysis", given->skip_analysis,
                   "Keep plain CSR: less memory, and slower products");
  AddBlockFlag(command, given->block_size);
  command.get_option("--block")->excludes("--dense", "--sparse", "--keep-mapping", "--no-analysis");
  return [given](Invocation& invocation) -> absl::Status {
    // `--name @A` can only mean the object that is later called @A.
    std::string name = given->name.value_or("@" + formats::Stem(given->file));
    if (name.starts_with('@')) name.erase(0, 1);
    SPARSED_RETURN_IF_ERROR(CheckName(name));
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    if (given->block_size) {
      if (IsObject(given->file))
        return Invalid("put reads a file, and {} is an object", Quoted(given->file));
      Staged staged(client, given->dtype);
      BatchBuilder batch;
      SPARSED_ASSIGN_OR_RETURN(const Operand blocks,
                               staged.AddBlocks(given->file, *given->block_size, batch));
      return staged.Run(batch, blocks, "@" + name, invocation.json);
    }
    const As as = given->sparse ? As::kSparse : given->dense ? As::kDense : As::kItself;
    SPARSED_ASSIGN_OR_RETURN(const HostObject object, ReadOperand(given->file, given->dtype, as));
    SPARSED_ASSIGN_OR_RETURN(const RemoteObject remote,
                             Upload(client, object, given->file,
                                    {.name = name,
                                     .keep_mapping = given->keep_mapping,
                                     .skip_analysis = given->skip_analysis}));
    PrintSummary(Summary(remote.info()), invocation.json);
    return absl::OkStatus();
  };
}

Action Get(CLI::App& command) {
  const auto object = std::make_shared<std::string>();
  const auto file = std::make_shared<std::string>();
  command.add_option("OBJECT", *object, "@name or a handle")->required();
  command.add_option("-o,--output", *file)->type_name("FILE")->required();
  return [=](Invocation& invocation) -> absl::Status {
    if (IsObject(*file)) return Invalid("get writes a file, and {} is an object", Quoted(*file));
    SPARSED_RETURN_IF_ERROR(formats::CheckWritable(*file));
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(*object));
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const Json summary, Save(client, ref, *file));
    PrintSummary(summary, invocation.json);
    return absl::OkStatus();
  };
}

Action List(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const auto objects, client.List());
    Json all = Json::array();
    std::vector<std::vector<std::string>> table = {
        {"NAME", "KIND", "DTYPE", "SHAPE", "ENTRIES", "MEMORY", "HANDLE"}};
    for (const v1::ObjectInfo& object : objects) {
      const Json& summary = all.emplace_back(Summary(object));
      table.push_back({object.name().empty() ? "-" : Escaped(object.name()), summary["kind"],
                       summary["dtype"], ShapeText(summary), std::to_string(object.entries()),
                       FormatBytes(object.bytes()), object.handle()});
    }
    invocation.json ? PrintJson(all) : PrintTable(table);
    return absl::OkStatus();
  };
}

Action Stat(CLI::App& command) {
  const auto object = std::make_shared<std::string>();
  command.add_option("OBJECT", *object, "@name or a handle")->required();
  return [=](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(*object));
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client.Stat(ref));
    const Json summary = Summary(info);
    std::vector<std::vector<std::string>> table = {{"name", Escaped(info.name())},
                                                   {"handle", info.handle()},
                                                   {"kind", summary["kind"]},
                                                   {"dtype", summary["dtype"]},
                                                   {"shape", ShapeText(summary)},
                                                   {"entries", std::to_string(info.entries())},
                                                   {"memory", FormatBytes(info.bytes())}};
    if (info.kind() == v1::OBJECT_KIND_SPARSE) {
      table.push_back({"reordered", info.reordered() ? "yes" : "no"});
      table.push_back({"transpose", info.has_transpose() ? "kept" : "not built"});
      table.push_back(
          {"layout", info.layout().empty() ? "not analysed yet" : Escaped(info.layout())});
    }
    if (info.bytes_per_entry() > 0) {
      table.push_back({"bytes per entry", fmt::format("{:.2f}", info.bytes_per_entry())});
    }
    if (summary.contains("blocks")) table.push_back({"layout", BlocksText(summary)});
    invocation.json ? PrintJson(summary) : PrintTable(table);
    return absl::OkStatus();
  };
}

Action Remove(CLI::App& command) {
  // A positional of CLI11's would take the one name "[a,b]" for two.
  const auto objects = std::make_shared<std::vector<std::string>>();
  command.allow_extras()->footer("Takes one or more OBJECT: @names or handles.");
  command.callback([objects, &command] {
    *objects = command.remaining();
    std::erase(*objects, "--");
    if (objects->empty()) throw CLI::RequiredError("OBJECT");
    const auto flag = std::ranges::find_if(
        *objects, [](const std::string& word) { return word.starts_with('-'); });
    if (flag != objects->end()) throw CLI::ExtrasError(std::vector{*flag});
  });
  return [=](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    Json removed = Json::array();
    std::vector<std::string> failures;
    for (const std::string& word : *objects) {
      const absl::StatusOr<v1::ObjectRef> ref = ParseObject(word);
      const absl::Status status = ref.ok() ? client.Delete(*ref) : ref.status();
      status.ok() ? removed.push_back(word) : failures.push_back(std::string(status.message()));
    }
    if (invocation.json) PrintJson({{"removed", removed}});
    if (failures.empty()) return absl::OkStatus();
    return absl::UnknownError(fmt::format("{}", fmt::join(failures, "; ")));
  };
}

Action Info(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client.Info());
    Json all = {{"version", info.version()},
                {"backend", info.backend() == v1::BACKEND_CUDA ? "cuda" : "cpu"},
                {"device", info.device()},
                {"memory_used", info.memory_used()},
                {"memory_reclaimable", info.memory_reclaimable()},
                {"memory_limit", info.memory_limit()},
                {"objects", info.objects()},
                {"sessions", info.sessions()},
                {"queued_requests", info.queued_requests()},
                {"shared_socket", info.shared_socket()}};
    std::vector<std::vector<std::string>> table = {
        {"version", Escaped(info.version())},
        {"backend", all["backend"]},
        {"device", Escaped(info.device())},
        {"memory", FormatBytes(info.memory_used()) + " of " + FormatBytes(info.memory_limit())},
        {"reclaimable", FormatBytes(info.memory_reclaimable())},
        {"objects", std::to_string(info.objects())},
        {"sessions", std::to_string(info.sessions())},
        {"queued requests", std::to_string(info.queued_requests())},
        {"regions", info.shared_socket().empty() ? "off" : Escaped(info.shared_socket())}};
    for (int i = 0; i < v1::Limits::descriptor()->field_count(); ++i) {
      const auto* field = v1::Limits::descriptor()->field(i);
      const std::string name(field->name());
      const int64_t value = v1::Limits::GetReflection()->GetInt64(info.limits(), field);
      all["limits"][name] = value;
      table.push_back({"--max-" + absl::StrReplaceAll(name, {{"_", "-"}}),
                       name.ends_with("bytes") ? FormatBytes(value) : std::to_string(value)});
    }
    invocation.json ? PrintJson(all) : PrintTable(table);
    return absl::OkStatus();
  };
}

}  // namespace sparsed::cli
