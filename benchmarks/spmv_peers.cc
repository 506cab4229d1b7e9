#include "benchmarks/spmv_peers.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/runtime/vendor/cusparse.h"

namespace sparsed::bench {
namespace {

using cuda::Out;

constexpr int64_t kSliceRows = 32;

struct Peer {
  vendor::SparseDescriptor a;
  vendor::VectorDescriptor x;
  vendor::VectorDescriptor result;
  vendor::MatrixDescriptor wide_x;
  vendor::MatrixDescriptor wide_result;
  DeviceArray offsets;
  DeviceArray indices;
  DeviceArray values;
  DeviceArray scratch;
};

// invoke(function, its last argument) calls one of the three.
absl::StatusOr<Call> Prepare(const std::shared_ptr<Peer>& peer, const auto& invoke,
                             auto buffer_size, auto preprocess, auto multiply, Stream& stream) {
  size_t bytes = 0;
  SPARSED_RETURN_IF_ERROR(invoke(buffer_size, &bytes));
  SPARSED_ASSIGN_OR_RETURN(peer->scratch, stream.AllocateScratch(std::max<size_t>(bytes, 16)));
  SPARSED_RETURN_IF_ERROR(invoke(preprocess, peer->scratch.data()));
  return [=] { return invoke(multiply, peer->scratch.data()); };
}

absl::StatusOr<Call> Preprocess(const std::shared_ptr<Peer>& peer, cusparseSpMVAlg_t algorithm,
                                const DeviceArray& x, const DeviceArray& result, Stream& stream) {
  const DType dtype = x.dtype();
  const cudaDataType type = vendor::ValueType(dtype);
  SPARSED_CUSPARSE_TRY(cusparseCreateDnVec(Out(peer->x), x.size(), x.data(), type));
  SPARSED_CUSPARSE_TRY(cusparseCreateDnVec(Out(peer->result), result.size(), result.data(), type));
  SPARSED_ASSIGN_OR_RETURN(cusparseHandle_t handle, vendor::CusparseOn(stream));
  const auto invoke = [=](auto function, auto last) {
    return vendor::Check(
        function(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, vendor::Scalar(1, dtype).get(),
                 peer->a.get(), peer->x.get(), vendor::Scalar(0, dtype).get(), peer->result.get(),
                 type, algorithm, last),
        "cusparseSpMV");
  };
  return Prepare(peer, invoke, cusparseSpMV_bufferSize, cusparseSpMV_preprocess, cusparseSpMV,
                 stream);
}

absl::StatusOr<Call> Preprocess(const std::shared_ptr<Peer>& peer, cusparseSpMMAlg_t algorithm,
                                const DeviceArray& x, const DeviceArray& result, int64_t width,
                                Stream& stream) {
  const DType dtype = x.dtype();
  const cudaDataType type = vendor::ValueType(dtype);
  for (const auto& [descriptor, array] :
       {std::pair{&peer->wide_x, &x}, std::pair{&peer->wide_result, &result}}) {
    SPARSED_CUSPARSE_TRY(cusparseCreateDnMat(Out(*descriptor), array->size() / width, width, width,
                                             array->data(), type, CUSPARSE_ORDER_ROW));
  }
  SPARSED_ASSIGN_OR_RETURN(cusparseHandle_t handle, vendor::CusparseOn(stream));
  const auto invoke = [=](auto function, auto last) {
    return vendor::Check(
        function(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE,
                 vendor::Scalar(1, dtype).get(), peer->a.get(), peer->wide_x.get(),
                 vendor::Scalar(0, dtype).get(), peer->wide_result.get(), type, algorithm, last),
        "cusparseSpMM");
  };
  return Prepare(peer, invoke, cusparseSpMM_bufferSize, cusparseSpMM_preprocess, cusparseSpMM,
                 stream);
}

absl::StatusOr<std::shared_ptr<Peer>> AsCsr(const CsrPattern& a, const DeviceArray& values) {
  auto peer = std::make_shared<Peer>();
  SPARSED_CUSPARSE_TRY(
      cusparseCreateCsr(Out(peer->a), a.rows, a.columns, a.entries(), a.offsets.data(),
                        a.indices.data(), values.data(), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                        CUSPARSE_INDEX_BASE_ZERO, vendor::ValueType(values.dtype())));
  return peer;
}

// Sliced ELL stores each slice column by column, padded to its longest row.
template <typename T>
absl::StatusOr<DeviceArray> Slice(const DeviceArray& csr_array, std::span<const int32_t> offsets,
                                  const std::vector<int32_t>& slices, T padding, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray from, stream.ToHost(csr_array));
  std::vector<T> to(slices.back(), padding);
  ParallelForEach(std::ssize(offsets) - 1, [&](int64_t row) {
    int64_t at = slices[row / kSliceRows] + row % kSliceRows;
    for (int64_t entry = offsets[row]; entry < offsets[row + 1]; ++entry, at += kSliceRows) {
      to[at] = from.As<T>()[entry];
    }
  });
  return stream.ToDevice(HostArray::From(std::move(to)));
}

// Null if the padding would triple the matrix.
absl::StatusOr<std::shared_ptr<Peer>> AsSlicedEll(const CsrPattern& a, const DeviceArray& values,
                                                  Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray host_offsets, stream.ToHost(a.offsets));
  const std::span offsets = host_offsets.As<int32_t>();
  std::vector<int32_t> slices = {0};
  for (int64_t first = 0; first < a.rows; first += kSliceRows) {
    int32_t longest = 0;
    for (int64_t row = first; row < std::min(first + kSliceRows, a.rows); ++row) {
      longest = std::max(longest, offsets[row + 1] - offsets[row]);
    }
    const int64_t end = slices.back() + longest * kSliceRows;
    if (end > std::min<int64_t>(3 * a.entries(), INT32_MAX)) return nullptr;
    slices.push_back(static_cast<int32_t>(end));
  }

