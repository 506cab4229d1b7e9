// bench: a closed-loop load generator. Each client sends its next request when the last returns.
#include <cmath>
#include <thread>

#include "client/cli/command.h"
#include "client/cli/operands.h"
#include "client/generate/generate.h"
#include "proto/cpp/arrays.h"

namespace sparsed::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

struct BenchArguments {
  std::string matrix;
  formats::TextOptions text;
  int concurrency = 1;
  double seconds = 5;
  int steps = 1;
  bool prepared = false;
  bool stream = false;
  bool transfer = false;
};

absl::StatusOr<RemoteObject> UploadMatrix(const Client& client, const std::string& file,
                                          const formats::TextOptions& text) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject matrix,
                           file.empty() ? generate::Generate("poisson2d", {.size = 80})
                                        : ReadOperand(file, std::nullopt, As::kSparse, text));
  return Upload(client, matrix, file.empty() ? "poisson2d" : file);
}

// On a connection of its own.
absl::StatusOr<Client> ConnectToOne(Invocation& invocation) {
  SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.Connect());
  if (cluster.size() > 1) {
    return Invalid("bench measures one server, and {} stands for {}", Quoted(invocation.address()),
                   cluster.size());
  }
  return cluster.Ask<Client>([](const Client& client) { return client; }).front().value;
}

// One client's requests.
class Sender {
 public:
  absl::Status Start(Invocation& invocation, const BenchArguments& given, const v1::ObjectInfo& a) {
    SPARSED_ASSIGN_OR_RETURN(client_, ConnectToOne(invocation));
    SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(a.dtype()));
    SPARSED_ASSIGN_OR_RETURN(const HostArray random, generate::RandomValues(a.shape(1), 1));
    HostDense x{{a.shape(1)}};
    SPARSED_ASSIGN_OR_RETURN(x.values, random.Cast(dtype));
    if (!given.transfer) {
      SPARSED_ASSIGN_OR_RETURN(x_, client_->Upload(x));
    }

    Operand matrix;
    matrix.set_handle(a.handle());
    BatchBuilder batch;
    Operand product = given.transfer ? Variable("x") : Resident(x_);
    for (int step = 0; step < given.steps; ++step) product = batch.Spmv(matrix, product);
    if (given.transfer) batch.Fetch(product);
    const BatchInputs inputs = given.transfer ? BatchInputs{{"x", Inline(x)}} : BatchInputs();
    request_ = batch.request();
    request_.mutable_inputs()->insert(inputs.begin(), inputs.end());
    if (given.prepared) {
      SPARSED_ASSIGN_OR_RETURN(prepared_, client_->Prepare(batch, inputs));
      request_ = RequestFor(*prepared_, inputs);
    }
    if (given.stream) stream_ = client_->OpenStream();
    // The first run builds plans, and the second records a graph.
    SPARSED_RETURN_IF_ERROR(Send());
    return Send();
  }

  void RunUntil(Clock::time_point end) {
    Clock::time_point sent = Clock::now();
    do {
      status = Send();
      const Clock::time_point now = Clock::now();
      latencies.push_back(Microseconds(now - std::exchange(sent, now)).count());
    } while (status.ok() && sent < end);
  }

  absl::Status status;
  std::vector<double> latencies;

 private:
  absl::Status Send() {
    if (stream_ == nullptr) return client_->Execute(request_).status();
    stream_->Send(request_).IgnoreError();  // Receive reports a broken stream.
    return stream_->Receive().status();
  }

  std::optional<Client> client_;
  RemoteObject x_;
  std::optional<PreparedBatch> prepared_;
  std::unique_ptr<BatchStream> stream_;
  v1::ExecuteRequest request_;
};

