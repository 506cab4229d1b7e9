// Which runs have succeeded, so that a rerun can skip them.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sparsed::cli {

// SHA-256, in hexadecimal.
std::string DigestOf(std::string_view bytes);
absl::StatusOr<std::string> DigestOfFile(const std::string& path);

// A file of digests, one a line, each of all that a run read, did and wrote. Lines are only ever
// appended, so a crash or a second process can at worst cost a repeated run. Thread-safe.
class Journal {
 public:
  // A file that is missing or cannot be read counts as empty.
  // Refuses a file that holds something else.
  static absl::Status Check(const std::string& path);

  explicit Journal(std::string path);

  bool empty() const { return earlier_.empty(); }
  bool Has(const std::string& digest) const { return earlier_.contains(digest); }

  // Warns, once, if the file cannot be written: the results are worth more than the record.
  void Add(const std::string& digest);

 private:
  const std::string path_;
  std::set<std::string> earlier_;
  std::once_flag warned_;
};

}  // namespace sparsed::cli
