// The words of a command line that stand for data: files, @names and handles.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cli/report.h"
#include "client/cpp/cluster.h"
#include "client/formats/file.h"

namespace sparsed::cli {

// `@name`, or a handle, which begins with "obj:". Anything else is a file.
bool IsObject(const std::string& word);

// Where only an object can be meant, the @ may be left out.
absl::StatusOr<v1::ObjectRef> ParseObject(const std::string& word);

// Refers to the object that `word` stands for.
absl::StatusOr<Operand> OperandFor(const std::string& word);

// Where an output goes.
struct Destination {
  std::string word;
  // For a @name. Unset, the result is persistent if the name is already.
  std::optional<bool> persist;
};

// Refuses text that cannot be an object's name.
absl::Status CheckName(const std::string& name);

// A canonical path: equal for all spellings of one file, even if it does not exist yet.
std::string ResolvedPath(const std::string& path);

// Finds a bad -o before any work is done.
absl::Status CheckOutput(const std::string& word);
// The same for several, of which no two may go to one place. Empty words are left out.
absl::Status CheckOutputs(const std::vector<std::string>& words);

// Calls Cluster::Run with the objects among these words. A malformed name is skipped here, so that
// `work` reports it.
absl::Status RunOn(const Cluster& cluster, const std::vector<std::string>& operands,
                   const std::vector<std::string>& outputs, Cluster::Work work);

// What a file's contents are converted to.
// kDense gives a vector for one column of text, even of a sparse matrix.
// kVector is dense, and takes a matrix of one row or column for a vector.
// kPattern is sparse, and its values do not matter.
// kBlocks is either kind, on its way into blocks.
// kMatrix is dense. It and kBlocks take a vector for a matrix of one column.
// Journals hold these numbers, so a new one comes last.
enum class As { kItself, kSparse, kDense, kVector, kPattern, kBlocks, kMatrix };

// Whether the place is that of a sparse matrix.
constexpr bool IsSparsePlace(As as) {
  return as == As::kSparse || as == As::kPattern || as == As::kBlocks;
}

// "edges", "triplets" or "table".
std::optional<formats::TextFormat> ParseTextFormat(const std::string& name);

absl::StatusOr<HostObject> ReadOperand(const std::string& file, std::optional<DType> dtype, As as,
                                       const formats::TextOptions& text);

// `label` is for the progress bar and for errors.
absl::StatusOr<RemoteObject> Upload(const Client& client, const HostObject& object,
                                    const std::string& label, UploadOptions options = {});

// Unless `persist` is set, the object is persistent if its name is already.
UploadOptions UploadAs(const std::string& name, std::optional<bool> persist);

// Uploads under a name, on the servers where that belongs. Returns the summary.
absl::StatusOr<Json> Store(const Cluster& cluster, const HostObject& object,
                           const std::string& label, UploadOptions options,
                           const Placement& placement = {});

// Returns the summary of what the file holds.
absl::StatusOr<Json> Write(const std::string& file, const HostObject& object);

// Downloads an object to a file, and returns the file's summary.
absl::StatusOr<Json> Save(const Client& client, const v1::ObjectRef& ref, const std::string& file);

// An output that the batch kept or fetched. `label` is for the progress bar.
absl::StatusOr<HostObject> Collect(const Client& client, const Results& results, OutputKey key,
                                   const std::string& label);

}  // namespace sparsed::cli
