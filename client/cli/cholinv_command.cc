// cholinv: inverts a batch of symmetric positive definite matrices.
#include <condition_variable>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "client/cli/command.h"
#include "client/cli/progress_bar.h"
#include "client/cli/staged.h"
#include "client/formats/file.h"

namespace sparsed::cli {
namespace {

// One piece goes up while a second is inverted and a third comes down.
constexpr int64_t kPiecesAtOnce = 3;
constexpr int64_t kLargestPiece = 128 << 20;
// Less than this is not worth sending to another server.
constexpr int64_t kSmallestShare = 1 << 20;
// For a server that is short of room, the pieces are cut at most this many times smaller.
constexpr int64_t kMaxShrinking = 8;

struct CholinvArguments {
  std::string batch;
  Destination output;
  std::string info;
  std::string log_determinant;
  std::optional<DType> dtype;
  formats::TextOptions text;
  bool upper = false;
  CholeskyOptions options;

  As as() const { return options.packed ? As::kDense : As::kMatrix; }

  // Each output that was asked for, and where it goes.
  std::vector<std::pair<std::string, Destination>> Outputs() const {
    std::vector<std::pair<std::string, Destination>> all = {
        {"inverse", output}, {"info", {info}}, {"log_determinant", {log_determinant}}};
    std::erase_if(all, [](const auto& named) { return named.second.word.empty(); });
    return all;
  }
};

struct Inverted {
  Json summary;
  v1::CholeskyOutcome outcome;
};

// Adds the step, and returns the keys of its outputs in the order of CholinvArguments::Outputs.
std::vector<OutputKey> AddInverse(BatchBuilder& batch, BatchTransfer& transfer, const Operand& a,
                                  const CholinvArguments& given) {
  const Operand step = batch.CholeskyInverse(a, given.options);
  std::vector<OutputKey> keys;
  for (const auto& [output, to] : given.Outputs()) {
    keys.push_back(transfer.Expect(batch, OutputOf(step, output), to));
  }
  return keys;
}

// `batch` has the steps that give `a`, if any do.
absl::StatusOr<Inverted> InvertWhole(const Assignment& member, BatchBuilder& batch,
                                     const Operand& a, const CholinvArguments& given) {
  BatchTransfer transfer(member.client);
  const std::vector<OutputKey> keys = AddInverse(batch, transfer, a, given);
  SPARSED_ASSIGN_OR_RETURN(const Results results, member.client.Execute(batch));
  SPARSED_RETURN_IF_ERROR(member.Publish());
  std::vector<Json> summaries;
  for (const auto& [output, to] : given.Outputs()) {
    const OutputKey key = keys[summaries.size()];
    if (IsObject(to.word)) {
      summaries.push_back(Summary(results.Kept(key).info()));
      continue;
    }
    SPARSED_ASSIGN_OR_RETURN(const HostObject object, transfer.Receive(results, key, to.word));
    SPARSED_ASSIGN_OR_RETURN(summaries.emplace_back(), Write(to.word, object));
  }
  return Inverted{summaries.front(), results.StepOf(keys.front()).cholesky()};
}

// Rows `first` to first + count - 1 of `array`, sharing its elements.
HostObject RowsOf(const HostDense& array, int64_t first, int64_t count) {
  Shape shape = array.shape;
  const int64_t width = array.values.size() / std::exchange(shape[0], count);
  const auto owner = std::make_shared<HostArray>(array.values);
  std::byte* start = owner->data() + first * width * SizeOf(owner->dtype());
  return HostDense{shape, {owner->dtype(), count * width, {owner, start}}};
}

// Streams a batch from a file to files, in pieces that fit each server's free memory.
class Pipeline {
 public:
  Pipeline(const Cluster& cluster, Recovery::Seconds patience, const HostDense& batch,
           const CholinvArguments& given)
      : cluster_(cluster),
        recovery_(cluster, patience),
        batch_(batch),
        given_(given),
        count_(batch.shape[0]),
        under_way_(cluster.size()) {}

  absl::StatusOr<Inverted> Run() {
    for (const auto& [output, to] : given_.Outputs()) {
      HostDense& array =
          outputs_.emplace_back(HostDense{output == "inverse" ? batch_.shape : Shape{count_}});
      SPARSED_ASSIGN_OR_RETURN(
          array.values, HostArray::Allocate(output == "info" ? DType::kI32 : batch_.values.dtype(),
                                            ElementCount(array.shape)));
    }
    // The server may have gone while the file was read.
    absl::StatusOr<int64_t> servers;
    SPARSED_RETURN_IF_ERROR(
        recovery_.Run({}, {}, [&] { return (servers = ChoosePace()).status(); }));
    std::vector<std::jthread> threads(*servers * pace_.at_once);
    for (std::jthread& thread : threads) thread = std::jthread([this] { Work(); });
    threads.clear();
    SPARSED_RETURN_IF_ERROR(status_);

    for (auto array = outputs_.begin(); const auto& [output, to] : given_.Outputs()) {
      SPARSED_RETURN_IF_ERROR(formats::WriteFile(to.word, *array++));
    }
    return Inverted{Summary(given_.output.word, outputs_.front()), outcome_};
  }

