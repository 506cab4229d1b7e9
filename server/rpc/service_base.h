// SparseService with every request parsed by ParseRequest, and none by gRPC.
#pragma once

#include "server/rpc/respond.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

// Stacked<A, B>::Type is A<B<SparseService::Service>>.
template <template <typename> class... Mixins>
struct Stacked {
  using Type = v1::SparseService::Service;
};
template <template <typename> class First, template <typename> class... Rest>
struct Stacked<First, Rest...> {
  using Type = First<typename Stacked<Rest...>::Type>;
};

// A raw method takes and gives bytes. Each of the others also has a line in the constructor below.
using GeneratedService = Stacked<v1::SparseService::WithRawCallbackMethod_Upload,
                                 v1::SparseService::WithRawCallbackMethod_Download,
                                 v1::SparseService::WithRawCallbackMethod_WriteChunk,
                                 v1::SparseService::WithRawCallbackMethod_ReadChunk,
                                 v1::SparseService::WithRawCallbackMethod_Execute,
                                 v1::SparseService::WithRawCallbackMethod_ExecuteStream,
                                 v1::SparseService::WithCallbackMethod_BeginUpload,
                                 v1::SparseService::WithCallbackMethod_FinishUpload,
                                 v1::SparseService::WithCallbackMethod_GetObject,
                                 v1::SparseService::WithCallbackMethod_ListObjects,
                                 v1::SparseService::WithCallbackMethod_UpdateObject,
                                 v1::SparseService::WithCallbackMethod_DeleteObject,
                                 v1::SparseService::WithCallbackMethod_DropObjects,
                                 v1::SparseService::WithCallbackMethod_GetProgress,
                                 v1::SparseService::WithCallbackMethod_Prepare,
                                 v1::SparseService::WithCallbackMethod_ReleasePrepared,
                                 v1::SparseService::WithCallbackMethod_OpenSession,
                                 v1::SparseService::WithCallbackMethod_KeepAlive,
                                 v1::SparseService::WithCallbackMethod_CloseSession,
                                 v1::SparseService::WithCallbackMethod_CreateRegion,
                                 v1::SparseService::WithCallbackMethod_ReleaseRegion,
                                 v1::SparseService::WithCallbackMethod_GetServerInfo>::Type;

// The methods keep their generated signatures, and a message that reaches one is within the limits.
class ServiceBase : public GeneratedService {
 protected:
  explicit ServiceBase(const Responder& responder);

 private:
  template <RpcName kRpc, typename Base, typename Request, typename Response>
  void Route(grpc::ServerUnaryReactor* (Base::*handler)(grpc::CallbackServerContext*,
                                                        const Request*, Response*));

  const Responder responder_;
};

}  // namespace sparsed
