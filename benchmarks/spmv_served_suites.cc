// SpMV as the clients of a server see it: wall-clock times through the C++ client and loopback TCP.
#include <cmath>
#include <cstring>
#include <future>

#include "benchmarks/suite.h"
#include "benchmarks/wall_clock.h"
#include "client/cpp/client.h"
#include "client/cpp/private_server.h"
#include "client/generate/generate.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::bench {
namespace {

constexpr int kClients = 16;

absl::StatusOr<std::unique_ptr<PrivateServer>> StartServer(const std::string& coalescing) {
  return PrivateServer::Start(
      {.listen = "127.0.0.1:0", .flags = {"--backend=cuda", "--coalescing=" + coalescing}});
}

absl::StatusOr<HostObject> VectorFor(const HostObject& a, uint64_t seed) {
  const int64_t size = std::get<HostSparse>(a).columns;
  SPARSED_ASSIGN_OR_RETURN(HostArray values, generate::RandomValues(size, seed));
  return HostDense{{size}, std::move(values)};
}

struct Throughput {
  double us_a_product;
  std::vector<HostObject> results;  // Each client's last.
};

// Each client multiplies a vector of its own, and waits for each reply before it asks again.
absl::StatusOr<Throughput> ManyClients(const HostObject& a, const std::string& coalescing) {
  constexpr int kRequests = 100;
  SPARSED_ASSIGN_OR_RETURN(const auto server, StartServer(coalescing));
  std::vector<std::pair<Client, BatchBuilder>> clients;
  for (int i = 0; i < kClients; ++i) {
    SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect(server->address()));
    if (i == 0) SPARSED_RETURN_IF_ERROR(client.Upload(a, {"A"}).status());
    SPARSED_ASSIGN_OR_RETURN(const HostObject x, VectorFor(a, i));
    SPARSED_RETURN_IF_ERROR(client.Upload(x, {fmt::format("x{}", i)}).status());
    BatchBuilder& batch = clients.emplace_back(client, BatchBuilder()).second;
    batch.Keep(batch.Spmv(Named("A"), Named(fmt::format("x{}", i))), fmt::format("y{}", i));
  }
  const Call round = [&] {
    std::vector<std::future<absl::Status>> running;
    running.reserve(clients.size());
    for (const auto& client : clients) {
      running.push_back(std::async(std::launch::async, [&client] {
        Samples ignored;
        return Sample([&] { return client.first.Execute(client.second).status(); }, kRequests,
                      ignored);
      }));
    }
    absl::Status status;
    for (auto& each : running) status.Update(each.get());
    return status;
  };
  Samples samples;
  SPARSED_RETURN_IF_ERROR(Sample(round, 5, samples));
  Throughput throughput{Quantile(samples, 0.5) / (kClients * kRequests)};
  for (int i = 0; i < kClients; ++i) {
    SPARSED_ASSIGN_OR_RETURN(throughput.results.emplace_back(),
                             clients[i].first.Download(ByName(fmt::format("y{}", i))));
  }
  return throughput;
}

absl::Status ReportCoalesced(const Bench& bench, const char* name, const HostObject& a) {
  SPARSED_ASSIGN_OR_RETURN(const Throughput on, ManyClients(a, "on"));
  SPARSED_ASSIGN_OR_RETURN(const Throughput off, ManyClients(a, "off"));
  for (int i = 0; i < kClients; ++i) {
    SPARSED_RETURN_IF_ERROR(CheckSameBytes(ValuesOf(on.results[i]), ValuesOf(off.results[i])));
  }
  bench.report({.name = name, .ours_us = on.us_a_product, .peers_us = {{"off", off.us_a_product}}});
  return absl::OkStatus();
}

// `a` is symmetric.
absl::Status ReportTransposed(const Bench& bench, const HostObject& a) {
  SPARSED_ASSIGN_OR_RETURN(const auto server, StartServer("on"));
  SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect(server->address()));
  SPARSED_ASSIGN_OR_RETURN(const HostObject x, VectorFor(a, 1));
  SPARSED_RETURN_IF_ERROR(client.Upload(a, {"A"}).status());
  SPARSED_RETURN_IF_ERROR(client.Upload(x, {"x"}).status());
  const auto product = [&](bool transpose) -> Call {
    BatchBuilder batch;
    batch.Keep(batch.Spmv(Named("A"), Named("x"), {.transpose = transpose}), transpose ? "t" : "y");
    return [&client, batch] { return client.Execute(batch).status(); };
  };
  SPARSED_ASSIGN_OR_RETURN(const auto medians, Medians(product(true), product(false), 10, 30));
  SPARSED_ASSIGN_OR_RETURN(const HostObject transposed, client.Download(ByName("t")));
  SPARSED_ASSIGN_OR_RETURN(const HostObject plain, client.Download(ByName("y")));
  SPARSED_RETURN_IF_ERROR(CheckSameBytes(ValuesOf(transposed), ValuesOf(plain)));
  bench.report(
      {.name = "transposed", .ours_us = medians.first, .peers_us = {{"plain", medians.second}}});
  return absl::OkStatus();
}

