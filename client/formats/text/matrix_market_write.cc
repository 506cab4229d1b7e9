#include <string>

#include "client/formats/entries.h"
#include "client/formats/text/line_writer.h"
#include "client/formats/text/matrix_market.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

absl::Status Write(const HostSparse& matrix, Sink& sink) {
  SPARSED_RETURN_IF_ERROR(
      sink.Write(fmt::format("%%MatrixMarket matrix coordinate real general\n{} {} {}\n",
                             matrix.rows, matrix.columns, matrix.values.size())));
  return WriteItems(sink, matrix.values.size(), [&](int64_t begin, int64_t end, std::string& text) {
    ForEachEntry(matrix, begin, end, [&](int64_t entry, int64_t row, int64_t column) {
      AppendInteger(row + 1, text);
      text += ' ';
      AppendInteger(column + 1, text);
      text += ' ';
      AppendElement(matrix.values, entry, text);
      text += '\n';
    });
  });
}

absl::Status Write(const HostDense& array, Sink& sink) {
  SPARSED_ASSIGN_OR_RETURN(const Extents extents, ExtentsInText(array));
  SPARSED_RETURN_IF_ERROR(CheckDimensions(extents.rows, extents.columns));
  SPARSED_RETURN_IF_ERROR(sink.Write(fmt::format(
      "%%MatrixMarket matrix array {} general\n{} {}\n",
      IsFloatingPoint(array.values.dtype()) ? "real" : "integer", extents.rows, extents.columns)));
  return WriteItems(sink, array.values.size(), [&](int64_t begin, int64_t end, std::string& text) {
    for (int64_t i = begin; i < end; ++i) {
      AppendElement(array.values, i % extents.rows * extents.columns + i / extents.rows, text);
      text += '\n';
    }
  });
}

}  // namespace

absl::Status WriteMatrixMarket(const HostObject& object, Sink& sink) {
  return std::visit([&](const auto& held) { return Write(held, sink); }, object);
}

}  // namespace sparsed::formats
