// A store and an executor without gRPC, driven by messages in Protobuf's text format.
#pragma once

#include <google/protobuf/text_format.h>

#include <future>
#include <string>

#include "proto/cpp/errors.h"
#include "server/objects/namespaces.h"
#include "server/run/executor.h"
#include "tests/support/device.h"

namespace sparsed::test {

using Numbers = std::vector<double>;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

MATCHER_P2(FailsFor, reason, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  if (status.ok()) return false;
  const v1::Error error = ToMessage(status);
  return error.reason() == reason && error.message().find(text) != std::string::npos;
}

inline auto IsMismatch(const std::string& text) {
  return FailsFor(v1::ERROR_REASON_OPERAND_MISMATCH, text);
}

v1::ObjectRef Named(const std::string& name);

// The text of a dense operand.
std::string Dense(const Shape& shape, const Numbers& numbers, const std::string& dtype = "F64");

// The numbers of the last output in a reply.
Numbers LastNumbers(const Reply& reply);

// An endless loop on the objects that ServerTest starts with.
inline constexpr char kEndless[] = R"(steps { repeat {
  max_turns: 2147483647
  steps { spmv { a { name: "A" } x { name: "x" } } } } })";

// Starts with "x" = (1, 2, 3) and
//       | 1 0 2 |
// "A" = | 0 3 0 |
//       | 4 0 5 |
class ServerTest : public DeviceFixture, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override { Restart({}); }
  void TearDown() override;
  void Restart(const Limits& limits, int64_t memory_limit = 256 << 20, int64_t host_limit = 0);
  // Without "A" and "x".
  void Boot(const Limits& limits, int64_t memory_limit, int64_t host_limit,
            const std::string& data_dir = "");

  // `contents` is a sparsed.v1.Contents.
  absl::StatusOr<Object> Upload(const std::string& name, const std::string& contents,
                                const std::string& session = "");
  absl::StatusOr<Object> Find(const std::string& name);
  Numbers Read(const std::string& name);

  struct Running {
    std::future<Reply> reply;
    Cancel cancel;
  };
  // A caller without a store gets `store_`.
  Running Start(const std::string& request, Caller caller = {});
  Reply Execute(const std::string& request) { return Start(request).reply.get(); }

  // Runs `steps` and then one with this operation, whose first output it returns.
  absl::StatusOr<v1::Contents> Evaluate(const std::string& operation,
                                        const std::string& steps = "");
  Numbers Compute(const std::string& operation, const std::string& steps = "");

  // The objects, their names and the memory in use, as text.
  std::string Snapshot();

  MemoryBudget host_regions_{1 << 20};  // Must outlive the stores that hold the regions.
  std::shared_ptr<Reclaimer> reclaimer_;
  std::unique_ptr<Namespaces> namespaces_;
  Store* store_ = nullptr;  // Of the default namespace.
  std::unique_ptr<Executor> executor_;
};

}  // namespace sparsed::test
