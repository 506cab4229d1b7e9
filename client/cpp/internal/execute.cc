#include "client/cpp/internal/execute.h"

#include "proto/cpp/errors.h"

namespace sparsed {

BatchEffects EffectsOf(const google::protobuf::RepeatedPtrField<v1::Step>& steps) {
  BatchEffects effects;
  for (const v1::Step& step : steps) {
    for (const v1::Output& output : step.outputs()) {
      effects.makes_objects |= output.keep() || !output.name().empty();
      effects.writes_regions |= output.has_region();
    }
  }
  return effects;
}

absl::StatusOr<v1::ExecuteResponse> ExecuteOnce(Connection& connection, v1::ExecuteRequest request,
                                                const CallOptions& options) {
  const BatchEffects effects = request.prepared().empty()
                                   ? EffectsOf(request.steps())
                                   : connection.EffectsOfPrepared(request.prepared());
  const bool matters = effects.makes_objects || effects.writes_regions;
  // An id costs the server a hash of the request and a copy of the reply.
  const bool own_id = matters && request.request_id().empty() && connection.patience().count() > 0;
  // It protects only for as long as the server remembers it.
  const Retries::Seconds remembered(connection.server().limits().replay_seconds());
  Retries retries(matters ? std::min(connection.patience(), remembered) : connection.patience(),
                  options);

  // A new session takes a new id. That is safe: with the old session lost, either the batch has
  // published nothing, or a restart has undone all that it did.
  const auto send = [&] {
    return connection.InSession(*request.mutable_session(), retries, [&] {
      if (own_id) request.set_request_id(connection.NewRequestId());
      return connection.Call(&Connection::Stub::Execute, request, retries);
    });
  };
  absl::StatusOr<v1::ExecuteResponse> reply = send();
  // The server stopped the batch when the connection broke. It has published nothing, but may have
  // overwritten an operand in a region.
  while (own_id && retries.any_lost() && !effects.writes_regions &&
         ReasonOf(reply.status()) == v1::ERROR_REASON_CANCELLED) {
    reply = send();
  }
  if (matters && retries.any_lost() && absl::IsUnavailable(reply.status())) {
    return WithContext(reply.status(), "the batch may or may not have run");
  }
  return reply;
}

}  // namespace sparsed
