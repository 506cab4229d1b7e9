#include <cmath>
#include <utility>
#include <vector>

#include "client/formats/file.h"
#include "client/formats/io/growing_array.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/matrix_market.h"
#include "client/formats/text/matrix_market_header.h"
#include "client/formats/text/number.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Header = MatrixMarketHeader;
using Symmetry = MatrixMarketHeader::Symmetry;

// Bits for the sides of the diagonal on which a symmetric file has entries.
constexpr int kLower = 1;
constexpr int kUpper = 2;

std::string_view LineForm(const Header& header) {
  if (!header.coordinate) return "value";
  if (header.vector) return header.pattern ? "row" : "row value";
  return header.pattern ? "row column" : "row column value";
}

// Parses the entries of one piece of the file.
struct Part {
  absl::Status ParseLine(const char*& cursor, const char* end) {
    cursor = SkipBlanks(cursor);
    if (*cursor != '\n' && *cursor != '%') {
      if (entries == room) {
        return Invalid("there are more than the {} entries that line {} declares", header.entries,
                       header.size_line);
      }
      ++entries;
      SPARSED_RETURN_IF_ERROR(ParseEntry(cursor, end));
      if (*cursor != '\n') {
        if (const std::string_view extra = NextWord(cursor); !extra.empty()) {
          return Invalid("expected only \"{}\", but {} follows", LineForm(header), Quoted(extra));
        }
      }
    }
    while (*cursor++ != '\n') {
    }
    return absl::OkStatus();
  }

  absl::Status ParseEntry(const char*& cursor, const char* end) {
    int32_t row = 0;
    int32_t column = 0;
    double value = 1;
    if (header.coordinate) {
      if (!ScanIndex(cursor, header.rows, row)) {
        SPARSED_RETURN_IF_ERROR(ParseIndex(cursor, "row", header.rows, row));
      }
      if (!header.vector && !ScanIndex(cursor, header.columns, column)) {
        SPARSED_RETURN_IF_ERROR(ParseIndex(cursor, "column", header.columns, column));
      }
    }
    if (!header.pattern) {
      const char* const after = ScanNumber(cursor, end, value);
      if (after != nullptr && (*after == '\n' || IsBlank(*after)) && !MayBeRounded(value)) {
        cursor = SkipBlanks(after);
      } else {
        SPARSED_RETURN_IF_ERROR(ParseValue(cursor, value));
      }
    }
    values.push_back(value);
    if (!header.coordinate) return absl::OkStatus();
    rows.push_back(row);
    columns.push_back(column);
    return header.symmetry == Symmetry::kGeneral ? absl::OkStatus() : Mirror(row, column, value);
  }

  absl::Status Mirror(int32_t row, int32_t column, double value) {
    const bool skew = header.symmetry == Symmetry::kSkew;
    if (row == column) {
      if (!skew || value == 0) return absl::OkStatus();
      return Invalid("a skew-symmetric matrix has zeros on its diagonal, not {}", value);
    }
    triangles |= row > column ? kLower : kUpper;
    if (triangles == (kLower | kUpper)) {
      return Invalid(
          "a file with symmetry lists one triangle, but entry ({}, {}) is in the other; if the "
          "file lists the whole matrix, write \"general\" in its banner",
          row + 1, column + 1);
    }
    rows.push_back(column);
    columns.push_back(row);
    values.push_back(skew ? -value : value);
    return absl::OkStatus();
  }

  // The quick path, for plain digits that are in range. Leaves anything else to ParseIndex.
  static bool ScanIndex(const char*& cursor, int64_t extent, int32_t& index) {
    const char* digit = cursor;
    int64_t number = 0;
    for (; *digit >= '0' && *digit <= '9' && number <= extent; ++digit) {
      number = number * 10 + (*digit - '0');
    }
    if (number < 1 || number > extent || (!IsBlank(*digit) && *digit != '\n')) return false;
    index = static_cast<int32_t>(number - 1);
    cursor = SkipBlanks(digit);
    return true;
  }

  absl::Status ParseIndex(const char*& cursor, std::string_view axis, int64_t extent,
                          int32_t& index) const {
    const std::string_view word = NextWord(cursor);
    if (word.empty()) return Missing(axis);
    const std::optional<int64_t> number = ParseWholeNumber(word);
    if (!number) return Invalid("{} is not a {} index", Quoted(word), axis);
    if (*number < 1 || *number > extent) {
      return Invalid("{} index {} is out of range: {}s count from 1 to {}", axis, *number, axis,
                     extent);
    }
    index = static_cast<int32_t>(*number - 1);
    cursor = SkipBlanks(cursor);
    return absl::OkStatus();
  }

