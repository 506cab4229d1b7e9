// sparsed.v1.SparseService. A handler passes its call on, and never waits for other work.
#pragma once

#include "server/rpc/region_broker.h"
#include "server/rpc/service_base.h"

namespace sparsed {

// They outlive the service.
struct ServiceDependencies {
  Device& device;
  const Reclaimer& reclaimer;
  const Namespaces& namespaces;
  Responder responder;
  RegionBroker* regions;  // Null turns regions off.
  std::string id;
};

std::unique_ptr<grpc::Service> MakeService(const ServiceDependencies& server);

}  // namespace sparsed
