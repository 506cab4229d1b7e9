// The calls as a client in another language makes them: through generated stubs.
#include <grpcpp/create_channel.h>

#include "proto/cpp/chunk_frame.h"
#include "proto/cpp/side_socket.h"
#include "sparsed/v1/service.grpc.pb.h"
#include "tests/client/cpp/fixture.h"

namespace sparsed {
namespace {

using testing::HasSubstr;

class ProtocolTest : public test::ClientFixture {
 protected:
  using Stub = v1::SparseService::Stub;

  Stub& stub() {
    if (stub_ == nullptr) {
      stub_ = v1::SparseService::NewStub(
          grpc::CreateChannel(server_->address(), grpc::InsecureChannelCredentials()));
    }
    return *stub_;
  }

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) {
    grpc::ClientContext context;
    Response response;
    status_ = (stub().*method)(&context, request, &response);
    return response;
  }

  // Starts to upload "v", a vector of `length` doubles, and sends the first `sent` of them.
  void StartUpload(int64_t length, int sent) {
    writer_ = stub().Upload(&context_, &uploaded_);
    v1::UploadRequest request;
    request.mutable_header()->set_name("v");
    request.mutable_header()->mutable_contents()->mutable_dense()->add_shape(length);
    writer_->Write(request);
    for (int i = 0; i < sent; ++i) SendElement(i);
  }
  void SendElement(int index) {
    const double value = index;
    v1::UploadRequest request;
    request.mutable_place()->set_offset(8 * index);
    request.set_data(&value, 8);
    writer_->Write(request);
  }
  grpc::Status FinishUpload() {
    writer_->WritesDone();
    return writer_->Finish();
  }

