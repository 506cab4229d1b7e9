// Moves objects between the client's memory and the server. A small one takes one call. A large one
// goes in chunks on several threads: through a region if one can be had, or else over a connection
// for each thread.
#pragma once

#include "client/cpp/internal/connection.h"
#include "kernels/core/host_object.h"

namespace sparsed {

// `order` may be null.
absl::StatusOr<v1::ObjectInfo> UploadObject(const std::shared_ptr<Connection>& connection,
                                            const HostObject& object, const UploadOptions& options,
                                            const v1::WriteOrder* order);

// With `into`, fills its arrays, which must have the object's types and lengths.
absl::StatusOr<HostObject> DownloadObject(const std::shared_ptr<Connection>& connection,
                                          const v1::ObjectRef& ref, const HostObject* into,
                                          const Progress& progress);

}  // namespace sparsed
