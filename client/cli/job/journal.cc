#include "client/cli/job/journal.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "client/formats/io/input_file.h"
#include "kernels/core/descriptor.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

class Sha256 {
 public:
  Sha256() { EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr); }

  void Add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string Finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::string DigestOf(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

absl::StatusOr<std::string> DigestOfFile(const std::string& path) {
  // A pipe could not be read a second time.
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    return Invalid("this is not a regular file");
  }
  SPARSED_ASSIGN_OR_RETURN(const auto file, formats::InputFile::Open(path, {}));
  Sha256 hash;
  for (std::string buffer(1 << 18, '\0');;) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t size, file->Read(buffer.data(), std::ssize(buffer)));
    if (size == 0) return hash.Finish();
    hash.Add({buffer.data(), static_cast<size_t>(size)});
  }
}

absl::Status Journal::Check(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return absl::OkStatus();
  std::ifstream file(path);
  std::string start(66, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  if (start.find_first_not_of("0123456789abcdef\r\n") == std::string::npos) return absl::OkStatus();
  return Invalid("{} is no journal, and is left as it is", Escaped(path));
}

Journal::Journal(std::string path) : path_(std::move(path)) {
  std::ifstream file(path_);
  for (std::string digest; file >> digest;) earlier_.insert(digest);
}

void Journal::Add(const std::string& digest) {
  if (Has(digest)) return;
  // The line end comes first, so that a line which a crash cut short spoils no other.
  const std::string line = "\n" + digest;
  const Descriptor file(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.valid() && write(file.get(), line.data(), line.size()) == std::ssize(line)) return;
  std::call_once(warned_, [&, error = errno] {
    fmt::print(stderr,
               "sparsectl: cannot write {}: {}; a rerun will skip nothing (see --journal)\n",
               Escaped(path_), std::generic_category().message(error));
  });
}

}  // namespace sparsed::cli
