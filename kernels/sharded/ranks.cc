#include "kernels/sharded/ranks.h"

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "kernels/core/text.h"
#include "kernels/runtime/cpu/device.h"
#include "kernels/runtime/reservation.h"
#include "kernels/sharded/kernels.h"

namespace sparsed {
namespace {

// What each rank brings to an agreement.
struct Ballot {
  absl::StatusCode code;
  int32_t concludes;
  int64_t text_bytes;
  Ranks::Memory memory;
};

// A line for the message, and two for each payload.
std::string TextOf(const absl::Status& failure) {
  std::string text = absl::CEscape(failure.message());
  failure.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    text += fmt::format("\n{}\n{}", std::string(type), absl::CEscape(std::string(payload)));
  });
  return text;
}

absl::Status FailureOf(absl::StatusCode code, const std::string& text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) absl::CUnescape(std::string(line), &line);
  absl::Status failure(code, lines[0]);
  for (size_t i = 2; i < lines.size(); i += 2) {
    failure.SetPayload(lines[i - 1], absl::Cord(lines[i]));
  }
  return failure;
}

// One for each peer whose run of `array` is not empty.
std::vector<Message> MessagesFor(const DeviceArray& array, const Partition& runs, int rank,
                                 int size) {
  std::vector<Message> messages;
  for (int peer = 0; peer < size; ++peer) {
    const DeviceArray run = array.View(runs.first(peer), runs.count(peer));
    if (peer != rank && !run.empty()) messages.push_back({peer, run.data(), run.bytes()});
  }
  return messages;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Ranks>> Ranks::Connect(Rendezvous& rendezvous,
                                                      std::shared_ptr<Device> device,
                                                      int64_t host_limit) {
  std::shared_ptr<Ranks> ranks(new Ranks(rendezvous, std::move(device)));
  SPARSED_ASSIGN_OR_RETURN(ranks->host_, cpu::OpenDevice(host_limit)->CreateStream());
  SPARSED_ASSIGN_OR_RETURN(ranks->between_hosts_, cpu::ConnectGloo(rendezvous));
#ifdef SPARSED_WITH_CUDA
  if (ranks->device_->backend() == Backend::kCuda) {
    SPARSED_ASSIGN_OR_RETURN(ranks->between_gpus_,
                             vendor::ConnectNccl(rendezvous, *ranks->device_));
  }
#endif
  SPARSED_RETURN_IF_ERROR(ranks->Conclude(absl::OkStatus()));
  return ranks;
}

Transport& Ranks::TransportFor(Stream& stream) const {
  return stream.device().backend() == Backend::kCuda ? *between_gpus_ : *between_hosts_;
}

absl::Status Ranks::Agree() {
  if (verdict_.ok() && !unchecked_) verdict_ = Vote(absl::OkStatus(), /*concludes=*/false);
  return verdict_;
}

absl::Status Ranks::Conclude(const absl::Status& outcome) {
  if (verdict_.ok()) verdict_ = Vote(outcome, /*concludes=*/true);
  for (const auto& [start, end] : waits_) {
    running_total_.seconds += 1e-6 * std::max(end->Microseconds() - start->Microseconds(), 0.0);
  }
  waits_.clear();
  const std::lock_guard lock(mutex_);
  traffic_ = running_total_;
  return std::exchange(verdict_, {});
}

absl::Status Ranks::RunUnchecked(absl::FunctionRef<absl::Status()> work) {
  SPARSED_RETURN_IF_ERROR(Agree());
  const Overdraft overdraft;
  unchecked_ = true;
  const absl::Status status = work();
  unchecked_ = false;
  return status.ok() ? status : Break(status);
}

absl::Status Ranks::Vote(const absl::Status& outcome, bool concludes) {
  SPARSED_RETURN_IF_ERROR(Health());
  std::string text = TextOf(outcome);
  const MemoryBudget& budget = device_->budget();
  const Ballot own{outcome.code(), concludes, std::ssize(text), {budget.limit(), budget.used()}};
  std::vector<Ballot> all(size_);
  const absl::Status gathered = between_hosts_->AllGather(&own, sizeof(own), all.data(), host());
  if (!gathered.ok()) return Break(gathered);

  const auto failed = std::ranges::find_if(
      all, [](const Ballot& one) { return one.code != absl::StatusCode::kOk; });
  if (failed != all.end()) {
    const auto rank = static_cast<int>(failed - all.begin());
    text.resize(failed->text_bytes);
    SPARSED_RETURN_IF_ERROR(SendFrom(rank, std::as_writable_bytes(std::span(text))));
    absl::Status failure = FailureOf(failed->code, text);
    if (absl::IsInvalidArgument(failure)) return failure;  // The input is at fault, not the rank.
    failure = WithContext(failure, fmt::format("rank {}", rank));
    return absl::IsUnavailable(failure) ? Break(failure) : failure;
  }
  if (std::ranges::count(all, own.concludes, &Ballot::concludes) != size_) {
    return absl::InternalError("the ranks disagree on what to do next");
  }
  if (!concludes) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  memory_.clear();
  for (const Ballot& one : all) memory_.push_back(one.memory);
  return absl::OkStatus();
}

absl::Status Ranks::SendFrom(int root, std::span<std::byte> bytes) {
  std::vector<Message> sends, receives;
  for (int peer = 0; peer < size_ && !bytes.empty(); ++peer) {
    if (peer == rank_ || (peer != root && rank_ != root)) continue;
    (rank_ == root ? sends : receives).push_back({peer, bytes.data(), std::ssize(bytes)});
  }
  const absl::Status status = between_hosts_->Exchange(sends, receives, host(), [] {});
  return status.ok() ? status : Break(status);
}

absl::Status Ranks::Exchange(std::span<const Message> sends, std::span<const Message> receives,
                             Stream& stream, absl::FunctionRef<absl::Status()> meanwhile) {
  SPARSED_RETURN_IF_ERROR(Agree());
  absl::Status overlapped;
  absl::StatusOr<std::unique_ptr<Timestamp>> start;
  const absl::Status outcome = TransportFor(stream).Exchange(sends, receives, stream, [&] {
    overlapped = meanwhile();
    start = stream.Stamp();
  });
  int64_t bytes = 0;
  for (const Message& message : sends) bytes += message.bytes;
  SPARSED_RETURN_IF_ERROR(Count(outcome, bytes, std::move(start), stream));
  return overlapped;
}

absl::Status Ranks::AllGatherBytes(const void* own, int64_t bytes, void* all, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(Agree());
  absl::StatusOr<std::unique_ptr<Timestamp>> start = stream.Stamp();
  const absl::Status outcome = TransportFor(stream).AllGather(own, bytes, all, stream);
  return Count(outcome, bytes * (size_ - 1), std::move(start), stream);
}

absl::Status Ranks::Count(const absl::Status& outcome, int64_t bytes,
                          absl::StatusOr<std::unique_ptr<Timestamp>> start, Stream& stream) {
  if (!outcome.ok()) return Break(outcome);
  ++running_total_.collectives;
  running_total_.bytes_sent += bytes;
  SPARSED_RETURN_IF_ERROR(start.status());
  SPARSED_ASSIGN_OR_RETURN(auto end, stream.Stamp());
  waits_.emplace_back(*std::move(start), std::move(end));
  return absl::OkStatus();
}

absl::Status Ranks::AllToAll(const DeviceArray& out, const Partition& sent, const DeviceArray& in,
                             const Partition& received, Stream& stream,
                             absl::FunctionRef<absl::Status()> meanwhile) {
  const DeviceArray kept = out.View(sent.first(rank_), sent.count(rank_));
  SPARSED_RETURN_IF_ERROR(
      stream.Copy(in.View(received.first(rank_), kept.size()).data(), kept.data(), kept.bytes()));
  return Exchange(MessagesFor(out, sent, rank_, size_), MessagesFor(in, received, rank_, size_),
                  stream, meanwhile);
}

absl::StatusOr<DeviceArray> Ranks::Repartition(const DeviceArray& own, const Partition& from,
                                               const Partition& to, Stream& stream) {
  if (from == to) return own;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(own.dtype(), to.count(rank_)));
  SPARSED_RETURN_IF_ERROR(AllToAll(own, to.Window(from.first(rank_), from.count(rank_)), result,
                                   from.Window(to.first(rank_), to.count(rank_)), stream));
  return result;
}

