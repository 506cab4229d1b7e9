// Steps a heat equation whose conductivity changes with time. The pattern is uploaded once: each
// step makes its matrix with with_values on the server, and starts its solve from the last
// temperature.
//
// Usage: heat TEMPERATURE [ADDRESS]
// Without ADDRESS, a private server does the work.
//
// The plate is the unit square, held at zero around its edge, and starts at 1 everywhere. Its
// conductivity is k = 1 + x sin(40 t) / 2. Backward Euler gives (I + dt K(t)) u' = u.
#include <cmath>

#include "examples/setup.h"

namespace sparsed {
namespace {

constexpr int kSide = 200;
constexpr int kSteps = 20;
constexpr double kSpacing = 1.0 / (kSide + 1);
constexpr double kTimeStep = 1e-4;

// I + dt K(t) has the values of `steady`, plus sin(40 t) times `varying`.
struct Plate {
  HostSparse steady;
  HostDense varying;
};

Plate Discretise() {
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> columns;
  std::vector<double> steady;
  std::vector<double> varying;
  constexpr double kRate = kTimeStep / (kSpacing * kSpacing);
  for (int point = 0; point < kSide * kSide; ++point) {
    const auto add = [&](int column, double steady_value, double varying_value) {
      columns.push_back(column);
      steady.push_back(steady_value);
      varying.push_back(varying_value);
    };
    // Between two neighbours, the conductivity is that of their midpoint.
    const int i = point % kSide;
    const auto at = [&](double shift) { return kRate * (i + 1 + shift) * kSpacing / 2; };
    if (point >= kSide) add(point - kSide, -kRate, -at(0));
    if (i > 0) add(point - 1, -kRate, -at(-0.5));
    add(point, 1 + 4 * kRate, 4 * at(0));
    if (i < kSide - 1) add(point + 1, -kRate, -at(0.5));
    if (point < kSide * (kSide - 1)) add(point + kSide, -kRate, -at(0));
    offsets.push_back(static_cast<int32_t>(columns.size()));
  }
  const Shape entries = {std::ssize(varying)};
  return {{.rows = kSide * kSide,
           .columns = kSide * kSide,
           .offsets = HostArray::From(std::move(offsets)),
           .column_indices = HostArray::From(std::move(columns)),
           .values = HostArray::From(std::move(steady))},
          {entries, HostArray::From(std::move(varying))}};
}

absl::Status Run(const std::string& file, const std::string& address) {
  SPARSED_RETURN_IF_ERROR(formats::CheckWritable(file));
  std::unique_ptr<PrivateServer> server;
  SPARSED_ASSIGN_OR_RETURN(const Client client, ConnectOrStart(address, server));
  const Plate plate = Discretise();
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject steady, client.Upload(plate.steady));
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject varying, client.Upload(plate.varying));
  const HostDense start{{kSide * kSide}, HostArray::From(std::vector(kSide * kSide, 1.0))};
  SPARSED_ASSIGN_OR_RETURN(RemoteObject temperature, client.Upload(start));

  for (int step = 1; step <= kSteps; ++step) {
    BatchBuilder batch;
    const Operand values = batch.Axpby(Number(1), batch.Values(Resident(steady)),
                                       Number(std::sin(40 * step * kTimeStep)), Resident(varying));
    const Operand next =
        batch.Solve(batch.WithValues(Resident(steady), values), Resident(temperature),
                    {.initial_guess = Resident(temperature)});
    batch.RequireSuccess();
    const OutputKey kept = batch.Keep(next);
    const OutputKey heat = batch.Fetch(batch.Sum(next));
    SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
    SPARSED_ASSIGN_OR_RETURN(const double total, NumberOf(results, heat));
    fmt::print("step {:2}: {} iterations, mean temperature {:.6f}\n", step,
               results.StepOf(kept).solve().iterations(), total / (kSide * kSide));
    temperature = results.Kept(kept);
  }

  SPARSED_ASSIGN_OR_RETURN(HostObject last, client.Download(temperature.ref()));
  std::get<HostDense>(last).shape = {kSide, kSide};
  return formats::WriteFile(file, last);
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fmt::print(stderr, "usage: heat TEMPERATURE [ADDRESS]\n");
    return 2;
  }
  return sparsed::ExitStatus("heat", sparsed::Run(argv[1], argc == 3 ? argv[2] : ""));
}
