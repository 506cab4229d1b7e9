// Batches, from their checks to their replies, on the CPU backend. Each of a request's inputs is
// also an object under its name.
#include <algorithm>
#include <future>

#include "kernels/runtime/cpu/device.h"
#include "proto/cpp/errors.h"
#include "server/memory/reclaimer.h"
#include "server/objects/upload.h"
#include "server/run/executor.h"
#include "tests/fuzz/batch_inputs.h"

namespace sparsed::fuzz {
namespace {

// With so little memory, no step has reason to take long.
constexpr int64_t kMemoryLimit = 1 << 20;
constexpr auto kDeadline = std::chrono::milliseconds(30);

// What AddressSanitizer fills the start of new memory with.
constexpr char kUnwritten[] = "\xBE\xBE\xBE\xBE";

// A prepared batch's steps count against the limit too.
constexpr int64_t kPreparedMemoryLimit = 64 << 20;

class Server {
 public:
  explicit Server(int64_t memory_limit = kMemoryLimit) : device_(cpu::OpenDevice(memory_limit)) {}

  Reply Run(v1::ExecuteRequest request, bool prepared) {
    const std::string session = store_.OpenSession(std::chrono::hours(1)).value();
    for (const auto& [name, operand] : request.inputs()) Put(name, operand).IgnoreError();
    request.set_session(session);
    // A replay would make one input depend on another.
    request.clear_request_id();
    Reply reply = prepared ? PrepareAndExecute(std::move(request)) : Execute(std::move(request));

    RequireOk(store_.CloseSession(session));
    for (const std::string& handle : Handles()) {
      v1::ObjectRef ref;
      ref.set_handle(handle);
      RequireOk(store_.Delete(ref));
    }
    Require(
        device_->budget().used() == 0 && reclaimer_->host().used() == 0 && executor_->queued() == 0,
        "all is given back");
    return reply;
  }

 private:
  std::vector<std::string> Handles() {
    std::vector<std::string> handles;
    const Store::Page page = store_.List("", store_.limits().objects).value();
    for (const Object& object : page.objects) handles.push_back(object.handle);
    return handles;
  }

  absl::Status Put(const std::string& name, const v1::Operand& operand) {
    v1::UploadHeader header;
    header.set_name(name);
    if (operand.has_dense()) *header.mutable_contents()->mutable_dense() = operand.dense();
    if (operand.has_sparse()) *header.mutable_contents()->mutable_sparse() = operand.sparse();
    SPARSED_ASSIGN_OR_RETURN(const auto upload, Upload::Begin(header, store_, *stream_));
    return upload->Finish(store_, *stream_).status();
  }

  Reply Execute(v1::ExecuteRequest request) {
    const std::vector<std::string> before = Handles();
    const auto promise = std::make_shared<std::promise<Reply>>();
    executor_->Execute(std::make_shared<v1::ExecuteRequest>(std::move(request)),
                       {.store = &store_, .deadline = Clock::now() + kDeadline},
                       [promise](Reply reply) { promise->set_value(std::move(reply)); });
    Reply reply = promise->get_future().get();
    Require(reply.ok() || Handles() == before, "a batch that fails publishes nothing");
    return reply;
  }

  Reply PrepareAndExecute(v1::ExecuteRequest request) {
    v1::PrepareRequest prepare;
    prepare.mutable_steps()->Swap(request.mutable_steps());
    *prepare.mutable_inputs() = request.inputs();
    prepare.set_session(request.session());
    SPARSED_ASSIGN_OR_RETURN(const auto prepared, executor_->Prepare(prepare, {&store_}));
    request.set_prepared(prepared.prepared());
    return Execute(std::move(request));
  }

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Stream> stream_ = device_->CreateStream().value();
  const std::shared_ptr<Reclaimer> reclaimer_ = Reclaimer::Create(*device_, kMemoryLimit).value();
  Store store_{Limits{}, {.reclaimer = reclaimer_}};
  const std::unique_ptr<Executor> executor_ = Executor::Start(device_, reclaimer_, {}).value();
};

std::vector<double> NumbersOf(const v1::Array& array) {
  if (array.data().empty()) return {array.numbers().begin(), array.numbers().end()};
  const DType dtype = array.dtype() == v1::D_TYPE_I64 ? DType::kI64 : DType::kI32;
  HostArray copy = HostArray::Allocate(dtype, std::ssize(array.data()) / SizeOf(dtype)).value();
  std::memcpy(copy.data(), array.data().data(), copy.bytes());
  return copy.ToDoubles();
}

void RequireSorted(const v1::Sparse& matrix) {
  const std::vector<double> offsets = NumbersOf(matrix.offsets());
  const std::vector<double> columns = NumbersOf(matrix.column_indices());
  const int64_t block = std::max<int64_t>(matrix.block_size(), 1);
  Require(std::ssize(offsets) == (matrix.rows() + block - 1) / block + 1 && offsets.front() == 0 &&
              std::ranges::is_sorted(offsets) && offsets.back() == columns.size(),
          "the offsets rise from zero to the count of entries");
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    double last = -1;
    for (size_t entry = offsets[row]; entry < offsets[row + 1]; last = columns[entry++]) {
      Require(columns[entry] > last && columns[entry] * block < matrix.columns(),
              "a row's columns rise, and are in range");
    }
  }
}

// Serialised, without the handles and times that differ from run to run.
std::string ResultsOf(const v1::ExecuteResponse& response) {
  std::string results;
  for (const v1::StepResult& step : response.steps()) {
    results += step.failure();
    for (const v1::OutputResult& output : step.outputs()) {
      results += output.contents().SerializeAsString();
      const v1::Sparse& matrix = output.contents().sparse();
      if (!matrix.offsets().data().empty() || !matrix.offsets().numbers().empty()) {
        RequireSorted(matrix);
      }
    }
  }
  return results;
}

void FuzzBatch(const std::string& input) {
  static Server& server = *new Server;  // Its threads outlive the other statics.
  static Server& roomy = *new Server(kPreparedMemoryLimit);
  v1::ExecuteRequest request;
  if (!request.ParseFromString(input)) return;
  FillOperands(request);
  const Reply reply = server.Run(request, /*prepared=*/false);
  if (!reply.ok()) {
    RequireClearError(FromMessage(ToMessage(reply.status())));
    return;
  }
  const std::string results = ResultsOf(*reply);
  Require(results.find(kUnwritten) == std::string::npos || input.find('\xBE') != std::string::npos,
          "every byte of a result was written");

  const Reply again = roomy.Run(request, /*prepared=*/true);
  if (IsDeadlineExceeded(again.status())) return;
  RequireOk(again.status());
  Require(ResultsOf(*again) == results, "a prepared batch gives the same bits");
}

// A seed that is refused would leave its operation all but untried.
Seeds WorkingSeeds() {
  Server server;
  Seeds seeds = BatchSeeds();
  for (const std::string& seed : seeds) {
    v1::ExecuteRequest request;
    Require(request.ParseFromString(seed), "a seed parses");
    FillOperands(request);
    const absl::Status status = server.Run(request, /*prepared=*/false).status();
    if (!IsDeadlineExceeded(status)) RequireOk(status);
  }
  std::ranges::move(EdgeCases(), std::back_inserter(seeds));
  return seeds;
}

const Registration kBatch("batch", {FuzzBatch, WorkingSeeds, MutateBatch});

}  // namespace
}  // namespace sparsed::fuzz
