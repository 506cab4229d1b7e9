// Fused passes over the vectors of an iterative method, for the files of a portable folder.
//
// A pass works on several columns at once, each with a state of its own on the device: the method's
// scalars. It updates vectors, adds up dot products and decides from them, with no wait for the
// host. It is a struct that derives from VectorPass<kSums>, and has:
//   v.columns.width, v.states          the columns, and an array of their states
//   Load(row, column)                  reads what the row needs
//   Apply(row, column, state, loaded)  writes the row, and returns its kSums terms
//   Finish(column, state&, totals)     changes the state; only if kSums is not zero
#pragma once

#include "kernels/primitives/portable.h"
#include "kernels/runtime/communicator.h"

#ifdef __CUDACC__
#include "kernels/primitives/cuda/vector_pass.cuh"
#else
#include "kernels/primitives/cpu/vector_pass.h"
#endif

namespace sparsed::SPARSED_BACKEND {

// What a pass does unless it says otherwise.
template <int kCount>
struct VectorPass {
  static constexpr int kSums = kCount;
  // Whether a GPU starts from the last rows, which the pass before has left in its cache.
  static constexpr bool kBackward = false;
  // Whether the pass visits the rows of a column in this state. Finish is called in any case.
  template <typename State>
  SPARSED_HOST_DEVICE bool Takes(const State&) const {
    return true;
  }
};

template <typename Pass>
absl::Status FinishPass(const Pass& pass, const Totals<Pass::kSums>* totals, Stream& stream) {
  return ForEach(
      pass.v.columns.width, stream, SPARSED_LAMBDA(int64_t column) {
        pass.Finish(static_cast<int>(column), pass.v.states[column], totals[column]);
      });
}

// Queues the pass over `rows` rows. Its terms are added in an order that the shape alone fixes.
// With a `communicator` the rows are this rank's share, and Finish gets the totals of all the
// ranks.
template <typename Pass>
absl::Status RunPass(int64_t rows, const Pass& pass, Communicator* communicator, Stream& stream) {
  if constexpr (Pass::kSums > 0) {
    if (communicator != nullptr) {
      SPARSED_ASSIGN_OR_RETURN(const DeviceArray array,
                               stream.Allocate(DType::kF64, pass.v.columns.width * Pass::kSums));
      auto* totals = array.data<Totals<Pass::kSums>>();
      SPARSED_RETURN_IF_ERROR(RunLocalPass(rows, pass, totals, stream));
      SPARSED_RETURN_IF_ERROR(communicator->AllReduce(array, stream));
      return FinishPass(pass, totals, stream);
    }
  }
  return RunLocalPass(rows, pass, nullptr, stream);
}

// A 2-norm in one pass, without overflow or underflow: small, middling and large numbers have a sum
// of squares each (Blue, ACM TOMS 1978).
inline constexpr double kEnlarge = 0x1p600;

// The terms of one norm for each of the values.
template <typename... Values>
SPARSED_HOST_DEVICE Totals<3 * sizeof...(Values)> SquaresOf(Values... values) {
  Totals<3 * sizeof...(Values)> terms{};
  int at = 0;
  for (const double value : {static_cast<double>(values)...}) {
    const bool small = std::fabs(value) < 0x1p-480;
    const bool large = std::fabs(value) > 0x1p480;
    const double scaled = value * (small ? kEnlarge : large ? 1 / kEnlarge : 1);
    terms[at++] = small ? scaled * scaled : 0;
    terms[at++] = small || large ? 0 : scaled * scaled;
    terms[at++] = large ? scaled * scaled : 0;
  }
  return terms;
}

template <size_t kCount>
SPARSED_HOST_DEVICE double NormOf(const std::array<double, kCount>& sums, int norm) {
  const double* squares = &sums[3 * norm];
  if (squares[0] == 0 && squares[2] == 0) return sqrt(squares[1]);
  return hypot(hypot(sqrt(squares[0]) / kEnlarge, sqrt(squares[1])), sqrt(squares[2]) * kEnlarge);
}

}  // namespace sparsed::SPARSED_BACKEND
