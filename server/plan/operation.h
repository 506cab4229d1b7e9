// How an operation plugs into the executor. To add one, give it a message in the `operation` of
// sparsed.v1.Step, and a file in ops/ that checks its operands and returns its Kernel:
//
//   absl::StatusOr<Kernel> Check(const v1::Dot& dot, const Operands& operands);
//   const Registration<v1::Dot> kDot({"result"}, Check);
//
// The executor finds the message's Operand fields by reflection, and does the rest.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <typeindex>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/device.h"
#include "proto/cpp/errors.h"
#include "server/values/value.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

// The place of a value among those of a running batch.
using Slot = int;
inline constexpr Slot kNoSlot = -1;

struct Use {
  const v1::Operand* operand;
  Slot slot;  // kNoSlot for a number.
  const google::protobuf::FieldDescriptor* field = nullptr;
};

// An operand as a check sees it. An extent of its shape may be kUnknown; the check is then run
// again, with the real shape, just before the kernel.
struct Argument : ValueType {
  Slot slot = kNoSlot;
  const char* role = "";
  const v1::Operand* operand = nullptr;

  bool is_number() const { return slot == kNoSlot; }
  // `x`, or `A "stiffness"`.
  std::string label() const;
};

// Each call refuses an operand that is not set, or is of another kind. `role` is for messages.
class Operands {
 public:
  Operands(std::span<const Use> uses, absl::FunctionRef<ValueType(Slot)> type_of,
           const std::vector<bool>& used_outputs)
      : uses_(uses), type_of_(type_of), used_outputs_(used_outputs) {}

  // Whether anything reads this output. A kernel need not compute one that nothing reads.
  bool IsUsed(int output) const { return used_outputs_[output]; }

  absl::StatusOr<Argument> Dense(const v1::Operand& operand, const char* role) const;
  absl::StatusOr<Argument> Sparse(const v1::Operand& operand, const char* role) const;
  absl::StatusOr<Argument> BlockSparse(const v1::Operand& operand, const char* role) const;
  // These two take block-sparse operands as well.
  absl::StatusOr<Argument> AnySparse(const v1::Operand& operand, const char* role) const;
  absl::StatusOr<Argument> DenseOrSparse(const v1::Operand& operand, const char* role) const;
  absl::StatusOr<Argument> DenseOrNumber(const v1::Operand& operand, const char* role) const;
  // Dense or sparse, but not block-sparse.
  absl::StatusOr<Argument> DenseOrCsr(const v1::Operand& operand, const char* role) const;
  // All of those refuse a sharded matrix. This gives one, and otherwise what `other` gives.
  using Lookup = absl::StatusOr<Argument> (Operands::*)(const v1::Operand&, const char*) const;
  absl::StatusOr<Argument> ShardedOr(Lookup other, const v1::Operand& operand,
                                     const char* role) const;

 private:
  absl::StatusOr<Argument> Find(const v1::Operand& operand, const char* role) const;

  std::span<const Use> uses_;
  absl::FunctionRef<ValueType(Slot)> type_of_;
  const std::vector<bool>& used_outputs_;
};

template <typename... Args>
absl::Status Mismatch(fmt::format_string<Args...> format, Args&&... args) {
  return Error(v1::ERROR_REASON_OPERAND_MISMATCH, format, std::forward<Args>(args)...);
}

absl::Status CheckSameDType(const Argument& a, const Argument& b);
// Vectors have the type of their sparse matrix, or f64.
absl::Status CheckVectorDType(const Argument& vector, const Argument& matrix);
// Refuses an operand that a beta of zero would silently ignore.
absl::Status CheckAddend(bool given, const char* role, double beta);
absl::Status CheckCanHold(const ValueType& type, DType dtype);
absl::Status CheckSameShape(const Argument& a, const Argument& b);
// Refuses too many extents or elements. The executor does this for every dense output.
absl::Status CheckResultShape(Shape shape);

