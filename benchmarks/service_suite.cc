// The service suite: wall-clock times through the C++ client and loopback TCP, with the server and
// its peer in processes of their own.
#include <sched.h>

#include <cmath>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "benchmarks/bare_peer.h"
#include "benchmarks/service_peers.h"
#include "benchmarks/suite.h"
#include "benchmarks/wall_clock.h"
#include "client/cpp/client.h"
#include "client/generate/generate.h"
#include "kernels/core/status.h"

namespace sparsed::bench {
namespace {

using Clock = std::chrono::steady_clock;

BatchBuilder Endless(const std::string& matrix) {
  BatchBuilder batch;
  batch.Repeat(INT32_MAX, [&](LoopBuilder&) { batch.Spmv(Named(matrix), Named(matrix + " x")); });
  return batch;
}

BatchBuilder EndlessSolves(const std::string& matrix) {
  BatchBuilder batch;
  batch.Repeat(INT32_MAX, [&](LoopBuilder&) {
    batch.Solve(Named(matrix), Named(matrix + " x"), {.preconditioner = v1::PRECONDITIONER_JACOBI});
  });
  return batch;
}

using Intervals = std::vector<v1::Interval>;

// Sends a request of one step for half a second. Returns when its copies ran, or else its kernels.
absl::StatusOr<Intervals> TimeOften(const std::string& address, v1::ExecuteRequest request) {
  SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  request.set_timings(true);
  Intervals intervals;
  for (const auto end = Clock::now() + std::chrono::milliseconds(500); Clock::now() < end;) {
    SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(request));
    const v1::Timing& timing = results.response().steps(0).timing();
    intervals.push_back(timing.has_load() ? timing.load() : timing.compute());
  }
  return intervals;
}

// The margin keeps out the moments in which an outer interval's work had not begun or had ended.
double TimeWithin(const Intervals& inner, const Intervals& outer) {
  constexpr double kMarginUs = 50;
  double total = 0;
  for (const v1::Interval& a : inner) {
    const bool within = std::ranges::any_of(outer, [&](const v1::Interval& b) {
      return b.start_us() + kMarginUs < a.start_us() && a.end_us() + kMarginUs < b.end_us();
    });
    if (within) total += a.end_us() - a.start_us();
  }
  return total;
}

class Service {
 public:
  Service(const Bench& bench, std::string address, Client client)
      : bench_(bench), address_(std::move(address)), client_(std::move(client)) {}

  absl::Status RoundTrip(const char* name) {
    SPARSED_ASSIGN_OR_RETURN(peer_, StartBarePeer(bulk_));
    SPARSED_RETURN_IF_ERROR(PrepareRoundTrip());
    return Compare(name, round_trip_, "bare_grpc", peer_.round_trip, 10, 300);
  }

  absl::Status Everything() {
    SPARSED_RETURN_IF_ERROR(RoundTrip("round_trip_unpinned"));
    SPARSED_ASSIGN_OR_RETURN(bulk_, generate::RandomValues(kBulkBytes / 8, 1));
    SPARSED_RETURN_IF_ERROR(Put("large", "stencil27", 160));
    for (const auto measure :
         {&Service::Step, &Service::UnderLoad, &Service::Bulk, &Service::Shared, &Service::Overlap,
          &Service::Cancel, &Service::Resident, &Service::AfterIdle}) {
      SPARSED_RETURN_IF_ERROR((this->*measure)());
    }
    return absl::OkStatus();
  }

  // Solves on a few multiprocessors, on all of them, and in the GPU's memory.
  absl::Status BesideSolves() {
    SPARSED_RETURN_IF_ERROR(PrepareRoundTrip());
    SPARSED_RETURN_IF_ERROR(Put("medium", "poisson2d", 512));
    SPARSED_RETURN_IF_ERROR(Put("large", "poisson2d", 4096));
    for (const std::string matrix : {"small", "medium", "large"}) {
      const BatchBuilder endless = EndlessSolves(matrix);
      SPARSED_ASSIGN_OR_RETURN(const double under_load, BesideLoops(endless));
      bench_.report({.name = "under_load-" + matrix, .ours_us = under_load});
      SPARSED_ASSIGN_OR_RETURN(const auto others, StartLoops(endless));
      SPARSED_ASSIGN_OR_RETURN(const double cancel, WorstCancel(endless, kLoops));
      bench_.report({.name = "cancel-" + matrix, .ours_us = cancel});
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kLoops = 8;

  absl::Status PrepareRoundTrip() {
    SPARSED_RETURN_IF_ERROR(Put("small", "poisson2d", 80));
    BatchBuilder one;
    one.Keep(one.Spmv(Named("small"), Named("small x")), "y");
    round_trip_ = [this, one] { return client_.Execute(one).status(); };
    return round_trip_();
  }

  // A matrix under `name`, and a vector for it under "`name` x".
  absl::Status Put(const std::string& name, std::string_view kind, int64_t size) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject a, generate::Generate(kind, {.size = size}));
    SPARSED_ASSIGN_OR_RETURN(
        const HostObject x,
        generate::Generate("random", {.size = std::get<HostSparse>(a).columns}));
    SPARSED_RETURN_IF_ERROR(client_.Upload(a, {name}).status());
    return client_.Upload(x, {name + " x"}).status();
  }

