// Gets the data of one batch to the server and back.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/operands.h"

namespace sparsed::cli {

// Whether the token has the role `read`, which cannot make objects.
bool IsReadOnly(const Client& client);

// Data travels as unnamed objects, which may have any size. With a read-only token it goes
// in the request and the reply, or through regions if it is too large for those.
class BatchTransfer {
 public:
  explicit BatchTransfer(Client client);

  // `label` is for the progress bar and for errors.
  absl::StatusOr<Operand> Send(const HostObject& object, const std::string& label,
                               const UploadOptions& options = {});
  // Frees what was sent.
  void Release();

  // Keeps an output under its name if `place` is a @name, and otherwise marks it for Receive. An
  // output can go through a region only if its `bytes` are known.
  OutputKey Expect(BatchBuilder& batch, const Operand& output, const Destination& place,
                   int64_t bytes = 0);
  absl::StatusOr<HostObject> Receive(const Results& results, OutputKey key,
                                     const std::string& label) const;

 private:
  std::optional<RemoteRegion> TryRegion(int64_t bytes) const;

  Client client_;
  int64_t request_room_;
  int64_t reply_room_;
  std::vector<RemoteObject> uploads_;
  std::vector<RemoteRegion> operand_regions_;
  std::map<std::pair<int, int>, RemoteRegion> output_regions_;
};

}  // namespace sparsed::cli