 private:
  struct Pace {
    int64_t piece = INT64_MAX;        // In matrices.
    int64_t at_once = kPiecesAtOnce;  // On one server.
  };

  absl::StatusOr<Pace> PaceFor(const Client& client) const {
    SPARSED_ASSIGN_OR_RETURN(const auto server, client.Info());
    // A matrix takes its own size twice, and a status and a determinant. Half stays for scratch.
    const int64_t matrix_bytes = batch_.values.bytes() / count_;
    const int64_t room = (server.memory_limit() - server.memory_used()) / 2;
    const int64_t fit = room / (2 * matrix_bytes + 12);
    // Above order 128, each piece under way takes about this much scratch on a GPU.
    constexpr int64_t kScratch = 72 << 20;
    const bool large = batch_.shape[1] > (given_.options.packed ? 128 * 129 / 2 : 128);
    const int64_t at_once =
        std::clamp<int64_t>(large ? std::min(fit, room / kScratch) : fit, 1, kPiecesAtOnce);
    // Without objects, a piece must fit in a request, and its outputs in a reply.
    const int64_t most = IsReadOnly(client)
                             ? server.limits().message_bytes() / 2 / (matrix_bytes + 12)
                             : kLargestPiece / matrix_bytes;
    return Pace{std::max<int64_t>(1, std::min(fit / kPiecesAtOnce, most)), at_once};
  }

  // Any piece may go to any server, so pieces are sized for the one with the least free memory. A
  // nearly full server is left out, since pieces fail over from it. Returns how many are left in.
  absl::StatusOr<int64_t> ChoosePace() {
    const auto answers =
        cluster_.Ask<Pace>([this](const Client& client) { return PaceFor(client); });
    int64_t largest = 0;
    for (const auto& [server, pace] : answers) {
      if (pace.ok()) largest = std::max(largest, pace->piece);
    }
    int64_t servers = 0;
    for (const auto& [server, pace] : answers) {
      if (!pace.ok() || pace->piece < largest / kMaxShrinking) continue;
      pace_ = {std::min(pace_.piece, pace->piece), std::min(pace_.at_once, pace->at_once)};
      ++servers;
    }
    if (servers == 0) return FailuresOf(answers);
    if (servers > 1) {
      const int64_t share = (count_ - 1) / (servers * pace_.at_once) + 1;
      const int64_t smallest = kSmallestShare / (batch_.values.bytes() / count_);
      pace_.piece = std::min(pace_.piece, std::max(share, smallest));
    }
    return servers;
  }

  void Work() {
    for (std::unique_lock lock(mutex_); status_.ok() && next_ < count_;) {
      const int64_t first = std::exchange(next_, std::min(next_ + pace_.piece, count_));
      const int64_t count = next_ - first;
      lock.unlock();
      const absl::StatusOr<v1::CholeskyOutcome> piece = InvertPiece(first, count);
      lock.lock();
      status_.Update(piece.status());
      bar_.Update(batch_.values.bytes() / count_ * (done_ += count), batch_.values.bytes());
      if (!piece.ok() || piece->failures() == 0) continue;
      if (outcome_.failures() == 0 || first < outcome_.first_failure()) {
        outcome_.set_first_failure(first + piece->first_failure());
        outcome_.set_first_info(piece->first_info());
      }
      outcome_.set_failures(outcome_.failures() + piece->failures());
    }
  }

  absl::StatusOr<v1::CholeskyOutcome> InvertPiece(int64_t first, int64_t count) {
    v1::CholeskyOutcome outcome;
    const auto invert = [&](const Member& member) -> absl::Status {
      // Limits the pieces on each server: when one dies, its threads turn to the others.
      int64_t& pieces = under_way_[member.index];
      std::unique_lock lock(mutex_);
      piece_done_.wait(lock, [&] { return pieces < pace_.at_once; });
      ++pieces;
      lock.unlock();
      const absl::Cleanup make_room = [&] {
        lock.lock();
        --pieces;
        piece_done_.notify_all();
      };
      SPARSED_ASSIGN_OR_RETURN(outcome, InvertOn(member.client, first, count));
      return absl::OkStatus();
    };
    SPARSED_RETURN_IF_ERROR(recovery_.Run({}, {}, [&] { return cluster_.Run({}, {}, invert); }));
    return outcome;
  }

  absl::StatusOr<v1::CholeskyOutcome> InvertOn(const Client& client, int64_t first,
                                               int64_t count) const {
    const HostObject piece = RowsOf(batch_, first, count);
    const bool in_messages = IsReadOnly(client);
    SPARSED_ASSIGN_OR_RETURN(const RemoteObject a,
                             in_messages ? RemoteObject() : client.Upload(piece));
    BatchTransfer transfer(client);
    BatchBuilder batch;
    const std::vector<OutputKey> keys =
        AddInverse(batch, transfer, in_messages ? Inline(piece) : Resident(a), given_);
    SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      HostObject rows = RowsOf(outputs_[i], first, count);
      if (!in_messages) {
        SPARSED_RETURN_IF_ERROR(client.DownloadInto(results.Kept(keys[i]).ref(), rows));
        continue;
      }
      SPARSED_ASSIGN_OR_RETURN(const HostObject fetched, results.Fetched(keys[i]));
      HostArray& values = std::get<HostDense>(rows).values;
      if (ValuesOf(fetched).bytes() != values.bytes())
        return absl::DataLossError("a piece has the wrong length");
      std::copy_n(ValuesOf(fetched).data(), values.bytes(), values.data());
    }
    return results.StepOf(keys.front()).cholesky();
  }

