#include "client/cli/report.h"

#include "kernels/core/text.h"
#include "proto/cpp/arrays.h"

namespace sparsed::cli {
namespace {

const char* NameOf(v1::Location location) {
  if (location == v1::LOCATION_HOST) return "host";
  return location == v1::LOCATION_DISK ? "disk" : "device";
}

}  // namespace

Json Summary(const v1::ObjectInfo& object) {
  const absl::StatusOr<DType> dtype = FromMessage(object.dtype());
  Json summary = {
      {"name", object.name()},
      {"handle", object.handle()},
      {"kind", object.kind() == v1::OBJECT_KIND_DENSE ? "dense" : "sparse"},
      {"dtype", dtype.ok() ? DTypeName(*dtype) : "unknown"},
      {"shape", Shape(object.shape().begin(), object.shape().end())},
      {"entries", object.entries()},
      {"bytes", object.bytes()},
      {"location", NameOf(object.location())},
      {"persistent", object.persistent()},
      {"pinned", object.pinned()},
  };
  if (object.kind() == v1::OBJECT_KIND_SPARSE) {
    summary["reordered"] = object.reordered();
    summary["has_transpose"] = object.has_transpose();
    summary["layout"] = object.layout();
    summary["bytes_per_entry"] = object.bytes_per_entry();
  }
  if (object.sharded()) summary["sharded"] = true;
  for (const v1::ShardInfo& shard : object.shards()) {
    summary["shards"].push_back({{"first_row", shard.first_row()},
                                 {"rows", shard.rows()},
                                 {"entries", shard.entries()},
                                 {"halo", shard.halo()},
                                 {"bytes", shard.bytes()}});
  }
  if (object.kind() == v1::OBJECT_KIND_BLOCK_SPARSE) {
    summary["kind"] = "block-sparse";
    summary["block_size"] = object.block_size();
    summary["blocks"] = object.entries() / (object.block_size() * object.block_size());
  }
  return summary;
}

Json Summary(const std::string& file, const HostObject& object) {
  const auto* sparse = std::get_if<HostSparse>(&object);
  return {
      {"file", file},
      {"kind", sparse == nullptr ? "dense" : "sparse"},
      {"dtype", DTypeName(ValuesOf(object).dtype())},
      {"shape", sparse == nullptr ? std::get<HostDense>(object).shape
                                  : Shape{sparse->rows, sparse->columns}},
      {"entries", ValuesOf(object).size()},
  };
}

Json Summary(const Cluster& cluster, const Copies& copies) {
  Json summary = Summary(copies.front().info);
  if (cluster.size() == 1) return summary;
  for (const ObjectCopy& copy : copies) summary["servers"].push_back(copy.server);
  summary["version"] = copies.front().info.version();
  return summary;
}

Json WithTiming(Json summary, const v1::Timing& timing) {
  summary["algorithm"] = timing.algorithm();
  summary["gpu_us"] = timing.gpu_us();
  return summary;
}

std::string ShapeText(const Json& summary) { return FormatShape(summary["shape"].get<Shape>()); }

std::string BlocksText(const Json& summary) {
  return fmt::format("{} blocks of {}", summary["blocks"].get<int64_t>(),
                     summary["block_size"].get<int64_t>());
}

std::string ServersText(const Json& summary) {
  return Escaped(
      fmt::format("{}", fmt::join(summary["servers"].get<std::vector<std::string>>(), ", ")));
}

std::string FlagsText(const Json& summary, const char* separator) {
  std::vector<std::string> flags = {"persistent", "pinned", "sharded"};
  std::erase_if(flags, [&](const std::string& flag) { return !summary.value(flag, false); });
  return fmt::format("{}", fmt::join(flags, separator));
}

void PrintJson(const Json& json) {
  // A file's name need not be UTF-8.
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string SummaryLine(const Json& summary) {
  const auto text = [&](const char* key) { return summary[key].get<std::string>(); };
  std::string line = fmt::format(
      "{}: {} {} {}", Escaped(summary.contains("file") ? text("file") : "@" + text("name")),
      text("kind"), text("dtype"), ShapeText(summary));
  if (text("kind") == "sparse")
    line += fmt::format(", {} entries", summary["entries"].get<int64_t>());
  if (summary.contains("blocks")) line += ", " + BlocksText(summary);
  if (const std::string flags = FlagsText(summary, ", "); !flags.empty()) line += ", " + flags;
  if (summary.contains("servers")) line += ", on " + ServersText(summary);
  if (summary.contains("gpu_us")) {
    line += fmt::format(" ({}, {:.1f} us)", text("algorithm"), summary["gpu_us"].get<double>());
  }
  return line;
}

void PrintSummary(const Json& summary, bool json) {
  json ? PrintJson(summary) : fmt::print("{}\n", SummaryLine(summary));
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:<{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
}

}  // namespace sparsed::cli
