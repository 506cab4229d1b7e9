// Multiplies a matrix by ones twice: in this process with sparsed::kernels, and on a private server
// through sparsed::client. Both use the CPU, so the results have the same bits.
//
// Usage: linking MATRIX
#include "client/cpp/client.h"
#include "client/cpp/private_server.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/ops/open_device.h"
#include "kernels/ops/spmv.h"

namespace sparsed {
namespace {

absl::StatusOr<HostArray> InProcess(const HostSparse& a, const HostArray& ones) {
  SPARSED_ASSIGN_OR_RETURN(const auto device, OpenDevice({.backend = Backend::kCpu}));
  SPARSED_ASSIGN_OR_RETURN(const auto stream, device->CreateStream());
  RawPattern raw{a.format, a.rows, a.columns};
  SPARSED_ASSIGN_OR_RETURN(raw.offsets, stream->ToDevice(a.offsets));
  SPARSED_ASSIGN_OR_RETURN(raw.row_indices, stream->ToDevice(a.row_indices));
  SPARSED_ASSIGN_OR_RETURN(raw.column_indices, stream->ToDevice(a.column_indices));
  SPARSED_ASSIGN_OR_RETURN(const Assembly csr, Assemble(raw, *stream));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values, stream->ToDevice(a.values));
  SPARSED_ASSIGN_OR_RETURN(values, MapValues(csr.map, values, *stream));

  SPARSED_ASSIGN_OR_RETURN(const auto plan, PlanSpmv(csr.pattern, *stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray x, stream->ToDevice(ones));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray y, stream->Allocate(DType::kF64, a.rows));
  SPARSED_RETURN_IF_ERROR(plan->Multiply({values, x, y, y}, *stream));
  return stream->ToHost(y);
}

absl::StatusOr<HostObject> OnServer(const HostSparse& a, const HostArray& ones) {
  SPARSED_ASSIGN_OR_RETURN(const auto server, PrivateServer::Start({.flags = {"--backend=cpu"}}));
  SPARSED_ASSIGN_OR_RETURN(const Client client, server->Connect());
  SPARSED_ASSIGN_OR_RETURN(const RemoteObject remote, client.Upload(a));
  BatchBuilder batch;
  const OutputKey y =
      batch.Fetch(batch.Spmv(Resident(remote), Inline(HostDense{{a.columns}, ones})));
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
  return results.Fetched(y);
}

absl::Status Run(const std::string& file) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject read, formats::ReadFile(file, {.dtype = DType::kF64}));
  const auto* a = std::get_if<HostSparse>(&read);
  if (a == nullptr) return Invalid("{} must hold a sparse matrix", Escaped(file));
  const HostArray ones = HostArray::From(std::vector<double>(a->columns, 1));
  SPARSED_ASSIGN_OR_RETURN(const HostArray here, InProcess(*a, ones));
  SPARSED_ASSIGN_OR_RETURN(const HostObject there, OnServer(*a, ones));
  if (here.ToDoubles() != ValuesOf(there).ToDoubles()) return Invalid("the products differ");
  fmt::print("both libraries give the same {} sums\n", here.size());
  return absl::OkStatus();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? sparsed::Run(argv[1]) : sparsed::Invalid("usage: linking MATRIX");
  if (!status.ok()) fmt::print(stderr, "linking: {}\n", std::string(status.message()));
  return status.ok() ? 0 : 1;
}
