// The update step of any number of Kalman filters, as one batch. Nothing is downloaded.
//
// Usage: kalman [ADDRESS]
// It works on these objects, for N filters with n states and m measurements; put them with
// sparsectl:
//   x  N x n x 1  the states          z  N x m x 1  the measurements
//   P  N x n x n  their covariances   H  m x n      the measurement model
//                                     R  m x m      the measurements' covariance
// The names x and P move to the new estimates together, or not at all if any filter fails.
#include "client/cpp/client.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

BatchBuilder Update() {
  const Operand x = Named("x");
  const Operand p = Named("P");
  const Operand h = Named("H");
  BatchBuilder batch;
  const Operand innovation = batch.Matmul(h, x, {.alpha = -1, .beta = 1, .c = Named("z")});
  const Operand cross = batch.Matmul(p, h, {.transpose_b = true});
  const Operand inverse =
      batch.CholeskyInverse(batch.Matmul(h, cross, {.beta = 1, .c = Named("R")}));
  batch.RequireSuccess();
  const Operand gain = batch.Matmul(cross, inverse);
  batch.Keep(batch.Matmul(gain, innovation, {.beta = 1, .c = x}), "x");
  batch.Keep(batch.Matmul(gain, cross, {.transpose_b = true, .alpha = -1, .beta = 1, .c = p}), "P");
  return batch;
}

absl::Status Run(const std::string& address) {
  SPARSED_ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  return client.Execute(Update()).status();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  const absl::Status status = sparsed::Run(argc > 1 ? argv[1] : sparsed::kDefaultAddress);
  if (!status.ok()) fmt::print(stderr, "kalman: {}\n", std::string(status.message()));
  return status.ok() ? 0 : 1;
}
