#include "server/rpc/call.h"

#include <spdlog/spdlog.h>

#include "proto/cpp/errors.h"
#include "server/observe/log.h"

namespace sparsed {
namespace {

constexpr std::chrono::seconds kSlow(1);
constexpr size_t kMaxIdBytes = 255;

bool IsOurFault(v1::ErrorReason reason) {
  return reason == v1::ERROR_REASON_INTERNAL || reason == v1::ERROR_REASON_DISK_FULL ||
         reason == v1::ERROR_REASON_OBJECT_DAMAGED;
}

v1::Error Counted(const absl::Status& status) {
  v1::Error error = ToMessage(status);
  observe::CountError(error.reason());
  return error;
}

}  // namespace

std::string_view MetadataOf(const grpc::CallbackServerContext* context, const char* name) {
  const auto& metadata = context->client_metadata();
  const auto found = metadata.find(name);
  return found != metadata.end() ? std::string_view(found->second.data(), found->second.size())
                                 : "";
}

Call Call::ForBatch(const std::string& request_id) const {
  Call batch(context_, *meter_);
  batch.request_id_ = request_id.substr(0, kMaxIdBytes);
  return batch;
}

grpc::Status Call::End(const absl::Status& status) const {
  const Clock::duration taken = Clock::now() - start_;
  const bool slow = taken > kSlow && !meter_->streams;
  meter_->CountCall(taken, !status.ok());
  if (status.ok()) {
    Log(nullptr, taken, slow);
    return grpc::Status::OK;
  }
  const v1::Error error = Counted(status);
  Log(&error, taken, slow);
  context_->AddTrailingMetadata(kReasonMetadataKey, v1::ErrorReason_Name(error.reason()));
  return {static_cast<grpc::StatusCode>(error.code()), error.message()};
}

v1::Error Call::EndBatch(const absl::Status& status) const {
  const Clock::duration taken = Clock::now() - start_;
  v1::Error error = status.ok() ? v1::Error() : Counted(status);
  Log(status.ok() ? nullptr : &error, taken, taken > kSlow);
  return error;
}

void Call::Log(const v1::Error* error, Clock::duration taken, bool slow) const {
  auto level = slow ? spdlog::level::info : spdlog::level::debug;
  if (error != nullptr && IsOurFault(error->reason())) level = spdlog::level::err;
  if (!spdlog::should_log(level)) return;

  std::vector<observe::LogFields::Field> fields = {
      {"rpc", meter_->name},
      {"peer", context_->peer()},
      {"seconds", std::chrono::duration<double>(taken).count()}};
  if (error != nullptr) fields.emplace_back("reason", observe::LabelOf(error->reason()));
  const std::string_view id =
      request_id_.empty() ? MetadataOf(context_, "x-request-id") : request_id_;
  if (!id.empty()) fields.emplace_back("request_id", std::string(id.substr(0, kMaxIdBytes)));
  if (const auto trace = observe::TraceIdOf(MetadataOf(context_, "traceparent"))) {
    fields.emplace_back("trace_id", std::string(*trace));
  }
  const observe::LogFields with(std::move(fields));
  if (error != nullptr) {
    spdlog::log(level, "a call failed: {}", error->message());
  } else {
    spdlog::log(level, "a call succeeded");
  }
}

}  // namespace sparsed
