#include "server/run/coalescer.h"

#include <algorithm>

#include "server/observe/meters.h"
#include "server/observe/range.h"
#include "server/run/batch.h"

namespace sparsed {
namespace {

// A group of this many starts beside the running one, so that the device does not idle between
// them.
constexpr int kFullEnough = 8;

// False on the first use of a plan or a transpose, which others should not have to wait for.
bool BenefitsFromCoalescing(const Matrix& matrix, bool transpose) {
  const auto transposed = transpose ? matrix.known_transpose() : nullptr;
  if (transpose && transposed == nullptr) return false;
  const auto plan = (transpose ? *transposed : matrix).pattern()->known_plan();
  return plan != nullptr && plan->benefits_from_coalescing();
}

// A group should fit in a slice. The kernels take products by fours, each at about a third of the
// cost that it has alone.
int MaxGroupSize(int64_t cost) {
  if (cost <= Slice::kCost / 2) return 16;
  return cost <= Slice::kCost ? 8 : 4;
}

Slot SlotOf(const v1::Operand& operand, const Instruction& instruction) {
  return std::ranges::find(instruction.uses, &operand, &Use::operand)->slot;
}

// Does what the operation's own kernel does, short of multiplying.
absl::StatusOr<Coalescer::Product> BeginProduct(const Instruction& instruction,
                                                const Coalescer::Key& key, const Shape& shape,
                                                StepContext& step) {
  const v1::Spmv& op = instruction.place.step->spmv();
  std::shared_ptr<const Matrix> matrix = step[SlotOf(op.a(), instruction)].matrix();
  if (matrix.get() != key.first) return absl::AbortedError("the matrix was evicted meanwhile");
  if (op.transpose()) {
    SPARSED_ASSIGN_OR_RETURN(matrix, matrix->Transpose(step.stream, step.claims));
  }
  Coalescer::Product product{.values = matrix->values(),
                             .x = step[SlotOf(op.x(), instruction)].values(),
                             .alpha = op.has_alpha() ? op.alpha() : 1,
                             .beta = op.beta()};
  SPARSED_ASSIGN_OR_RETURN(product.plan,
                           matrix->pattern()->Plan(/*vendor=*/false, step.stream, step.claims));
  SPARSED_ASSIGN_OR_RETURN(product.result, step.stream.Allocate(product.x.dtype(), shape[0]));
  product.y = op.beta() == 0 ? product.result : step[SlotOf(op.y(), instruction)].values();
  SPARSED_RETURN_IF_ERROR(step.Return(shape, product.result));
  return product;
}

std::optional<Coalescer::Request> RequestOf(Batch& batch) {
  const Program& program = batch.program();
  // `recordable` also rules out the vendor's SpMV, and operands of unknown size.
  if (program.block.empty() || !batch.checked().recordable) return std::nullopt;
  const Instruction& first = program.block.front();
  if (!first.place.step->has_spmv() || !batch.MayDelegateFirstStep()) return std::nullopt;
  const Kernel& kernel = batch.checked().kernels[first.number];
  if (kernel.cost <= kBriefBytes || 2 * kernel.cost < batch.checked().cost) return std::nullopt;

  const v1::Spmv& op = first.place.step->spmv();
  const Bindings& bindings = batch.bindings();
  const auto& storage = bindings.externals[program.ExternalAt(SlotOf(op.a(), first))].storage;
  const std::shared_ptr<const Matrix> matrix = storage ? storage->Peek().value.matrix() : nullptr;
  if (matrix == nullptr || !BenefitsFromCoalescing(*matrix, op.transpose())) return std::nullopt;
  const ValueType& x = bindings.types[program.ExternalAt(SlotOf(op.x(), first))];
  const bool is_vector = x.shape.size() == 1 || x.shape[1] == 1;
  if (!is_vector || x.dtype != matrix->values().dtype()) return std::nullopt;
  Shape shape = x.shape;
  shape[0] = matrix->pattern()->shape()[op.transpose() ? 1 : 0];

  Coalescer::Request request{.key = {matrix.get(), op.transpose()},
                             .max_group_size = MaxGroupSize(kernel.cost),
                             .bytes = shape[0] * SizeOf(x.dtype)};
  // Others wait for a group, so copies stay out of it.
  for (size_t i = 0; i < bindings.externals.size(); ++i) {
    if (!bindings.externals[i].data) continue;
    request.loads_first = true;
    request.bytes += bindings.types[i].bytes();
  }
  request.begin = [&batch, &first, shape, key = request.key](Stream& stream) {
    std::optional<Coalescer::Product> product;
    batch.DelegateFirstStep(stream, [&](StepContext& step) {
      if (auto begun = BeginProduct(first, key, shape, step); begun.ok())
        product = *std::move(begun);
    });
    return product;
  };
  request.on_success = [&batch](int others) { batch.CompleteFirstStep(others); };
  return request;
}

}  // namespace

std::optional<Coalescer::Request> Coalescer::Admit(Batch& batch) {
  std::optional<Request> request = RequestOf(batch);
  if (!request) return std::nullopt;
  // Far more requests hold memory here than there are workers. So that none of them runs short
  // because of that, together they get half of one worker's share of the free memory.
  const int64_t admitted = admitted_bytes_ += request->bytes;
  request->room = {nullptr, [this, bytes = request->bytes](void*) { admitted_bytes_ -= bytes; }};
  if (admitted > (budget_.limit() - budget_.used()) / workers_ / 2) return std::nullopt;
  if (request->loads_first) batch.LoadInFirstSlice();
  return request;
}

Scheduler::Ticket Coalescer::Submit(const std::string& client, Request request,
                                    Scheduler::Work work) {
  const auto member = std::make_shared<Member>(Member{client, std::move(request)});
  const auto wrapped = [this, member, work = std::move(work)](Streams streams) {
    const State state = OnSliceDue(member);
    if (state == State::kQueued || state == State::kRunning) return Scheduler::kSuspended;
    const Scheduler::Outcome outcome = work(streams);
    if (state == State::kLoading && outcome != Scheduler::kFinished) {
      const std::lock_guard lock(mutex_);
      MakeReady(member);
    }
    return outcome;
  };
  const std::lock_guard lock(mutex_);
  if (!member->request.loads_first) MakeReady(member);
  member->ticket = scheduler_.Submit(client, /*brief=*/false, wrapped);
  return member->ticket;
}

void Coalescer::MakeReady(const std::shared_ptr<Member>& member) {
  member->state = State::kReady;
  queues_[member->request.key].ready.push_back(member);
}

Coalescer::State Coalescer::OnSliceDue(const std::shared_ptr<Member>& member) {
  const std::lock_guard lock(mutex_);
  if (member->state == State::kReady || member->state == State::kQueued) {
    Queue& queue = queues_.at(member->request.key);
    std::erase(queue.ready, member);
    std::erase_if(queue.queued, [&](const auto& entry) { return entry.second == member; });
    member->state = member->request.wanted() ? State::kQueued : State::kDismissed;
    if (member->state == State::kQueued) {
      int64_t round = queue.queued.empty() ? 0 : queue.queued.begin()->first;
      for (const auto& [its_round, other] : queue.queued) {
        if (other->client == member->client) round = its_round + 1;
      }
      queue.queued.emplace(round, member);
    }
    Dispatch(member->request.key);
  }
  if (member->state == State::kDismissed) member->request.room.reset();
  return member->state;
}

void Coalescer::Dispatch(const Key& key) {
  Queue& queue = queues_.at(key);
  if (queue.queued.empty()) {
    if (queue.groups == 0 && queue.ready.empty()) queues_.erase(key);
    return;
  }
  const int full = std::min(kFullEnough, queue.queued.begin()->second->request.max_group_size);
  if (queue.groups == 0 || (queue.groups == 1 && std::ssize(queue.queued) >= full)) {
    ++queue.groups;
    scheduler_.Post([this, key](Streams streams) { RunNextGroup(key, *streams.back()); });
  }
}

Coalescer::Members Coalescer::TakeGroup(const Key& key) {
  Queue& queue = queues_.at(key);
  Members group;
  const auto has_room = [&] {
    return group.empty() || std::ssize(group) < group.front()->request.max_group_size;
  };
  while (!queue.queued.empty() && has_room()) {
    group.push_back(std::move(queue.queued.extract(queue.queued.begin()).mapped()));
  }
  // Spare places go to requests whose slice is not yet due, as when every worker is busy.
  for (; !queue.ready.empty() && has_room(); queue.ready.pop_front()) {
    group.push_back(std::move(queue.ready.front()));
  }
  for (const std::shared_ptr<Member>& member : group) member->state = State::kRunning;
  return group;
}

void Coalescer::RunNextGroup(const Key& key, Stream& stream) {
  std::unique_lock lock(mutex_);
  const Members group = TakeGroup(key);
  lock.unlock();
  std::vector<Request*> requests;
  for (const std::shared_ptr<Member>& member : group) {
    if (member->request.wanted()) requests.push_back(&member->request);
  }
  RunGroup(requests, stream);

  lock.lock();
  --queues_.at(key).groups;
  Dispatch(key);
  // Requeue coalesced requests at the front: little work remains, and they have queued once.
  for (auto member = group.rbegin(); member != group.rend(); ++member) {
    (*member)->state = State::kDismissed;
    scheduler_.Expedite((*member)->ticket);
  }
}

void Coalescer::RunGroup(std::span<Request* const> group, Stream& stream) {
  const observe::Range range("coalesced spmv");
  std::vector<Request*> begun;
  std::vector<Product> products;
  for (Request* request : group) {
    if (std::optional<Product> product = request->begin(stream)) {
      begun.push_back(request);
      products.push_back(*std::move(product));
    }
  }
  std::vector<SpmvOperands> operands;
  operands.reserve(products.size());
  for (const Product& each : products) {
    operands.push_back({each.values, each.x, each.y, each.result, each.alpha, each.beta});
  }
  const Clock::time_point start = Clock::now();
  absl::Status status;
  if (!products.empty()) status = products.front().plan->MultiplyTogether(operands, stream);
  status.Update(stream.Synchronize());
  observe::OperationMeter::Of(v1::Step::kSpmv).CountWork(Clock::now() - start);
  if (!status.ok()) return;
  for (Request* request : begun) request->on_success(static_cast<int>(begun.size()) - 1);
}

}  // namespace sparsed
