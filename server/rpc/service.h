// sparsed.v1.SparseService. A handler passes its call on, and never waits for other work.
#pragma once

#include "server/exec/executor.h"
#include "server/rpc/region_desk.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

// The arguments outlive the service. Without `regions`, regions are off.
std::unique_ptr<grpc::Service> MakeService(Device& device, Store& store, Executor& executor,
                                           RegionDesk* regions);

}  // namespace sparsed
