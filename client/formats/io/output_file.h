// A file that appears whole or not at all.
#pragma once

#include <filesystem>
#include <memory>

#include "client/formats/io/stream.h"

namespace sparsed::formats {

// Bytes go to a temporary file beside the target, which is removed unless Commit succeeds.
class OutputFile final : public Sink {
 public:
  // Follows a symbolic link. A file that is replaced keeps its permissions.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::filesystem::path& path);
  ~OutputFile() override;

  absl::Status Write(std::string_view bytes) override;

  // Puts the file in place. Call it once, last.
  absl::Status Commit();

 private:
  OutputFile() = default;

  int descriptor_ = -1;
  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty until it is made.
};

}  // namespace sparsed::formats
