// info and health.
#include <grpcpp/client_context.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/cli/command.h"
#include "client/cli/report.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/settings.h"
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

absl::StatusOr<HealthCheckResponse::ServingStatus> AskForHealth(const Invocation& invocation) {
  SPARSED_ASSIGN_OR_RETURN(ClientOptions options, WithEnvironment(invocation.options));
  options.credentials.token = options.credentials.token_file = "";
  SPARSED_ASSIGN_OR_RETURN(const auto endpoint,
                           Endpoint::Create(invocation.address(), options.credentials));
  const std::shared_ptr<grpc::Channel> channel = endpoint->NewChannel();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  HealthCheckResponse response;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      channel.get(), {"/grpc.health.v1.Health/Check", grpc::internal::RpcMethod::NORMAL_RPC},
      &context, HealthCheckRequest(), &response);
  if (!status.ok()) return absl::UnavailableError(endpoint->Unreachable(status.error_message()));
  return response.status();
}

}  // namespace

Action Info(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Client client, invocation.Connect());
    const v1::GetServerInfoResponse& info = client.InfoAtConnect();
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
    invocation.json ? PrintJson(all) : PrintTable(table);
    return absl::OkStatus();
  };
}

Action Health(CLI::App&) {
  return [](Invocation& invocation) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const auto status, AskForHealth(invocation));
    const std::string name = HealthCheckResponse::ServingStatus_Name(status);
    invocation.json ? PrintJson({{"status", name}}) : fmt::print("{}\n", name);
    if (status == HealthCheckResponse::SERVING) return absl::OkStatus();
    return absl::UnavailableError("the server is stopping, or its GPU has failed");
  };
}

}  // namespace sparsed::cli