void Print(const BenchArguments& given, std::vector<double> latencies, double seconds, bool json) {
  std::ranges::sort(latencies);
  const double rate = static_cast<double>(latencies.size()) / seconds;
  Json all = {{"concurrency", given.concurrency},
              {"steps", given.steps},
              {"seconds", seconds},
              {"requests", latencies.size()},
              {"requests_per_second", rate},
              {"spmvs_per_second", rate * given.steps}};
  std::vector<std::vector<std::string>> table = {
      {"requests",
       fmt::format("{} in {:.2f} s, {} at a time", latencies.size(), seconds, given.concurrency)},
      {"throughput", fmt::format("{:.0f} requests/s, {:.0f} SpMVs/s", rate, rate * given.steps)}};
  for (const auto& [name, fraction] :
       {std::pair{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1.0}}) {
    const double latency =
        latencies[static_cast<size_t>(std::ceil(fraction * latencies.size())) - 1];
    all["latency_us"][name] = latency;
    table.push_back({fmt::format("latency {}", name), fmt::format("{:.0f} us", latency)});
  }
  json ? PrintJson(all) : PrintTable(table);
}

absl::Status Measure(const BenchArguments& given, Invocation& invocation, const Client& client) {
  RemoteObject uploaded;
  v1::ObjectInfo a;
  if (IsObject(given.matrix)) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(given.matrix));
    SPARSED_ASSIGN_OR_RETURN(a, client.Stat(ref));
  } else {
    SPARSED_ASSIGN_OR_RETURN(uploaded, UploadMatrix(client, given.matrix, given.text));
    a = uploaded.info();
  }
  if (a.kind() != v1::OBJECT_KIND_SPARSE) return Invalid("{} is not sparse", Quoted(given.matrix));

  std::vector<Sender> senders(given.concurrency);
  for (Sender& sender : senders) SPARSED_RETURN_IF_ERROR(sender.Start(invocation, given, a));
  const Clock::time_point start = Clock::now();
  const auto end = start + std::chrono::microseconds(std::llround(given.seconds * 1e6));
  std::vector<std::jthread> threads;
  threads.reserve(senders.size());
  for (Sender& sender : senders) threads.emplace_back([&sender, end] { sender.RunUntil(end); });
  threads.clear();
  const double seconds = Microseconds(Clock::now() - start).count() / 1e6;

  std::vector<double> latencies;
  for (const Sender& sender : senders) {
    SPARSED_RETURN_IF_ERROR(sender.status);
    latencies.insert(latencies.end(), sender.latencies.begin(), sender.latencies.end());
  }
  Print(given, std::move(latencies), seconds, invocation.json);
  return absl::OkStatus();
}

// Figures from both sides of a restart would mean nothing, so the whole measurement starts over.
absl::Status Run(const BenchArguments& given, Invocation& invocation) {
  SPARSED_ASSIGN_OR_RETURN(const Client client, ConnectToOne(invocation));
  Recovery recovery(Cluster(invocation.address(), client), invocation.Patience(kDefaultRetry));
  return recovery.Run({given.matrix}, {}, [&] { return Measure(given, invocation, client); });
}

}  // namespace

Action Bench(CLI::App& command) {
  const auto given = std::make_shared<BenchArguments>();
  command.add_option("A", given->matrix, "A file or @name; by default a 6,400-row Laplacian");
  AddTextFlags(command, given->text);
  command.add_option("-c,--concurrency", given->concurrency, "Clients, each on its own connection")
      ->transform(WholeNumber(1, 512))
      ->capture_default_str();
  command.add_option("-d,--duration", given->seconds, "In seconds")
      ->check(FiniteNumber() & CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  command.add_option("--steps", given->steps, "SpMVs in a request, each on the last one's result")
      ->transform(WholeNumber(1, 1 << 20))
      ->capture_default_str();
  command.add_flag("--prepared", given->prepared, "Prepare the batch once");
  command.add_flag("--stream", given->stream, "Use ExecuteStream");
  command.add_flag("--transfer", given->transfer, "Send x and get the result in each request");
  return [given](Invocation& invocation) { return Run(*given, invocation); };
}

}  // namespace sparsed::cli