  absl::Status Compare(const char* name, const Call& ours, const char* peer_name, const Call& peer,
                       int turns, int calls_a_turn) {
    SPARSED_ASSIGN_OR_RETURN(const auto medians, Medians(ours, peer, turns, calls_a_turn));
    bench_.report(
        {.name = name, .ours_us = medians.first, .peers_us = {{peer_name, medians.second}}});
    return absl::OkStatus();
  }

  absl::Status Step() {
    constexpr int kChain = 1000;
    const auto chain = [&](int steps) -> absl::StatusOr<Call> {
      BatchBuilder batch;
      Operand y = Named("small x");
      // The Laplacian's eigenvalues reach 8, so this keeps the numbers in range.
      for (int i = 0; i < steps; ++i) y = batch.Spmv(Named("small"), y, {.alpha = 0.125});
      batch.Keep(y, "y");
      SPARSED_ASSIGN_OR_RETURN(const PreparedBatch prepared, client_.Prepare(batch));
      Call call = [this, prepared] { return client_.Execute(RequestFor(prepared)).status(); };
      SPARSED_RETURN_IF_ERROR(call());
      SPARSED_ASSIGN_OR_RETURN(const HostObject step_by_step, client_.Download(ByName("y")));
      SPARSED_RETURN_IF_ERROR(call());
      SPARSED_ASSIGN_OR_RETURN(const HostObject replayed, client_.Download(ByName("y")));
      SPARSED_RETURN_IF_ERROR(CheckSameBytes(ValuesOf(step_by_step), ValuesOf(replayed)));
      return call;
    };
    SPARSED_ASSIGN_OR_RETURN(const Call many, chain(kChain));
    SPARSED_ASSIGN_OR_RETURN(const Call one, chain(1));
    SPARSED_ASSIGN_OR_RETURN(const auto medians, Medians(many, one, 5, 20));
    bench_.report({.name = "step", .ours_us = (medians.first - medians.second) / (kChain - 1)});
    return absl::OkStatus();
  }

