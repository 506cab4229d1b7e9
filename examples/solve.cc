// Uploads a symmetric positive definite matrix and solves A x = A 1, whose solution is all ones.
//
// Usage: solve MATRIX [ADDRESS]
// Without ADDRESS, a private server does the work.
#include <cmath>

#include "examples/setup.h"

namespace sparsed {
namespace {

absl::Status Run(const std::string& file, const std::string& address) {
  std::unique_ptr<PrivateServer> server;
  SPARSED_ASSIGN_OR_RETURN(const Client client, ConnectOrStart(address, server));
  // The client cuts a matrix of over 2 MiB into chunks, and sends several at once.
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject a, UploadSparse(client, file));

  BatchBuilder batch;
  const Operand ones = batch.Fill({a.info().shape(1)}, DType::kF64, 1);
  const Operand x =
      batch.Solve(Resident(a), batch.Spmv(Resident(a), ones), {.relative_tolerance = 1e-12});
  batch.RequireSuccess();
  const OutputKey solution = batch.Keep(x);
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));

  SPARSED_ASSIGN_OR_RETURN(const HostObject found, client.Download(results.Kept(solution).ref()));
  double error = 0;
  for (const double value : ValuesOf(found).ToDoubles())
    error = std::max(error, std::abs(value - 1));
  fmt::print("{} entries, {} iterations, largest error {:.1e}\n", a.info().entries(),
             results.StepOf(solution).solve().iterations(), error);
  return absl::OkStatus();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fmt::print(stderr, "usage: solve MATRIX [ADDRESS]\n");
    return 2;
  }
  return sparsed::ExitStatus("solve", sparsed::Run(argv[1], argc == 3 ? argv[2] : ""));
}