absl::StatusOr<DeviceArray> Ranks::Scatter(const DeviceArray& whole, const Partition& items,
                                           int64_t width, Stream& stream) {
  const Partition elements = items.Times(width);
  return Repartition(whole, Partition::OnRankZero(elements.total(), size_), elements, stream);
}

absl::StatusOr<DeviceArray> Ranks::Gather(const DeviceArray& own, const Partition& items,
                                          int64_t width, Stream& stream) {
  const Partition elements = items.Times(width);
  return Repartition(own, elements, Partition::OnRankZero(elements.total(), size_), stream);
}

absl::Status Ranks::Replicate(const DeviceArray& own, const Partition& elements,
                              const DeviceArray& whole, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(
      stream.Copy(whole.View(elements.first(rank_), own.size()).data(), own.data(), own.bytes()));
  std::vector<Message> sends;
  for (int peer = 0; peer < size_ && !own.empty(); ++peer) {
    if (peer != rank_) sends.push_back({peer, own.data(), own.bytes()});
  }
  return Exchange(sends, MessagesFor(whole, elements, rank_, size_), stream, absl::OkStatus);
}

// A library's own reduction adds in an order that depends on the network.
absl::Status Ranks::AllReduce(const DeviceArray& array, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray all,
                           stream.Allocate(DType::kF64, array.size() * size_));
  SPARSED_RETURN_IF_ERROR(AllGatherBytes(array.data(), array.bytes(), all.data(), stream));
  return SPARSED_DISPATCH(stream, SumInOrder(all, array, stream));
}