  auto peer = std::make_shared<Peer>();
  SPARSED_ASSIGN_OR_RETURN(peer->offsets, stream.ToDevice(HostArray::From(slices)));
  SPARSED_ASSIGN_OR_RETURN(peer->indices, Slice<int32_t>(a.indices, offsets, slices, -1, stream));
  SPARSED_ASSIGN_OR_RETURN(peer->values, VisitReal(values.dtype(), [&](auto zero) {
                             return Slice(values, offsets, slices, zero, stream);
                           }));
  SPARSED_CUSPARSE_TRY(cusparseCreateSlicedEll(
      Out(peer->a), a.rows, a.columns, a.entries(), slices.back(), kSliceRows, peer->offsets.data(),
      peer->indices.data(), peer->values.data(), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
      CUSPARSE_INDEX_BASE_ZERO, vendor::ValueType(values.dtype())));
  return peer;
}

}  // namespace

absl::StatusOr<std::map<std::string, Call>> SpmvPeers(const CsrPattern& a,
                                                      const DeviceArray& values,
                                                      const DeviceArray& x,
                                                      const DeviceArray& result, Stream& stream) {
  std::map<std::string, Call> calls;
  for (const auto& [name, algorithm] : {std::pair{"csr_alg1", CUSPARSE_SPMV_CSR_ALG1},
                                        std::pair{"csr_alg2", CUSPARSE_SPMV_CSR_ALG2}}) {
    SPARSED_ASSIGN_OR_RETURN(const auto csr, AsCsr(a, values));
    SPARSED_ASSIGN_OR_RETURN(calls[name], Preprocess(csr, algorithm, x, result, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(const auto sell, AsSlicedEll(a, values, stream));
  if (sell != nullptr) {
    SPARSED_ASSIGN_OR_RETURN(calls["sell"],
                             Preprocess(sell, CUSPARSE_SPMV_SELL_ALG1, x, result, stream));
  }
  return calls;
}

absl::StatusOr<std::map<std::string, Call>> SpmmPeers(const CsrPattern& a,
                                                      const DeviceArray& values,
                                                      const DeviceArray& x,
                                                      const DeviceArray& result, int64_t width,
                                                      Stream& stream) {
  std::map<std::string, Call> calls;
  for (const auto& [name, algorithm] : {std::pair{"csr_alg1", CUSPARSE_SPMM_CSR_ALG1},
                                        std::pair{"csr_alg2", CUSPARSE_SPMM_CSR_ALG2},
                                        std::pair{"csr_alg3", CUSPARSE_SPMM_CSR_ALG3}}) {
    SPARSED_ASSIGN_OR_RETURN(const auto csr, AsCsr(a, values));
    SPARSED_ASSIGN_OR_RETURN(calls[name], Preprocess(csr, algorithm, x, result, width, stream));
  }
  return calls;
}

}  // namespace sparsed::bench
