// Reads and writes matrices and arrays. The format follows from the file's extension, in any
// letter case, and from how it starts; docs/formats.md describes each.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// kEdges gives a square matrix. It and kTriplets have a row, a column and perhaps a value on each
// line.
enum class TextFormat { kEdges, kTriplets, kTable };

// How to read text that has no Matrix Market banner. Other files take no notice.
struct TextOptions {
  std::optional<TextFormat> format;
  // The first index, 0 or 1. By default edges count from 0, and triplets from 1.
  std::optional<int> base;
};

struct ReadOptions {
  // Casts the values. Without it a file keeps its own type. Text is f64, or i64 where it declares
  // integers or f64 would round one.
  std::optional<DType> dtype;
  // Called now and then, from one thread at a time, with the bytes of the file read so far.
  std::function<void(int64_t done, int64_t total)> progress;
  TextOptions text;
  // Refuses a table that may as well be a list of entries, unless `text` gives its format.
  bool needs_sparse = false;
};

// `FILE:NAME` reads one member of a .safetensors, .npz or .mat file, or of an archive. A .mat file
// is read by a child process.
// An error names the file and, in text, the line. The indices of a sparse result are in range and
// its offsets rise. Memory is allocated for what the file holds, never for what a header claims.
absl::StatusOr<HostObject> ReadFile(const std::filesystem::path& path,
                                    const ReadOptions& options = {});

// The file appears whole or not at all. A sparse matrix is made dense if the format is, and a
// block-sparse one is written WithoutBlocks.
absl::Status WriteFile(const std::filesystem::path& path, const HostObject& object);

// Removes what calls of WriteFile under way have written, for a program that is about to die.
void RemoveUnfinishedFiles();

// Fails as WriteFile would for an unknown extension or a folder that cannot be written, so that a
// caller can find out before it does the work.
absl::Status CheckWritable(const std::filesystem::path& path);

// What ReadOptions::dtype does.
absl::Status CastValues(HostObject& object, DType dtype);

// False for a format in which WriteFile makes a sparse matrix dense.
bool HoldsSparse(const std::filesystem::path& path);

// True for a format that does not tell a vector from a matrix of one column, and gives a vector:
// text, and MATLAB's.
bool IsText(const std::filesystem::path& path);

// The file that ReadFile opens: the path without the name of a member.
std::filesystem::path FileOf(const std::filesystem::path& path);

// The file's name without its folder and its format's extensions: "a/b.v2.mtx.xz" gives "b.v2".
// A member gives its own name.
std::string Stem(const std::filesystem::path& path);

// A block-sparse matrix as CSR in f32, with every value of its blocks but the padding. Any other is
// returned as it is.
absl::StatusOr<HostSparse> WithoutBlocks(const HostSparse& matrix);

// `matrix` as a rows x columns array, duplicates summed in the order they come. Refuses a result
// larger than this machine's memory.
absl::StatusOr<HostDense> ToDense(const HostSparse& matrix);

// `matrix` as CSR with each row's columns in ascending order, duplicates summed in the order they
// come. A server stores an upload in the same way.
absl::StatusOr<HostSparse> ToSortedCsr(const HostSparse& matrix);

// The entries of a vector (as one column) or matrix that are not zero, as CSR. Values that are
// not f32 or f64 become f32 (from f16 and bf16) or f64, which must hold them exactly.
absl::StatusOr<HostSparse> ToSparse(const HostDense& array);

}  // namespace sparsed::formats
