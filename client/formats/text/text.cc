#include "client/formats/text/text.h"

#include <cmath>

#include "client/formats/foreign.h"
#include "client/formats/text/entry_list.h"
#include "client/formats/text/matrix_market.h"
#include "client/formats/text/matrix_market_header.h"
#include "client/formats/text/table.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr char kChoices[] =
    "pass --format edges (counting from 0), --format triplets (counting from 1) or --format table, "
    "or give a job's input that `format`";

// Whether each row may be two indices and perhaps a value.
bool MayListEntries(const HostDense& table) {
  if (table.shape.size() != 2 || table.shape[1] > 3) return false;
  return VisitOneOf<double, int64_t>(table.values.dtype(), [&]<typename T>(T) {
    const auto is_no_index = [&](int64_t i) {
      const auto number = static_cast<double>(table.values.As<T>()[i]);
      return i % table.shape[1] < 2 && !(number >= 0 && number == std::trunc(number));
    };
    return ParallelFindFirst(table.values.size(), is_no_index) == table.values.size();
  });
}

absl::StatusOr<HostObject> ReadOctaveTable(LineReader& reader, int64_t values) {
  absl::StatusOr<HostObject> table = ReadTable(reader, TableKind::kTxt);
  if (absl::IsInvalidArgument(table.status())) {
    return RefuseOctave(std::string(table.status().message()));
  }
  if (!table.ok() || ValuesOf(*table).size() == values) return table;
  return RefuseOctave(fmt::format("the file has {} values and its first variable declares {}",
                                  ValuesOf(*table).size(), values));
}

// A file that neither the caller nor its own words call anything but a table.
absl::StatusOr<HostObject> ReadBareTable(LineReader& reader, TableKind kind, bool doubted,
                                         bool starts_like_entries) {
  absl::StatusOr<HostObject> table = ReadTable(reader, kind);
  if (!doubted) return table;
  if (table.ok() && MayListEntries(std::get<HostDense>(*table))) {
    return Invalid("the rows may be those of the matrix, or may list its entries; {}", kChoices);
  }
  if (absl::IsInvalidArgument(table.status()) && starts_like_entries) {
    return Invalid("{}; if the rows list entries, pass --format edges or --format triplets",
                   std::string(table.status().message()));
  }
  return table;
}

}  // namespace

absl::StatusOr<HostObject> ReadText(Source& source, Format by_name, const ReadOptions& options) {
  LineReader reader(source);
  SPARSED_ASSIGN_OR_RETURN(const std::string_view head, reader.PeekHead());
  if (StartsWithBanner(head)) return ReadMatrixMarket(reader);
  SPARSED_RETURN_IF_ERROR(RefuseForeignText(head));
  if (const std::optional<int64_t> values = OctaveValueCount(head);
      values && options.text.format.value_or(TextFormat::kTable) == TextFormat::kTable) {
    return ReadOctaveTable(reader, *values);
  }
  std::optional<TextFormat> format = options.text.format;
  if (!format && by_name == Format::kMatrixMarket) return ReadMatrixMarket(reader);
  if (format == TextFormat::kTable) return ReadTable(reader, TableKindOf(by_name));

  const EntryListStart start = FindEntryListStart(head);
  if (!format && (start.snap || by_name == Format::kEdges)) format = TextFormat::kEdges;
  if (format) {
    if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
      return Invalid("the text is UTF-16; save it as UTF-8");
    }
    const bool edges = format == TextFormat::kEdges;
    return ReadEntryList(reader, start,
                         {.square = edges, .base = options.text.base.value_or(edges ? 0 : 1)});
  }
  if (start.header_line != 0) {
    return AtLine(start.header_line,
                  Invalid("this header names the indices of a list of entries; {}", kChoices));
  }
  if (by_name == Format::kUnknown) return UnknownExtension(/*writing=*/false);
  if (options.text.base) return Invalid("--base is for a list of entries; {}", kChoices);
  return ReadBareTable(reader, TableKindOf(by_name), options.needs_sparse, start.layout.ok());
}

}  // namespace sparsed::formats
