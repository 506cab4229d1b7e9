#include "kernels/solvers/row_structure.h"

#include <cmath>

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

absl::StatusOr<RowStructure> ClassifyRows(const Shard& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.own.pattern));
  SPARSED_ASSIGN_OR_RETURN(const Csr mirror, MirrorBorder(a, stream));
  SPARSED_ASSIGN_OR_RETURN(RowStructure rows,
                           SPARSED_DISPATCH(stream, ClassifyRows(a, mirror, a.halo, stream)));
  struct Part {
    int64_t identity_rows, constraint_rows;
    double column_margin;
    double weight;  // NaN unless they are uniform.
  };
  const Part own{std::exchange(rows.identity_rows, 0), std::exchange(rows.constraint_rows, 0),
                 rows.column_margin, rows.weights.uniform ? rows.weights.first : NAN};
  SPARSED_ASSIGN_OR_RETURN(const std::vector<Part> parts, FromEveryRank(a.ranks(), own));
  for (const Part& part : parts) {
    rows.identity_rows += part.identity_rows;
    rows.constraint_rows += part.constraint_rows;
    rows.column_margin = std::min(rows.column_margin, part.column_margin);
    rows.weights.uniform &= part.weight == own.weight;
  }
  return rows;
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

absl::StatusOr<DeviceArray> LeadingBlock(const Shard& a, const RowStructure& rows, Stream& stream) {
  if (rows.is_plain()) return a.values;
  return SPARSED_DISPATCH(stream, LeadingBlock(a, rows, stream));
}

std::shared_ptr<const LinearOperator> WithJacobiOnOtherRows(
    std::shared_ptr<const LinearOperator> leading, const RowStructure& rows, bool positive) {
  if (rows.is_plain()) return leading;
  return std::make_shared<BlockDiagonal>(std::move(leading), rows, positive);
}

}  // namespace sparsed
