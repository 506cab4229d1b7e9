// put, get, ls, stat, set and rm.
#include "client/cli/command.h"
#include "client/cli/staged.h"
#include "client/formats/file.h"

namespace sparsed::cli {
namespace {

// `--name @A` can only mean the object that is later called @A.
absl::StatusOr<std::string> ParseName(const std::string& word) {
  std::string name = word.substr(word.starts_with('@') ? 1 : 0);
  SPARSED_RETURN_IF_ERROR(CheckName(name));
  return name;
}

const char* YesOrNo(bool answer) { return answer ? "yes" : "no"; }

constexpr char kPinHelp[] = "Never spill it from the device; needs the role admin";

// The name comes last, with the rest of `update`, so that a failure leaves its old object alone.
absl::StatusOr<Json> PutBlocks(const Cluster& cluster, const std::string& file,
                               std::optional<DType> dtype, const formats::TextOptions& text,
                               int64_t block_size, const ObjectUpdate& update,
                               const Placement& placement) {
  v1::Timing timing;
  const auto cut = [&](const Member& member) -> absl::StatusOr<RemoteObject> {
    Staged staged(member.client, dtype, text);
    BatchBuilder batch;
    SPARSED_ASSIGN_OR_RETURN(const Staged::Input* matrix, staged.Add(file, As::kBlocks));
    const OutputKey key = batch.Keep(staged.InBlocks(batch, *matrix, block_size));
    SPARSED_ASSIGN_OR_RETURN(const Results results, staged.Execute(batch));
    timing = results.StepOf(key).timing();
    return results.Kept(key);
  };
  absl::StatusOr<Copies> copies;
  const auto put = [&] { return (copies = cluster.Put(cut, update, placement)).status(); };
  SPARSED_RETURN_IF_ERROR(Recovery(cluster).Run({file}, {}, put));
  return WithTiming(Summary(cluster, *copies), timing);
}

}  // namespace

Action Put(CLI::App& command) {
  struct Arguments {
    std::string file;
    std::optional<std::string> name;
    std::optional<DType> dtype;
    formats::TextOptions text;
    bool sparse = false;
    bool dense = false;
    bool keep_mapping = false;
    bool skip_analysis = false;
    std::optional<bool> persist;
    bool pin = false;
    bool shard = false;
    std::optional<int64_t> block_size;
    Placement placement;
  };
  const auto given = std::make_shared<Arguments>();
  command.add_option("FILE", given->file)->required();
  command.add_option_function<std::string>(
      "--name", [given](const std::string& name) { given->name = name; },
      "By default, the file's stem");
  AddPersistSwitch(command, given->persist);
  command.add_flag("--pin", given->pin, kPinHelp);
  command.add_flag("--shard", given->shard,
                   "Split a sparse matrix over the server's group, even if it fits on one rank");
  command.add_option("--replicas", given->placement.replicas, "How many of the servers get a copy")
      ->type_name("N")
      ->transform(WholeNumber(1, INT32_MAX));
  command
      .add_option("--affinity", given->placement.affinity,
                  "Names with the same key go to the same servers")
      ->type_name("KEY");
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  command.add_flag("--dense", given->dense, "Make a sparse file dense")
      ->excludes(command.add_flag("--sparse", given->sparse, "Make a dense file sparse"));
  command.add_flag("--keep-mapping", given->keep_mapping,
                   "Let with_values take values in the file's order");
  command.add_flag("--no-analysis", given->skip_analysis,
                   "Keep plain CSR: less memory, and slower products");
  AddBlockFlag(command, given->block_size);
  command.get_option("--block")->excludes("--dense", "--sparse", "--keep-mapping", "--no-analysis",
                                          "--shard");
  return [given](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const std::string name,
                             ParseName(given->name.value_or("@" + formats::Stem(given->file))));
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    if (given->block_size) {
      if (IsObject(given->file))
        return Invalid("put reads a file, and {} is an object", Quoted(given->file));
      ObjectUpdate update{.name = name, .persist = given->persist};
      if (given->pin) update.pin = true;
      SPARSED_ASSIGN_OR_RETURN(const Json summary,
                               PutBlocks(cluster, given->file, given->dtype, given->text,
                                         *given->block_size, update, given->placement));
      PrintSummary(summary, invocation.json);
      return absl::OkStatus();
    }
    const As as = given->sparse ? As::kSparse : given->dense ? As::kDense : As::kItself;
    SPARSED_ASSIGN_OR_RETURN(const HostObject object,
                             ReadOperand(given->file, given->dtype, as, given->text));
    UploadOptions options = UploadAs(name, given->persist);
    options.keep_mapping = given->keep_mapping;
    options.skip_analysis = given->skip_analysis;
    options.pin = given->pin;
    options.shard = given->shard;
    SPARSED_ASSIGN_OR_RETURN(const Json summary,
                             Store(cluster, object, given->file, options, given->placement));
    PrintSummary(summary, invocation.json);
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
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    return cluster.Run({ref}, {}, [&](const Member& member) -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(const Json summary, Save(member.client, ref, *file));
      PrintSummary(summary, invocation.json);
      return absl::OkStatus();
    });
  };
}

