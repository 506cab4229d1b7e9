// sparsed.v1.SparseService. A handler passes its call on, and never waits for other work.
#pragma once

#include "server/rpc/region_desk.h"
#include "server/rpc/respond.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

// They outlive the service.
struct ServiceParts {
  Device& device;
  const Reclaimer& reclaimer;
  const Namespaces& namespaces;
  Responder responder;
  RegionDesk* regions;  // Null turns regions off.
  std::string id;
};

// The methods that take and give bytes, and the rest.
class ServiceBase : public v1::SparseService::WithRawCallbackMethod_Execute<
                        v1::SparseService::WithRawCallbackMethod_Upload<
                            v1::SparseService::WithRawCallbackMethod_Download<
                                v1::SparseService::WithRawCallbackMethod_WriteChunk<
                                    v1::SparseService::WithRawCallbackMethod_ReadChunk<
                                        v1::SparseService::CallbackService>>>>> {
 protected:
  explicit ServiceBase(const Responder&) {}
};

std::unique_ptr<grpc::Service> MakeService(const ServiceParts& parts);

}  // namespace sparsed
