// One dense product through cuBLASLt, which lists its kernels so that a peer can try each.
#pragma once

#include <cublasLt.h>

#include <vector>

#include "kernels/runtime/cuda/stream.h"
#include "kernels/runtime/vendor/cublas.h"
#include "kernels/runtime/vendor/data_type.h"

namespace sparsed::bench {

// result = op(left) * op(right), summed in f32. All are row-major.
struct LtShape {
  DType dtype;
  int64_t rows, columns, depth;
  bool transpose_left, transpose_right;
};

class LtProduct {
 public:
  static absl::StatusOr<LtProduct> Create(const LtShape& shape, Stream& stream) {
    LtProduct product;
    SPARSED_RETURN_IF_ERROR(product.Describe(shape));
    SPARSED_RETURN_IF_ERROR(product.FindKernels());
    SPARSED_ASSIGN_OR_RETURN(product.workspace_, stream.AllocateScratch(kWorkspaceBytes));
    return product;
  }

  // The first is the one that cuBLAS would choose.
  int kernels() const { return static_cast<int>(kernels_.size()); }

  // A row-major matrix is its transpose in column-major, so the factors change places.
  absl::Status Run(int kernel, const DeviceArray& left, const DeviceArray& right,
                   const DeviceArray& result, Stream& stream) const {
    const float one = 1;
    const float zero = 0;
    return vendor::Check(
        cublasLtMatmul(handle_.get(), product_.get(), &one, right.data(), right_.get(), left.data(),
                       left_.get(), &zero, result.data(), result_.get(), result.data(),
                       result_.get(), &kernels_[kernel].algo, workspace_.data(), kWorkspaceBytes,
                       cuda::Native(stream)),
        "cublasLtMatmul");
  }

 private:
  static constexpr int kMaxKernels = 8;
  static constexpr size_t kWorkspaceBytes = 32 << 20;  // What its manual asks for on Hopper.

  using Layout = cuda::Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  absl::Status Describe(const LtShape& shape) {
    SPARSED_CUBLAS_TRY(cublasLtCreate(cuda::Out(handle_)));
    SPARSED_CUBLAS_TRY(
        cublasLtMatmulDescCreate(cuda::Out(product_), CUBLAS_COMPUTE_32F, CUDA_R_32F));
    for (const auto& [attribute, transpose] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, shape.transpose_right),
          {CUBLASLT_MATMUL_DESC_TRANSB, shape.transpose_left}}) {
      const cublasOperation_t operation = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
      SPARSED_CUBLAS_TRY(
          cublasLtMatmulDescSetAttribute(product_.get(), attribute, &operation, sizeof(operation)));
    }
    const auto lay_out = [&](Layout& layout, int64_t rows, int64_t columns, bool transpose) {
      if (transpose) std::swap(rows, columns);
      return cublasLtMatrixLayoutCreate(cuda::Out(layout), vendor::ValueType(shape.dtype), columns,
                                        rows, columns);
    };
    SPARSED_CUBLAS_TRY(lay_out(left_, shape.rows, shape.depth, shape.transpose_left));
    SPARSED_CUBLAS_TRY(lay_out(right_, shape.depth, shape.columns, shape.transpose_right));
    SPARSED_CUBLAS_TRY(lay_out(result_, shape.rows, shape.columns, false));
    return absl::OkStatus();
  }

  absl::Status FindKernels() {
    cuda::Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
    SPARSED_CUBLAS_TRY(cublasLtMatmulPreferenceCreate(cuda::Out(preference)));
    SPARSED_CUBLAS_TRY(cublasLtMatmulPreferenceSetAttribute(
        preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
        sizeof(kWorkspaceBytes)));
    kernels_.resize(kMaxKernels);
    int found = 0;
    SPARSED_CUBLAS_TRY(cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), product_.get(), right_.get(), left_.get(), result_.get(), result_.get(),
        preference.get(), kMaxKernels, kernels_.data(), &found));
    kernels_.resize(found);
    return found > 0 ? absl::OkStatus() : absl::InternalError("cuBLASLt offers no kernel");
  }

  cuda::Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  cuda::Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  Layout left_;
  Layout right_;
  Layout result_;
  std::vector<cublasLtMatmulHeuristicResult_t> kernels_;
  DeviceArray workspace_;
};

}  // namespace sparsed::bench
