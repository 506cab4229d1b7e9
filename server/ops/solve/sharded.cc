// Rank 0 scatters the vectors once. Every rank then runs the ordinary solve on its shard, whose
// decisions all come from sums over the group, and so are the same everywhere. Rank 0 gathers x.
//
// Each command runs a fixed number of the solve's stages, so a solve that is cancelled ends on all
// ranks at the same iteration.
#include "server/ops/solve/sharded.h"

#include "server/ops/group_step.h"
#include "server/ops/solve/attempts.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

constexpr int kStagesPerCommand = 4;

// The operands, by their slots on a rank.
constexpr std::array kOperands = {&SolveRequest::a,           &SolveRequest::reuse,
                                  &SolveRequest::b,           &SolveRequest::guess,
                                  &SolveRequest::coordinates, &SolveRequest::near_nullspace};
template <typename T>
using PerOperand = std::array<T, kOperands.size()>;

// What rank 0 gives and gets.
struct SolveLocal {
  PerOperand<DeviceArray> arrays;
  // For messages. The request's own may be gone before a command ends.
  PerOperand<v1::Operand> names;
  PerOperand<const char*> roles{"", "", "", "", "", ""};

  std::optional<v1::GetProgressResponse> progress;
  std::vector<Value> outputs;  // Empty until the solve has ended.
  std::optional<v1::StepResult> result;
  const char* algorithm = nullptr;
};

struct ShardSolve final : RankState {
  absl::Status Advance(Rank& rank, SolveLocal& local) {
    for (int stage = 0; stage < kStagesPerCommand; ++stage) {
      StepContext step{rank.stream, claims, nullptr, values, outputs, {}, frugal};
      SPARSED_RETURN_IF_ERROR(next(step));
      next = std::move(step.resume);
      if (!next) return Finish(step, rank, local);
      if (step.progress) local.progress = std::move(step.progress);
    }
    return absl::OkStatus();
  }

  absl::Status Finish(StepContext& step, Rank& rank, SolveLocal& local) {
    room_for_x = {};
    const Partition rows = ShardOf(*values.front().matrix()).rows;
    SPARSED_ASSIGN_OR_RETURN(DeviceArray x, rank.ranks.Gather(outputs[kSolution].values(), rows,
                                                              request.columns(), rank.stream));
    outputs[kSolution] = Value(request.b.shape, std::move(x));
    local.outputs.assign(outputs.begin(), outputs.end());
    local.result = std::move(step.result);
    local.algorithm = step.algorithm;
    return absl::OkStatus();
  }

  CacheClaims claims;
  PerOperand<v1::Operand> names;
  SolveRequest request;  // Its shapes are those of the whole.
  PerOperand<Value> values;
  std::array<Value, kHistory + 1> outputs;
  DeviceArray room_for_x;  // On rank 0.
  bool frugal = false;
  Continuation next;
};

// The ranks must have cached the same analyses, since building one is a collective. So they agree
// on the outcome before any of them keeps or drops what the solve has built.
absl::Status Settle(const absl::Status& outcome, int64_t id, Rank& rank) {
  absl::Status agreed = outcome.ok() ? rank.ranks.Agree() : outcome;
  auto& solve = rank.Get<ShardSolve>(id);
  if (agreed.ok() && solve.next) return agreed;
  if (agreed.ok()) solve.claims.Confirm();
  agreed.Update(rank.stream.Synchronize());
  rank.states.erase(id);
  return agreed;
}

struct ContinueSolve {
  using Local = SolveLocal;
  absl::Status Run(Rank& rank, Local& local) const {
    return Settle(rank.Get<ShardSolve>(id).Advance(rank, local), id, rank);
  }

  int64_t id;
};

// A SolveRequest, without its pointers.
struct StartSolve {
  using Local = SolveLocal;
  struct Operand {
    bool given;
    int64_t matrix;  // The id of a sharded one.
    DType dtype;
    int extents;
    std::array<int64_t, 2> shape;
    int64_t entries;
  };

