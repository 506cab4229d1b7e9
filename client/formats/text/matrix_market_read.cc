#include <algorithm>
#include <utility>
#include <vector>

#include "client/formats/file.h"
#include "client/formats/io/growing_array.h"
#include "client/formats/text/integers.h"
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
      if (after != nullptr && (*after == '\n' || IsBlank(*after)) &&
          !(header.integer && MayBeRounded(value))) {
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

  absl::Status ParseValue(const char*& cursor, double& value) {
    const std::string_view word = NextWord(cursor);
    if (word.empty()) return Missing("value");
    const std::optional<double> number = ParseNumber(word);
    if (!number) return Invalid("{}", WhyNotANumber(word));
    value = *number;
    if (!header.integer || !IsRoundedInteger(word, value)) return absl::OkStatus();
    // Coordinates are the entries of a sparse matrix, which holds no i64.
    if (header.coordinate) return Invalid("f64 cannot hold the integer {} exactly", Quoted(word));
    if (rounded.Add(std::ssize(values), word)) return absl::OkStatus();
    return Invalid("neither i64 nor f64 holds the integer {} exactly", Quoted(word));
  }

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
  RoundedIntegers rounded;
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
    rounded.Append(part.rounded, values.bytes() / SizeOf(DType::kF64));
    return values.Append(part.values);
  }

  Header header;
  int64_t entries = 0;
  int triangles = 0;
  GrowingArray rows;
  GrowingArray columns;
  GrowingArray values;
  RoundedIntegers rounded;
};

// An array lists its columns in turn: with symmetry, each from the diagonal or from just below it.
template <typename T>
absl::StatusOr<HostArray> ToRowMajor(const Header& header, const HostArray& listed) {
  const int64_t rows = header.rows;
  const int64_t columns = header.columns;
  if (header.symmetry == Symmetry::kGeneral && std::min(rows, columns) <= 1) return listed;
  const auto from = listed.As<T>();
  if constexpr (std::is_integral_v<T>) {
    if (header.symmetry == Symmetry::kSkew && std::ranges::count(from, INT64_MIN) > 0) {
      return Invalid("i64 cannot hold the mirror image of {}", INT64_MIN);
    }
  }
  SPARSED_ASSIGN_OR_RETURN(HostArray result, HostArray::Allocate(DTypeOf<T>(), rows * columns));
  const auto element = [&](int64_t row, int64_t column) {
    if (header.symmetry == Symmetry::kGeneral) return from[column * rows + row];
    const bool skew = header.symmetry == Symmetry::kSkew;
    if (skew && row == column) return T{0};
    const int64_t j = std::min(row, column);
    const int64_t i = std::max(row, column) - (skew ? 1 : 0);
    const T value = from[j * (rows - (skew ? 1 : 0)) - j * (j + 1) / 2 + i];
    return skew && row < column ? -value : value;
  };
  ParallelForEach(result.size(),
                  [&](int64_t i) { result.As<T>()[i] = element(i / columns, i % columns); });
  return result;
}

// Makes declared integers i64. A file that holds other numbers too stays f64, if that is exact.
absl::StatusOr<HostArray> AsDeclared(const Collector& collector, const HostArray& numbers) {
  if (!collector.header.integer) return numbers;
  absl::StatusOr<HostArray> integers = collector.rounded.Restore(numbers);
  if (absl::IsInvalidArgument(integers.status()) && collector.rounded.empty()) return numbers;
  return integers;
}

}  // namespace

absl::StatusOr<HostObject> ReadMatrixMarket(LineReader& reader) {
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
  }
  SPARSED_ASSIGN_OR_RETURN(array.values, AsDeclared(collector, array.values));
  if (header.columns == 1) array.shape.pop_back();
  if (header.coordinate) return array;
  const auto reorder = [&]<typename T>(T) { return ToRowMajor<T>(header, array.values); };
  SPARSED_ASSIGN_OR_RETURN(array.values,
                           (VisitOneOf<double, int64_t>(array.values.dtype(), reorder)));
  return array;
}

}  // namespace sparsed::formats
