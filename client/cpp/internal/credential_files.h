// Reads and checks tokens, certificates and keys. gRPC would take a bad one without a word, and
// then fail every call. No error holds any of their contents.
#pragma once

#include <grpcpp/security/credentials.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

// Without the white space around it. `source` is what an error calls it.
absl::StatusOr<std::string> CleanToken(std::string_view text, const std::string& source);

absl::StatusOr<std::string> ReadToken(const std::string& file);

absl::StatusOr<grpc::SslCredentialsOptions> ReadTlsFiles(const Credentials& credentials);

}  // namespace sparsed