  absl::Status Run(Rank& rank, Local& local) const {
    const auto solve = std::make_shared<ShardSolve>();
    rank.states[id] = solve;
    absl::Status status = Prepare(*solve, rank, local);
    if (status.ok()) status = solve->Advance(rank, local);
    return Settle(status, id, rank);
  }

  absl::Status Prepare(ShardSolve& solve, Rank& rank, const Local& local) const {
    solve.names = local.names;
    solve.frugal = frugal;
    static_cast<SolveSettings&>(solve.request) = settings;
    const Partition rows = ShardOf(*rank.Get<ResidentShard>(operands[0].matrix).matrix).rows;
    for (Slot slot = 0; slot < std::ssize(operands); ++slot) {
      const auto& [given, matrix, dtype, extents, shape, entries] = operands[slot];
      if (!given) continue;
      Argument& argument = solve.request.*kOperands[slot];
      argument = {ValueType::Dense(dtype, Shape(shape.begin(), shape.begin() + extents)), slot,
                  local.roles[slot], &solve.names[slot]};
      if (matrix != 0) {
        argument.kind = Kind::kSparse;
        argument.sharded = true;
        argument.entries = entries;
        solve.values[slot] = Value(rank.Get<ResidentShard>(matrix).matrix);
        continue;
      }
      const int64_t width = ElementCount(argument.shape) / rows.total();
      SPARSED_ASSIGN_OR_RETURN(
          DeviceArray own,
          rank.ranks.Scatter(OrEmpty(local.arrays[slot], dtype), rows, width, rank.stream));
      solve.values[slot] = Value({rows.count(rank.ranks.rank()), width}, std::move(own));
    }
    const Argument& b = solve.request.b;
    SPARSED_ASSIGN_OR_RETURN(
        solve.room_for_x,
        rank.stream.Allocate(b.dtype, rank.ranks.rank() == 0 ? ElementCount(b.shape) : 0));
    solve.next = std::bind_front(RunSolve, solve.request);
    return absl::OkStatus();
  }

  int64_t id;
  PerOperand<Operand> operands;
  SolveSettings settings;
  bool frugal;
};

absl::Status AfterCommand(const std::shared_ptr<const GroupObject>& solve,
                          const std::shared_ptr<SolveLocal>& local, StepContext& step) {
  if (local->outputs.empty()) {
    const std::optional<v1::GetProgressResponse> progress = local->progress;
    return RunOnGroup(solve->group(), ContinueSolve{solve->id()}, local, step,
                      std::bind_front(AfterCommand, solve, local), progress);
  }
  std::ranges::move(local->outputs, step.outputs.begin());
  step.result = std::move(local->result);
  step.algorithm = local->algorithm;
  return absl::OkStatus();
}

}  // namespace

absl::Status RunShardedSolve(const SolveRequest& request, StepContext& step) {
  Group& group = step[request.a.slot].sharded()->group();
  const auto solve = group.NewObject();
  const auto local = std::make_shared<SolveLocal>();
  StartSolve command{.id = solve->id(), .settings = request, .frugal = step.frugal};
  for (size_t i = 0; i < kOperands.size(); ++i) {
    const Argument& argument = request.*kOperands[i];
    if (argument.slot == kNoSlot) continue;
    const Value& value = step[argument.slot];
    const Shape& shape = value.shape();
    command.operands[i] = {true,
                           value.sharded() == nullptr ? 0 : value.sharded()->id(),
                           argument.dtype,
                           static_cast<int>(shape.size()),
                           {shape.front(), shape.back()},
                           value.type().entries};
    local->arrays[i] = value.values();
    local->roles[i] = argument.role;
    if (argument.operand->has_name()) local->names[i].set_name(argument.operand->name());
  }
  return RunOnGroup(group, command, local, step, std::bind_front(AfterCommand, solve, local));
}

}  // namespace sparsed
