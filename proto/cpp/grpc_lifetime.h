#pragma once

#include <grpc/grpc.h>

namespace sparsed {

// Leaves gRPC initialised until the process ends. Its last user would otherwise shut it down, and
// after a write that filled a socket's buffer, gRPC 1.51 then waits up to 10 s for a poller.
inline void NeverShutGrpcDown() { [[maybe_unused]] static const bool once = (grpc_init(), true); }

}  // namespace sparsed