absl::StatusOr<Partition> Ranks::PartitionOf(int64_t count) {
  SPARSED_ASSIGN_OR_RETURN(const std::vector<int64_t> counts, AllGather(count));
  return Partition::OfCounts(counts);
}

absl::StatusOr<bool> Ranks::Any(bool holds) {
  SPARSED_ASSIGN_OR_RETURN(const Partition holders, PartitionOf(holds));
  return holders.total() > 0;
}

absl::StatusOr<Partition> Ranks::ReceivedFor(const Partition& sent) {
  std::vector<int64_t> counts(size_), all(int64_t{size_} * size_);
  for (int peer = 0; peer < size_; ++peer) counts[peer] = sent.count(peer);
  SPARSED_RETURN_IF_ERROR(
      AllGatherBytes(counts.data(), std::ssize(counts) * sizeof(int64_t), all.data(), host()));
  for (int peer = 0; peer < size_; ++peer) counts[peer] = all[peer * size_ + rank_];
  return Partition::OfCounts(counts);
}

absl::Status Ranks::Health() const {
  if (const std::lock_guard lock(mutex_); !broken_.ok()) return broken_;
  return between_gpus_ == nullptr ? absl::OkStatus() : between_gpus_->Health();
}

absl::Status Ranks::Break(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  broken_.Update(absl::UnavailableError(cause.message()));
  return broken_;
}

std::vector<Ranks::Memory> Ranks::memory() const {
  const std::lock_guard lock(mutex_);
  std::vector<Memory> all = memory_;
  all[rank_].used = device_->budget().used();
  return all;
}

Ranks::Traffic Ranks::traffic() const {
  const std::lock_guard lock(mutex_);
  return traffic_;
}

}  // namespace sparsed
