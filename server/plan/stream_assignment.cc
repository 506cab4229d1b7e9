// Splits a block into stages. A stage holds chains of steps that do not depend on one another, each
// on a stream, and its streams meet when it ends. A step that needs two streams' results starts the
// next.
//
// Memory is freed in the order of one stream. A value made within a stage has all its uses there on
// one stream, so it can go as soon as that stream is done with it. An older one waits for the join.
#include <algorithm>
#include <unordered_map>

#include "server/plan/program.h"

namespace sparsed {
namespace {

struct Life {
  int maker = -1;  // Positions in the block; -1 for none.
  int last_user = -1;
  int users = 0;
};

using Lives = std::unordered_map<Slot, Life>;

Lives TraceLives(const Block& block) {
  Lives lives;
  for (int at = 0; at < std::ssize(block); ++at) {
    for (const Use& use : block[at].uses) {
      Life& life = lives[use.slot];
      life.users += std::exchange(life.last_user, at) != at;
    }
    for (const Slot literal : block[at].loads) lives[literal].maker = at;
    for (int i = 0; i < block[at].output_count; ++i) lives[block[at].first_output + i] = {at, at};
  }
  return lives;
}

struct Stage {
  int first = 0;
  int last = 0;
  int chains = 0;
};

// Sets each instruction's stream.
std::vector<Stage> CutStages(Block& block, Lives& lives) {
  std::vector<Stage> stages;
  bool open = false;
  for (int at = 0; at < std::ssize(block); ++at) {
    Instruction& instruction = block[at];
    int stream = -1;
    for (const Use& use : instruction.uses) {
      const int maker = lives[use.slot].maker;
      if (!open || maker == at || maker < stages.back().first) continue;
      open = stream == -1 || stream == block[maker].stream;
      stream = block[maker].stream;
    }
    if (!open || instruction.loop != nullptr) {
      stages.push_back({at});
      stream = -1;
    }
    Stage& stage = stages.back();
    stage.last = at;
    instruction.stream = stream != -1 ? stream : stage.chains++ % kMaxStreams;
    // Several readers of a lone chain's result can only run side by side in a stage of their own.
    const bool fans_out = stage.chains == 1 && lives[instruction.first_output].users > 1;
    open = instruction.loop == nullptr && !fans_out;
  }
  return stages;
}

}  // namespace

void AssignStreams(Block& block, const std::vector<Slot>& mortal) {
  Lives lives = TraceLives(block);
  const std::vector<Stage> stages = CutStages(block, lives);
  for (const Stage& stage : stages) {
    block[stage.first].fork = block[stage.last].join = std::min(stage.chains, kMaxStreams);
  }
  for (const Slot slot : mortal) {
    const Life& life = lives[slot];
    if (life.last_user < 0) continue;
    const Stage& stage = *std::ranges::lower_bound(stages, life.last_user, {}, &Stage::last);
    if (stage.chains == 1 || life.maker >= stage.first) {
      block[life.last_user].frees.push_back(slot);
    } else {
      block[stage.last].frees_after_join.push_back(slot);
    }
  }
}

}  // namespace sparsed
