#include "client/formats/text/matrix_market_header.h"

#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "client/formats/check.h"
#include "client/formats/foreign.h"
#include "client/formats/text/number.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Symmetry = MatrixMarketHeader::Symmetry;

absl::Status ParseBanner(std::string_view line, MatrixMarketHeader& header) {
  const char* cursor = line.data();
  while (*cursor == '%' || IsBlank(*cursor)) ++cursor;
  const auto next = [&] { return absl::AsciiStrToLower(std::string(NextWord(cursor))); };
  if (next() != "matrixmarket") {
    return Invalid(
        "expected UTF-8 text with a banner such as \"%%MatrixMarket matrix coordinate real "
        "general\", not {}",
        Quoted(line.substr(0, 40)));
  }
  const auto unknown = [](std::string_view word, std::string_view choices) {
    return Invalid("the banner has {} where it needs {}", Quoted(word), choices);
  };

  const std::string object = next();
  header.vector = object == "vector";
  if (!header.vector && object != "matrix") return unknown(object, "matrix or vector");

  const std::string layout = next();
  header.coordinate = layout == "coordinate";
  if (!header.coordinate && layout != "array") return unknown(layout, "coordinate or array");

  const std::string field = next();
  header.pattern = field == "pattern";
  header.integer = field == "integer" || field == "unsigned-integer";
  if (field == "complex") return Invalid("complex values are not supported");
  if (!header.pattern && !header.integer && field != "real" && field != "double" &&
      field != "float") {
    return unknown(field, "real, integer or pattern");
  }
  if (header.pattern && !header.coordinate) return Invalid("an array cannot be a pattern");

  const std::string symmetry = next();
  if (const std::string extra = next(); !extra.empty()) {
    return Invalid("the banner should end after {}, but {} follows", Quoted(symmetry),
                   Quoted(extra));
  }
  if (symmetry == "general" || (header.vector && symmetry.empty())) return absl::OkStatus();
  if (header.vector) return unknown(symmetry, "general");
  if (symmetry != "symmetric" && symmetry != "hermitian" && symmetry != "skew-symmetric") {
    return unknown(symmetry, "general, symmetric, skew-symmetric or hermitian");
  }
  header.symmetry = symmetry == "skew-symmetric" ? Symmetry::kSkew : Symmetry::kSymmetric;
  return absl::OkStatus();
}

absl::Status ParseSizes(std::string_view line, MatrixMarketHeader& header) {
  const auto malformed = [&] {
    return Invalid("expected the sizes \"{}{}\", not {}", header.vector ? "length" : "rows columns",
                   header.coordinate ? " entries" : "", Quoted(line));
  };
  const char* cursor = line.data();
  for (int64_t* size : {&header.rows, header.vector ? nullptr : &header.columns,
                        header.coordinate ? &header.entries : nullptr}) {
    if (size == nullptr) continue;
    *size = ParseWholeNumber(NextWord(cursor)).value_or(-1);
    if (*size < 0) return malformed();
  }
  if (!NextWord(cursor).empty()) return malformed();
  SPARSED_RETURN_IF_ERROR(CheckDimensions(header.rows, header.columns));
  if (header.symmetry != Symmetry::kGeneral && header.rows != header.columns) {
    return Invalid("a matrix with symmetry must be square, not {}x{}", header.rows, header.columns);
  }
  if (!header.coordinate) {
    header.entries = header.rows * header.columns;
    if (header.symmetry != Symmetry::kGeneral) {
      const int64_t diagonal = header.symmetry == Symmetry::kSkew ? 0 : header.rows;
      header.entries = (header.entries - header.rows) / 2 + diagonal;
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool StartsWithBanner(std::string_view lines) {
  const size_t start = lines.find_first_not_of("% \t\n");
  if (start == lines.npos) return false;
  const char* cursor = lines.data() + start;
  const auto next = [&] { return absl::AsciiStrToLower(std::string(NextWord(cursor))); };
  if (next() != "matrixmarket") return false;
  const std::string object = next();
  return object == "matrix" || object == "vector";
}

absl::StatusOr<MatrixMarketHeader> ReadMatrixMarketHeader(LineReader& reader) {
  MatrixMarketHeader header;
  for (bool has_banner = false;;) {
    SPARSED_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, reader.NextLine());
    if (!line && !has_banner) return Invalid("the file is empty: it has no MatrixMarket banner");
    if (!line) return AtLine(reader.line(), Invalid("the file ends before its size line"));
    const size_t start = line->find_first_not_of(" \t");
    if (start == line->npos) continue;
    SPARSED_RETURN_IF_ERROR(AtLine(reader.line(), RefuseAmgxExtension(*line)));
    if (!has_banner) {
      SPARSED_RETURN_IF_ERROR(AtLine(reader.line(), ParseBanner(*line, header)));
      has_banner = true;
    } else if ((*line)[start] != '%') {
      header.size_line = reader.line();
      SPARSED_RETURN_IF_ERROR(AtLine(reader.line(), ParseSizes(*line, header)));
      return header;
    }
  }
}

std::string_view NextWord(const char*& cursor) {
  const char* const begin = cursor = SkipBlanks(cursor);
  if (*begin == '%') return {};
  while (!IsBlank(*cursor) && *cursor != '\n') ++cursor;
  return {begin, cursor};
}

std::optional<int64_t> ParseWholeNumber(std::string_view word) {
  const std::optional<double> number = ParseNumber(word);
  if (!number || *number != std::trunc(*number) || std::fabs(*number) >= 0x1p63) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*number);
}

}  // namespace sparsed::formats
