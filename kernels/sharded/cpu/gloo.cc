// The transport between hosts.
#include <gloo/allgather.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <pthread.h>

#include <chrono>
#include <future>
#include <stdexcept>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/sharded/transport.h"

namespace sparsed::cpu {
namespace {

// A peer may work for any time before it answers.
constexpr std::chrono::years kNoTimeout(20);
// Gloo's own collectives use slots with a small number in the top byte.
constexpr uint64_t kExchangeSlot = uint64_t{0x40} << 56;

absl::Status Catching(absl::FunctionRef<void()> calls) {
  try {
    calls();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return absl::UnavailableError("Gloo: " + Escaped(error.what()));
  }
}

// Gloo's thread spins for as long as a caller holds a connection's lock. With fewer cores than
// threads it must therefore not pre-empt that caller. It inherits the policy of this thread.
std::shared_ptr<gloo::transport::Device> StartDevice(const std::string& host) {
  const sched_param none{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
  return gloo::transport::tcp::CreateDevice(host.c_str());
}

class Store final : public gloo::rendezvous::Store {
 public:
  explicit Store(Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    Require(rendezvous_.Set("gloo/" + key, {data.begin(), data.end()}));
  }
  std::vector<char> get(const std::string& key) override {
    const absl::StatusOr<std::string> value = rendezvous_.Get("gloo/" + key);
    Require(value.status());
    return {value->begin(), value->end()};
  }
  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  static void Require(const absl::Status& status) {
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  }

  Rendezvous& rendezvous_;
};

class Gloo final : public Transport {
 public:
  explicit Gloo(std::shared_ptr<gloo::Context> context) : context_(std::move(context)) {}

  absl::Status Exchange(std::span<const Message> sends, std::span<const Message> receives, Stream&,
                        absl::FunctionRef<void()> meanwhile) override {
    return Catching([&] {
      std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> incoming, outgoing;
      for (const Message& message : receives) {
        incoming.emplace_back(context_->createUnboundBuffer(message.data, message.bytes))
            ->recv(message.peer, kExchangeSlot);
      }
      for (const Message& message : sends) {
        outgoing.emplace_back(context_->createUnboundBuffer(message.data, message.bytes))
            ->send(message.peer, kExchangeSlot);
      }
      meanwhile();
      for (const auto& buffer : incoming) buffer->waitRecv(kNoTimeout);
      for (const auto& buffer : outgoing) buffer->waitSend(kNoTimeout);
    });
  }

  absl::Status AllGather(const void* own, int64_t bytes, void* all, Stream&) override {
    return Catching([&] {
      gloo::AllgatherOptions options(context_);
      options.setInput(static_cast<char*>(const_cast<void*>(own)), bytes);
      options.setOutput(static_cast<char*>(all), bytes * context_->size);
      options.setTimeout(kNoTimeout);
      gloo::allgather(options);
    });
  }

 private:
  const std::shared_ptr<gloo::Context> context_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> ConnectGloo(Rendezvous& rendezvous) {
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(rendezvous.rank(), rendezvous.size());
  SPARSED_RETURN_IF_ERROR(Catching([&] {
    Store store(rendezvous);
    auto device = std::async(std::launch::async, StartDevice, rendezvous.host()).get();
    context->connectFullMesh(store, device);
  }));
  return std::make_unique<Gloo>(context);
}

}  // namespace sparsed::cpu