// Whether the step asks for NVIDIA's library.
absl::StatusOr<bool> WantsVendor(v1::Algorithm algorithm);

// What a kernel works with.
struct StepContext {
  const Value& operator[](Slot slot) const { return values[slot]; }

  // For a dense output: its place in a region if it has one, and otherwise new memory.
  absl::StatusOr<DeviceArray> AllocateOutput(int output, DType dtype, int64_t size) const;

  // Sets the first output to an array of this shape, or passes its error on.
  absl::Status Return(const Shape& shape, absl::StatusOr<DeviceArray> array) const;
  // Likewise, to a matrix with a pattern of its own.
  absl::Status Return(const absl::StatusOr<Csr>& matrix) const;

  Stream& stream;
  CacheClaims& claims;
  ProductCache* products;  // Null while a graph is recorded.
  std::span<Value> values;
  std::span<Value> outputs;
  std::span<const DeviceArray> destinations;  // For AllocateOutput.
  // Set once the request has failed for a lack of memory that its step marked as Avoidable.
  bool frugal = false;
  // Left alone, the operation's name stands for it.
  const char* algorithm = nullptr;
  // For `failure` and `outcome`, if the step has either.
  std::optional<v1::StepResult> result;
  // Set if an output has a pattern from `products`.
  bool shares_pattern = false;
  // A kernel with more to do than fits in a slice sets this in place of its outputs, once its
  // stream is idle. It is called like the kernel, perhaps on another stream, and may set it again.
  std::function<absl::Status(StepContext&)> resume;
  // Beside `resume`: the part that belongs to its operation.
  std::optional<v1::GetProgressResponse> progress;
};

// What a step takes beside its operands and its outputs of known size, for Prepare's estimate. It
// is read only if the sizes of all the operands were known to the check.
struct MemoryUse {
  // The entries or elements to expect of an output whose size depends on data. Prepare fails for an
  // operation that has such an output and leaves this unset.
  std::optional<double> likely_size;
  // Freed when the step ends.
  double scratch_bytes = 0;
  // The sparse operands beside which it leaves a transpose.
  std::vector<Slot> transposes;
};

struct Kernel {
  std::vector<ValueType> outputs;
  // Queues the work on the context's stream, and sets every output to a value of its own.
  std::function<absl::Status(StepContext&)> run;
  // Whether a CUDA graph can hold it: after a first run on the same matrices it never waits for the
  // stream, and its outputs are dense and share no memory with a matrix.
  bool recordable = true;
  // Its running time, in the bytes that the device could move meanwhile. Zero stands for the bytes
  // of its operands and outputs.
  int64_t cost = 0;
  // Set if it repeats that cost until its data tell it to stop.
  bool iterates = false;
  MemoryUse memory;
  // Whether its floating-point operands and outputs may lie in a region, where a client can change
  // them at any time. No address or length may then depend on those values, nothing computed from
  // them may be cached, and no output may share an operand's memory.
  bool in_place = false;
};

inline Kernel InPlace(Kernel kernel) {
  kernel.in_place = true;
  return kernel;
}

struct Operation {
  std::vector<std::string> outputs;
  std::function<absl::StatusOr<Kernel>(const google::protobuf::Message&, const Operands&)> check;
  // The fields whose operands need not have the type of the others. Indices never do.
  std::vector<std::string> own_types;
};

// By the type of the operation's message.
std::unordered_map<std::type_index, Operation>& Operations();

template <typename Message>
class Registration {
 public:
  Registration(std::vector<std::string> outputs,
               absl::StatusOr<Kernel> (*check)(const Message&, const Operands&),
               std::vector<std::string> own_types = {}) {
    Operations()[typeid(Message)] = {
        std::move(outputs),
        [check](const google::protobuf::Message& message, const Operands& all) {
          return check(static_cast<const Message&>(message), all);
        },
        std::move(own_types)};
  }
};

}  // namespace sparsed
