// Runs scripted work through Cluster::Run, for the scenarios of test_cluster_retries.py.
//
//   cluster_worker SERVERS READS WRITES     each of the last two is a name, or empty
//
// Each attempt prints its server's id, and then does what the lines of its input say, up to an
// empty one or a failure. It answers each line with "ok" or "failed". The last line of all is "end"
// and the reason of the outcome.
#include <iostream>

#include "client/cpp/cluster.h"
#include "google/protobuf/text_format.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

// `line` is the name of an ErrorReason to fail with, or a batch in Protobuf's text format.
absl::Status Perform(const std::string& line, const Client& client) {
  if (v1::ErrorReason reason{}; v1::ErrorReason_Parse(line, &reason)) {
    return ErrorWithReason(reason, "as the scenario says");
  }
  v1::ExecuteRequest request;
  if (!google::protobuf::TextFormat::ParseFromString(line, &request)) std::abort();
  return client.Execute(std::move(request)).status();
}

absl::Status Work(const Assignment& member) {
  std::cout << member.id() << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line) && !line.empty();) {
    absl::Status status = Perform(line, member.client);
    std::cout << (status.ok() ? "ok" : "failed") << '\n' << std::flush;
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status Run(const std::string& servers, const std::string& read, const std::string& write) {
  SPARSED_ASSIGN_OR_RETURN(const Cluster cluster,
                           Cluster::Connect(servers, {.retry = std::chrono::seconds(10)}));
  std::vector<v1::ObjectRef> reads;
  std::vector<std::string> writes;
  if (!read.empty()) reads.push_back(ByName(read));
  if (!write.empty()) writes.push_back(write);
  return cluster.Run(reads, writes, Work);
}

}  // namespace
}  // namespace sparsed

int main(int count, char** words) {
  if (count != 4) return 2;
  const absl::Status status = sparsed::Run(words[1], words[2], words[3]);
  const sparsed::v1::ErrorReason reason = sparsed::ReasonOf(status);
  std::cout << "end "
            << (reason != sparsed::v1::ERROR_REASON_UNSPECIFIED
                    ? sparsed::v1::ErrorReason_Name(reason)
                    : absl::StatusCodeToString(status.code()))
            << '\n';
  return 0;
}
