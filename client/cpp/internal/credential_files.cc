#include "client/cpp/internal/credential_files.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "kernels/core/descriptor.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

// gRPC refuses a call whose metadata passes 8 KB.
constexpr size_t kLongestToken = 4096;
constexpr size_t kLargestFile = 4 << 20;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

absl::StatusOr<std::string> Read(const char* what, const std::string& file) {
  if (file.find("-----BEGIN") != std::string::npos) {
    return Invalid("give the name of the {}, not its contents", what);
  }
  const std::string failure = fmt::format("cannot read the {} {}", what, Quoted(file));
  const Descriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input.valid()) return absl::ErrnoToStatus(errno, failure);
  std::string text;
  std::array<char, 4096> piece{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(input.get(), piece.data(), piece.size()))) {
    if (got < 0) return absl::ErrnoToStatus(errno, failure);
    text.append(piece.data(), got);
    if (text.size() > kLargestFile) {
      return Invalid("{}: it has over {}", failure, FormatBytes(kLargestFile));
    }
  }
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

Bio ReaderOf(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// Otherwise OpenSSL would ask for one on the terminal.
int NoPassphrase(char*, int, int, void*) { return -1; }

// Checks all of them, and returns the first.
absl::StatusOr<Certificate> ParseCertificates(const std::string& text, const char* what,
                                              const std::string& file) {
  const Bio reader = ReaderOf(text);
  const auto next = [&] {
    return Certificate(PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr), X509_free);
  };
  Certificate first = next();
  while (first != nullptr && next() != nullptr) {
  }
  if (first != nullptr && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) {
    return first;
  }
  return Invalid("the {} {} holds no PEM certificate, or a damaged one", what, Quoted(file));
}

}  // namespace

absl::StatusOr<std::string> CleanToken(std::string_view text, const std::string& source) {
  std::string token(text);
  absl::StripAsciiWhitespace(&token);
  if (token.empty()) return Invalid("{} is empty", source);
  if (token.size() > kLongestToken || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("{} must be one word of at most {} printable ASCII characters", source,
                   kLongestToken);
  }
  return token;
}

absl::StatusOr<std::string> ReadToken(const std::string& file) {
  SPARSED_ASSIGN_OR_RETURN(const std::string text, Read("token file", file));
  return CleanToken(text, "the token in " + Quoted(file));
}

absl::StatusOr<grpc::SslCredentialsOptions> ReadTlsFiles(const Credentials& credentials) {
  // gRPC would take an error that is left in this thread's queue for its own.
  const absl::Cleanup forget = [] { ERR_clear_error(); };
  grpc::SslCredentialsOptions pem;
  if (!credentials.ca_cert.empty()) {
    SPARSED_ASSIGN_OR_RETURN(pem.pem_root_certs, Read("CA file", credentials.ca_cert));
    SPARSED_RETURN_IF_ERROR(
        ParseCertificates(pem.pem_root_certs, "CA file", credentials.ca_cert).status());
  }
  const std::string& cert_file = credentials.client_cert;
  const std::string& key_file = credentials.client_key;
  if (cert_file.empty() != key_file.empty()) {
    return Invalid("a client certificate and its key go together, and the {} is missing",
                   key_file.empty() ? "key" : "certificate");
  }
  if (cert_file.empty()) return pem;

  SPARSED_ASSIGN_OR_RETURN(pem.pem_cert_chain, Read("client certificate file", cert_file));
  SPARSED_ASSIGN_OR_RETURN(pem.pem_private_key, Read("client key file", key_file));
  SPARSED_ASSIGN_OR_RETURN(
      const Certificate certificate,
      ParseCertificates(pem.pem_cert_chain, "client certificate file", cert_file));
  const Key key(
      PEM_read_bio_PrivateKey(ReaderOf(pem.pem_private_key).get(), nullptr, NoPassphrase, nullptr),
      EVP_PKEY_free);
  if (key == nullptr) {
    return Invalid("the client key file {} holds no PEM key, or one with a passphrase",
                   Quoted(key_file));
  }
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return Invalid("the client key {} does not belong to the certificate {}", Quoted(key_file),
                   Quoted(cert_file));
  }
  return pem;
}

}  // namespace sparsed
