// Usage: doomed_client ADDRESS host|gpu
// Passes x = 1 and y = A * x through a region, for the 9 x 9 matrix named "A", and prints y. Then
// it holds one of everything that a session can own, and runs an endless batch until it is killed.
#include <cstring>

#include "client/cpp/client.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

#ifdef SPARSED_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace sparsed {
namespace {

constexpr int64_t kOrder = 9;
constexpr int64_t kBytes = kOrder * sizeof(double);

// Copies between the region's start and `numbers`.
absl::Status Exchange(const RemoteRegion& region, std::vector<double>& numbers, bool to_region) {
  void* start = region.bytes().data();
  if (start != nullptr) {
    std::memcpy(to_region ? start : numbers.data(), to_region ? numbers.data() : start, kBytes);
    return absl::OkStatus();
  }
#ifdef SPARSED_WITH_CUDA
  static void* opened = nullptr;
  cudaIpcMemHandle_t handle;
  region.cuda_ipc_handle().copy(handle.reserved, sizeof(handle.reserved));
  if (opened == nullptr) cudaIpcOpenMemHandle(&opened, handle, cudaIpcMemLazyEnablePeerAccess);
  cudaMemcpy(to_region ? opened : numbers.data(), to_region ? numbers.data() : opened, kBytes,
             cudaMemcpyDefault);
  cudaDeviceSynchronize();
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? absl::OkStatus() : absl::InternalError(cudaGetErrorString(error));
#else
  return absl::UnimplementedError("this build has no CUDA");
#endif
}

absl::Status Run(const std::string& address, v1::RegionKind kind) {
  SPARSED_ASSIGN_OR_RETURN(const Client client,
                           Client::Connect(address, {.lease = std::chrono::seconds(2)}));
  SPARSED_ASSIGN_OR_RETURN(const RemoteRegion region, client.CreateRegion(kBytes, kind));
  std::vector<double> numbers(kOrder, 1);
  SPARSED_RETURN_IF_ERROR(Exchange(region, numbers, true));
  const Operand x = InRegion(region, 0, DType::kF64, {kOrder});
  BatchBuilder batch;
  const Operand y = batch.Spmv(Named("A"), x);
  batch.WriteTo(y, region.Slice(0, kBytes));
  batch.Keep(y);
  SPARSED_ASSIGN_OR_RETURN(const PreparedBatch prepared, client.Prepare(batch));
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(RequestFor(prepared)));
  SPARSED_RETURN_IF_ERROR(Exchange(region, numbers, false));
  fmt::print("{}\n", numbers);
  std::fflush(stdout);

  BatchBuilder endless;
  endless.Keep(endless.Transpose(Named("A")), "never");
  endless.Repeat(INT32_MAX, [&](LoopBuilder&) { endless.Spmv(Named("A"), x); });
  return client.Execute(endless).status();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const auto kind = std::string_view(argv[2]) == "gpu" ? sparsed::v1::REGION_KIND_GPU
                                                       : sparsed::v1::REGION_KIND_HOST;
  fmt::print(stderr, "{}\n", sparsed::Run(argv[1], kind).ToString());
  return 1;
}