  absl::Status ParseValue(const char*& cursor, double& value) const {
    const std::string_view word = NextWord(cursor);
    if (word.empty()) return Missing("value");
    const std::optional<double> number = ParseNumber(word);
    if (!number) return Invalid("{}", WhyNotANumber(word));
    value = *number;
    if (MayBeRounded(value) && word.find_first_not_of("+-0123456789") == word.npos &&
        !word.ends_with(fmt::format("{:.0f}", std::fabs(value)))) {
      return Invalid("f64 cannot hold the integer {} exactly", Quoted(word));
    }
    return absl::OkStatus();
  }

  bool MayBeRounded(double value) const { return header.integer && std::fabs(value) >= 0x1p53; }

  absl::Status Missing(std::string_view what) const {
    return Invalid("expected \"{}\", but the {} is missing", LineForm(header), what);
  }

  Header header;
  int64_t room = 0;  // How many more entries the header allows.
  int triangles = 0;
  int64_t entries = 0;  // Not counting mirrored ones.
  std::vector<int32_t> rows;
  std::vector<int32_t> columns;
  std::vector<double> values;
};

struct Collector {
  Part NewPart(Part used) const {
    return {.header = header,
            .room = header.entries - entries,
            .triangles = triangles,
            .rows = Recycle(used.rows),
            .columns = Recycle(used.columns),
            .values = Recycle(used.values)};
  }

  bool Agrees(const Part& part) const {
    return part.entries <= header.entries - entries &&
           (triangles | part.triangles) != (kLower | kUpper);
  }

  absl::Status Take(const Part& part, int64_t /*line*/) {
    entries += part.entries;
    triangles |= part.triangles;
    SPARSED_RETURN_IF_ERROR(rows.Append(part.rows));
    SPARSED_RETURN_IF_ERROR(columns.Append(part.columns));
    return values.Append(part.values);
  }

  Header header;
  int64_t entries = 0;
  int triangles = 0;
  GrowingArray rows;
  GrowingArray columns;
  GrowingArray values;
};

// An array lists its columns in turn: with symmetry, each from the diagonal or from just below it.
absl::StatusOr<HostArray> ToRowMajor(const Header& header, const HostArray& listed) {
  const int64_t rows = header.rows;
  const int64_t columns = header.columns;
  if (header.symmetry == Symmetry::kGeneral && std::min(rows, columns) <= 1) return listed;
  SPARSED_ASSIGN_OR_RETURN(HostArray result, HostArray::Allocate(DType::kF64, rows * columns));
  const auto from = listed.As<double>();
  const auto element = [&](int64_t row, int64_t column) {
    if (header.symmetry == Symmetry::kGeneral) return from[column * rows + row];
    const bool skew = header.symmetry == Symmetry::kSkew;
    if (skew && row == column) return 0.0;
    const int64_t j = std::min(row, column);
    const int64_t i = std::max(row, column) - (skew ? 1 : 0);
    const double value = from[j * (rows - (skew ? 1 : 0)) - j * (j + 1) / 2 + i];
    return skew && row < column ? -value : value;
  };
  ParallelForEach(result.size(),
                  [&](int64_t i) { result.As<double>()[i] = element(i / columns, i % columns); });
  return result;
}

}  // namespace

absl::StatusOr<HostObject> ReadMatrixMarket(Source& source) {
  LineReader reader(source);
  SPARSED_ASSIGN_OR_RETURN(const Header header, ReadMatrixMarketHeader(reader));
  Collector collector{header};
  SPARSED_RETURN_IF_ERROR(ParseRemainingLines(reader, collector));
  if (collector.entries < header.entries) {
    return Invalid("the file is cut short: line {} declares {} entries, but {} follow",
                   header.size_line, header.entries, collector.entries);
  }

  HostDense array{{header.rows, header.columns}, std::move(collector.values).Finish(DType::kF64)};
  if (header.coordinate) {
    HostSparse matrix{.format = SparseFormat::kCoo,
                      .rows = header.rows,
                      .columns = header.columns,
                      .row_indices = std::move(collector.rows).Finish(DType::kI32),
                      .column_indices = std::move(collector.columns).Finish(DType::kI32),
                      .values = array.values};
    if (!header.vector) return matrix;
    SPARSED_ASSIGN_OR_RETURN(array, ToDense(matrix));
  } else {
    SPARSED_ASSIGN_OR_RETURN(array.values, ToRowMajor(header, array.values));
  }
  if (header.vector) array.shape.pop_back();
  return array;
}

}  // namespace sparsed::formats
