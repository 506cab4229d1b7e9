#include <string>

#include "client/formats/text/line_writer.h"
#include "client/formats/text/table.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// Whether the first row would read 0, 1, 2 and so on, like the column labels of pandas.
bool FirstRowCounts(const HostArray& values, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    std::string text;
    AppendElement(values, column, text);
    if (text != std::to_string(column)) return false;
  }
  return true;
}

}  // namespace

absl::Status WriteTable(const HostDense& array, TableKind kind, Sink& sink) {
  SPARSED_ASSIGN_OR_RETURN(const Extents extents, ExtentsInText(array));
  if (array.values.size() == 0) {
    return Invalid("rows of text cannot hold the empty shape {}; write a .npy file instead",
                   FormatShape(array.shape));
  }
  const char separator = kind == TableKind::kCsv ? ',' : kind == TableKind::kTsv ? '\t' : ' ';
  const bool doubted = kind != TableKind::kTxt || extents.columns > 2;
  // Integers in later rows already tell the reader that the first row of a .txt file is data.
  const bool plain = kind == TableKind::kTxt && !IsFloatingPoint(array.values.dtype());
  const bool mark_as_data = doubted && !plain && FirstRowCounts(array.values, extents.columns);
  return WriteItems(sink, array.values.size(), [&](int64_t begin, int64_t end, std::string& text) {
    for (int64_t i = begin; i < end; ++i) {
      AppendElement(array.values, i, text);
      if (i == 0 && mark_as_data) text += ".0";
      text += (i + 1) % extents.columns == 0 ? '\n' : separator;
    }
  });
}

}  // namespace sparsed::formats
