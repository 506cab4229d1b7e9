// What the tests of the file formats share: a scratch folder, and objects as comparable text.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/file.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace sparsed::formats {

// Such as "2x2 f64: 1 0 0 4", or "csr 2x2 f64: 1 0 0 4" with a sparse matrix's zeros filled in.
std::string Describe(const HostObject& object);

std::string Contents(const std::filesystem::path& path);

template <typename T>
HostArray Array(std::initializer_list<T> elements) {
  return HostArray::From(std::vector<T>(elements));
}

template <typename T>
std::string Bytes(std::initializer_list<T> elements) {
  return {reinterpret_cast<const char*>(elements.begin()), elements.size() * sizeof(T)};
}

// The matrix [4 0 -1.5; 0 0 0; 0 2.25 7] in any format.
HostSparse SmallMatrix(SparseFormat format);

// A version 1 .npy file in C order. `shape` is a Python tuple.
std::string Npy(std::string_view type, std::string_view shape, std::string_view data);

class FormatTest : public testing::Test {
 protected:
  // `name` is that of the file that Read writes.
  explicit FormatTest(std::string_view name = "") : name_(name) {}

  // The description of what a file with these contents holds, or else the error's message, with
  // the file named without its folder. `name` may end in :MEMBER.
  std::string Read(std::string_view contents) const { return Read(name_, contents); }
  std::string Read(std::string_view name, std::string_view contents) const;

  // Removes the old file first, since ext4 waits for the disk when a file is overwritten.
  std::filesystem::path Rewrite(std::string_view name, std::string_view contents) const {
    std::filesystem::remove(Path(name));
    return folder_.Write(name, contents);
  }

  std::filesystem::path Path(std::string_view name) const { return folder_.path() / name; }

  test::ScratchFolder folder_;
  ReadOptions options_;  // For Read.

 private:
  std::string name_;
};

}  // namespace sparsed::formats
