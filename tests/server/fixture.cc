#include "tests/server/fixture.h"

#include "server/objects/upload.h"

namespace sparsed::test {
namespace {

Numbers NumbersOf(const v1::Contents& contents) {
  const auto& numbers = ArraysOf(contents).values->numbers();
  return {numbers.begin(), numbers.end()};
}

}  // namespace

std::string Dense(const Shape& shape, const Numbers& numbers, const std::string& dtype) {
  return fmt::format("dense {{ shape: {} values {{ dtype: D_TYPE_{} numbers: {} }} }}", shape,
                     dtype, numbers);
}

Numbers LastNumbers(const Reply& reply) {
  EXPECT_OK(reply);
  if (!reply.ok()) return {};
  return NumbersOf(reply->steps().rbegin()->outputs().rbegin()->contents());
}

v1::ObjectRef Named(const std::string& name) {
  v1::ObjectRef ref;
  ref.set_name(name);
  return ref;
}

void ServerTest::Boot(const Limits& limits, int64_t memory_limit, int64_t host_limit,
                      const std::string& data_dir) {
  TearDown();
  Open(GetParam(), memory_limit);
  if (IsSkipped() || HasFatalFailure()) return;
  ASSERT_OK_AND_ASSIGN(reclaimer_, Reclaimer::Create(*device_, host_limit));
  ASSERT_OK_AND_ASSIGN(namespaces_, Namespaces::Open(limits, reclaimer_, data_dir));
  store_ = &(*namespaces_)[kDefaultNamespace];
  ASSERT_OK_AND_ASSIGN(executor_, Executor::Start(device_, reclaimer_, limits));
}

void ServerTest::Restart(const Limits& limits, int64_t memory_limit, int64_t host_limit) {
  Boot(limits, memory_limit, host_limit);
  if (IsSkipped() || HasFatalFailure()) return;
  ASSERT_OK(Upload("A", R"(sparse { rows: 3 columns: 3 offsets { numbers: [0, 2, 3, 5] }
    column_indices { numbers: [0, 2, 1, 0, 2] } values { numbers: [1, 2, 3, 4, 5] } })"));
  ASSERT_OK(Upload("x", Dense({3}, {1, 2, 3})));
}

void ServerTest::TearDown() {
  if (executor_ != nullptr) executor_->Stop(Clock::now());
  executor_.reset();
  namespaces_.reset();
  if (reclaimer_ != nullptr) {
    EXPECT_EQ(reclaimer_->host().used(), 0);
    EXPECT_EQ(reclaimer_->contention().held_bytes, 0);
    EXPECT_FALSE(reclaimer_->contention().any());
  }
  reclaimer_.reset();
  DeviceFixture::TearDown();
}

absl::StatusOr<Object> ServerTest::Upload(const std::string& name, const std::string& contents,
                                          const std::string& session) {
  v1::UploadHeader header;
  header.set_name(name);
  header.set_session(session);
  *header.mutable_contents() = Parse<v1::Contents>(contents);
  SPARSED_ASSIGN_OR_RETURN(const auto own, device_->CreateStream());
  SPARSED_ASSIGN_OR_RETURN(const auto upload, sparsed::Upload::Begin(header, *store_, *own));
  return upload->Finish(*store_, *own);
}

absl::StatusOr<Object> ServerTest::Find(const std::string& name) {
  return store_->Find(Named(name));
}

Numbers ServerTest::Read(const std::string& name) {
  return Get(Find(name).value().storage->Fetch(stream()).value().value().values());
}

ServerTest::Running ServerTest::Start(const std::string& request, Caller caller) {
  if (caller.store == nullptr) caller.store = store_;
  const auto promise = std::make_shared<std::promise<Reply>>();
  const auto message = std::make_shared<v1::ExecuteRequest>(Parse<v1::ExecuteRequest>(request));
  const auto on_reply = [promise](Reply reply) { promise->set_value(std::move(reply)); };
  std::future<Reply> reply = promise->get_future();
  Cancel cancel;
  executor_->RunWarm([&] { cancel = executor_->Execute(message, caller, on_reply); });
  return {std::move(reply), std::move(cancel)};
}

absl::StatusOr<v1::Contents> ServerTest::Evaluate(const std::string& operation,
                                                  const std::string& steps) {
  SPARSED_ASSIGN_OR_RETURN(
      const v1::ExecuteResponse response,
      Execute(steps + " steps { outputs { encoding: ENCODING_NUMBERS } " + operation + " }"));
  return response.steps().rbegin()->outputs(0).contents();
}

Numbers ServerTest::Compute(const std::string& operation, const std::string& steps) {
  const absl::StatusOr<v1::Contents> contents = Evaluate(operation, steps);
  EXPECT_OK(contents) << operation;
  return contents.ok() ? NumbersOf(*contents) : Numbers();
}

std::string ServerTest::Snapshot() {
  std::string text =
      fmt::format("{} bytes, {} queued:", device_->budget().used(), executor_->queued());
  const Store::Page page = store_->List("", 1000).value();
  for (const Object& object : page.objects) text += " " + object.handle + "=" + object.name;
  return text;
}

}  // namespace sparsed::test
