// The operands of one command on the server, and the batch that works on them.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/cli/batch_transfer.h"
#include "client/cli/progress_bar.h"

namespace sparsed::cli {

// The type that a product or a factorisation of such values runs in.
constexpr DType RealTypeFor(DType dtype) {
  return IsFloatingPoint(dtype) ? Promote(dtype, DType::kF32) : DType::kF64;
}

// Operands that came from files go when this does.
class Staged {
 public:
  struct Input {
    Operand operand;
    // For an object, this is unset and the shape is empty until StatObjects is called.
    std::optional<DType> dtype;
    Shape shape;
    int64_t block_size = 0;
  };

  // `dtype` is --dtype. Files are cast to it, and an object that it would round is refused.
  // `text` is --format and --base. Only a sparse operand is read as a list of entries by them.
  Staged(Client client, std::optional<DType> dtype, formats::TextOptions text)
      : client_(client), transfer_(std::move(client)), dtype_(dtype), text_(text) {}

  // Null for an empty word. A file that is named twice is read once.
  absl::StatusOr<const Input*> Add(const std::string& word, As as);

  // Looks up the types and shapes of the objects among the inputs.
  absl::Status StatObjects();

  // f32 or f64: what NumPy's promotion gives for these inputs and --dtype. Null ones are left out.
  std::optional<DType> RealTypeOf(std::initializer_list<const Input*> inputs) const;

  // Adds a cast to `dtype`, if that is a promotion. Otherwise the server refuses the mixed types.
  Operand Widened(BatchBuilder& batch, const Input& input, std::optional<DType> dtype);

  // The same, and reshapes a vector to n x 1, or back, to match the rank of `like`: a text file
  // cannot tell the two apart.
  Operand WidenedLike(BatchBuilder& batch, const Input& input, const Input& like,
                      std::optional<DType> dtype);

  // Adds the step that cuts a matrix into blocks, unless it has those. That step also does its
  // cast, as no sparse matrix holds f16.
  Operand InBlocks(BatchBuilder& batch, const Input& matrix, int64_t block_size);

  // The output that a command is for, and its size if that is known.
  struct Result {
    Operand output;
    int64_t bytes = 0;
  };

  // While a batch runs, `show` draws its progress on a bar with this label.
  using ShowProgress = void (*)(const v1::GetProgressResponse&, ProgressBar&);
  void Watch(std::string label, ShowProgress show) {
    bar_label_ = std::move(label);
    show_progress_ = show;
  }

  // Runs the steps that `build` adds, puts the result where -o says, and prints its summary with
  // its step's timing. Calls StatObjects as needed: objects of one type cost a single call.
  absl::Status Run(absl::FunctionRef<Result(BatchBuilder&)> build, const Destination& output,
                   bool json);

  // The parts of Run, for a command that has more to do with the reply. Keep marks an output for
  // its destination, and Deliver puts it there and returns its summary.
  OutputKey Keep(BatchBuilder& batch, const Result& result, const Destination& output) {
    return transfer_.Expect(batch, result.output, output, result.bytes);
  }
  absl::StatusOr<Results> Execute(BatchBuilder& batch);
  absl::StatusOr<Json> Deliver(const Results& results, OutputKey key,
                               const std::string& output) const;
  absl::StatusOr<HostObject> Receive(const Results& results, OutputKey key,
                                     const std::string& label) const {
    return transfer_.Receive(results, key, label);
  }

 private:
  absl::StatusOr<Results> ExecuteWatched(BatchBuilder& batch);

  Client client_;
  BatchTransfer transfer_;
  std::optional<DType> dtype_;
  formats::TextOptions text_;
  std::map<std::pair<std::string, As>, Input> inputs_;
  std::string bar_label_;
  ShowProgress show_progress_ = nullptr;
  bool needs_dtype_flag_ = false;  // Whether the types fit only if some values are rounded.
};

}  // namespace sparsed::cli