  const Cluster& cluster_;
  Recovery recovery_;
  const HostDense& batch_;
  const CholinvArguments& given_;
  const int64_t count_;
  Pace pace_;
  std::vector<HostDense> outputs_;

  std::mutex mutex_;
  std::condition_variable piece_done_;
  std::vector<int64_t> under_way_;  // By member.
  ProgressBar bar_{"inverting"};
  int64_t next_ = 0;
  int64_t done_ = 0;
  absl::Status status_;
  v1::CholeskyOutcome outcome_;
};

// As f32 or f64.
absl::StatusOr<HostDense> ReadBatch(const CholinvArguments& given) {
  SPARSED_ASSIGN_OR_RETURN(HostObject read,
                           ReadOperand(given.batch, given.dtype, given.as(), given.text));
  SPARSED_RETURN_IF_ERROR(formats::CastValues(read, RealTypeFor(ValuesOf(read).dtype())));
  return std::get<HostDense>(std::move(read));
}

absl::StatusOr<Inverted> Run(const CholinvArguments& given, Invocation& invocation) {
  std::vector<std::string> outputs;
  for (const auto& [output, to] : given.Outputs()) outputs.push_back(to.word);
  SPARSED_RETURN_IF_ERROR(CheckOutputs(outputs));
  std::vector<std::string> words = outputs;
  words.push_back(given.batch);
  SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, invocation.ConnectFor(words));
  std::optional<HostDense> read;
  if (!IsObject(given.batch)) {
    SPARSED_ASSIGN_OR_RETURN(read, ReadBatch(given));
    if (std::ranges::none_of(outputs, IsObject) &&
        read->shape.size() == (given.options.packed ? 2U : 3U) && read->values.size() > 0) {
      return Pipeline(cluster, invocation.Patience(kRestartTime), *read, given).Run();
    }
  }
  Inverted inverted;
  const auto invert = [&](const Assignment& member) -> absl::Status {
    Staged staged(member.client, given.dtype, given.text);
    BatchTransfer transfer(member.client);
    BatchBuilder batch;
    Operand a;
    if (read) {
      SPARSED_ASSIGN_OR_RETURN(a, transfer.Send(*read, given.batch));
    } else {
      SPARSED_ASSIGN_OR_RETURN(const Staged::Input* input, staged.Add(given.batch, given.as()));
      SPARSED_RETURN_IF_ERROR(staged.StatObjects());
      a = staged.Widened(batch, *input, staged.RealTypeOf({input}));
    }
    SPARSED_ASSIGN_OR_RETURN(inverted, InvertWhole(member, batch, a, given));
    return absl::OkStatus();
  };
  SPARSED_RETURN_IF_ERROR(Recovery(cluster).Run(
      {given.batch}, outputs, [&] { return RunOn(cluster, {given.batch}, outputs, invert); }));
  return inverted;
}

}  // namespace

Action Cholinv(CLI::App& command) {
  const auto given = std::make_shared<CholinvArguments>();
  command.add_option("BATCH", given->batch, "One n x n matrix, or a batch: a file or @name")
      ->required();
  command.add_flag("--upper", given->upper, "Read the upper triangle, not the lower");
  command.add_flag("--packed", given->options.packed, "Matrices, in and out, are packed triangles");
  command.add_flag("--factored", given->options.factored,
                   "BATCH holds the matrices' Cholesky factors");
  command.add_option("--info", given->info, "Gets each matrix's status")->type_name("FILE");
  command.add_option("--log-determinant", given->log_determinant, "Gets each log-determinant")
      ->type_name("FILE");
  AddAlgorithmFlag(command, given->options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  return [given](Invocation& invocation) -> absl::Status {
    if (given->upper) given->options.triangle = v1::TRIANGLE_UPPER;
    SPARSED_ASSIGN_OR_RETURN(Inverted inverted, Run(*given, invocation));
    const v1::CholeskyOutcome& outcome = inverted.outcome;
    inverted.summary["failures"] = outcome.failures();
    if (outcome.failures() > 0) {
      inverted.summary["first_failure"] = outcome.first_failure();
      invocation.numerical_failure = true;
      fmt::print(
          stderr,
          "sparsectl: {} of the matrices failed, and gave NaN; the first is matrix {}, whose "
          "leading minor of order {} is not positive definite or not finite\n",
          outcome.failures(), outcome.first_failure(), outcome.first_info());
    }
    PrintSummary(inverted.summary, invocation.json);
    return absl::OkStatus();
  };
}

}  // namespace sparsed::cli
