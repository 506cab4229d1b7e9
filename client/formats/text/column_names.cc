#include "client/formats/text/column_names.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"

namespace sparsed::formats {
namespace {

// "FromNodeId" gives "from", and "row_index" gives "row".
std::string PlainName(const Cell& cell) {
  std::string name = absl::AsciiStrToLower(std::string(cell.text));
  std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c); });
  for (const std::string_view suffix :
       {"s", "nid", "id", "idx", "index", "indice", "ind", "node", "vertex"}) {
    if (name.size() > suffix.size() + 1 && name.ends_with(suffix)) {
      name.erase(name.size() - suffix.size());
    }
  }
  return name;
}

}  // namespace

bool IsNamed(const Cell& cell, std::initializer_list<std::string_view> plain_names) {
  return std::ranges::count(plain_names, PlainName(cell)) > 0;
}

Role RoleOf(const Cell& cell) {
  if (IsNamed(cell, {"row", "i", "src", "source", "from", "node1"})) return Role::kRow;
  if (IsNamed(cell, {"col", "column", "j", "dst", "dest", "destination", "target", "tgt", "to",
                     "node2"})) {
    return Role::kColumn;
  }
  return IsNamed(cell, {"value", "val", "weight", "data"}) ? Role::kValue : Role::kOther;
}

bool NamesQuantity(const Cell& cell) {
  return RoleOf(cell) == Role::kValue ||
         IsNamed(cell, {"x", "v", "w", "s", "cost", "count", "distance", "length", "capacity",
                        "score", "rating", "sign"});
}

bool NamesLabel(const Cell& cell) {
  return IsNamed(cell, {"id", "index", "idx", "key", "label", "type", "unnamed0", "time",
                        "timestamp", "ts", "unixt", "date", "year"});
}

}  // namespace sparsed::formats
