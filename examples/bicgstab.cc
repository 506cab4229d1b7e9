// Solves an unsymmetric system as one request, by BiCGStab (van der Vorst, 1992) written with
// repeat.
//
// Usage: bicgstab A B X [ADDRESS]
// B is a vector. Without ADDRESS, a private server does the work.
#include "examples/setup.h"

namespace sparsed {
namespace {

constexpr double kTolerance = 1e-8;
constexpr int64_t kMaxTurns = 10'000;

// Returns x, and gives ||b - A x|| / ||b|| in `residual`.
Operand Bicgstab(BatchBuilder& batch, const Operand& a, const Operand& b, Operand& residual) {
  const auto add = [&](const Operand& x, const Operand& factor, const Operand& y) {
    return batch.Axpby(Number(1), x, factor, y);
  };
  const auto subtract = [&](const Operand& x, const Operand& factor, const Operand& y) {
    return add(x, batch.Map(v1::FUNCTION_NEGATE, {factor}), y);
  };
  // 0 / 0 comes up when a residual is exactly zero, and nothing is then left to do.
  const auto ratio = [&](const Operand& x, const Operand& y) {
    return batch.Map(v1::FUNCTION_WHERE, {x, batch.Map(v1::FUNCTION_DIVIDE, {x, y}), x});
  };
  const Operand b_norm = batch.Norm(b);
  const Operand zeros = batch.Map(v1::FUNCTION_SUBTRACT, {b, b});
  const Operand first_rho = batch.Dot(b, b);

  Operand solution = batch.Repeat(kMaxTurns, [&](LoopBuilder& loop) {
    const Operand x = loop.Carry("x", zeros);
    const Operand r = loop.Carry("r", b);
    const Operand p = loop.Carry("p", b);
    const Operand rho = loop.Carry("rho", first_rho);
    // A step of BiCG, with b as the shadow residual.
    const Operand v = batch.Spmv(a, p);
    const Operand alpha = ratio(rho, batch.Dot(b, v));
    const Operand s = subtract(r, alpha, v);
    // A step along s that leaves the least residual.
    const Operand t = batch.Spmv(a, s);
    const Operand omega = ratio(batch.Dot(t, s), batch.Dot(t, t));
    const Operand next_r = subtract(s, omega, t);
    const Operand next_rho = batch.Dot(b, next_r);
    const Operand beta =
        batch.Map(v1::FUNCTION_MULTIPLY, {ratio(next_rho, rho), ratio(alpha, omega)});
    loop.Next(x, add(add(x, alpha, p), omega, s));
    loop.Next(r, next_r);
    loop.Next(p, add(next_r, beta, subtract(p, omega, v)));
    loop.Next(rho, next_rho);
    // The true residual drifts a little from r.
    loop.UntilAtMost(ratio(batch.Norm(next_r), b_norm), kTolerance / 2);
  });
  batch.RequireSuccess();
  residual = ratio(batch.Norm(batch.Spmv(a, solution, {.alpha = -1, .beta = 1, .y = b})), b_norm);
  return solution;
}

absl::Status Run(const std::string& a_file, const std::string& b_file, const std::string& x_file,
                 const std::string& address) {
  SPARSED_RETURN_IF_ERROR(formats::CheckWritable(x_file));
  std::unique_ptr<PrivateServer> server;
  SPARSED_ASSIGN_OR_RETURN(const Client client, ConnectOrStart(address, server));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject a, UploadSparse(client, a_file));
  SPARSED_ASSIGN_OR_RETURN(const HostObject read,
                           formats::ReadFile(b_file, {.dtype = DType::kF64}));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject b, client.Upload(read));

  BatchBuilder batch;
  Operand residual;
  const OutputKey x = batch.Keep(Bicgstab(batch, Resident(a), Resident(b), residual));
  const OutputKey residual_key = batch.Fetch(residual);
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
  SPARSED_ASSIGN_OR_RETURN(const double reached, NumberOf(results, residual_key));
  if (!(reached <= kTolerance)) return Invalid("the true relative residual is {:.3g}", reached);
  fmt::print("converged in {} turns, with a true relative residual of {:.3g}\n",
             results.StepOf(x).repeat().turns(), reached);
  SPARSED_ASSIGN_OR_RETURN(const HostObject solution, client.Download(results.Kept(x).ref()));
  return formats::WriteFile(x_file, solution);
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  if (argc < 4 || argc > 5) {
    fmt::print(stderr, "usage: bicgstab A B X [ADDRESS]\n");
    return 2;
  }
  return sparsed::ExitStatus("bicgstab",
                             sparsed::Run(argv[1], argv[2], argv[3], argc == 5 ? argv[4] : ""));
}