  std::unique_ptr<Stub> stub_;
  grpc::Status status_;
  grpc::ClientContext context_;
  v1::UploadResponse uploaded_;
  std::unique_ptr<grpc::ClientWriter<v1::UploadRequest>> writer_;
};

TEST_F(ProtocolTest, StreamsAnObjectUpAndDownEvenIfItIsDeletedMeanwhile) {
  StartUpload(100, 100);
  ASSERT_TRUE(FinishUpload().ok());
  grpc::ClientContext context;
  v1::DownloadRequest request;
  request.mutable_object()->set_handle(uploaded_.object().handle());
  request.set_chunk_bytes(7);
  const auto reader = stub().Download(&context, request);
  v1::DownloadResponse message;
  ASSERT_TRUE(reader->Read(&message));
  EXPECT_EQ(message.contents().dense().values().length(), 100);
  ASSERT_OK(client_->Delete(ByName("v")));
  std::string bytes;
  while (reader->Read(&message) && message.place().offset() == std::ssize(bytes))
    bytes += message.data();
  ASSERT_TRUE(reader->Finish().ok());
  ASSERT_EQ(bytes.size(), 800);
  EXPECT_EQ(reinterpret_cast<const double*>(bytes.data())[99], 99);
  AwaitIdle();
}

TEST_F(ProtocolTest, AnUploadThatEndsHalfwayIsRefused) {
  StartUpload(100, 50);
  EXPECT_THAT(FinishUpload().error_message(), HasSubstr("byte 400 never arrived"));
  EXPECT_EQ(context_.GetServerTrailingMetadata().find(kReasonMetadataKey)->second,
            "ERROR_REASON_UPLOAD_INCOMPLETE");
  EXPECT_EQ(client_->Info()->memory_used(), idle_memory_);
}

TEST_F(ProtocolTest, AnUploadThatIsCutOffFreesItsMemory) {
  StartUpload(100, 50);
  AwaitBusy();
  context_.TryCancel();
  EXPECT_EQ(writer_->Finish().error_code(), grpc::CANCELLED);
  AwaitIdle();
}

TEST_F(ProtocolTest, AnUploadThatStallsFreesItsMemory) {
  ASSERT_NO_FATAL_FAILURE(Restart({"--max-stall-seconds=1"}));
  StartUpload(2, 1);
  AwaitBusy();
  AwaitIdle();
  SendElement(1);
  EXPECT_EQ(FinishUpload().error_code(), grpc::NOT_FOUND);
}

TEST_F(ProtocolTest, AnUploadPastTheBudgetIsRefusedAtItsHeader) {
  StartUpload(int64_t{1} << 40, 0);
  const grpc::Status status = writer_->Finish();
  EXPECT_EQ(status.error_code(), grpc::RESOURCE_EXHAUSTED);
  EXPECT_THAT(status.error_message(), HasSubstr("needs 8.0 TiB"));
}

TEST_F(ProtocolTest, ReadChunkChecksItsBounds) {
  v1::ReadChunkRequest request;
  request.mutable_object()->set_name("A");
  request.mutable_place()->set_array(v1::ARRAY_FIELD_COLUMN_INDICES);
  request.mutable_place()->set_offset(4);
  request.set_length(4);
  EXPECT_EQ(Call(&Stub::ReadChunk, request).data(), std::string("\1\0\0\0", 4));
  for (const int64_t length : {int64_t{5}, int64_t{-1}, INT64_MAX}) {
    request.set_length(length);
    Call(&Stub::ReadChunk, request);
    EXPECT_THAT(status_.error_message(), HasSubstr("do not lie within column_indices"));
  }
}

TEST_F(ProtocolTest, ATicketWorksOnceAndItsRegionCannotBeResized) {
  v1::CreateRegionRequest request;
  request.set_bytes(4096);
  Call(&Stub::CreateRegion, request);
  EXPECT_THAT(status_.error_message(), HasSubstr("session is not set"));
  request.set_session(Call(&Stub::OpenSession, {}).session());
  const v1::CreateRegionResponse region = Call(&Stub::CreateRegion, request);
  EXPECT_TRUE(absl::IsPermissionDenied(
      RedeemTicket(region.socket_path(), std::string(kTicketBytes, '0')).status()));
  ASSERT_OK_AND_ASSIGN(const Descriptor memfd, RedeemTicket(region.socket_path(), region.ticket()));
  EXPECT_NE(ftruncate(memfd.get(), 0), 0);
  EXPECT_TRUE(
      absl::IsPermissionDenied(RedeemTicket(region.socket_path(), region.ticket()).status()));
}

TEST(ChunkFrameTest, AgreesWithProtobufWhereverTheSlicesAreCut) {
  v1::WriteChunkRequest fields;
  fields.set_upload("id");
  v1::WriteChunkRequest whole = fields;
  whole.set_data(std::string(200, 'd'));
  v1::WriteChunkRequest later;
  later.mutable_place()->set_offset(5);
  grpc::Slice framed;
  ASSERT_TRUE(FrameChunk(fields, grpc::Slice(whole.data())).DumpToSingleSlice(&framed).ok());
  EXPECT_EQ(std::string(framed.begin(), framed.end()), whole.SerializeAsString());

  const std::string wire = whole.SerializeAsString() + later.SerializeAsString();
  for (size_t cut = 0; cut <= wire.size(); ++cut) {
    const std::array slices = {grpc::Slice(wire.substr(0, cut)), grpc::Slice(wire.substr(cut))};
    v1::WriteChunkRequest parsed;
    ASSERT_OK_AND_ASSIGN(const ChunkData data, UnframeChunk({slices.data(), 2}, parsed));
    std::string joined;
    for (const auto piece : data.pieces)
      joined.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    ASSERT_EQ(joined, whole.data());
    ASSERT_EQ(parsed.place().offset(), 5);
    ASSERT_EQ(UnframeChunk({slices.data(), 1}, parsed).ok(),
              later.ParseFromString(wire.substr(0, cut)))
        << cut;
  }
}

}  // namespace
}  // namespace sparsed
