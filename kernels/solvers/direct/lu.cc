#include "kernels/solvers/direct/lu.h"

// Keeps the specialisation below apart from the Eigen of a program that links this.
#define Eigen SparsedEigen
#define EIGEN_MPL2_ONLY
// Its dense kernels would otherwise block their sums by this host's caches, which changes the bits.
#define EIGEN_NO_CPUID
#include <Eigen/SparseLU>
#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"
#include "kernels/solvers/hash.h"

namespace sparsed::direct {
namespace {

// A diagonal entry is the pivot if it has this share of the largest in its column. Where other
// pivots cost fill, the matching has made it large, and refinement makes up for lost digits.
constexpr double PivotTolerance(const Ordering& ordering) {
  return ordering.allows_any_pivot ? 0.1 : 1e-4;
}
// A scaled matrix whose inverse has a larger norm is singular to the precision of its type.
constexpr double MaxInverseNorm(DType dtype) { return dtype == DType::kF32 ? 1e6 : 1e12; }
// An array of the factor grows by one part in so many when it is full.
constexpr int64_t kGrowthDivisor = 50;

// Of the factorisation that this thread is in. Eigen has no other way out than an exception.
struct Growth {
  void Add(int64_t more) {
    status = checkpoint(bytes += more);
    if (!status.ok()) throw std::bad_alloc();
  }

  Checkpoint checkpoint;
  int64_t bytes = 0;
  absl::Status status;
};
thread_local Growth* growth = nullptr;

}  // namespace
}  // namespace sparsed::direct

// Eigen enlarges a factor's arrays by half, through two copies. This takes small steps in place,
// and passes a checkpoint at each.
template <>
template <typename Vector>
Eigen::Index Eigen::internal::SparseLUImpl<double, int>::expand(Vector& vector, Index& length,
                                                                Index, Index keeps_length,
                                                                Index& expansions) {
  if (expansions > 0 && keeps_length == 0) length += length / sparsed::direct::kGrowthDivisor + 64;
  if (length > INT32_MAX) throw std::bad_alloc();
  sparsed::direct::growth->Add((length - vector.size()) * sizeof(vector[0]));
  vector.conservativeResize(length);
  return 0;
}

namespace sparsed::direct {

class LuFactor::Triangles
    : public Eigen::SparseLU<Eigen::SparseMatrix<double>, Eigen::NaturalOrdering<int>> {
 public:
  // False if a pivot is zero.
  bool Factor(const Columns& b, double tolerance) {
    const auto n = std::ssize(b.offsets) - 1;
    isSymmetric(true);  // Keeps the order that it is given.
    setPivotThreshold(tolerance);
    m_perfv.fillfactor = 1;
    compute(Eigen::Map<const MatrixType>(n, n, std::ssize(b.rows), b.offsets.data(), b.rows.data(),
                                         b.values.data()));
    m_mat = MatrixType(n, n);  // Only its shape is used from here on.
    m_mat.data().squeeze();
    return info() == Eigen::Success;
  }

  // An estimate, from what it does to a random vector.
  double InverseNorm() const {
    Eigen::MatrixXd random(cols(), 1);
    for (Eigen::Index row = 0; row < cols(); ++row) random(row) = Hash31(row, 1) * 0x1p-30 - 1;
    const Eigen::MatrixXd x = solve(random);
    return x.norm();
  }

  int64_t bytes() const {
    return 8 * (m_glu.lusup.size() + m_glu.ucol.size()) +
           4 * (m_glu.lsub.size() + m_glu.usub.size()) + 32 * cols();
  }
};

LuFactor::LuFactor(std::shared_ptr<const Matching> matching,
                   std::shared_ptr<const Ordering> ordering)
    : matching_(std::move(matching)),
      ordering_(std::move(ordering)),
      triangles_(std::make_unique<Triangles>()) {}

LuFactor::~LuFactor() = default;

absl::StatusOr<std::shared_ptr<const LuFactor>> LuFactor::Of(
    const HostMatrix& a, std::shared_ptr<const Matching> matching,
    std::shared_ptr<const Ordering> ordering, Checkpoint checkpoint) {
  const Columns b = Arrange(a, *matching, ordering->place_of);
  const double tolerance = PivotTolerance(*ordering);
  std::shared_ptr<LuFactor> factor(new LuFactor(std::move(matching), std::move(ordering)));
  Growth own{checkpoint};
  const std::unique_ptr<Growth, void (*)(Growth*)> scope(growth = &own,
                                                         [](Growth*) { growth = nullptr; });
  try {
    if (!factor->triangles_->Factor(b, tolerance)) {
      factor->triangles_.reset();
      factor->singularity_ = Singularity::kExact;
    } else if (!(factor->triangles_->InverseNorm() < MaxInverseNorm(a.dtype()))) {
      factor->singularity_ = Singularity::kToWorkingPrecision;
    }
  } catch (const std::bad_alloc&) {
    SPARSED_RETURN_IF_ERROR(own.status);
    return absl::ResourceExhaustedError("the factor outgrows the host's memory, or 2^31 entries");
  }
  return factor;
}

int64_t LuFactor::entries() const {
  return triangles_ == nullptr ? 0 : triangles_->nnzL() + triangles_->nnzU() - rows();
}

int64_t LuFactor::bytes() const { return triangles_ == nullptr ? 0 : triangles_->bytes(); }

template <typename T>
void LuFactor::Solve(std::span<T> vectors, int width) const {
  const Matching& matching = *matching_;
  const std::vector<int32_t>& place_of = ordering_->place_of;
  Eigen::MatrixXd b(rows(), width);
  for (int64_t row = 0; row < rows(); ++row) {
    for (int k = 0; k < width; ++k) {
      b(place_of[row], k) =
          std::ldexp(double{vectors[row * width + k]}, matching.row_exponents[row]);
    }
  }
  const Eigen::MatrixXd x = triangles_->solve(b);
  for (int64_t row = 0; row < rows(); ++row) {
    for (int k = 0; k < width; ++k) {
      vectors[row * width + k] = static_cast<T>(
          std::ldexp(x(place_of[matching.row_of[row]], k), matching.column_exponents[row]));
    }
  }
  for (const int64_t row : matching.unused) std::fill_n(&vectors[row * width], width, 0);
}

absl::StatusOr<DeviceArray> LuFactor::Apply(const DeviceArray& x, const DeviceArray& result,
                                            int width, Stream& stream) const {
  SPARSED_ASSIGN_OR_RETURN(HostArray vectors, stream.ToHost(x));
  VisitReal(x.dtype(), [&]<typename T>(T) { Solve(vectors.As<T>(), width); });
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(result.data(), vectors.data(), vectors.bytes()));
  return DeviceArray();
}

}  // namespace sparsed::direct
