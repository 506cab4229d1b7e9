// Kernels that move the elements of dense arrays. Most need only the elements' size.
#include "kernels/dense/kernels.h"
#include "kernels/primitives/balanced_rows.h"
#include "kernels/primitives/marks.h"
#include "kernels/primitives/ordered_key.h"
#include "kernels/sparse/take.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename Word>
absl::Status GatherAs(const Word* x, AxisSplit axis, const Indices& indices, const Indices* columns,
                      Word* result, Stream& stream) {
  const IndicesView first(indices);
  const IndicesView second(columns != nullptr ? *columns : Indices::Range(0, indices.count, 0));
  const int64_t stride = columns != nullptr ? columns->extent : 1;
  const int64_t count = indices.count;
  return ForEach(
      axis.outer * count * axis.inner, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t line = axis.inner == 1 ? at : at / axis.inner;
        const int64_t outer = axis.outer == 1 ? 0 : line / count;
        const int64_t i = line - outer * count;
        const int64_t from = outer * axis.length + first[i] * stride + second[i];
        result[at] = x[from * axis.inner + at - line * axis.inner];
      });
}

// Each element of a scatter's result as a row, whose entries are the values that fall on it.
struct Addends {
  SPARSED_HOST_DEVICE int64_t Offset(int64_t element) const {
    const int64_t index = element / width;
    const int64_t column = element - index * width;
    if (column == 0) return starts[index] * width;
    return starts[index] * width + column * (starts[index + 1] - starts[index]);
  }
  int64_t entries() const { return total; }

  int64_t rows;
  const int64_t* starts;  // Of each index among the sorted ones.
  int64_t width;
  int64_t total;
};

// Unsigned, so that integers wrap around.
template <typename T>
using TotalOf = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

template <typename T>
absl::Status SumAddends(const Addends& a, const T* values, const int64_t* positions, T* result,
                        Stream& stream) {
  const auto term = SPARSED_LAMBDA(int64_t element, int64_t entry)->TotalOf<T> {
    const int64_t sorted = a.starts[element / a.width] + entry - a.Offset(element);
    return static_cast<TotalOf<T>>(values[positions[sorted] * a.width + element % a.width]);
  };
  return ReduceRowsBalanced<TotalOf<T>>(
      a, stream, term, Plus(),
      SPARSED_LAMBDA(int64_t element, TotalOf<T> sum) { result[element] = static_cast<T>(sum); });
}

template <typename Word>
absl::Status CopyColumnsAs(const Word* x, int64_t count, int64_t width, int64_t result_width,
                           Word* result, Stream& stream) {
  return ForEach(
      count, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t row = at < width ? 0 : at / width;
        result[at + row * (result_width - width)] = x[at];
      });
}

}  // namespace

absl::Status Gather(const DeviceArray& x, const AxisSplit& axis, const Indices& indices,
                    const Indices* columns, const DeviceArray& result, Stream& stream) {
  return VisitDType(x.dtype(), [&]<typename T>(T) {
    return GatherAs(x.data<const WordOf<T>>(), axis, indices, columns, result.data<WordOf<T>>(),
                    stream);
  });
}

// A stable sort brings the values of each index together, so no sum needs atomics.
absl::Status Scatter(const DeviceArray& values, int64_t width, const Indices& indices,
                     const DeviceArray& result, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const Pairs sorted, SPARSED_BACKEND::SortIndices(indices, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.Allocate(DType::kI64, indices.extent + 1));
  int64_t* starts = memory.data<int64_t>();
  const int64_t* keys = sorted.keys.data<int64_t>();
  const int64_t count = indices.count;
  SPARSED_RETURN_IF_ERROR(ForEach(
      memory.size(), stream, SPARSED_LAMBDA(int64_t index) {
        starts[index] = PartitionPoint(count, [&](int64_t i) { return keys[i] < index; });
      }));
  return VisitOneOf<float, double, int64_t>(values.dtype(), [&]<typename T>(T) {
    return SumAddends<T>({result.size(), starts, width, values.size()}, values.data<T>(),
                         sorted.values.data<int64_t>(), result.data<T>(), stream);
  });
}

absl::Status CopyColumns(const DeviceArray& x, int64_t width, int64_t first, int64_t result_width,
                         const DeviceArray& result, Stream& stream) {
  return VisitDType(x.dtype(), [&]<typename T>(T) {
    return CopyColumnsAs(x.data<const WordOf<T>>(), x.size(), width, result_width,
                         result.data<WordOf<T>>() + first, stream);
  });
}

absl::StatusOr<DeviceArray> FindTrue(const DeviceArray& mask, Stream& stream) {
  const Bool* truths = mask.data<Bool>();
  const auto is_true = SPARSED_LAMBDA(int64_t i)->bool { return static_cast<bool>(truths[i]); };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks marks, Mark(mask.size(), memory, stream, is_true));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, marks.Count(stream));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(IndexTypeFor(mask.size()), count));
  const OffsetsView places(result);
  SPARSED_RETURN_IF_ERROR(ForEach(
      mask.size(), stream, SPARSED_LAMBDA(int64_t i) {
        if (marks.Has(i)) places.Set(marks.Before(i), i);
      }));
  return result;
}

}  // namespace sparsed::SPARSED_BACKEND
