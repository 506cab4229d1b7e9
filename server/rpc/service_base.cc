#include "server/rpc/service_base.h"

#include "server/rpc/parsing.h"

namespace sparsed {
namespace {

// What gRPC keeps for a call in place of its request.
template <typename Request>
struct Received {
  mutable grpc::ByteBuffer bytes;
  mutable Request request;
};

}  // namespace
}  // namespace sparsed

template <typename Request>
class grpc::SerializationTraits<sparsed::Received<Request>, void> {
 public:
  // gRPC does not free `bytes` afterwards.
  static Status Deserialize(ByteBuffer* bytes, sparsed::Received<Request>* received) {
    received->bytes.Swap(bytes);
    return Status::OK;
  }
};

namespace sparsed {

// Replaces the handler that the generated code has set, in the way that it does.
template <RpcName kRpc, typename Base, typename Request, typename Response>
void ServiceBase::Route(grpc::ServerUnaryReactor* (Base::*handler)(grpc::CallbackServerContext*,
                                                                   const Request*, Response*)) {
  const auto handle = [this, handler](grpc::CallbackServerContext* context,
                                      const Received<Request>* received, Response* response) {
    // A caller without a token gets no large request read.
    absl::Status status = IsSmallRequest(received->bytes)
                              ? absl::OkStatus()
                              : responder_.Admit(context, v1::ROLE_READ).status();
    if (status.ok()) status = ParseRequest(received->bytes, received->request, responder_.limits());
    if (status.ok()) return (this->*handler)(context, &received->request, response);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(Call::Of<kRpc>(context).End(status));
    return reactor;
  };
  const auto* service = Request::descriptor()->file()->FindServiceByName("SparseService");
  MarkMethodCallback(service->FindMethodByName(kRpc.text.data())->index(),
                     new grpc::internal::CallbackUnaryHandler<Received<Request>, Response>(handle));
}

ServiceBase::ServiceBase(const Responder& responder) : responder_(responder) {
  Route<"BeginUpload">(&ServiceBase::BeginUpload);
  Route<"FinishUpload">(&ServiceBase::FinishUpload);
  Route<"GetObject">(&ServiceBase::GetObject);
  Route<"ListObjects">(&ServiceBase::ListObjects);
  Route<"UpdateObject">(&ServiceBase::UpdateObject);
  Route<"DeleteObject">(&ServiceBase::DeleteObject);
  Route<"DropObjects">(&ServiceBase::DropObjects);
  Route<"GetProgress">(&ServiceBase::GetProgress);
  Route<"Prepare">(&ServiceBase::Prepare);
  Route<"ReleasePrepared">(&ServiceBase::ReleasePrepared);
  Route<"OpenSession">(&ServiceBase::OpenSession);
  Route<"KeepAlive">(&ServiceBase::KeepAlive);
  Route<"CloseSession">(&ServiceBase::CloseSession);
  Route<"CreateRegion">(&ServiceBase::CreateRegion);
  Route<"ReleaseRegion">(&ServiceBase::ReleaseRegion);
  Route<"GetServerInfo">(&ServiceBase::GetServerInfo);
}

}  // namespace sparsed