  absl::Status AfterIdle() {
    constexpr int kSilences = 30;
    std::mt19937 random(1);
    Samples samples;
    for (int i = 0; i < kSilences; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1000 + random() % 2000));
      SPARSED_RETURN_IF_ERROR(Sample(round_trip_, 1, samples));
    }
    bench_.report({.name = "after_idle", .ours_us = Quantile(samples, 0.99)});
    return absl::OkStatus();
  }

  // Loops of small kernels keep the host busy, and loops of large ones the GPU. The worse counts.
  absl::Status UnderLoad() {
    SPARSED_ASSIGN_OR_RETURN(const double beside_small, BesideLoops(Endless("small")));
    SPARSED_ASSIGN_OR_RETURN(const double beside_large, BesideLoops(Endless("large")));
    bench_.report({.name = "under_load", .ours_us = std::max(beside_small, beside_large)});
    return absl::OkStatus();
  }

  // They run, each with a client of its own, until their threads are destroyed.
  absl::StatusOr<std::vector<std::jthread>> StartLoops(const BatchBuilder& endless) {
    SPARSED_RETURN_IF_ERROR(AwaitQueued(0));
    std::vector<std::jthread> loops;
    for (int i = 0; i < kLoops; ++i) {
      SPARSED_ASSIGN_OR_RETURN(const Client other, Client::Connect(address_));
      loops.emplace_back([other, &endless](const std::stop_token& stop) {
        other.Execute(endless, {.stop = stop}).IgnoreError();
      });
    }
    SPARSED_RETURN_IF_ERROR(AwaitQueued(kLoops));
    return loops;
  }

  absl::StatusOr<double> BesideLoops(const BatchBuilder& endless) {
    SPARSED_ASSIGN_OR_RETURN(std::vector<std::jthread> loops, StartLoops(endless));
    Samples samples;
    SPARSED_RETURN_IF_ERROR(Sample(round_trip_, 500, samples));
    SPARSED_RETURN_IF_ERROR(AwaitQueued(kLoops));
    loops.clear();
    SPARSED_RETURN_IF_ERROR(AwaitQueued(0));
    return Quantile(samples, 0.99);
  }

  absl::Status Bulk() {
    const HostObject sent = HostDense{{bulk_.size()}, bulk_};
    SPARSED_RETURN_IF_ERROR(Compare(
        "upload", [&] { return client_.Upload(sent, {"bulk"}).status(); }, "bare_grpc",
        peer_.upload, 5, 1));
    SPARSED_ASSIGN_OR_RETURN(HostObject received, client_.Download(ByName("bulk")));
    SPARSED_RETURN_IF_ERROR(CheckSameBytes(bulk_, ValuesOf(received)));
    return Compare(
        "download", [&] { return client_.DownloadInto(ByName("bulk"), received); }, "bare_grpc",
        peer_.download, 5, 1);
  }

  absl::Status Shared() {
    SPARSED_ASSIGN_OR_RETURN(const RemoteRegion region, client_.CreateRegion(kBulkBytes));
    std::memcpy(region.bytes().data(), bulk_.data(), kBulkBytes);
    BatchBuilder batch;
    batch.Keep(batch.Reshape(InRegion(region, 0, DType::kF64, {bulk_.size()}), {-1}), "shared");
    const Call ours = [&] { return client_.Execute(batch).status(); };
    SPARSED_RETURN_IF_ERROR(ours());
    SPARSED_ASSIGN_OR_RETURN(const HostObject received, client_.Download(ByName("shared")));
    SPARSED_RETURN_IF_ERROR(CheckSameBytes(bulk_, ValuesOf(received)));
    SPARSED_ASSIGN_OR_RETURN(const Call peer, PinnedCopy(bulk_, bench_.stream));
    return Compare("shared", ours, "pinned_memcpy", peer, 9, 1);
  }

  // Requests of three clients at once. By the GPU's own clock, how much of the small kernels' time
  // lay wholly within one kernel of another request, and within one copy from a region?
  absl::Status Overlap() {
    constexpr int64_t kCopied = 8 << 20;
    SPARSED_ASSIGN_OR_RETURN(const RemoteRegion region, client_.CreateRegion(8 * kCopied));
    std::array<BatchBuilder, 3> batches;
    batches[0].Spmv(Named("small"), Named("small x"));
    batches[1].Sum(Named("bulk"));
    batches[2].Reshape(InRegion(region, 0, DType::kF64, {kCopied}), {-1});
    std::array<std::future<absl::StatusOr<Intervals>>, 3> running;
    for (size_t i = 0; i < batches.size(); ++i) {
      running[i] = std::async(std::launch::async, TimeOften, address_, batches[i].request());
    }
    SPARSED_ASSIGN_OR_RETURN(const Intervals small, running[0].get());
    SPARSED_ASSIGN_OR_RETURN(const Intervals kernels, running[1].get());
    SPARSED_ASSIGN_OR_RETURN(const Intervals copies, running[2].get());
    bench_.report({.name = "kernel_overlap", .ours_us = TimeWithin(small, kernels)});
    bench_.report({.name = "copy_overlap", .ours_us = TimeWithin(small, copies)});
    return absl::OkStatus();
  }

  absl::Status Cancel() {
    SPARSED_ASSIGN_OR_RETURN(const double small, WorstCancel(Endless("small"), 0));
    SPARSED_ASSIGN_OR_RETURN(const double large, WorstCancel(Endless("large"), 0));
    bench_.report({.name = "cancel", .ours_us = std::max(small, large)});
    return absl::OkStatus();
  }

  // From a client's cancel of an endless loop until the server says that it has ended.
  absl::StatusOr<double> WorstCancel(const BatchBuilder& endless, int others) {
    Samples samples;
    for (int i = 0; i < 10; ++i) {
      std::jthread loop([&](const std::stop_token& stop) {
        client_.Execute(endless, {.stop = stop}).IgnoreError();
      });
      SPARSED_RETURN_IF_ERROR(AwaitQueued(others + 1));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      SPARSED_RETURN_IF_ERROR(
          Sample([&] { return loop.request_stop(), AwaitQueued(others); }, 1, samples));
    }
    return Quantile(samples, 1);
  }

  absl::Status AwaitQueued(int64_t requests) {
    for (const auto end = Clock::now() + std::chrono::seconds(10); Clock::now() < end;) {
      SPARSED_ASSIGN_OR_RETURN(const auto info, client_.Info());
      if (info.queued_requests() == requests) return absl::OkStatus();
    }
    return absl::InternalError("a loop did not start, or did not stop");
  }

  absl::Status Resident() {
    SPARSED_ASSIGN_OR_RETURN(const HostObject a, client_.Download(ByName("large")));
    SPARSED_ASSIGN_OR_RETURN(const HostObject vector, client_.Download(ByName("large x")));
    const HostArray& x = ValuesOf(vector);
    SPARSED_ASSIGN_OR_RETURN(const HostArray y, HostArray::Allocate(DType::kF64, x.size()));
    SPARSED_ASSIGN_OR_RETURN(const Call peer,
                             UploadAndMultiply(std::get<HostSparse>(a), x, y, bench_.stream));
    SPARSED_ASSIGN_OR_RETURN(const RemoteRegion region, client_.CreateRegion(2 * x.bytes()));
    std::memcpy(region.bytes().data(), x.data(), x.bytes());
    BatchBuilder batch;
    batch.WriteTo(batch.Spmv(Named("large"), InRegion(region, 0, DType::kF64, {x.size()})),
                  region.Slice(x.bytes(), x.bytes()));
    const Call ours = [&] { return client_.Execute(batch).status(); };

    SPARSED_RETURN_IF_ERROR(ours());
    SPARSED_RETURN_IF_ERROR(peer());
    // A row has 27 terms whose sizes add up to at most 52.
    const auto near = [](double p, double q) { return std::abs(p - q) <= 27 * 52 * 0x1p-52; };
    const auto* our_y = reinterpret_cast<const double*>(region.bytes().data() + x.bytes());
    if (!std::ranges::equal(y.As<double>(), std::span(our_y, y.size()), near)) {
      return absl::InternalError("the resident product differs from cuSPARSE's");
    }
    const auto hundred = [](const Call& call) {
      return [&call] {
        Samples ignored;
        return Sample(call, 100, ignored);
      };
    };
    return Compare("resident", hundred(ours), "upload_each_call", hundred(peer), 1, 1);
  }

  const Bench& bench_;
  const std::string address_;
  const Client client_;
  HostArray bulk_;
  BarePeer peer_;
  Call round_trip_;
};

