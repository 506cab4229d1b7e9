// What sparsectl prints on stdout, for people or as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "client/cpp/cluster.h"
#include "kernels/core/host_object.h"
#include "kernels/core/text.h"
#include "sparsed/v1/batch.pb.h"
#include "sparsed/v1/data.pb.h"

namespace sparsed::cli {

using Json = nlohmann::ordered_json;

// Each has "kind", "dtype", "shape" and "entries".
Json Summary(const v1::ObjectInfo& object);
Json Summary(const std::string& file, const HostObject& object);
// Of the first copy. With several servers it has "servers" and "version" too.
Json Summary(const Cluster& cluster, const Copies& copies);
Json WithTiming(Json summary, const v1::Timing& timing);

std::string ShapeText(const Json& summary);
// Of a block-sparse object.
std::string BlocksText(const Json& summary);
// Of a summary that has "servers".
std::string ServersText(const Json& summary);
// Those of "persistent", "pinned" and "sharded" that hold.
std::string FlagsText(const Json& summary, const char* separator);

void PrintJson(const Json& json);

// Such as `@A: sparse f64 120x120, 840 entries`.
std::string SummaryLine(const Json& summary);

// As JSON, or as that line.
void PrintSummary(const Json& summary, bool json);

// In columns as wide as their widest cells.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// OK if every server has answered. Otherwise it names those that have not, and says why.
template <typename T>
absl::Status FailuresOf(const std::vector<Answer<T>>& answers) {
  if (answers.size() == 1) return answers.front().value.status();
  std::string text;
  for (const auto& [server, value] : answers) {
    if (value.ok()) continue;
    text += (text.empty() ? "" : "; ") +
            std::string(WithContext(value.status(), Escaped(server)).message());
  }
  return text.empty() ? absl::OkStatus() : absl::UnknownError(text);
}

}  // namespace sparsed::cli