Action List(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    const auto answers = cluster.List();
    const bool several = cluster.size() > 1;
    if (!several) SPARSED_RETURN_IF_ERROR(FailuresOf(answers));
    Json all = Json::array();
    std::vector<std::vector<std::string>> table = {
        {"NAME", "KIND", "DTYPE", "SHAPE", "ENTRIES", "MEMORY", "LOCATION", "FLAGS", "HANDLE"}};
    if (several) table.back().emplace_back("SERVER");
    for (const auto& [server, objects] : answers) {
      if (!objects.ok()) continue;
      for (const v1::ObjectInfo& object : *objects) {
        Json& summary = all.emplace_back(Summary(object));
        const std::string flags = FlagsText(summary, ",");
        table.push_back({object.name().empty() ? "-" : Escaped(object.name()), summary["kind"],
                         summary["dtype"], ShapeText(summary), std::to_string(object.entries()),
                         FormatBytes(object.bytes()), summary["location"],
                         flags.empty() ? "-" : flags, object.handle()});
        if (!several) continue;
        summary["server"] = server;
        summary["version"] = object.version();
        table.back().push_back(Escaped(server));
      }
    }
    invocation.json ? PrintJson(all) : PrintTable(table);
    return FailuresOf(answers);
  };
}

Action Stat(CLI::App& command) {
  const auto object = std::make_shared<std::string>();
  command.add_option("OBJECT", *object, "@name or a handle")->required();
  return [=](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(*object));
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const Copies copies, cluster.Find(ref));
    const v1::ObjectInfo& info = copies.front().info;
    const Json summary = Summary(cluster, copies);
    std::vector<std::vector<std::string>> table = {{"name", Escaped(info.name())},
                                                   {"handle", info.handle()},
                                                   {"kind", summary["kind"]},
                                                   {"dtype", summary["dtype"]},
                                                   {"shape", ShapeText(summary)},
                                                   {"entries", std::to_string(info.entries())},
                                                   {"memory", FormatBytes(info.bytes())},
                                                   {"location", summary["location"]},
                                                   {"persistent", YesOrNo(info.persistent())},
                                                   {"pinned", YesOrNo(info.pinned())}};
    if (info.kind() == v1::OBJECT_KIND_SPARSE) {
      table.push_back({"reordered", YesOrNo(info.reordered())});
    }
    if (info.sharded()) {
      table.push_back({"sharded", "yes"});
      for (int rank = 0; const v1::ShardInfo& shard : info.shards()) {
        table.push_back({fmt::format("rank {}", rank++),
                         fmt::format("{} rows from {}, {} entries, a halo of {}, {}", shard.rows(),
                                     shard.first_row(), shard.entries(), shard.halo(),
                                     FormatBytes(shard.bytes()))});
      }
    } else if (info.kind() == v1::OBJECT_KIND_SPARSE) {
      table.push_back({"transpose", info.has_transpose() ? "kept" : "not built"});
      table.push_back(
          {"layout", info.layout().empty() ? "not analysed yet" : Escaped(info.layout())});
    }
    if (info.bytes_per_entry() > 0) {
      table.push_back({"bytes per entry", fmt::format("{:.2f}", info.bytes_per_entry())});
    }
    if (summary.contains("blocks")) table.push_back({"layout", BlocksText(summary)});
    if (summary.contains("servers")) table.push_back({"servers", ServersText(summary)});
    invocation.json ? PrintJson(summary) : PrintTable(table);
    return absl::OkStatus();
  };
}

Action Set(CLI::App& command) {
  const auto object = std::make_shared<std::string>();
  const auto given = std::make_shared<ObjectUpdate>();
  command.add_option("OBJECT", *object, "@name or a handle")->required();
  command.add_option_function<std::string>(
      "--name", [given](const std::string& name) { given->name = name; },
      "Its new name; any other object of that name is deleted");
  AddPersistSwitch(command, given->persist);
  AddSwitch(command, "pin", given->pin, kPinHelp, "Let it spill");
  command.callback([given] {
    if (given->name || given->persist || given->pin) return;
    throw CLI::RequiredError("One of --name, --persist, --no-persist, --pin and --no-pin");
  });
  return [=](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(*object));
    if (given->name) {
      SPARSED_ASSIGN_OR_RETURN(given->name, ParseName(*given->name));
    }
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    SPARSED_ASSIGN_OR_RETURN(const Copies copies, cluster.Update(ref, *given));
    PrintSummary(Summary(cluster, copies), invocation.json);
    return absl::OkStatus();
  };
}

Action Remove(CLI::App& command) {
  // As a positional argument, CLI11 would split the name "[a,b]" in two.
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
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    Json removed = Json::array();
    std::vector<std::string> failures;
    for (const std::string& word : *objects) {
      const absl::StatusOr<v1::ObjectRef> ref = ParseObject(word);
      const absl::Status status = ref.ok() ? cluster.Delete(*ref) : ref.status();
      status.ok() ? removed.push_back(word) : failures.push_back(std::string(status.message()));
    }
    if (invocation.json) PrintJson({{"removed", removed}});
    if (failures.empty()) return absl::OkStatus();
    return absl::UnknownError(fmt::format("{}", fmt::join(failures, "; ")));
  };
}

}  // namespace sparsed::cli
