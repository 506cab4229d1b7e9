#include "server/rpc/grpc_log.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include "kernels/core/text.h"

namespace sparsed {

void AdoptGrpcLog() {
  // From 1.65 on, gRPC writes through Abseil's log, and has no such hook.
#if !defined(GRPC_CPP_VERSION_MINOR) || GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* line) {
    spdlog::log(line->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::err : spdlog::level::info,
                "gRPC: {}", Escaped(line->message));
  });
#endif
}

}  // namespace sparsed
