// The words of a command line that stand for data: files, @names and handles.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/carrier.h"
#include "client/cli/report.h"
#include "client/cpp/cluster.h"

namespace sparsed::cli {

// `@name`, or a handle, which begins with "obj:". Anything else is a file.
bool IsObject(const std::string& word);

// Where only an object can be meant, the @ may be left out.
absl::StatusOr<v1::ObjectRef> ParseObject(const std::string& word);

// Refuses text that cannot be an object's name.
absl::Status CheckName(const std::string& name);

// The same for every spelling of a path, whether or not its file and folders exist yet.
std::string ResolvedPath(const std::string& path);

// Finds a bad -o before any work is done.
absl::Status CheckOutput(const std::string& word);
// The same for several, of which no two may go to one place. Empty words are left out.
absl::Status CheckOutputs(const std::vector<std::string>& words);

// Cluster::Run for the objects among these words. Those that are no proper names are left to
// `work`.
absl::Status RunOn(const Cluster& cluster, const std::vector<std::string>& operands,
                   const std::vector<std::string>& outputs, Cluster::Work work);

// What a file's contents are converted to.
// kVector is dense, and takes a matrix of one row or column for a vector.
// kPattern is sparse, and its values do not matter.
// kBlocks is either kind, on its way into blocks.
enum class As { kItself, kSparse, kDense, kVector, kPattern, kBlocks };

absl::StatusOr<HostObject> ReadOperand(const std::string& file, std::optional<DType> dtype,
                                       As as = As::kItself);

// `label` is for the progress bar and for errors.
absl::StatusOr<RemoteObject> Upload(const Client& client, const HostObject& object,
                                    const std::string& label, UploadOptions options = {});

// The same under a name, on the servers where that belongs. Returns the summary.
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

// The operands of one command on the server. Those that came from files go when it does.
class Staged {
 public:
  Staged(Client client, std::optional<DType> dtype)
      : client_(client), carrier_(std::move(client)), dtype_(dtype) {}

  // A file that is named twice is read once.
  absl::StatusOr<Operand> Add(const std::string& word, As as);

  // Adds the step that cuts it into blocks. That step also does its cast, as no sparse matrix holds
  // f16.
  absl::StatusOr<Operand> AddBlocks(const std::string& word, int64_t block_size,
                                    BatchBuilder& batch);

  // Of an operand that was added, for the size of a result. These are empty and zero for a token
  // that can keep a result of any size, and for an object that is not there.
  struct Outline {
    Shape shape;
    int64_t element_bytes = 0;
  };
  Outline OutlineOf(const std::string& word, As as) const;

  // Runs the batch, puts `result` where -o says, and prints its summary with its step's timing.
  absl::Status Run(BatchBuilder& batch, const Operand& result, const std::string& output, bool json,
                   int64_t bytes = 0);

  // The parts of Run, for a command that has more to do with the reply. Keep marks an output for
  // the file or @name that `output` is, and Deliver puts it there and returns its summary.
  OutputKey Keep(BatchBuilder& batch, const Operand& result, const std::string& output,
                 int64_t bytes = 0) {
    return carrier_.Expect(batch, result, output, bytes);
  }
  absl::StatusOr<Results> Execute(BatchBuilder& batch);
  absl::StatusOr<Json> Deliver(const Results& results, OutputKey key,
                               const std::string& output) const;
  absl::StatusOr<HostObject> Receive(const Results& results, OutputKey key,
                                     const std::string& label) const {
    return carrier_.Receive(results, key, label);
  }

 private:
  struct File {
    Operand operand;
    Shape shape;
    DType dtype = DType::kF64;
  };

  bool WouldACastHelp() const;

  Client client_;
  Carrier carrier_;
  std::optional<DType> dtype_;
  std::map<std::pair<std::string, As>, File> files_;
  std::vector<v1::ObjectRef> objects_;
  bool makes_blocks_ = false;
};

}  // namespace sparsed::cli
