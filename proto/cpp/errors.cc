#include "proto/cpp/errors.h"

#include <string>

#include "absl/strings/cord.h"

namespace sparsed {
namespace {

constexpr char kReasonPayload[] = "sparsed.v1.ErrorReason";

// gRPC may write each byte of a message as three, and loses an error whose trailers pass 8 KB.
constexpr size_t kLongestMessage = 1900;

absl::StatusCode CodeOf(v1::ErrorReason reason) {
  switch (reason) {
    case v1::ERROR_REASON_INVALID_REQUEST:
    case v1::ERROR_REASON_OPERAND_MISMATCH:
    case v1::ERROR_REASON_NOT_SYMMETRIC:
    case v1::ERROR_REASON_REQUEST_TOO_LARGE:
    case v1::ERROR_REASON_REQUEST_ID_REUSED: return absl::StatusCode::kInvalidArgument;
    case v1::ERROR_REASON_OBJECT_NOT_FOUND:
    case v1::ERROR_REASON_SESSION_NOT_FOUND:
    case v1::ERROR_REASON_UPLOAD_NOT_FOUND:
    case v1::ERROR_REASON_PREPARED_NOT_FOUND:
    case v1::ERROR_REASON_REGION_NOT_FOUND: return absl::StatusCode::kNotFound;
    case v1::ERROR_REASON_UPLOAD_INCOMPLETE:
    case v1::ERROR_REASON_NOT_OFFERED:
    case v1::ERROR_REASON_NUMERICAL_FAILURE:
    case v1::ERROR_REASON_OPERANDS_APART:
    case v1::ERROR_REASON_COPIES_DISAGREE:
    case v1::ERROR_REASON_REPLY_EXPIRED: return absl::StatusCode::kFailedPrecondition;
    case v1::ERROR_REASON_OUT_OF_MEMORY:
    case v1::ERROR_REASON_LIMIT_REACHED:
    case v1::ERROR_REASON_QUOTA_EXCEEDED:
    case v1::ERROR_REASON_DISK_FULL:
    case v1::ERROR_REASON_QUEUE_FULL: return absl::StatusCode::kResourceExhausted;
    case v1::ERROR_REASON_CANCELLED: return absl::StatusCode::kCancelled;
    case v1::ERROR_REASON_DEADLINE_EXCEEDED: return absl::StatusCode::kDeadlineExceeded;
    case v1::ERROR_REASON_DEVICE_LOST:
    case v1::ERROR_REASON_SHUTTING_DOWN: return absl::StatusCode::kUnavailable;
    case v1::ERROR_REASON_UNAUTHENTICATED: return absl::StatusCode::kUnauthenticated;
    case v1::ERROR_REASON_PERMISSION_DENIED: return absl::StatusCode::kPermissionDenied;
    case v1::ERROR_REASON_OBJECT_DAMAGED: return absl::StatusCode::kDataLoss;
    default: return absl::StatusCode::kInternal;
  }
}

v1::ErrorReason UsualReasonFor(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument: return v1::ERROR_REASON_INVALID_REQUEST;
    case absl::StatusCode::kFailedPrecondition: return v1::ERROR_REASON_NOT_OFFERED;
    case absl::StatusCode::kResourceExhausted: return v1::ERROR_REASON_OUT_OF_MEMORY;
    case absl::StatusCode::kUnavailable: return v1::ERROR_REASON_DEVICE_LOST;
    default: return v1::ERROR_REASON_INTERNAL;
  }
}

absl::Status WithReason(absl::Status status, v1::ErrorReason reason) {
  status.SetPayload(kReasonPayload, absl::Cord(v1::ErrorReason_Name(reason)));
  return status;
}

}  // namespace

absl::Status ErrorWithReason(v1::ErrorReason reason, std::string_view message) {
  return WithReason({CodeOf(reason), {message.data(), message.size()}}, reason);
}

v1::ErrorReason ReasonOf(const absl::Status& status) {
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  if (const auto name = status.GetPayload(kReasonPayload)) {
    v1::ErrorReason_Parse(std::string(*name), &reason);
  }
  return reason;
}

v1::Error ToMessage(const absl::Status& status) {
  std::string message(status.message());
  v1::ErrorReason reason = ReasonOf(status);
  if (reason == v1::ERROR_REASON_UNSPECIFIED) {
    reason = UsualReasonFor(status.code());
    if (reason == v1::ERROR_REASON_OUT_OF_MEMORY) message += " (--memory-limit)";
  }
  if (message.size() > kLongestMessage) {
    size_t end = kLongestMessage;
    while ((message[end] & 0xc0) == 0x80) --end;  // Not within a character.
    message.replace(end, std::string::npos, "...");
  }
  v1::Error error;
  error.set_code(static_cast<int>(CodeOf(reason)));
  error.set_reason(reason);
  error.set_message(std::move(message));
  return error;
}

absl::Status FromMessage(const v1::Error& error) {
  return WithReason({static_cast<absl::StatusCode>(error.code()), error.message()}, error.reason());
}

}  // namespace sparsed
