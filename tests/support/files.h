// Where tests find real data and put files of their own.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace sparsed::test {

// The folder that SPARSED_TEST_DATA names. A test that needs it skips itself without it.
std::optional<std::filesystem::path> DataFolder();

// A new empty folder, removed with its contents on destruction.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Writes a file into the folder and returns its path.
  std::filesystem::path Write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace sparsed::test
