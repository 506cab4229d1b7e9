// info and health.
#include <grpcpp/client_context.h>

#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/cli/command.h"
#include "client/cli/report.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/generic_call.h"
#include "client/cpp/internal/server_list.h"
#include "grpc/health/v1/health.pb.h"

namespace sparsed::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr std::chrono::seconds kHealthTimeout{5};

Json JsonOf(const v1::NamespaceUsage& usage) {
  return {{"name", usage.name()}, {"objects", usage.objects()}, {"bytes", usage.bytes()}};
}

void AddStorage(const v1::GetServerInfoResponse& info, Json& all, Table& table) {
  all["host_memory_used"] = info.host_memory_used();
  all["host_memory_limit"] = info.host_memory_limit();
  all["has_data_dir"] = info.has_data_dir();
  all["damaged_files"] = info.damaged_files();
  table.push_back({"host memory", FormatBytes(info.host_memory_used()) + " of " +
                                      FormatBytes(info.host_memory_limit())});
  for (int rank = 0; const v1::RankInfo& member : info.ranks()) {
    all["ranks"].push_back(
        {{"memory_used", member.memory_used()}, {"memory_limit", member.memory_limit()}});
    table.push_back(
        {fmt::format("rank {}", rank++), fmt::format("{} of {}", FormatBytes(member.memory_used()),
                                                     FormatBytes(member.memory_limit()))});
  }
  table.push_back({"data directory", info.has_data_dir() ? "yes" : "no"});
  if (info.has_data_dir()) table.push_back({"damaged files", std::to_string(info.damaged_files())});
}

void AddAccess(const v1::GetServerInfoResponse& info, Json& all, Table& table) {
  all["role"] = absl::AsciiStrToLower(absl::StripPrefix(v1::Role_Name(info.role()), "ROLE_"));
  all["quota"] = info.quota();
  all["usage"] = JsonOf(info.usage());
  all["namespaces"] = Json::array();
  table.push_back({"namespace", Escaped(info.usage().name())});
  table.push_back({"role", all["role"]});
  table.push_back({"usage", FormatBytes(info.usage().bytes()) +
                                (info.quota() > 0 ? " of " + FormatBytes(info.quota()) : "")});
  for (const v1::NamespaceUsage& usage : info.namespaces()) {
    all["namespaces"].push_back(JsonOf(usage));
    if (usage.name() == info.usage().name()) continue;
    table.push_back({"usage of " + Escaped(usage.name()),
                     fmt::format("{}, {} object{}", FormatBytes(usage.bytes()), usage.objects(),
                                 usage.objects() == 1 ? "" : "s")});
  }
}

void AddLimits(const v1::Limits& limits, Json& all, Table& table) {
  for (int i = 0; i < v1::Limits::descriptor()->field_count(); ++i) {
    const auto* field = v1::Limits::descriptor()->field(i);
    const std::string name(field->name());
    const int64_t value = v1::Limits::GetReflection()->GetInt64(limits, field);
    all["limits"][name] = value;
    table.push_back({"--max-" + absl::StrReplaceAll(name, {{"_", "-"}}),
                     name.ends_with("bytes") ? FormatBytes(value) : std::to_string(value)});
  }
}

absl::StatusOr<HealthCheckResponse::ServingStatus> AskForHealth(ListedServer server) {
  Credentials& credentials = server.options.credentials;
  credentials.token = credentials.token_file = "";
  SPARSED_ASSIGN_OR_RETURN(const auto endpoint, Endpoint::Create(server.address, credentials));
  const std::shared_ptr<grpc::Channel> channel = endpoint->NewChannel();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  HealthCheckResponse response;
  const grpc::Status status =
      CallByPath(channel, "/grpc.health.v1.Health/Check", context, HealthCheckRequest(), response);
  if (!status.ok()) return absl::UnavailableError(endpoint->Unreachable(status.error_message()));
  return response.status();
}

std::pair<Json, Table> Describe(const v1::GetServerInfoResponse& info) {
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
  Table table = {
      {"version", Escaped(info.version())},
      {"backend", all["backend"]},
      {"device", Escaped(info.device())},
      {"memory", FormatBytes(info.memory_used()) + " of " + FormatBytes(info.memory_limit())},
      {"reclaimable", FormatBytes(info.memory_reclaimable())},
      {"objects", std::to_string(info.objects())},
      {"sessions", std::to_string(info.sessions())},
      {"queued requests", std::to_string(info.queued_requests())},
      {"regions", info.shared_socket().empty() ? "off" : Escaped(info.shared_socket())}};
  AddStorage(info, all, table);
  AddAccess(info, all, table);
  AddLimits(info.limits(), all, table);
  return {all, table};
}

void PrintEach(const std::vector<Answer<v1::GetServerInfoResponse>>& answers, bool json) {
  Json each = Json::array();
  for (const auto& [server, info] : answers) {
    Json& all = each.emplace_back(Json{{"server", server}});
    Table table = {{"server", Escaped(server)}};
    if (info.ok()) {
      const auto [described, rows] = Describe(*info);
      all["id"] = info->server_id();
      all.update(described);
      table.push_back({"id", Escaped(info->server_id())});
      table.insert(table.end(), rows.begin(), rows.end());
    } else {
      all["error"] = std::string(info.status().message());
      table.push_back({"error", all["error"]});
    }
    if (json) continue;
    if (each.size() > 1) fmt::print("\n");
    PrintTable(table);
  }
  if (json) PrintJson(each);
}

absl::Status CheckServing(HealthCheckResponse::ServingStatus status) {
  if (status == HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(
      "the server is stopping, its GPU has failed, or its data directory is gone");
}

absl::Status CheckEach(const std::vector<ListedServer>& servers, bool json) {
  using Health = absl::StatusOr<HealthCheckResponse::ServingStatus>;
  std::vector<std::future<Health>> asked;
  for (const ListedServer& server : servers) {
    asked.push_back(std::async(std::launch::async, AskForHealth, server));
  }
  Json all = Json::array();
  Table table;
  std::vector<Answer<HealthCheckResponse::ServingStatus>> answers;
  for (size_t i = 0; i < servers.size(); ++i) {
    const Health health = asked[i].get();
    const std::string name =
        health.ok() ? HealthCheckResponse::ServingStatus_Name(*health) : "UNREACHABLE";
    all.push_back({{"server", servers[i].address}, {"status", name}});
    table.push_back({Escaped(servers[i].address), name});
    const absl::Status serving = health.ok() ? CheckServing(*health) : health.status();
    answers.push_back({servers[i].address, serving.ok() ? health : serving});
  }
  json ? PrintJson(all) : PrintTable(table);
  return FailuresOf(answers);
}

}  // namespace

Action Info(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
    const auto answers = cluster.Ask<v1::GetServerInfoResponse>(&Client::InfoAtConnect);
    if (cluster.size() > 1) {
      PrintEach(answers, invocation.json);
      return FailuresOf(answers);
    }
    const auto [all, table] = Describe(*answers.front().value);
    invocation.json ? PrintJson(all) : PrintTable(table);
    return absl::OkStatus();
  };
}

Action Health(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const auto servers,
                             ListServers(invocation.address(), invocation.options));
    if (servers.size() > 1) return CheckEach(servers, invocation.json);
    SPARSED_ASSIGN_OR_RETURN(const auto status, AskForHealth(servers.front()));
    const std::string name = HealthCheckResponse::ServingStatus_Name(status);
    invocation.json ? PrintJson({{"status", name}}) : fmt::print("{}\n", name);
    return CheckServing(status);
  };
}

}  // namespace sparsed::cli
