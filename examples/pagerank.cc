// PageRank as one request: degrees, dangling nodes and the whole iteration stay on the server.
//
// Usage: pagerank GRAPH RANKS [ADDRESS]
// An entry (i, j) of the matrix GRAPH is a link from i to j, whatever its value. Without ADDRESS, a
// private server does the work.
#include "examples/setup.h"

namespace sparsed {
namespace {

constexpr double kDamping = 0.85;
constexpr double kTolerance = 1e-12;
constexpr int64_t kMaxTurns = 1000;

Operand PageRank(BatchBuilder& batch, const RemoteObject& graph) {
  const int64_t nodes = graph.info().shape(0);
  const Operand links =
      batch.WithValues(Resident(graph), batch.Fill({graph.info().entries()}, DType::kF64, 1),
                       v1::VALUE_ORDER_STORED);
  const Operand degree = batch.Spmv(links, batch.Fill({nodes}, DType::kF64, 1));
  const Operand dangling = batch.Map(v1::FUNCTION_EQUAL, {degree, Number(0)});
  const Operand divisor = batch.Map(v1::FUNCTION_MAXIMUM, {degree, Number(1)});
  const Operand uniform = batch.Fill({nodes}, DType::kF64, 1.0 / nodes);

  const Operand ranks = batch.Repeat(kMaxTurns, [&](LoopBuilder& loop) {
    const Operand rank = loop.Carry("rank", uniform);
    // A node passes its rank along its links. One without links spreads it over all nodes.
    const Operand share = batch.Map(v1::FUNCTION_DIVIDE, {rank, divisor});
    const Operand spread =
        batch.Axpby(Number(kDamping), batch.Dot(rank, dangling), Number(1), Number(1 - kDamping));
    const Operand passed = batch.Spmv(links, share, {.transpose = true});
    const Operand next = batch.Axpby(Number(kDamping), passed, spread, uniform);
    loop.Next(rank, next);
    loop.UntilAtMost(batch.Norm(batch.Map(v1::FUNCTION_SUBTRACT, {next, rank}), v1::NORM_KIND_L1),
                     kTolerance);
  });
  batch.RequireSuccess();
  return ranks;
}

absl::Status Run(const std::string& graph_file, const std::string& ranks_file,
                 const std::string& address) {
  SPARSED_RETURN_IF_ERROR(formats::CheckWritable(ranks_file));
  std::unique_ptr<PrivateServer> server;
  SPARSED_ASSIGN_OR_RETURN(const Client client, ConnectOrStart(address, server));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject graph, UploadSparse(client, graph_file));

  BatchBuilder batch;
  const OutputKey key = batch.Keep(PageRank(batch, graph));
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
  fmt::print("converged in {} turns\n", results.StepOf(key).repeat().turns());
  SPARSED_ASSIGN_OR_RETURN(const HostObject ranks, client.Download(results.Kept(key).ref()));
  return formats::WriteFile(ranks_file, ranks);
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    fmt::print(stderr, "usage: pagerank GRAPH RANKS [ADDRESS]\n");
    return 2;
  }
  return sparsed::ExitStatus("pagerank", sparsed::Run(argv[1], argv[2], argc == 4 ? argv[3] : ""));
}
