// The contracts are in kernels/ops: dense.h, sparse.h, spgemm.h and linear_system.h. The caller
// allocates `result`.

absl::Status Map(Function function, std::span<const MapOperand> operands, DType dtype,
                 const Extents& extents, const DeviceArray& result, Stream& stream);
absl::Status Cast(const DeviceArray& x, const DeviceArray& result, Stream& stream);
absl::Status GatherRows(const DeviceArray& x, const DeviceArray& indices, const DeviceArray& result,
                        Stream& stream);
absl::StatusOr<DeviceArray> FindTrue(const DeviceArray& mask, Stream& stream);
absl::Status Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                    const ReducedAxis& axis, const DeviceArray& result, Stream& stream);
// Adds to `overflows`, an i64 or empty, the number of sums that do not fit the result's type.
absl::Status SumIntegers(const DeviceArray& x, const ReducedAxis& axis, const DeviceArray& result,
                         const DeviceArray& overflows, Stream& stream);

absl::StatusOr<Csr> Add(double alpha, const Csr& a, double beta, const Csr& b, Stream& stream);
absl::StatusOr<Csr> Select(const Csr& a, const Selection& selection, Stream& stream);
absl::StatusOr<int64_t> FindDifferentRow(const CsrPattern& a, const CsrPattern& b, Stream& stream);
absl::Status DiagonalBlocks(const Csr& a, int64_t block_size, const DeviceArray& result,
                            Stream& stream);
absl::Status CountEntries(const BsrPattern& a, int64_t rows, int64_t columns,
                          const DeviceArray& result, Stream& stream);
absl::StatusOr<double> CountMaskedProducts(const CsrPattern& a, const CsrPattern& b,
                                           const CsrPattern& mask, Stream& stream);
// Fills Preconditioner::weights, negative where the diagonal entry is no good pivot.
absl::StatusOr<DiagonalSummary> WeighRows(const Csr& a, const DeviceArray& weights, Stream& stream);
// Puts a one on the diagonal of the blocks in each row whose weight is zero.
absl::Status FillEmptyRows(const DeviceArray& blocks, int block_size, const DeviceArray& weights,
                           Stream& stream);
// `result` gets an Asymmetry, which lies on the diagonal if there is none.
absl::Status FindAsymmetry(const Csr& a, const DeviceArray& result, Stream& stream);
