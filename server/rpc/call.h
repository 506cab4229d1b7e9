// One call, from the start of its handler to its status. Only this counts and logs calls: gRPC's
// interceptors would add a trip through its queue to each.
#pragma once

#include <grpcpp/server_context.h>

#include <algorithm>
#include <array>
#include <string>

#include "server/objects/leases.h"
#include "server/observe/meters.h"

namespace sparsed {

// The name of a method of SparseService, as a template's argument.
template <size_t kSize>
struct RpcName {
  constexpr RpcName(const char (&name)[kSize]) {  // NOLINT(google-explicit-constructor)
    std::copy_n(name, kSize, text.begin());
  }
  std::array<char, kSize> text{};
};

// A value. Its copies are the same call, and are of use until it is finished.
class Call {
 public:
  template <RpcName kRpc>
  static Call Of(grpc::CallbackServerContext* context) {
    static const observe::RpcMeter& meter = observe::RpcMeter::Named(kRpc.text.data());
    return {context, meter};
  }

  grpc::CallbackServerContext* context() const { return context_; }

  // A copy that logs and times one batch of this call, from now.
  Call ForBatch(const std::string& request_id) const;

  // Once, for the status to finish with. Puts a failure's reason in the trailing metadata.
  grpc::Status End(const absl::Status& status) const;

  // In place of End, for a batch within a stream. Returns what the client is told of a failure.
  v1::Error EndBatch(const absl::Status& status) const;

 private:
  Call(grpc::CallbackServerContext* context, const observe::RpcMeter& meter)
      : context_(context), meter_(&meter) {}

  void Log(const v1::Error* error, Clock::duration taken, bool slow) const;

  grpc::CallbackServerContext* context_;
  const observe::RpcMeter* meter_;
  Clock::time_point start_ = Clock::now();
  std::string request_id_;
};

// Empty if the client sent none of that name.
std::string_view MetadataOf(const grpc::CallbackServerContext* context, const char* name);

}  // namespace sparsed