absl::Status WithService(const Bench& bench, absl::FunctionRef<absl::Status(Service&)> measure) {
  // It gets the hardware queues of a shared server, by the variable that OpenDevice has set here.
  SPARSED_ASSIGN_OR_RETURN(const auto server, PrivateServer::Start({.listen = "127.0.0.1:0",
                                                                    .flags = {"--backend=cuda"}}));
  // Left to itself, the client would take the bulk transfers off gRPC.
  SPARSED_ASSIGN_OR_RETURN(Client client, server->Connect({.use_regions = false}));
  Service service(bench, server->address(), std::move(client));
  return measure(service);
}

// Confines the calling thread, and the processes that it starts, to its first few cores.
absl::Status KeepToCores(int count) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return absl::ErrnoToStatus(errno, "cores");
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > count; --core) CPU_CLR(core, &cores);
  return absl::ErrnoToStatus(sched_setaffinity(0, sizeof(cores), &cores) == 0 ? 0 : errno, "cores");
}

}  // namespace

absl::Status CgServiceSuite(const Bench& bench) {
  return WithService(bench, [](Service& service) { return service.BesideSolves(); });
}

absl::Status ServiceSuite(const Bench& bench) {
  SPARSED_RETURN_IF_ERROR(
      WithService(bench, [](Service& service) { return service.Everything(); }));
  // Left to the scheduler, a round trip's time is mostly that of waking threads on cold cores, and
  // varies threefold. On a few cores both we and the peer are at our best.
  const auto pinned = [&] {
    SPARSED_RETURN_IF_ERROR(KeepToCores(4));
    return WithService(bench, [](Service& service) { return service.RoundTrip("round_trip"); });
  };
  return std::async(std::launch::async, pinned).get();
}

}  // namespace sparsed::bench
