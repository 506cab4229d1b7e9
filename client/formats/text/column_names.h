// What the names in the header of a list of entries mean.
#pragma once

#include <initializer_list>
#include <string_view>

#include "client/formats/text/cells.h"

namespace sparsed::formats {

// Letter case, punctuation, plurals and endings such as "_id" do not count.
bool IsNamed(const Cell& cell, std::initializer_list<std::string_view> plain_names);

enum class Role { kRow, kColumn, kValue, kOther };

Role RoleOf(const Cell& cell);

// Whether the column holds the values, if no other can.
bool NamesQuantity(const Cell& cell);

// Whether the column only labels or dates its rows.
bool NamesLabel(const Cell& cell);

}  // namespace sparsed::formats
