// Checks the program a second time with a likely size in place of each unknown one, and follows its
// values from their steps to where they are freed. Bytes are doubles, since the sums of a hopeless
// batch pass any integer.
#include "server/plan/estimate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "proto/cpp/arrays.h"
#include "server/objects/outgoing.h"

namespace sparsed {
namespace {

// For each entry of a sparse matrix.
constexpr double kAnalysisBytes = 2;      // Its packed indices for SpMV. Each row has as many.
constexpr double kSortBytes = 24;         // While it is loaded.
constexpr double kTransposeMapBytes = 4;  // Kept beside the transpose.
constexpr double kTransposeBytes = 16;    // While the transpose is built.

int64_t EntriesOf(const ValueType& type) {
  return type.kind == Kind::kDense ? CountOf(type.shape) : type.entries;
}

double BytesOf(const ValueType& type) {
  if (type.sharded) return 0;  // The estimate is of what one device holds beside its shards.
  const double analysis = type.kind == Kind::kSparse ? 1.0 * type.entries + type.shape[0] : 0;
  return type.bytes() + kAnalysisBytes * analysis;
}

// Fills in what is unknown, so that the value has about `entries` entries or elements.
ValueType WithEntries(ValueType type, double entries) {
  entries = std::clamp<double>(entries, 0, kMaxElements);
  if (type.entries == kUnknown) type.entries = static_cast<int64_t>(entries);
  const auto first = std::ranges::find(type.shape, kUnknown);
  if (first == type.shape.end()) return type;
  std::replace(first, type.shape.end(), kUnknown, int64_t{1});
  double others = 1;
  for (const int64_t extent : type.shape) others *= std::max<int64_t>(extent, 1);
  *first = static_cast<int64_t>(entries / others);
  return type;
}

std::string OutputName(const Instruction& instruction, int output) {
  if (instruction.loop == nullptr) return instruction.operation->outputs[output];
  const auto& carried = instruction.place.step->repeat().carried();
  return output < carried.size() ? carried[output].name() : kTurns;
}

class Estimator {
 public:
  Estimator(const Program& program, const Checked& checked, std::span<const ExternalData> externals)
      : exact_(checked.types), likely_(checked.types), held_(program.slot_count) {
    double sorting = 0;
    for (size_t i = 0; i < externals.size(); ++i) {
      if (!externals[i].is_loaded) continue;
      ValueType& type = likely_[program.externals[i].slot];
      type = WithEntries(type, externals[i].listed_entries);
      total_ += BytesOf(type);
      if (externals[i].needs_sorting && !type.sharded)
        sorting = std::max(sorting, kSortBytes * type.entries);
    }
    peak_ = total_ + sorting;
  }

  int64_t peak_bytes() const { return static_cast<int64_t>(std::min(peak_, 0x1p62)); }

  absl::Status Follow(const Block& block,
                      google::protobuf::RepeatedPtrField<v1::StepTypes>& steps) {
    for (const Instruction& instruction : block) {
      v1::StepTypes& step = *steps.Add();
      SPARSED_RETURN_IF_ERROR(instruction.loop != nullptr ? FollowLoop(instruction, step)
                                                          : FollowStep(instruction));
      for (int i = 0; i < instruction.output_count; ++i) {
        Describe(instruction, i, *step.add_outputs());
      }
      for (const Slot slot : instruction.frees) Free(slot);
      for (const Slot slot : instruction.frees_after_join) Free(slot);
    }
    return absl::OkStatus();
  }

  // An output that leaves the batch is held to the end.
  void Keep(Slot slot) { kept_.insert(slot); }

 private:
  void Hold(Slot slot, ValueType type) {
    likely_[slot] = std::move(type);
    total_ += held_[slot] = BytesOf(likely_[slot]);
    peak_ = std::max(peak_, total_);
  }

