#include "client/cli/batch_transfer.h"

#include "client/cpp/internal/host_message.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

// Each array starts where an element of any type may.
int64_t Padded(int64_t bytes) { return (bytes + 7) / 8 * 8; }

Operand ThroughRegion(const HostObject& object, const RemoteRegion& region) {
  v1::Contents contents = ToMessage(object, /*with_elements=*/false);
  const PerArray<HostArray> arrays = ArraysOf(object);
  int64_t offset = 0;
  for (const v1::ArrayField field : kArrayFields) {
    const HostArray& array = arrays[field];
    if (array.size() == 0) continue;
    std::copy_n(array.data(), array.bytes(), region.bytes().data() + offset);
    *MutableArray(contents, field).mutable_region() = region.Slice(offset, array.bytes());
    offset += Padded(array.bytes());
  }
  Operand operand;
  if (contents.has_dense()) *operand.mutable_dense() = contents.dense();
  if (contents.has_sparse()) *operand.mutable_sparse() = contents.sparse();
  return operand;
}

}  // namespace

bool IsReadOnly(const Client& client) { return client.InfoAtConnect().role() == v1::ROLE_READ; }

// A sixteenth of a message is left for the fields around the data.
BatchTransfer::BatchTransfer(Client client)
    : client_(std::move(client)),
      request_room_(client_.InfoAtConnect().limits().message_bytes() / 16 * 15),
      reply_room_(request_room_) {}

std::optional<RemoteRegion> BatchTransfer::TryRegion(int64_t bytes) const {
  // The server may be on another host, or out of room for regions.
  absl::StatusOr<RemoteRegion> region = client_.CreateRegion(bytes);
  return region.ok() ? std::optional(*std::move(region)) : std::nullopt;
}

absl::StatusOr<Operand> BatchTransfer::Send(const HostObject& object, const std::string& label,
                                            const UploadOptions& options) {
  if (!IsReadOnly(client_)) {
    SPARSED_ASSIGN_OR_RETURN(RemoteObject uploaded, Upload(client_, object, label, options));
    return Resident(uploads_.emplace_back(std::move(uploaded)));
  }
  int64_t bytes = 0;
  for (const v1::ArrayField field : kArrayFields) bytes += Padded(ArraysOf(object)[field].bytes());
  Operand operand;
  if (bytes <= request_room_) {
    request_room_ -= bytes;
    operand = Inline(object);
  } else if (std::optional<RemoteRegion> region = TryRegion(bytes)) {
    operand = ThroughRegion(object, operand_regions_.emplace_back(*std::move(region)));
  } else {
    return absl::PermissionDeniedError(
        fmt::format("{}: a token of the role read cannot upload, and {} fit neither in the request "
                    "(--max-message-bytes) nor in a region (--shared-socket)",
                    Escaped(label), FormatBytes(bytes)));
  }
  if (operand.has_sparse()) {
    operand.mutable_sparse()->set_keep_mapping(options.keep_mapping);
    operand.mutable_sparse()->set_skip_analysis(options.skip_analysis);
  }
  return operand;
}

void BatchTransfer::Release() {
  uploads_.clear();
  operand_regions_.clear();
}

OutputKey BatchTransfer::Expect(BatchBuilder& batch, const Operand& output,
                                const Destination& place, int64_t bytes) {
  if (IsObject(place.word)) return batch.Keep(output, place.word.substr(1), place.persist);
  if (!IsReadOnly(client_)) return batch.Keep(output);
  if (std::optional<RemoteRegion> region = bytes > reply_room_ ? TryRegion(bytes) : std::nullopt) {
    const OutputKey key = batch.WriteTo(output, region->Slice(0, bytes));
    output_regions_[{key.step, key.index}] = *std::move(region);
    return key;
  }
  reply_room_ -= bytes;
  return batch.Fetch(output);
}

absl::StatusOr<HostObject> BatchTransfer::Receive(const Results& results, OutputKey key,
                                                  const std::string& label) const {
  const auto region = output_regions_.find({key.step, key.index});
  if (region == output_regions_.end()) return Collect(client_, results, key, label);
  SPARSED_ASSIGN_OR_RETURN(HostObject object,
                           FromMessage(results.StepOf(key).outputs(key.index).contents()));
  HostArray values = ValuesOf(object);
  if (values.bytes() > std::ssize(region->second.bytes())) {
    return absl::DataLossError("a result is larger than its region");
  }
  std::copy_n(region->second.bytes().data(), values.bytes(), values.data());
  return object;
}

}  // namespace sparsed::cli