// The loop that a program would have of its own. `a` is CSR with 32-bit indices.
void MultiplyOnOneCore(const HostSparse& a, std::span<const double> x, std::span<double> y) {
  const std::span offsets = a.offsets.As<int32_t>();
  const std::span columns = a.column_indices.As<int32_t>();
  const std::span values = a.values.As<double>();
  for (size_t row = 0; row < y.size(); ++row) {
    double sum = 0;
    for (int entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
      sum += values[entry] * x[columns[entry]];
    }
    y[row] = sum;
  }
}

absl::Status ReportRemote(const Bench& bench, const Client& client, int64_t side) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject generated,
                           generate::Generate("poisson2d", {.size = side}));
  SPARSED_ASSIGN_OR_RETURN(const HostObject x, VectorFor(generated, 1));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject a, client.Upload(generated));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject resident_x, client.Upload(x));
  SPARSED_ASSIGN_OR_RETURN(const HostObject csr, client.Download(a.ref()));
  const HostArray& numbers = ValuesOf(x);
  std::vector<double> y(numbers.size());
  const Call one_core = [&] {
    MultiplyOnOneCore(std::get<HostSparse>(csr), numbers.As<double>(), y);
    return absl::OkStatus();
  };
  SPARSED_ASSIGN_OR_RETURN(const RemoteRegion region, client.CreateRegion(2 * numbers.bytes()));
  std::memcpy(region.bytes().data(), numbers.data(), numbers.bytes());

  std::map<std::string, BatchBuilder> ways;
  BatchBuilder& resident = ways["resident"];
  resident.Keep(resident.Spmv(Resident(a), Resident(resident_x)), "y");
  BatchBuilder& shared = ways["shared"];
  shared.WriteTo(shared.Spmv(Resident(a), InRegion(region, 0, DType::kF64, {numbers.size()})),
                 region.Slice(numbers.bytes(), numbers.bytes()));
  BatchBuilder& sent = ways["inline"];
  sent.Fetch(sent.Spmv(Resident(a), Inline(x)));
  std::vector<Row> rows;
  for (const auto& [way, batch] : ways) {
    const Call ours = [&client, &batch = batch] { return client.Execute(batch).status(); };
    SPARSED_ASSIGN_OR_RETURN(const auto medians, Medians(ours, one_core, 3, side < 500 ? 50 : 5));
    rows.push_back({.name = fmt::format("{}-{}", way, side * side),
                    .ours_us = medians.first,
                    .peers_us = {{"one_core", medians.second}}});
  }
  // A row has 5 terms whose sizes add up to at most 8.
  const auto near = [](double p, double q) { return std::abs(p - q) <= 5 * 8 * 0x1p-52; };
  const auto* our_y = reinterpret_cast<const double*>(region.bytes().data() + numbers.bytes());
  if (!std::ranges::equal(y, std::span(our_y, y.size()), near)) {
    return absl::InternalError("the server's product differs from the local one");
  }
  std::ranges::for_each(rows, bench.report);
  return absl::OkStatus();
}

}  // namespace

absl::Status CoalescedSuite(const Bench& bench) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject fem, generate::Generate("fem3", {.size = 72}));
  SPARSED_RETURN_IF_ERROR(ReportCoalesced(bench, "coalesced", fem));
  SPARSED_RETURN_IF_ERROR(ReportTransposed(bench, fem));
  SPARSED_ASSIGN_OR_RETURN(const HostObject road, generate::Generate("road", {.size = 2048}));
  return ReportCoalesced(bench, "coalesced_road", road);
}

absl::Status SpmvRemoteSuite(const Bench& bench) {
  SPARSED_ASSIGN_OR_RETURN(const auto server, StartServer("on"));
  SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect(server->address()));
  for (const int64_t side : {64, 128, 181, 256, 362, 512, 1024, 2048}) {
    SPARSED_RETURN_IF_ERROR(ReportRemote(bench, client, side));
  }
  return absl::OkStatus();
}

}  // namespace sparsed::bench
