// What the server counts as it works. The counts are the process's own, like its log. Every series
// exists from the start, and its labels come from the API's descriptors, never from a request.
// Thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "sparsed/v1/batch.pb.h"
#include "sparsed/v1/errors.pb.h"

namespace prometheus {
class Counter;
class Histogram;
class Registry;
}  // namespace prometheus

namespace sparsed::observe {

using Duration = std::chrono::steady_clock::duration;

// The calls of one RPC.
struct RpcMeter {
  // Of a method of SparseService. This searches, so keep the result.
  static const RpcMeter& Named(std::string_view method);

  void CountCall(Duration taken, bool failed) const;

  std::string name;
  bool streams;
  prometheus::Histogram* seconds;
  prometheus::Counter* failures;
};

// The batches whose main step has one operation.
struct OperationMeter {
  // An index into an array. OPERATION_NOT_SET is for a batch that was refused before it ran.
  static const OperationMeter& Of(v1::Step::OperationCase operation);

  void CountBatch(bool failed) const;
  void CountWait(Duration waited) const;
  void CountWork(Duration taken) const;

  std::string name;
  prometheus::Counter* batches;
  prometheus::Counter* failures;
  prometheus::Histogram* queue_seconds;
  prometheus::Counter* device_seconds;
};

// "out_of_memory".
std::string LabelOf(v1::ErrorReason reason);
void CountError(v1::ErrorReason reason);

// The bytes of arrays that came from clients, and that went to them.
void CountBytesIn(int64_t bytes);
void CountBytesOut(int64_t bytes);

// All of the above.
std::shared_ptr<prometheus::Registry> Meters();

}  // namespace sparsed::observe
