// gRPC's reflection protocol. The library's own service parses requests of any size, and takes a
// thread for each open call, from callers who need no token.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

namespace sparsed {

// As a server's generic service, it also fails the calls of unknown methods.
class Reflection final : public grpc::CallbackGenericService {
 public:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;
};

}  // namespace sparsed
