#include "server/rpc/tls.h"

#include <grpcpp/security/server_credentials.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "kernels/core/text.h"

namespace sparsed {
namespace {

absl::Status BadTlsFile(const char* flag, const std::string& path, const char* wanted) {
  const auto error = ERR_get_error();
  ERR_clear_error();
  const char* reason = ERR_reason_error_string(error);
  return Invalid("{} {} is not {}: {}", flag, Quoted(path), wanted,
                 ERR_SYSTEM_ERROR(error) ? std::generic_category().message(ERR_GET_REASON(error))
                 : reason != nullptr     ? reason
                                         : "it cannot be read");
}

}  // namespace

absl::Status CheckTlsFiles(const TlsOptions& options) {
  if (options.certificate.empty() && options.key.empty() && options.client_ca.empty()) {
    return absl::OkStatus();
  }
  if (options.certificate.empty() || options.key.empty()) {
    return Invalid("TLS needs both --tls-cert and --tls-key");
  }
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_server_method()),
                                                           SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  // By default OpenSSL would ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context, options.certificate.c_str()) != 1) {
    return BadTlsFile("--tls-cert", options.certificate, "a PEM certificate chain");
  }
  if (SSL_CTX_use_PrivateKey_file(context, options.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return BadTlsFile("--tls-key", options.key, "the certificate's PEM key, without a passphrase");
  }
  if (!options.client_ca.empty() &&
      SSL_CTX_load_verify_file(context, options.client_ca.c_str()) != 1) {
    return BadTlsFile("--tls-client-ca", options.client_ca, "a file of PEM certificates");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0) {
    return Invalid("--tls-cert {} has expired", Quoted(options.certificate));
  }
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> TlsCredentials(const TlsOptions& options) {
  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          options.key, options.certificate, options.client_ca, /*refresh_interval_sec=*/1));
  tls.watch_identity_key_cert_pairs();
  if (!options.client_ca.empty()) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
}

}  // namespace sparsed
