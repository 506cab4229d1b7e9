// A real server in a child process, on the GPU if there is one.
#pragma once

#include <thread>

#include "client/cpp/client.h"
#include "client/cpp/private_server.h"
#include "proto/cpp/errors.h"
#include "tests/support/status.h"

namespace sparsed::test {

inline HostDense Vector(std::vector<double> numbers) {
  const Shape shape = {std::ssize(numbers)};
  return {shape, HostArray::From(std::move(numbers))};
}

inline std::vector<double> NumbersOf(const absl::StatusOr<HostObject>& object) {
  EXPECT_OK(object);
  return object.ok() ? ValuesOf(*object).ToDoubles() : std::vector<double>();
}

// Starts with "A" = diag(2, 3).
class ClientFixture : public testing::Test {
 protected:
  void SetUp() override { Restart({}); }

  void Restart(std::vector<std::string> flags, const ClientOptions& options = {}) {
    client_.reset();
    if (std::getenv("SPARSED_TEST_NEEDS_GPU") != nullptr) flags.emplace_back("--backend=cuda");
    flags.emplace_back("--memory-limit=512MiB");
    ASSERT_OK_AND_ASSIGN(server_, PrivateServer::Start({.flags = flags}));
    ASSERT_OK_AND_ASSIGN(client_, server_->Connect(options));
    const HostArray places = HostArray::From<int32_t>({0, 1});
    ASSERT_OK(client_->Upload(
        HostSparse{SparseFormat::kCoo, 2, 2, {}, places, places, HostArray::From<double>({2, 3})},
        {"A"}));
    idle_memory_ = client_->Info()->memory_used();
  }

  // For what the server does after a call has ended on the client's side. The test's time limit
  // ends a wait that never returns.
  void AwaitIdle() const {
    while (client_->Info()->memory_used() != idle_memory_ ||
           client_->Info()->queued_requests() > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  void AwaitBusy() const {
    while (client_->Info()->memory_used() == idle_memory_) std::this_thread::yield();
  }

  static BatchBuilder Endless() {
    BatchBuilder batch;
    const Operand x = batch.Fill({2}, DType::kF64, 1);
    batch.Keep(x, "never");
    batch.Repeat(INT32_MAX, [&](LoopBuilder&) { batch.Spmv(Named("A"), x); });
    return batch;
  }

  std::unique_ptr<PrivateServer> server_;
  std::optional<Client> client_;
  int64_t idle_memory_ = 0;
};

}  // namespace sparsed::test
