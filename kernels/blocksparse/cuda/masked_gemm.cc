#include "kernels/blocksparse/cuda/masked_gemm.h"

#include "kernels/blocksparse/cuda/parts.h"
#include "kernels/blocksparse/kernels.h"
#include "kernels/runtime/cuda/stream.h"
#include "kernels/runtime/vendor/cublas.h"
#include "kernels/runtime/vendor/data_type.h"

namespace sparsed::cuda {
namespace {

// A row-major matrix, or the transpose of one.
struct Factor {
  const DeviceArray& array;
  bool transpose;
};

// to = left * right, which is rows x columns and row-major.
absl::Status Multiply(const Factor& left, const Factor& right, int64_t rows, int64_t columns,
                      bool allow_tf32, const DeviceArray& to, Stream& stream) {
  const int64_t depth = left.array.size() / rows;
  const cudaDataType type = vendor::ValueType(left.array.dtype());
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  if (type == CUDA_R_32F) {
    // The pedantic type rules out TF32 and emulation, whatever the environment asks for.
    compute = allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_PEDANTIC;
  }
  const float one = 1;
  const float zero = 0;
  SPARSED_ASSIGN_OR_RETURN(const vendor::Cublas cublas, vendor::CublasOn(stream));
  if (depth % kCublasSplitDepth != 0) {  // Without a workspace it splits none.
    SPARSED_CUBLAS_TRY(vendor::cublasSetWorkspace(cublas.handle, cublas.workspace.data(), 0));
  }
  // A row-major matrix is its transpose in column-major, so the factors change places.
  return vendor::Check(
      vendor::cublasGemmEx(cublas.handle, right.transpose ? CUBLAS_OP_T : CUBLAS_OP_N,
                           left.transpose ? CUBLAS_OP_T : CUBLAS_OP_N, columns, rows, depth, &one,
                           right.array.data(), type, right.transpose ? depth : columns,
                           left.array.data(), type, left.transpose ? rows : depth, &zero, to.data(),
                           vendor::ValueType(to.dtype()), columns, compute, CUBLAS_GEMM_DEFAULT),
      "cublasGemmEx");
}

}  // namespace

absl::Status DenseProduct(const BsrPattern& pattern, const DeviceArray& dense_weight,
                          const BsmmOperands& operands, const DeviceArray& to, Stream& stream) {
  const int64_t outputs = operands.transpose ? pattern.columns : pattern.rows;
  if (operands.features == FeatureAxis::kRows) {
    return Multiply({dense_weight, operands.transpose}, {operands.x, false}, outputs,
                    operands.samples, operands.allow_tf32, to, stream);
  }
  return Multiply({operands.x, false}, {dense_weight, !operands.transpose}, operands.samples,
                  outputs, operands.allow_tf32, to, stream);
}

absl::Status DenseGradient(const BsrPattern& pattern, const SddmmOperands& operands,
                           const DeviceArray& to, Stream& stream) {
  const bool rows = operands.features == FeatureAxis::kRows;
  return Multiply({operands.dy, !rows}, {operands.x, rows}, pattern.rows, pattern.columns,
                  operands.allow_tf32, to, stream);
}

// The sums stay in f32 until the epilogue. Given a narrower result, cuBLAS may round partial sums.
absl::Status MaskedBsmm(const BsrPattern& pattern, const BsmmOperands& operands, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray weight,
                           stream.Allocate(operands.x.dtype(), pattern.rows * pattern.columns));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray sums,
                           stream.Allocate(DType::kF32, operands.result.size()));
  SPARSED_RETURN_IF_ERROR(CopyToDense({pattern, operands.values}, weight, stream));
  SPARSED_RETURN_IF_ERROR(DenseProduct(pattern, weight, operands, sums, stream));
  Epilogue epilogue(operands);
  epilogue.needs_repair = &AsCuda(stream).workspace()->needs_repair;
  return FinishParts(sums, epilogue, /*overlap=*/false, stream);
}

absl::Status MaskedSddmm(const BsrPattern& pattern, const SddmmOperands& operands, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray sums,
                           stream.Allocate(DType::kF32, pattern.rows * pattern.columns));
  SPARSED_RETURN_IF_ERROR(DenseGradient(pattern, operands, sums, stream));
  return KeepBlocks(sums, {pattern, operands.result}, stream);
}

}  // namespace sparsed::cuda