  void Free(Slot slot) {
    if (!kept_.contains(slot)) total_ -= std::exchange(held_[slot], 0);
  }

  absl::Status FollowStep(const Instruction& instruction) {
    absl::StatusOr<Kernel> kernel =
        CheckInstruction(instruction, [&](Slot slot) { return likely_[slot]; });
    if (!kernel.ok()) kernel = LikeLargestOperand(instruction);
    double scratch = kernel->memory.scratch_bytes;
    for (const Slot slot : kernel->memory.transposes) {
      if (!transposed_.insert(slot).second) continue;
      total_ += BytesOf(likely_[slot]) + kTransposeMapBytes * likely_[slot].entries;
      scratch += kTransposeBytes * likely_[slot].entries;
    }
    for (int i = 0; i < instruction.output_count; ++i) {
      const ValueType& type = kernel->outputs[i];
      if (!type.known() && !kernel->memory.likely_size) {
        return absl::InternalError(fmt::format("{}: the operation gives no likely size for {}",
                                               instruction.place.label(),
                                               Quoted(OutputName(instruction, i))));
      }
      const Slot slot = instruction.first_output + i;
      likely_[slot] = WithEntries(type, kernel->memory.likely_size.value_or(0));
      if (i == 0 || instruction.used_outputs[i]) Hold(slot, likely_[slot]);
    }
    peak_ = std::max(peak_, total_ + scratch);
    return absl::OkStatus();
  }

  // For a step that refuses the likely sizes, as when one must equal a size that is known.
  Kernel LikeLargestOperand(const Instruction& instruction) const {
    const auto outputs = exact_.begin() + instruction.first_output;
    Kernel kernel{{outputs, outputs + instruction.output_count}};
    double& largest = kernel.memory.likely_size.emplace(0);
    for (const Use& use : instruction.uses) {
      if (use.slot != kNoSlot) largest = std::max<double>(largest, EntriesOf(likely_[use.slot]));
    }
    return kernel;
  }

  // The first turn stands for all.
  absl::Status FollowLoop(const Instruction& instruction, v1::StepTypes& step) {
    const Loop& loop = *instruction.loop;
    for (const Loop::Carried& carried : loop.carried) {
      Hold(carried.variable, likely_[carried.initial]);
    }
    SPARSED_RETURN_IF_ERROR(Follow(loop.body, *step.mutable_steps()));
    for (const Slot slot : loop.locals) Free(slot);
    Slot output = instruction.first_output;
    for (const Loop::Carried& carried : loop.carried) Hold(output++, likely_[carried.next]);
    return absl::OkStatus();
  }

  void Describe(const Instruction& instruction, int output, v1::OutputType& message) const {
    const Slot slot = instruction.first_output + output;
    const ValueType& type = exact_[slot];
    message.set_output(OutputName(instruction, output));
    message.set_kind(ToMessage(type.kind));
    message.set_dtype(ToMessage(type.dtype));
    message.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
    message.set_entries(EntriesOf(type));
    message.set_block_size(type.block_size);
    message.set_estimated_entries(EntriesOf(type.known() ? type : likely_[slot]));
  }

  // By slot.
  const std::vector<ValueType>& exact_;
  std::vector<ValueType> likely_;
  std::vector<double> held_;

  std::set<Slot> kept_;
  std::set<Slot> transposed_;
  double total_ = 0;
  double peak_ = 0;
};

}  // namespace

absl::StatusOr<v1::PrepareResponse> Estimate(const Program& program, const Checked& checked,
                                             std::span<const ExternalData> externals) {
  Estimator estimator(program, checked, externals);
  for (const Delivery& delivery : program.deliveries) estimator.Keep(delivery.slot);
  v1::PrepareResponse response;
  SPARSED_RETURN_IF_ERROR(estimator.Follow(program.block, *response.mutable_steps()));
  response.set_peak_bytes(estimator.peak_bytes());
  return response;
}

}  // namespace sparsed
