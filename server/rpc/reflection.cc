#include "server/rpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <vector>

#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/errors.h"
#include "server/rpc/parsing.h"

namespace sparsed {
namespace {

namespace pb = google::protobuf;
using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
using Response = grpc::reflection::v1alpha::ServerReflectionResponse;

// A request holds a name or two.
constexpr Limits kLimits{.message_bytes = 16 << 10};

void AddWithImports(const pb::FileDescriptor* first, Response& response) {
  std::vector files = {first};
  for (size_t next = 0; next < files.size(); ++next) {
    const pb::FileDescriptor* file = files[next];
    pb::FileDescriptorProto described;
    file->CopyTo(&described);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        described.SerializeAsString());
    for (int i = 0; i < file->dependency_count(); ++i) {
      if (std::ranges::count(files, file->dependency(i)) == 0) files.push_back(file->dependency(i));
    }
  }
}

Response Answer(const Request& request) {
  const pb::DescriptorPool& pool = *pb::DescriptorPool::generated_pool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const pb::FileDescriptor* file = nullptr;
  switch (request.message_request_case()) {
    case Request::kFileByFilename: file = pool.FindFileByName(request.file_by_filename()); break;
    case Request::kFileContainingSymbol:
      file = pool.FindFileContainingSymbol(request.file_containing_symbol());
      break;
    case Request::kAllExtensionNumbersOfType:
      if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) == nullptr) break;
      // No message of ours has any.
      response.mutable_all_extension_numbers_response()->set_base_type_name(
          request.all_extension_numbers_of_type());
      return response;
    case Request::kListServices:
      for (const char* name : {"sparsed.v1.SparseService", "grpc.health.v1.Health",
                               "grpc.reflection.v1alpha.ServerReflection"}) {
        response.mutable_list_services_response()->add_service()->set_name(name);
      }
      return response;
    default: break;
  }
  if (file != nullptr) {
    AddWithImports(file, response);
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("the server knows nothing of that name");
  }
  return response;
}

class ReflectionCall final : public grpc::ServerGenericBidiReactor {
 public:
  ReflectionCall() { StartRead(&bytes_); }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    Request request;
    if (static_cast<int64_t>(bytes_.Length()) > kLimits.message_bytes ||
        !ParseRequest(bytes_, request, kLimits).ok()) {
      return Finish({grpc::StatusCode::INVALID_ARGUMENT,
                     fmt::format("the message is not a request for reflection of at most {}",
                                 FormatBytes(kLimits.message_bytes))});
    }
    bytes_ = FrameChunk(Answer(request));
    StartWrite(&bytes_);
  }
  void OnWriteDone(bool ok) override { ok ? StartRead(&bytes_) : Finish(grpc::Status::CANCELLED); }
  void OnDone() override { delete this; }

 private:
  grpc::ByteBuffer bytes_;
};

}  // namespace

grpc::ServerGenericBidiReactor* Reflection::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  const std::string& method = context->method();
  if (method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" ||
      method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo") {
    return new ReflectionCall;
  }
  return CallbackGenericService::CreateReactor(context);
}

}  // namespace sparsed
