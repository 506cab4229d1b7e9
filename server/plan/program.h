// A batch's structure: which values its steps read and write, on which streams, and when each value
// dies. It depends on no types and no objects, so a prepared batch works it out once.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/objects/limits.h"
#include "server/plan/operation.h"

namespace sparsed {

using Steps = google::protobuf::RepeatedPtrField<v1::Step>;

// The most streams that one batch uses at once.
inline constexpr int kMaxStreams = 4;

// The last output of a loop.
inline constexpr char kTurns[] = "turns";

// Where a step is in its list.
struct StepPlace {
  const v1::Step* step = nullptr;
  int position = 0;

  // "spmv".
  std::string operation_name() const;
  // `step 2 (spmv)`.
  std::string label() const;
};

// A value from outside the batch: an object, an input, or data written into a step.
struct External {
  const v1::Operand* operand;
  Slot slot;
  std::vector<StepPlace> first_user;  // The outermost step first.
  std::string field;

  bool is_literal() const { return operand->has_dense() || operand->has_sparse(); }
  // `status`, with the step and the operand before its message.
  absl::Status Blame(const absl::Status& status) const;
};

// An output that leaves the batch.
struct Delivery {
  const v1::Output* output;
  Slot slot;
  StepPlace place;
  std::string output_name;
};

struct Loop;

struct Instruction {
  StepPlace place;
  int number = 0;  // Counts through the whole program.

  // Either these two or `loop`.
  const Operation* operation = nullptr;
  const google::protobuf::Message* message = nullptr;
  std::unique_ptr<Loop> loop;

  std::vector<Use> uses;  // Of a loop, all that it reads from outside itself.
  Slot first_output = 0;
  int output_count = 0;
  std::vector<bool> used_outputs;
  std::vector<Slot> loads;      // The literals that it or its loop uses.
  std::vector<int> deliveries;  // In Program::deliveries.

  // Set by AssignStreams.
  int stream = 0;
  int fork = 0;  // First, streams 1 to fork - 1 wait for stream 0.
  int join = 0;  // Afterwards, stream 0 waits for streams 1 to join - 1.
  std::vector<Slot> frees;
  std::vector<Slot> frees_after_join;
};

using Block = std::vector<Instruction>;

struct Loop {
  struct Carried {
    Slot initial;
    Slot variable;
    Slot next;
  };

  Block body;
  std::vector<Carried> carried;
  Slot condition = kNoSlot;
  // The slots of the variables and of the body's steps, which are emptied after each turn.
  std::vector<Slot> locals;
};

// Points into the steps that it was linked from.
struct Program {
  Block block;
  std::vector<External> externals;
  std::vector<Delivery> deliveries;
  int slot_count = 0;
  int instruction_count = 0;

  // The position in `externals` of the one with this slot.
  size_t ExternalAt(Slot slot) const;
};

absl::StatusOr<Program> Link(const Steps& steps, const Limits& limits);

// Spreads independent steps over streams, and frees each slot of `mortal` after its last use.
void AssignStreams(Block& block, const std::vector<Slot>& mortal);

}  // namespace sparsed
