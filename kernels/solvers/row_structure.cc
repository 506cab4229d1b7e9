#include "kernels/solvers/row_structure.h"

#include "kernels/core/status.h"
#include "kernels/solvers/kernels.h"

namespace sparsed {
namespace {

class BlockDiagonal final : public LinearOperator {
 public:
  BlockDiagonal(std::shared_ptr<const LinearOperator> leading, const RowStructure& rows,
                bool positive)
      : leading_(std::move(leading)),
        kinds_(rows.kinds),
        inverse_diagonal_(positive ? rows.inverse_magnitudes : rows.inverse_diagonal),
        sign_(positive ? 1 : rows.sign) {}

  int64_t rows() const override { return leading_->rows(); }
  int64_t bytes() const override { return leading_->bytes() + inverse_diagonal_.bytes(); }
  bool is_costly() const override { return leading_->is_costly(); }

  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override {
    SPARSED_RETURN_IF_ERROR(leading_->Apply(x, result, width, stream).status());
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(
        stream, CompleteOtherRows(kinds_, inverse_diagonal_, sign_, x, result, width, stream)));
    return DeviceArray();
  }

 private:
  const std::shared_ptr<const LinearOperator> leading_;
  const DeviceArray kinds_;
  const DeviceArray inverse_diagonal_;
  const int sign_;
};

}  // namespace

absl::StatusOr<RowStructure> ClassifyRows(const Csr& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  return SPARSED_DISPATCH(stream, ClassifyRows(a, stream));
}

absl::StatusOr<DeviceArray> MeetIdentityRows(const Csr& a, const RowStructure& rows,
                                             const DeviceArray& b, const DeviceArray& guess,
                                             Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray x, stream.Allocate(b.dtype(), b.size()));
  if (x.empty()) return x;
  SPARSED_RETURN_IF_ERROR(guess.empty() ? stream.Zero(x.data(), x.bytes())
                                        : stream.Copy(x.data(), guess.data(), x.bytes()));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, MeetIdentityRows(a, rows, b, x, stream)));
  return x;
}

absl::StatusOr<DeviceArray> LeadingBlock(const Csr& a, const RowStructure& rows, Stream& stream) {
  if (rows.is_plain()) return a.values;
  return SPARSED_DISPATCH(stream, LeadingBlock(a, rows, stream));
}

std::shared_ptr<const LinearOperator> WithJacobiOnOtherRows(
    std::shared_ptr<const LinearOperator> leading, const RowStructure& rows, bool positive) {
  if (rows.is_plain()) return leading;
  return std::make_shared<BlockDiagonal>(std::move(leading), rows, positive);
}

}  // namespace sparsed
