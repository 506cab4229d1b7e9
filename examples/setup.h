// What the examples that work on files share.
#pragma once

#include <memory>
#include <string>

#include "client/cpp/client.h"
#include "client/cpp/private_server.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {

// Without an address, it starts a private server, which runs while `server` holds it.
inline absl::StatusOr<Client> ConnectOrStart(const std::string& address,
                                             std::unique_ptr<PrivateServer>& server) {
  if (!address.empty()) return Client::Connect(address);
  SPARSED_ASSIGN_OR_RETURN(server, PrivateServer::Start());
  return server->Connect();
}

// In f64, whatever the file holds.
inline absl::StatusOr<RemoteObject> UploadSparse(const Client& client, const std::string& file) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject matrix,
                           formats::ReadFile(file, {.dtype = DType::kF64}));
  if (std::holds_alternative<HostSparse>(matrix)) return client.Upload(matrix);
  return Invalid("{} must hold a sparse matrix", Escaped(file));
}

inline absl::StatusOr<double> NumberOf(const Results& results, OutputKey scalar) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject fetched, results.Fetched(scalar));
  return ValuesOf(fetched).ToDoubles().front();
}

inline int ExitStatus(const char* program, const absl::Status& status) {
  if (!status.ok()) fmt::print(stderr, "{}: {}\n", program, std::string(status.message()));
  return status.ok() ? 0 : 1;
}

}  // namespace sparsed
